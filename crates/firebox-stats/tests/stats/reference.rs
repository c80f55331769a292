//! Expected values come from `fixtures/make_expected.py`.

use firebox_stats::{self as stats, Estimate, Interval, Summary};
use serde::Deserialize;

#[derive(Deserialize)]
struct Expected {
    one_sample: Vec<OneSample>,
    two_samples: Vec<TwoSamples>,
    t_critical: Vec<[f64; 3]>,
}

#[derive(Deserialize)]
struct OneSample {
    samples: Vec<f64>,
    mean: f64,
    deviation: f64,
    variation: f64,
    percentiles: Vec<[f64; 2]>,
    median_interval: Option<Interval>,
    outliers: [usize; 2],
    slope: Estimate,
    intercept: f64,
}

#[derive(Deserialize)]
struct TwoSamples {
    a: Vec<f64>,
    b: Vec<f64>,
    ratio: Option<Estimate>,
}

fn expected() -> Expected {
    serde_json::from_str(include_str!("../fixtures/expected.json")).unwrap()
}

#[track_caller]
fn assert_close(found: f64, expected: f64) {
    assert!(
        (found - expected).abs() <= 1e-8 * expected.abs(),
        "{found}, expected {expected}"
    );
}

#[track_caller]
fn assert_estimate(found: Estimate, expected: Estimate) {
    assert_close(found.value, expected.value);
    assert_eq!(
        found.interval.is_some(),
        expected.interval.is_some(),
        "{found:?}"
    );
    if let Some((found, expected)) = found.interval.zip(expected.interval) {
        assert_close(found.low, expected.low);
        assert_close(found.high, expected.high);
    }
}

#[test]
fn summaries_agree_with_numpy() {
    for case in expected().one_sample {
        let summary = Summary::of(&case.samples).unwrap();
        assert_close(summary.mean, case.mean);
        assert_close(summary.deviation.unwrap(), case.deviation);
        assert_close(
            stats::coefficient_of_variation(&case.samples).unwrap(),
            case.variation,
        );
        let in_summary = [
            (0.0, summary.min),
            (50.0, summary.median),
            (95.0, summary.p95.value),
            (99.0, summary.p99.value),
            (100.0, summary.max),
        ];
        for [percent, value] in case.percentiles {
            assert_close(
                stats::percentile(&case.samples, percent).unwrap().value,
                value,
            );
            if let Some(&(_, found)) = in_summary.iter().find(|(at, _)| *at == percent) {
                assert_close(found, value);
            }
        }
        let outliers = stats::outliers(&case.samples).unwrap();
        assert_eq!([outliers.low, outliers.high], case.outliers);
    }
}

#[test]
fn median_intervals_agree_with_scipy() {
    for case in expected().one_sample {
        assert_eq!(
            stats::median_estimate(&case.samples).unwrap().interval,
            case.median_interval
        );
    }
}

#[test]
fn lines_agree_with_scipy() {
    for case in expected().one_sample {
        let x: Vec<f64> = (0..case.samples.len()).map(|x| x as f64).collect();
        let line = stats::least_squares(&x, &case.samples).unwrap();
        assert_estimate(line.slope, case.slope);
        assert_close(line.intercept, case.intercept);
    }
}

#[test]
fn a_ratios_interval_holds_the_factors_that_scipy_does_not_reject() {
    for case in expected().two_samples {
        if let Some(ratio) = case.ratio {
            assert_estimate(stats::unpaired_ratio(&case.a, &case.b).unwrap(), ratio);
        }
    }
}

#[test]
fn critical_values_agree_with_scipy() {
    for [alpha, degrees, t] in expected().t_critical {
        assert_close(stats::t_critical(alpha, degrees).unwrap(), t);
        assert_close(stats::t_p_value(t, degrees).unwrap(), alpha);
    }
}
