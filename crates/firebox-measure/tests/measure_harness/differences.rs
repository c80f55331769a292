use std::cell::Cell;
use std::time::Duration;

use firebox_measure::{BenchBuilder, Clock, Difference, Timings};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::fake::{FakeClock, ms};

/// Subject `a` takes `factor` times as long as `b`, and each call is off by up to `noise`.
fn compare(clock: &FakeClock, bench: BenchBuilder, factor: f64, noise: f64, seed: u64) -> Timings {
    let subjects = [("a", factor, 0), ("b", 1.0, 1)].map(|(name, factor, stream)| {
        let mut rng = StdRng::seed_from_u64(2 * seed + stream);
        clock.subject(name, move |_| {
            ms(1).mul_f64(factor * (1.0 + noise * rng.random_range(-1.0..1.0)))
        })
    });
    bench.build().unwrap().compare(subjects)
}

#[test]
fn a_steady_difference_counts_only_beyond_the_least_that_matters() {
    for (factor, least, expected) in [
        (1.005, 2.0, Difference::Same),
        (1.005, 0.1, Difference::Slower),
        (1.1, 2.0, Difference::Slower),
        (0.9, 2.0, Difference::Faster),
        (0.9, 20.0, Difference::Same),
    ] {
        let clock = FakeClock::default();
        let bench = clock.bench().least_difference(least);
        let comparison = compare(&clock, bench, factor, 0.001, 0);
        assert_eq!(comparison.difference("a", "b").unwrap(), expected);
        assert_eq!(comparison.timing("a").unwrap().samples.len(), 100);
    }
}

#[test]
fn going_on_finds_what_the_planned_rounds_miss_without_false_alarms() {
    let called_slower = |factor, patience| {
        let is_slower = |&seed: &u64| {
            let clock = FakeClock::default();
            let comparison = compare(&clock, clock.bench().patience(patience), factor, 0.4, seed);
            comparison.difference("a", "b").unwrap() == Difference::Slower
        };
        (0..40).filter(is_slower).count()
    };
    assert!(called_slower(1.1, Duration::ZERO) < 20);
    assert!(called_slower(1.1, ms(3000)) >= 38);
    assert_eq!(called_slower(1.005, ms(3000)), 0);
}

#[test]
fn going_on_is_bounded_and_is_not_the_default_once_the_effort_is_set() {
    type Setting = fn(BenchBuilder) -> BenchBuilder;
    let cases: [(Setting, u64); 5] = [
        (|bench| bench, 3200),
        (|bench| bench.samples(100), 200),
        (|bench| bench.time_budget(ms(400)), 800),
        (|bench| bench.samples(100).patience(ms(510)), 710),
        (|bench| bench.patience(Duration::MAX), 32 * 200),
    ];
    for (setting, expected) in cases {
        let (clock, steps_left) = (FakeClock::default(), Cell::new(0));
        let bench = setting(clock.bench().warmup(0).least_difference(0.0))
            .progress(|step| steps_left.set(step.total - step.done));
        let comparison = compare(&clock, bench, 1.0, 0.1, 0);
        assert_eq!(
            comparison.difference("a", "b").unwrap(),
            Difference::Unclear
        );
        assert!(
            clock.now().abs_diff(ms(expected)) < ms(100),
            "{:?}",
            clock.now()
        );
        assert_eq!(steps_left.get(), 0);
    }
}

#[test]
fn an_open_question_triples_the_rounds_until_it_is_answered_or_the_patience_ends() {
    for (patience, answered_at, samples) in [
        (0, usize::MAX, 10),
        (1000, 10, 10),
        (1000, 11, 30),
        (1000, usize::MAX, 270),
        (50, usize::MAX, 35),
    ] {
        let clock = FakeClock::default();
        let bench = clock.bench().samples(10).patience(ms(patience));
        let subjects = ["a", "b"].map(|name| clock.subject(name, |_| ms(1)));
        let taken = |timings: &Timings| timings.timing("a").unwrap().samples.len();
        let bench = bench.build().unwrap();
        let timings = bench.compare_until(subjects, |so_far| taken(so_far) >= answered_at);
        assert_eq!(taken(&timings), samples, "{patience} ms, {answered_at}");
    }
}

#[test]
fn the_intervals_allow_for_the_looks_even_if_the_first_answers() {
    let interval = |patience| {
        let clock = FakeClock::default();
        let bench = clock.bench().warmup(0).samples(12).patience(patience);
        let subjects = [
            clock.subject("a", |call| ms(1 + call as u64)),
            clock.subject("b", |_| ms(1)),
        ];
        let timings = bench.build().unwrap().compare_until(subjects, |_| true);
        timings.ratio("a", "b").unwrap().interval
    };
    assert_eq!(interval(Duration::ZERO), Some([2.0, 11.0].into()));
    assert_eq!(interval(ms(1)), Some([1.0, 12.0].into()));
}
