//! Student's t distribution, and the correction for running many tests.

use statrs::distribution::{ContinuousCDF, StudentsT};

use crate::error::{Error, Result, no_overflow};
use crate::estimate::{Interval, TAIL};

/// The two-sided p-value of a t statistic.
pub fn t_p_value(t: f64, degrees: f64) -> Result<f64> {
    if t.is_nan() {
        return Err(Error::OutOfRange {
            name: "t",
            value: t,
            expected: "a number",
        });
    }
    Ok(2.0 * t_distribution(degrees)?.sf(t.abs()))
}

/// The t statistic whose two-sided p-value is `alpha`.
pub fn t_critical(alpha: f64, degrees: f64) -> Result<f64> {
    if !(alpha > 0.0 && alpha < 1.0) {
        return Err(Error::OutOfRange {
            name: "alpha",
            value: alpha,
            expected: "between 0 and 1",
        });
    }
    no_overflow(-t_distribution(degrees)?.inverse_cdf(alpha / 2.0))
}

/// Holm's adjusted p-values, in the order given.
///
/// Rejecting those below α keeps the chance of even one false alarm in the whole set below α.
pub fn holm(p_values: &[f64]) -> Result<Vec<f64>> {
    if let Some(&value) = p_values.iter().find(|p| !(0.0..=1.0).contains(*p)) {
        return Err(Error::OutOfRange {
            name: "a p-value",
            value,
            expected: "0 to 1",
        });
    }
    let mut order: Vec<usize> = (0..p_values.len()).collect();
    order.sort_by(|&i, &j| p_values[i].total_cmp(&p_values[j]));
    let mut adjusted = vec![0.0; p_values.len()];
    let mut floor = 0.0;
    for (rank, index) in order.into_iter().enumerate() {
        floor = (p_values[index] * (p_values.len() - rank) as f64).clamp(floor, 1.0);
        adjusted[index] = floor;
    }
    Ok(adjusted)
}

pub(crate) fn t_interval(centre: f64, error: f64, degrees: f64) -> Result<Interval> {
    Ok(Interval::around(
        centre,
        no_overflow(error * t_critical(2.0 * TAIL, degrees)?)?,
    ))
}

fn t_distribution(degrees: f64) -> Result<StudentsT> {
    StudentsT::new(0.0, 1.0, degrees)
        .ok()
        .filter(|_| degrees.is_finite())
        .ok_or(Error::OutOfRange {
            name: "the number of degrees of freedom",
            value: degrees,
            expected: "a finite number above 0",
        })
}
