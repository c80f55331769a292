use std::time::Duration;

use firebox_measure::{Clock, Error, Host, Subject};

use crate::fake::{FakeClock, ms, nanos};

#[test]
fn the_first_call_is_shown_apart_from_the_samples() {
    let clock = FakeClock::default();
    let subject = clock.subject("compiles", |call| ms(if call == 0 { 22_000 } else { 3 }));
    let timing = clock
        .bench()
        .warmup(4)
        .build()
        .unwrap()
        .run(subject)
        .unwrap();

    assert_eq!(timing.first_call, ms(22_000));
    assert_eq!(
        (timing.warmup_calls, timing.warmup_time, timing.steady),
        (4, ms(22_009), None)
    );
    assert_eq!(timing.summary.max, nanos(ms(3)));
}

#[test]
fn a_subject_can_tell_its_warm_up_and_with_none_every_call_is_a_sample() {
    for warmup in [0, 2] {
        let clock = FakeClock::default();
        let mut seen = Vec::new();
        let subject = Subject::staged("calls", Host, |span| -> Result<(), Error> {
            seen.push((span.call(), span.is_warmup()));
            span.record(ms(1));
            Ok(())
        });
        clock
            .bench()
            .warmup(warmup)
            .samples(3)
            .build()
            .unwrap()
            .run(subject)
            .unwrap();

        assert_eq!(
            seen,
            (0..warmup + 3)
                .map(|call| (call, call < warmup))
                .collect::<Vec<_>>()
        );
    }
}

#[test]
fn warming_up_until_steady_outlasts_a_slow_first_150_ms() {
    let clock = FakeClock::default();
    let slow_start = |_| ms(if clock.now() < ms(150) { 3 } else { 1 });
    let bench = clock.bench().warmup_until_steady(ms(5000)).build().unwrap();
    let timing = bench.run(clock.subject("ramps up", slow_start)).unwrap();

    assert_eq!(timing.steady, Some(true));
    assert_eq!(timing.summary.max, nanos(ms(1)));
    assert!(timing.warmup_time < ms(600), "{:?}", timing.warmup_time);
    assert_eq!(timing.warnings(), [""; 0]);
}

#[test]
fn a_slow_start_that_outlasts_the_warm_up_is_reported_as_drift() {
    let clock = FakeClock::default();
    let slow_start = |_| ms(if clock.now() < ms(150) { 3 } else { 1 });
    let timing = clock
        .bench()
        .build()
        .unwrap()
        .run(clock.subject("ramps up", slow_start))
        .unwrap();

    assert!(
        timing.warnings()[0].contains("0.33 times as long"),
        "{:?}",
        timing.warnings()
    );
}

#[test]
fn a_long_first_call_does_not_use_up_the_limit() {
    let clock = FakeClock::default();
    let subject = clock.subject("tunes", |call| ms(if call == 0 { 22_000 } else { 3 }));
    let timing = clock
        .bench()
        .warmup_until_steady(ms(1000))
        .build()
        .unwrap()
        .run(subject)
        .unwrap();

    assert_eq!(timing.steady, Some(true));
}

#[test]
fn a_subject_that_never_settles_is_measured_with_a_warning() {
    let clock = FakeClock::default();
    let subject = clock.subject("leaks", |call| {
        Duration::from_secs_f64(1e-3 * 1.2_f64.powi(call as i32))
    });
    let timing = clock
        .bench()
        .warmup_until_steady(ms(2000))
        .samples(4)
        .build()
        .unwrap()
        .run(subject)
        .unwrap();

    assert_eq!((timing.steady, timing.samples.len()), (Some(false), 4));
    assert!(timing.warmup_time < ms(2500));
    assert!(timing.warnings()[0].contains("not steady"));
}
