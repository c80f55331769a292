//! A figure with its confidence interval.

use serde::{Deserialize, Serialize};
use statrs::function::factorial::ln_binomial;

use crate::error::Result;
use crate::summary::{Percentile, sorted};

/// The confidence level of every interval in this crate.
pub const CONFIDENCE: f64 = 0.99;

/// The fewest samples, or pairs, whose median has an interval at [`CONFIDENCE`].
pub const MIN_SAMPLES_FOR_INTERVAL: usize = 8;

/// The chance that the truth lies beyond one given end of an interval.
pub(crate) const TAIL: f64 = (1.0 - CONFIDENCE) / 2.0;

/// A closed range, stored as `[low, high]`.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(from = "[f64; 2]", into = "[f64; 2]")]
pub struct Interval {
    /// The lower end.
    pub low: f64,
    /// The upper end.
    pub high: f64,
}

impl Interval {
    /// Whether `value` lies in the range, ends included.
    pub fn contains(&self, value: f64) -> bool {
        (self.low..=self.high).contains(&value)
    }

    pub(crate) fn around(centre: f64, margin: f64) -> Self {
        Self {
            low: centre - margin,
            high: centre + margin,
        }
    }
}

impl From<[f64; 2]> for Interval {
    fn from([one, other]: [f64; 2]) -> Self {
        Self {
            low: one.min(other),
            high: one.max(other),
        }
    }
}

impl From<Interval> for [f64; 2] {
    fn from(interval: Interval) -> Self {
        [interval.low, interval.high]
    }
}

/// A figure and its 99% interval.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Estimate {
    /// The best single figure.
    pub value: f64,
    /// Absent when there were too few samples for one.
    pub interval: Option<Interval>,
}

impl Estimate {
    /// A figure that has no sampling error, such as a count.
    pub fn exact(value: f64) -> Self {
        Self {
            value,
            interval: Some(Interval::around(value, 0.0)),
        }
    }

    /// Whether the interval excludes `value`; absent when there is no interval.
    pub fn differs_from(&self, value: f64) -> Option<bool> {
        self.interval.map(|interval| !interval.contains(value))
    }

    /// Converts the figure and its interval by a function that only rises or only falls.
    #[must_use]
    pub fn map(self, monotonic: impl Fn(f64) -> f64) -> Self {
        Self {
            value: monotonic(self.value),
            interval: self
                .interval
                .map(|ends| [monotonic(ends.low), monotonic(ends.high)].into()),
        }
    }
}

/// The median, with an interval between two of the samples that holds for any distribution.
///
/// The samples must be independent. The interval needs [`MIN_SAMPLES_FOR_INTERVAL`] of them.
pub fn median_estimate(samples: &[f64]) -> Result<Estimate> {
    median_with_tail(samples, TAIL)
}

/// `tail` is the chance that the truth lies beyond one given end of the interval.
pub(crate) fn median_with_tail(samples: &[f64], tail: f64) -> Result<Estimate> {
    let sorted = sorted(samples)?;
    let interval = samples_to_trim(sorted.len(), tail).map(|trim| Interval {
        low: sorted[trim],
        high: sorted[sorted.len() - 1 - trim],
    });
    Ok(Estimate {
        value: Percentile::of_sorted(&sorted, 50.0).value,
        interval,
    })
}

/// The largest k for which "at most k samples fall below the median" is no likelier than `tail`.
fn samples_to_trim(count: usize, tail: f64) -> Option<usize> {
    let ln_outcomes = count as f64 * std::f64::consts::LN_2;
    let mut chance = 0.0;
    (0..count)
        .take_while(|&below| {
            chance += (ln_binomial(count as u64, below as u64) - ln_outcomes).exp();
            chance <= tail
        })
        .last()
}
