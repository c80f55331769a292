//! Signs that samples were taken on a disturbed machine.

use crate::error::{Result, check_finite, check_positive};
use crate::estimate::Estimate;
use crate::ratio::unpaired_ratio;
use crate::summary::{Percentile, sorted};

/// How many samples lie far from the rest. They are counted, never dropped.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Outliers {
    /// Samples below the lower fence.
    pub low: usize,
    /// Samples above the upper fence.
    pub high: usize,
}

/// Counts the samples outside Tukey's fences: 1.5 interquartile ranges beyond the quartiles.
pub fn outliers(samples: &[f64]) -> Result<Outliers> {
    let sorted = sorted(samples)?;
    let [lower, upper] = [25.0, 75.0].map(|percent| Percentile::of_sorted(&sorted, percent).value);
    let reach = 1.5 * (upper - lower);
    Ok(Outliers {
        low: sorted
            .iter()
            .filter(|&&sample| sample < lower - reach)
            .count(),
        high: sorted
            .iter()
            .filter(|&&sample| sample > upper + reach)
            .count(),
    })
}

/// The ratio of the last third of the samples to the first third: 1 when nothing drifted.
///
/// The interval needs 15 samples.
pub fn drift(in_time_order: &[f64]) -> Result<Estimate> {
    check_finite(in_time_order, 3)?;
    check_positive(in_time_order)?;
    let third = in_time_order.len() / 3;
    unpaired_ratio(
        &in_time_order[in_time_order.len() - third..],
        &in_time_order[..third],
    )
}
