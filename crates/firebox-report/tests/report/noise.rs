//! Comparisons of simulated runs on a noisy machine.

use std::slice;

use firebox_report::{Comparison, Outcome, Results, Row, Unit};
use rand::{RngExt, SeedableRng, rngs::StdRng};

use crate::sample::run;

const ROWS: usize = 1000;
const ROWS_PER_SUITE: usize = 20;

/// Samples agree within a few percent, but each process shifts its whole suite, each row shifts by
/// itself, and one row in thirty meets a busy neighbour that slows it by up to a half.
fn noisy_run(seed: u64, slowdown: impl Fn(usize) -> f64) -> Results {
    let mut rng = StdRng::seed_from_u64(seed);
    let mut rows = Vec::new();
    let mut suite_shift = 1.0;
    for index in 0..ROWS {
        if index % ROWS_PER_SUITE == 0 {
            suite_shift = rng.random_range(0.92..1.08);
        }
        let neighbour = if rng.random_bool(1.0 / 30.0) {
            rng.random_range(1.0..1.5)
        } else {
            1.0
        };
        let time = 1e6 * slowdown(index) * suite_shift * neighbour * rng.random_range(0.95..1.05);
        let samples = [(); 10].map(|()| time * rng.random_range(0.97..1.03));
        let row = Row::new(
            (index / ROWS_PER_SUITE).to_string(),
            index.to_string(),
            "subject",
        );
        rows.push(row.samples("time", Unit::Nanoseconds, samples));
    }
    run(rows)
}

fn slower(old: &[Results], new: &[Results]) -> Vec<usize> {
    let changes = Comparison::builder(old, new).build().unwrap().changes;
    (0..ROWS)
        .filter(|&index| changes[index].outcome == Outcome::Slower)
        .collect()
}

fn unchanged(seeds: std::ops::Range<u64>) -> Vec<Results> {
    seeds.map(|seed| noisy_run(seed, |_| 1.0)).collect()
}

#[test]
fn five_runs_of_the_same_code_show_no_regression() {
    let runs = unchanged(0..5);
    for old in &runs {
        for new in &runs {
            assert_eq!(slower(slice::from_ref(old), slice::from_ref(new)), [0; 0]);
        }
    }
    assert_eq!(slower(&runs[..2], &runs[2..]), [0; 0]);
    assert_eq!(slower(&runs[..4], &runs[4..]), [0; 0]);
}

#[test]
fn one_run_a_side_finds_a_large_slowdown_of_one_row() {
    let new = noisy_run(1, |index| if index == 7 { 3.0 } else { 1.0 });
    assert_eq!(slower(&unchanged(0..1), &[new]), [7]);
}

#[test]
fn a_slowdown_of_many_rows_does_not_pass_for_noise() {
    for slowed in [ROWS / 5, ROWS / 2, ROWS] {
        let new = noisy_run(1, |index| if index < slowed { 4.0 } else { 1.0 });
        assert_eq!(slower(&unchanged(0..1), &[new]), Vec::from_iter(0..slowed));
    }
}

#[test]
fn repeated_runs_find_what_single_runs_cannot() {
    let planted = |index| if index == 7 { 1.5 } else { 1.0 };
    let old = unchanged(0..5);
    let new: Vec<_> = (5..10).map(|seed| noisy_run(seed, planted)).collect();
    assert_eq!(slower(&old[..1], &new[..1]), [0; 0]);
    assert_eq!(slower(&old, &new), [7]);
}
