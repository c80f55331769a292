use firebox_fit::Schedule;

use crate::support::*;

#[test]
fn each_course_warms_up_from_zero_and_is_flat_after_the_end() {
    let quarter = 0.5 + 0.5_f64.sqrt() / 2.0;
    for (schedule, expected) in [
        (Schedule::constant(1.0), [0.0, 0.5, 1.0, 1.0, 1.0, 1.0]),
        (Schedule::linear(1.0), [0.0, 0.5, 1.0, 0.75, 0.0, 0.0]),
        (Schedule::cosine(1.0), [0.0, 0.5, 1.0, quarter, 0.0, 0.0]),
        (
            Schedule::linear(1.0).down_to(0.2),
            [0.0, 0.5, 1.0, 0.8, 0.2, 0.2],
        ),
    ] {
        for warmed in [schedule.warm_up(0.2), schedule.warm_up_steps(2)] {
            for (step, expected) in [0, 1, 2, 4, 10, u64::MAX].into_iter().zip(expected) {
                assert_close(warmed.rate(step, 10), expected);
            }
        }
        assert_eq!(schedule.rate(0, 10), 1.0);
    }
}

#[test]
fn a_share_is_rounded_up_to_whole_steps_but_not_for_a_rounding_error() {
    let peak_at = |share, total| {
        let schedule = Schedule::constant(1.0).warm_up(share);
        (0..).find(|&step| schedule.rate(step, total) == 1.0)
    };
    assert_eq!((peak_at(0.07, 100), peak_at(0.01, 10)), (Some(7), Some(1)));
    assert_eq!(Schedule::cosine(1.0).warm_up_steps(8).rate(9, 4), 0.5);
}

#[test]
fn a_schedule_is_as_long_as_its_run() {
    let _turn = turn();
    let schedule = Schedule::linear(0.4);
    let run = plain().rate(schedule).accumulate(2).log_steps(1).epochs(2);
    let rates = Vec::from_iter(run.unwrap().history.iter().map(|entry| entry.rate));
    assert_eq!(rates, [0, 1, 2, 3].map(|step| schedule.rate(step, 4)));
}

#[test]
fn a_schedule_that_makes_no_sense_is_refused() {
    let _turn = turn();
    for (schedule, words) in [
        (Schedule::constant(f64::NAN), "found NaN"),
        (Schedule::linear(-1.0), "found -1"),
        (
            Schedule::cosine(0.1).warm_up(100.0),
            "`warm_up_steps` takes a count",
        ),
        (Schedule::cosine(0.1).down_to(0.2), "found 0.2"),
        (Schedule::constant(0.1).down_to(0.01), "linear or a cosine"),
    ] {
        assert_says(plain().rate(schedule).epochs(1), words);
    }
}
