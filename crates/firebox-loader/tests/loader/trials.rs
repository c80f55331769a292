//! The choice between workers and loading alone, on a made-up clock.

use std::time::Duration;

#[path = "../../src/trials.rs"]
mod choice;

use choice::Trials;

/// The share of `batches` that are loaded alone, where the loop takes `micros(number, is_alone)` for each.
fn share_alone(
    trials: &Trials,
    load_micros: u64,
    batches: usize,
    micros: impl Fn(usize, bool) -> u64,
) -> f64 {
    let is_alone = |&number: &usize| {
        let is_alone = trials.is_alone();
        let [period, load] = [micros(number, is_alone), load_micros].map(Duration::from_micros);
        trials.add(period, load, || 4);
        is_alone
    };
    (0..batches).filter(is_alone).count() as f64 / batches as f64
}

#[test]
fn the_quicker_way_gets_nearly_all_batches_and_a_change_is_followed() {
    let trials = Trials::default();
    let periods = |alone, ahead| move |_, is_alone| if is_alone { alone } else { ahead };
    assert!(share_alone(&trials, 50, 40_000, periods(150, 100)) < 0.03);
    assert!(share_alone(&trials, 50, 40_000, periods(100, 110)) > 0.9);
    assert!(share_alone(&trials, 50, 40_000, periods(150, 100)) < 0.08);
}

#[test]
fn neither_a_tie_nor_one_stall_sends_the_workers_away() {
    let stall = |number, _| if number == 50 { 1_000_000 } else { 100 };
    assert!(share_alone(&Trials::default(), 50, 4000, stall) < 0.05);
}

#[test]
fn batches_of_microseconds_start_with_the_consumer_until_they_get_slower() {
    let trials = Trials::default();
    assert!(share_alone(&trials, 2, 4000, |_, _| 100) > 0.95);
    assert!(share_alone(&trials, 200, 60, |_, _| 300) < 0.05);
}
