//! How many times larger one set of samples is than another.

use crate::error::{Result, check_paired, check_positive, no_overflow};
use crate::estimate::{Estimate, Interval, TAIL, median_with_tail};
use crate::rank::critical_u;
use crate::summary::sorted;

/// The median of the ratios of samples taken side by side, one pair a round.
///
/// Whatever slows a whole round cancels. The interval needs eight pairs.
pub fn paired_ratio(numerators: &[f64], denominators: &[f64]) -> Result<Estimate> {
    paired_ratio_in_looks(numerators, denominators, 1)
}

/// [`paired_ratio`] for samples that are looked at up to `looks` times as they grow.
///
/// Each look gets its share of the 1% of error, so the interval holds at whichever look the
/// sampling stops. With four looks it needs ten pairs.
pub fn paired_ratio_in_looks(
    numerators: &[f64],
    denominators: &[f64],
    looks: usize,
) -> Result<Estimate> {
    check_positive(numerators)?;
    check_positive(denominators)?;
    check_paired(numerators, denominators)?;
    let ratios = numerators
        .iter()
        .zip(denominators)
        .map(|(above, below)| no_overflow(above / below));
    median_with_tail(
        &ratios.collect::<Result<Vec<_>>>()?,
        TAIL / looks.max(1) as f64,
    )
}

/// The median ratio of every numerator to every denominator (Hodges and Lehmann's estimate).
///
/// The interval holds the factors that a Mann-Whitney test would not reject. It needs five samples
/// on each side, or more on one if the other has fewer.
pub fn unpaired_ratio(numerators: &[f64], denominators: &[f64]) -> Result<Estimate> {
    check_positive(numerators)?;
    check_positive(denominators)?;
    let ratios = AllRatios {
        numerators: sorted(numerators)?,
        denominators: sorted(denominators)?,
    };
    let last = numerators.len() as u64 * denominators.len() as u64 - 1;
    no_overflow(ratios.at_rank(last))?;
    // The two middle ratios meet at their geometric mean, so that swapping the
    // sides gives the reciprocal.
    let (below, above) = (ratios.at_rank(last / 2), ratios.at_rank(last.div_ceil(2)));
    Ok(Estimate {
        value: (below.sqrt() * above.sqrt()).clamp(below, above),
        interval: critical_u(numerators.len(), denominators.len()).map(|u| Interval {
            low: ratios.at_rank(u),
            high: ratios.at_rank(last - u),
        }),
    })
}

/// Every ratio of two sorted sets, without storing their product's worth of values.
struct AllRatios {
    numerators: Vec<f64>,
    denominators: Vec<f64>,
}

impl AllRatios {
    /// Positive floats sort as their bits do, so 63 halvings find the exact ratio.
    fn at_rank(&self, rank: u64) -> f64 {
        let (mut low, mut high) = (0, f64::INFINITY.to_bits());
        while low < high {
            let middle = low + (high - low) / 2;
            if self.count_up_to(f64::from_bits(middle)) > rank {
                high = middle;
            } else {
                low = middle + 1;
            }
        }
        f64::from_bits(low)
    }

    fn count_up_to(&self, limit: f64) -> u64 {
        let (mut within, mut count) = (0, 0);
        for below in &self.denominators {
            while self
                .numerators
                .get(within)
                .is_some_and(|above| above / below <= limit)
            {
                within += 1;
            }
            count += within as u64;
        }
        count
    }
}
