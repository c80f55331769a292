use std::time::Duration;

use firebox_stats::{Error, Recorder, Summary};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

const FORMAT_1: &str = include_str!("../fixtures/recorder-format-1.json");

/// From a nanosecond to ten hours, evenly over the orders of magnitude.
fn wide_range(seed: u64, count: usize) -> Vec<u64> {
    let mut rng = StdRng::seed_from_u64(seed);
    (0..count)
        .map(|_| 36e12_f64.powf(rng.random()) as u64)
        .collect()
}

fn recorded(nanos: &[u64]) -> Recorder {
    let mut recorder = Recorder::new();
    nanos
        .iter()
        .for_each(|&nanos| recorder.record(Duration::from_nanos(nanos)));
    recorder
}

#[test]
fn percentiles_are_within_a_thousandth_from_a_nanosecond_to_hours() {
    for count in [2, 11, 2000] {
        let nanos = wide_range(count as u64, count);
        let exact: Vec<f64> = nanos.iter().map(|&nanos| nanos as f64).collect();
        let recorder = recorded(&nanos);
        let (found, expected) = (recorder.summary().unwrap(), Summary::of(&exact).unwrap());
        assert_eq!(
            (found.count, found.total, found.min, found.max),
            (expected.count, expected.total, expected.min, expected.max)
        );
        assert!(
            (found.deviation.unwrap() - expected.deviation.unwrap()).abs() <= 5e-4 * expected.max
        );
        for percent in (0..=100).map(f64::from) {
            let found = recorder.percentile(percent).unwrap().value;
            let exact = firebox_stats::percentile(&exact, percent).unwrap().value;
            assert!(
                (found - exact).abs() <= 1e-3 * exact,
                "p{percent}: {found}, expected {exact}"
            );
            assert!((expected.min..=expected.max).contains(&found));
        }
    }
}

#[test]
fn one_duration_returns_itself() {
    for nanos in [0, 1, 123_456_789] {
        assert_eq!(
            recorded(&[nanos]).summary(),
            Summary::of(&[nanos as f64]).ok()
        );
    }
}

#[test]
fn an_empty_or_cleared_recorder_has_no_figures() {
    let mut cleared = recorded(&[5, 6]);
    cleared.clear();
    assert_eq!(cleared, Recorder::new());
    assert_eq!([cleared.min(), cleared.mean(), cleared.max()], [None; 3]);
    assert_eq!(
        (cleared.summary(), cleared.percentile(50.0)),
        (None, Err(Error::Empty))
    );
}

#[test]
fn the_longest_duration_does_not_overflow() {
    let mut recorder = Recorder::new();
    (0..5).for_each(|_| recorder.record(Duration::MAX));
    assert_eq!(recorder.summary().unwrap().median, 2_f64.powi(62));
    assert_eq!(recorder.mean(), recorder.max());
}

#[test]
fn merging_equals_recording_everything_in_one() {
    let nanos = wide_range(1, 500);
    let mut merged = Recorder::new();
    for part in [&nanos[..100], &[], &nanos[100..]] {
        merged.merge(&recorded(part));
    }
    assert_eq!(merged, recorded(&nanos));
    assert_eq!(merged.summary(), recorded(&nanos).summary());
}

#[test]
fn a_recorder_survives_serialisation() {
    for count in [0, 1, 300] {
        let recorder = recorded(&wide_range(2, count));
        let restored: Recorder =
            serde_json::from_str(&serde_json::to_string(&recorder).unwrap()).unwrap();
        assert_eq!(restored.summary(), recorder.summary());
        assert_eq!(restored, recorder);
    }
}

#[test]
fn format_1_still_opens() {
    assert_eq!(
        serde_json::from_str::<Recorder>(FORMAT_1).unwrap(),
        recorded(&[10, 10, 2000, 3_000_000_000])
    );
}

#[test]
fn a_newer_or_contradictory_recorder_is_refused() {
    for (old, new, message) in [
        (r#""format":1"#, r#""format":2"#, "has format 2"),
        ("[10,3000000000]", "[3000000000,10]", "contradict"),
        ("[2000,1]", "[2000,18446744073709551615]", "contradict"),
        (r#""secs":3"#, r#""secs":300"#, "contradict"),
    ] {
        let error = serde_json::from_str::<Recorder>(&FORMAT_1.replace(old, new)).unwrap_err();
        assert!(error.to_string().contains(message), "{error}");
    }
}
