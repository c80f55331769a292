//! Exact summaries of kept samples.

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, check_finite, no_overflow};

/// With fewer samples than this beyond it, one stall decides a percentile.
const SAMPLES_BEYOND: f64 = 5.0;

/// A percentile, and whether enough samples stand behind it.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Percentile {
    /// The value, never outside the smallest and largest sample.
    pub value: f64,
    /// Whether at least five samples lie beyond it: p95 needs 100 samples, and p99 needs 500.
    pub supported: bool,
}

impl Percentile {
    /// NumPy's `linear` definition (Hyndman and Fan's type 7), over any source of sorted samples.
    pub(crate) fn by_rank(count: u64, percent: f64, at_rank: impl Fn(u64) -> f64) -> Self {
        let position = (count - 1) as f64 * (percent / 100.0);
        let rank = (position as u64).min(count - 1);
        let (below, above) = (at_rank(rank), at_rank((rank + 1).min(count - 1)));
        let weight = position.fract();
        Self {
            value: (below * (1.0 - weight) + above * weight).clamp(below, above),
            supported: count as f64 * percent.min(100.0 - percent) >= 100.0 * SAMPLES_BEYOND - 1e-6,
        }
    }

    pub(crate) fn of_sorted(sorted: &[f64], percent: f64) -> Self {
        Self::by_rank(sorted.len() as u64, percent, |rank| sorted[rank as usize])
    }
}

/// The usual figures of a set of samples, in the samples' unit.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Summary {
    /// The number of samples.
    pub count: u64,
    /// Their sum.
    pub total: f64,
    /// Their arithmetic mean.
    pub mean: f64,
    /// The sample standard deviation (divisor n − 1); absent for one sample.
    pub deviation: Option<f64>,
    /// The smallest sample.
    pub min: f64,
    /// The largest sample.
    pub max: f64,
    /// The 50th percentile.
    pub median: f64,
    /// The 95th percentile.
    pub p95: Percentile,
    /// The 99th percentile.
    pub p99: Percentile,
}

impl Summary {
    /// Summarises the samples exactly.
    pub fn of(samples: &[f64]) -> Result<Self> {
        let sorted = sorted(samples)?;
        let deviation = if samples.len() > 1 {
            Some(variance(samples)?.sqrt())
        } else {
            None
        };
        Ok(Self {
            count: samples.len() as u64,
            total: samples.iter().sum(),
            mean: mean(samples)?,
            deviation,
            min: sorted[0],
            max: sorted[sorted.len() - 1],
            median: Percentile::of_sorted(&sorted, 50.0).value,
            p95: Percentile::of_sorted(&sorted, 95.0),
            p99: Percentile::of_sorted(&sorted, 99.0),
        })
    }
}

/// The arithmetic mean.
pub fn mean(samples: &[f64]) -> Result<f64> {
    check_finite(samples, 1)?;
    let count = samples.len() as f64;
    let rough = samples.iter().sum::<f64>() / count;
    // A second pass removes the first one's rounding, so equal samples give exactly their value.
    no_overflow(rough + samples.iter().map(|sample| sample - rough).sum::<f64>() / count)
}

/// The median: of an even number of samples, the mean of the middle two.
pub fn median(samples: &[f64]) -> Result<f64> {
    Ok(percentile(samples, 50.0)?.value)
}

/// The percentile at `percent` (0 to 100), interpolated as by NumPy's `linear` method.
pub fn percentile(samples: &[f64], percent: f64) -> Result<Percentile> {
    check_percent(percent)?;
    Ok(Percentile::of_sorted(&sorted(samples)?, percent))
}

/// The sample standard deviation as a share of the mean's magnitude.
pub fn coefficient_of_variation(samples: &[f64]) -> Result<f64> {
    let (variance, mean) = (variance(samples)?, mean(samples)?);
    if mean == 0.0 {
        return Err(Error::Undefined("the mean is zero"));
    }
    no_overflow(variance.sqrt() / mean.abs())
}

fn variance(samples: &[f64]) -> Result<f64> {
    check_finite(samples, 2)?;
    Ok(squared_deviations(samples)? / (samples.len() - 1) as f64)
}

pub(crate) fn squared_deviations(samples: &[f64]) -> Result<f64> {
    let mean = mean(samples)?;
    no_overflow(samples.iter().map(|sample| (sample - mean).powi(2)).sum())
}

pub(crate) fn sorted(samples: &[f64]) -> Result<Vec<f64>> {
    check_finite(samples, 1)?;
    let mut sorted = samples.to_vec();
    sorted.sort_unstable_by(f64::total_cmp);
    Ok(sorted)
}

pub(crate) fn check_percent(percent: f64) -> Result<()> {
    if (0.0..=100.0).contains(&percent) {
        Ok(())
    } else {
        Err(Error::OutOfRange {
            name: "the percent",
            value: percent,
            expected: "0 to 100",
        })
    }
}
