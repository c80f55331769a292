use firebox_stats::{self as stats, Error, Estimate, Summary};

fn one_to(last: u32) -> Vec<f64> {
    (1..=last).map(f64::from).collect()
}

#[test]
fn one_to_ten_has_mean_and_median_five_and_a_half() {
    let summary = Summary::of(&one_to(10)).unwrap();
    assert_eq!(
        (summary.count, summary.total, summary.mean, summary.median),
        (10, 55.0, 5.5, 5.5)
    );
}

#[test]
fn one_sample_returns_itself_and_has_no_deviation() {
    let summary = Summary::of(&[0.1]).unwrap();
    assert_eq!(
        [
            summary.min,
            summary.mean,
            summary.median,
            summary.p99.value,
            summary.max
        ],
        [0.1; 5]
    );
    assert_eq!(summary.deviation, None);
}

#[test]
fn equal_samples_give_exactly_their_value_at_every_percentile() {
    let samples = [0.1; 7];
    let summary = Summary::of(&samples).unwrap();
    assert_eq!((summary.mean, summary.deviation), (0.1, Some(0.0)));
    for tenths in 0..=1000 {
        assert_eq!(
            stats::percentile(&samples, f64::from(tenths) / 10.0)
                .unwrap()
                .value,
            0.1
        );
    }
}

#[test]
fn no_samples_or_a_nan_is_an_error_everywhere() {
    let good = [1.0, 2.0, 3.0];
    for bad in [&[][..], &[1.0, f64::NAN, 3.0], &[1.0, f64::INFINITY, 3.0]] {
        let errors = [
            Summary::of(bad).err(),
            stats::mean(bad).err(),
            stats::median(bad).err(),
            stats::median_estimate(bad).err(),
            stats::coefficient_of_variation(bad).err(),
            stats::outliers(bad).err(),
            stats::drift(bad).err(),
            stats::paired_ratio(&good, bad).err(),
            stats::unpaired_ratio(bad, &good).err(),
            stats::least_squares(&good[..bad.len()], bad).err(),
        ];
        for error in errors {
            assert!(
                matches!(
                    error,
                    Some(Error::Empty | Error::NotFinite { index: 1, .. })
                ),
                "{error:?}"
            );
        }
    }
}

#[test]
fn impossible_requests_name_their_cause() {
    for (error, message) in [
        (
            stats::percentile(&[1.0], 101.0).err(),
            "the percent is 101, expected 0 to 100",
        ),
        (
            stats::percentile(&[1.0], f64::NAN).err(),
            "the percent is NaN",
        ),
        (
            stats::paired_ratio(&[1.0], &[1.0, 2.0]).err(),
            "have 1 and 2 samples",
        ),
        (
            stats::unpaired_ratio(&[1.0], &[0.0]).err(),
            "sample 0 is 0, but a ratio needs positive",
        ),
        (
            stats::least_squares(&[1.0, 1.0], &[1.0, 2.0]).err(),
            "the same x",
        ),
        (
            stats::coefficient_of_variation(&[-1.0, 1.0]).err(),
            "the mean is zero",
        ),
        (
            stats::t_critical(0.01, 0.0).err(),
            "degrees of freedom is 0",
        ),
        (stats::holm(&[0.5, 1.5]).err(), "a p-value is 1.5"),
        (Summary::of(&[f64::MAX, f64::MAX]).err(), "overflows"),
    ] {
        let error = error.unwrap().to_string();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn a_percentile_with_too_few_samples_behind_it_is_marked() {
    for (count, supported) in [
        (99, [false, false]),
        (100, [true, false]),
        (499, [true, false]),
        (500, [true, true]),
    ] {
        let summary = Summary::of(&one_to(count)).unwrap();
        assert_eq!(
            [summary.p95.supported, summary.p99.supported],
            supported,
            "{count} samples"
        );
    }
}

#[test]
fn intervals_begin_at_the_stated_number_of_samples() {
    let enough = one_to(stats::MIN_SAMPLES_FOR_INTERVAL as u32);
    assert_eq!(
        stats::median_estimate(&enough).unwrap().interval,
        Some([1.0, 8.0].into())
    );
    assert_eq!(
        stats::median_estimate(&enough[1..])
            .unwrap()
            .differs_from(0.0),
        None
    );
    assert!(stats::drift(&one_to(15)).unwrap().interval.is_some());
    assert!(stats::drift(&one_to(14)).unwrap().interval.is_none());
    assert!(
        stats::least_squares(&[1.0, 2.0], &[3.0, 5.0])
            .unwrap()
            .slope
            .interval
            .is_none()
    );
}

#[test]
fn constant_samples_give_an_exact_ratio() {
    assert_eq!(
        stats::unpaired_ratio(&[6.0; 9], &[2.0; 9]),
        Ok(Estimate::exact(3.0))
    );
}

#[test]
fn holm_scales_by_rank_and_keeps_the_order() {
    let adjusted = stats::holm(&[0.125, 0.031_25, 0.093_75, 0.75]).unwrap();
    assert_eq!(adjusted, [0.281_25, 0.125, 0.281_25, 0.75]);
    assert_eq!(stats::holm(&[0.9, 0.8]).unwrap(), [1.0, 1.0]);
}

#[test]
fn a_falling_map_keeps_the_ends_in_order() {
    let time = Estimate {
        value: 4.0,
        interval: Some([2.0, 8.0].into()),
    };
    assert_eq!(
        time.map(f64::recip),
        Estimate {
            value: 0.25,
            interval: Some([0.125, 0.5].into())
        }
    );
}
