//! Whether the intervals keep their promise on skewed, heavy-tailed samples.

use firebox_stats::{self as stats, Estimate};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

const TRIALS: usize = 2000;

/// Pareto samples: a floor, and now and then a stall many times as long.
fn timings(rng: &mut StdRng, count: usize, median: f64) -> Vec<f64> {
    (0..count)
        .map(|_| median / (2.0 * rng.random_range(1e-9..1.0_f64)).sqrt())
        .collect()
}

/// Too many misses break the promise, and none would mean a needlessly wide interval.
#[track_caller]
fn assert_misses_about_one_in_a_hundred(
    truth: f64,
    estimate: impl Fn(&mut StdRng) -> stats::Result<Estimate>,
) {
    let mut rng = StdRng::seed_from_u64(7);
    let misses = (0..TRIALS)
        .filter(|_| estimate(&mut rng).unwrap().differs_from(truth).unwrap())
        .count();
    assert!((3..=32).contains(&misses), "{misses} misses in {TRIALS}");
}

#[test]
fn the_medians_interval_covers_the_true_median() {
    assert_misses_about_one_in_a_hundred(5.0, |rng| stats::median_estimate(&timings(rng, 30, 5.0)));
}

#[test]
fn the_paired_interval_covers_the_true_ratio() {
    assert_misses_about_one_in_a_hundred(3.0, |rng| {
        stats::paired_ratio(&timings(rng, 30, 6.0), &timings(rng, 30, 2.0))
    });
}

#[test]
fn stopping_at_the_first_look_that_differs_keeps_the_promise_only_with_the_correction() {
    let false_alarms = |looks| {
        let mut rng = StdRng::seed_from_u64(7);
        let differs_at_some_look = |_: &usize| {
            let (a, b) = (timings(&mut rng, 324, 2.0), timings(&mut rng, 324, 2.0));
            [12, 36, 108, 324].into_iter().any(|pairs| {
                let ratio = stats::paired_ratio_in_looks(&a[..pairs], &b[..pairs], looks);
                ratio.unwrap().differs_from(1.0).unwrap()
            })
        };
        (0..TRIALS).filter(differs_at_some_look).count()
    };
    assert!(false_alarms(4) <= TRIALS / 100);
    assert!(false_alarms(1) > TRIALS / 100);
}

#[test]
fn the_unpaired_interval_covers_the_true_ratio() {
    assert_misses_about_one_in_a_hundred(3.0, |rng| {
        stats::unpaired_ratio(&timings(rng, 18, 6.0), &timings(rng, 25, 2.0))
    });
}

#[test]
fn pairing_cancels_a_load_that_both_sides_share() {
    let load = timings(&mut StdRng::seed_from_u64(1), 12, 1.0);
    let slower: Vec<f64> = load.iter().map(|time| time * 1.05).collect();
    assert_eq!(
        stats::paired_ratio(&slower, &load)
            .unwrap()
            .differs_from(1.0),
        Some(true)
    );
    assert_eq!(
        stats::unpaired_ratio(&slower, &load)
            .unwrap()
            .differs_from(1.0),
        Some(false)
    );
}

#[test]
fn drift_finds_a_slope_and_ignores_a_stall() {
    let mut steady = timings(&mut StdRng::seed_from_u64(2), 90, 1.0);
    steady[88] = 1e6;
    assert_eq!(
        stats::drift(&steady).unwrap().differs_from(1.0),
        Some(false)
    );
    let slowing: Vec<f64> = steady
        .iter()
        .zip(0..)
        .map(|(time, step)| time * 1.01_f64.powi(step))
        .collect();
    assert!(stats::drift(&slowing).unwrap().interval.unwrap().low > 1.2);
}
