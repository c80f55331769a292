//! Tests on means, and the correction for running many tests.

use statrs::distribution::{ContinuousCDF, StudentsT};

use crate::error::{Error, Result, check_finite, no_overflow};
use crate::estimate::{Estimate, Interval, TAIL};
use crate::summary::{mean, squared_deviations, variance};

/// The outcome of a two-sided test.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Test {
    /// The test's statistic. A t statistic is infinite for two different constants.
    pub statistic: f64,
    /// The chance of a difference at least this large when there is none.
    pub p_value: f64,
}

/// Welch's test of equal means. Each side needs two samples.
pub fn welch_t(a: &[f64], b: &[f64]) -> Result<Test> {
    Difference::welch(a, b)?.test()
}

/// Student's test of equal means, assuming equal spreads. One side may be a single sample.
pub fn student_t(a: &[f64], b: &[f64]) -> Result<Test> {
    Difference::pooled(a, b)?.test()
}

/// `mean(a) − mean(b)`, with Welch's interval when each side has two samples.
pub fn mean_difference(a: &[f64], b: &[f64]) -> Result<Estimate> {
    let value = no_overflow(mean(a)? - mean(b)?)?;
    if a.len().min(b.len()) < 2 {
        return Ok(Estimate {
            value,
            interval: None,
        });
    }
    let Difference { error, degrees, .. } = Difference::welch(a, b)?;
    Ok(Estimate {
        value,
        interval: Some(t_interval(value, error, degrees)?),
    })
}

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

/// A difference of means, its standard error, and that error's degrees of freedom.
struct Difference {
    value: f64,
    error: f64,
    degrees: f64,
}

impl Difference {
    fn welch(a: &[f64], b: &[f64]) -> Result<Self> {
        let (m, n) = (a.len() as f64, b.len() as f64);
        let (from_a, from_b) = (variance(a)? / m, variance(b)? / n);
        let both = from_a + from_b;
        let share = if both > 0.0 { from_a / both } else { 0.5 };
        Ok(Self {
            value: mean(a)? - mean(b)?,
            error: both.sqrt(),
            degrees: 1.0 / (share.powi(2) / (m - 1.0) + (1.0 - share).powi(2) / (n - 1.0)),
        })
    }

    fn pooled(a: &[f64], b: &[f64]) -> Result<Self> {
        let value = mean(a)? - mean(b)?;
        check_finite(&[a, b].concat(), 3)?;
        let (m, n) = (a.len() as f64, b.len() as f64);
        let degrees = m + n - 2.0;
        let variance = (squared_deviations(a)? + squared_deviations(b)?) / degrees;
        Ok(Self {
            value,
            error: (variance * (1.0 / m + 1.0 / n)).sqrt(),
            degrees,
        })
    }

    fn test(&self) -> Result<Test> {
        let statistic = if self.value == 0.0 {
            0.0
        } else {
            self.value / self.error
        };
        Ok(Test {
            statistic,
            p_value: t_p_value(statistic, self.degrees)?,
        })
    }
}
