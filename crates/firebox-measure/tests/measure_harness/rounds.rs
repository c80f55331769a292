use std::cell::RefCell;
use std::time::Duration;

use firebox_measure::{Bench, Clock, Error};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::fake::{FakeClock, ms, nanos};

#[test]
fn subjects_take_turns_and_the_first_place_rotates() {
    let clock = FakeClock::default();
    let order = RefCell::new(String::new());
    let subjects = ["a", "b", "c"].map(|name| {
        let order = &order;
        clock.subject(name, move |_| {
            order.borrow_mut().push_str(name);
            ms(1)
        })
    });
    let comparison = clock
        .bench()
        .warmup(1)
        .samples(4)
        .rounds(3)
        .build()
        .unwrap()
        .compare(subjects);

    assert_eq!(*order.borrow(), ["abc", "aabbcc", "bac", "cab"].concat());
    assert_eq!(comparison.timing("b").unwrap().rounds.len(), 3);
}

#[test]
fn each_subject_follows_each_other_one_equally_often() {
    for count in 2..=7 {
        let (clock, order) = (FakeClock::default(), &RefCell::new(Vec::new()));
        let subjects = (0..count).map(|index: usize| {
            clock.subject(&index.to_string(), move |_| {
                order.borrow_mut().push(index);
                ms(1)
            })
        });
        let bench = clock.bench().warmup(0).samples(2 * count).build().unwrap();
        drop(bench.compare(subjects));

        let mut follows = vec![vec![0; count]; count];
        for pair in order
            .borrow()
            .chunks(count)
            .flat_map(|round| round.windows(2))
        {
            follows[pair[1]][pair[0]] += 1;
        }
        for (subject, times) in follows.iter().enumerate() {
            let expected = (0..count).map(|other| if other == subject { 0 } else { 2 });
            assert_eq!(*times, Vec::from_iter(expected), "{count} subjects");
        }
    }
}

#[test]
fn one_long_stall_shows_in_the_tail_and_leaves_the_ratio_alone() {
    let clock = FakeClock::default();
    let comparison = clock.bench().samples(20).build().unwrap().compare([
        clock.subject("old", |_| ms(4)),
        clock.subject("new", |call| ms(if call == 17 { 5000 } else { 2 })),
    ]);

    let summary = comparison.timing("new").unwrap().summary;
    assert_eq!(
        (summary.median, summary.max),
        (nanos(ms(2)), nanos(ms(5000)))
    );
    assert!(!summary.p99.supported);
    let ratio = comparison.ratio("old", "new").unwrap();
    assert_eq!(
        (ratio.value, ratio.interval),
        (2.0, Some([2.0, 2.0].into()))
    );
}

#[test]
fn a_machine_that_slows_down_midway_does_not_make_equal_subjects_differ() {
    let clock = FakeClock::default();
    let cost = |_| ms(if clock.now() < ms(130) { 1 } else { 2 });
    let comparison = clock
        .bench()
        .build()
        .unwrap()
        .compare([clock.subject("a", cost), clock.subject("b", cost)]);

    assert_eq!(
        comparison.ratio("a", "b").unwrap().differs_from(1.0),
        Some(false)
    );
}

#[test]
fn under_noise_false_alarms_are_rare_and_a_tenth_slower_is_found() {
    let differences = |slowdown: f64| {
        let differs = |&seed: &u64| {
            let clock = FakeClock::default();
            let noisy = |factor: f64, seed| {
                let mut rng = StdRng::seed_from_u64(seed);
                move |_| {
                    let stall = if rng.random_bool(0.05) { 10.0 } else { 1.0 };
                    ms(1).mul_f64(factor * stall * rng.random_range(0.9..1.1))
                }
            };
            let subjects = [
                clock.subject("a", noisy(slowdown, 2 * seed)),
                clock.subject("b", noisy(1.0, 2 * seed + 1)),
            ];
            let ratio = clock
                .bench()
                .build()
                .unwrap()
                .compare(subjects)
                .ratio("a", "b")
                .unwrap();
            ratio.differs_from(1.0).unwrap()
        };
        (0..300).filter(differs).count()
    };
    assert!(differences(1.0) <= 6);
    assert!(differences(1.1) >= 280);
}

#[test]
fn fewer_than_eight_rounds_give_no_interval() {
    for (rounds, has_interval) in [(7, false), (8, true)] {
        let clock = FakeClock::default();
        let subjects = [clock.subject("a", |_| ms(3)), clock.subject("b", |_| ms(1))];
        let comparison = clock
            .bench()
            .samples(100)
            .rounds(rounds)
            .build()
            .unwrap()
            .compare(subjects);

        assert_eq!(
            comparison.ratio("a", "b").unwrap().interval.is_some(),
            has_interval
        );
        assert_eq!(
            comparison.timing("a").unwrap().median().interval.is_some(),
            has_interval
        );
    }
}

#[test]
fn a_time_budget_gives_a_faster_subject_more_samples_in_as_many_rounds() {
    let clock = FakeClock::default();
    let subjects = [
        clock.subject("slow", |_| ms(10)),
        clock.subject("fast", |_| ms(1)),
    ];
    let comparison = clock
        .bench()
        .warmup(0)
        .time_budget(ms(1000))
        .build()
        .unwrap()
        .compare(subjects);

    assert_eq!(comparison.timing("slow").unwrap().samples.len(), 100);
    assert_eq!(comparison.timing("fast").unwrap().samples.len(), 1000);
    assert_eq!(comparison.ratio("slow", "fast").unwrap().value, 10.0);
    assert_eq!(clock.now(), ms(2000));
}

#[test]
fn a_spent_budget_stops_after_the_rounds_that_an_interval_needs() {
    let clock = FakeClock::default();
    let steps = RefCell::new(Vec::new());
    let bench = clock
        .bench()
        .time_budget(ms(1))
        .progress(|step| steps.borrow_mut().push((step.done, step.total)));
    let timing = bench
        .build()
        .unwrap()
        .run(clock.subject("slow", |_| ms(500)))
        .unwrap();

    assert_eq!(timing.samples.len(), 8);
    assert!(timing.median().interval.is_some());
    assert_eq!(steps.borrow().last(), Some(&(21, 21)));
}

#[test]
fn progress_counts_every_step_outside_the_spans() {
    let clock = FakeClock::default();
    let steps = RefCell::new(Vec::new());
    let bench = clock.bench().samples(2).progress(|step| {
        clock.advance(ms(100));
        steps
            .borrow_mut()
            .push(format!("{} {}/{}", step.subject, step.done, step.total));
    });
    let comparison = bench
        .build()
        .unwrap()
        .compare([clock.subject("a", |_| ms(1)), clock.subject("b", |_| ms(1))]);

    assert_eq!(
        *steps.borrow(),
        ["a 1/6", "b 2/6", "a 3/6", "b 4/6", "b 5/6", "a 6/6"]
    );
    assert_eq!(comparison.timing("b").unwrap().summary.max, nanos(ms(1)));
}

#[test]
fn impossible_settings_are_refused_by_name() {
    for (name, builder) in [
        ("samples", Bench::builder().samples(0)),
        ("samples", Bench::builder().samples(usize::MAX)),
        ("rounds", Bench::builder().rounds(0)),
        (
            "least_difference",
            Bench::builder().least_difference(f64::NAN),
        ),
        ("time_budget", Bench::builder().time_budget(Duration::ZERO)),
    ] {
        assert!(matches!(builder.build(), Err(Error::Setting { setting, .. }) if setting == name));
    }
}

#[test]
fn frequent_stalls_earn_a_warning_if_there_are_samples_enough_to_tell() {
    for (samples, warnings) in [
        (9, &[][..]),
        (90, &["20 of 90 samples are outliers; quiet the machine"]),
    ] {
        let clock = FakeClock::default();
        let subject = clock.subject("stalls", |call| ms(if call % 9 < 2 { 50 } else { 1 }));
        let timing = clock
            .bench()
            .samples(samples)
            .build()
            .unwrap()
            .run(subject)
            .unwrap();

        assert_eq!(timing.warnings(), warnings);
    }
}
