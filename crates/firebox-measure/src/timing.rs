//! What was measured of one subject.

use std::time::Duration;

use firebox_stats::{Estimate, Summary};

use crate::resources::Memory;
use crate::subject::ModelSize;

/// A drift smaller than this changes no conclusion, however certain it is.
const NOTABLE_DRIFT: f64 = 1.05;
/// On a busy machine a tenth of the samples lies outside the fences.
const NOTABLE_OUTLIER_SHARE: f64 = 0.2;
/// The quartiles of fewer samples move too much to judge the others by.
const MIN_SAMPLES_FOR_OUTLIERS: usize = 20;

/// The measurements of one subject.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Timing {
    /// Every sample in nanoseconds, in the order taken. None is dropped as an outlier.
    pub samples: Vec<f64>,
    /// The median of each round, in nanoseconds. Intervals come from these, because neighbouring
    /// samples share their disturbances.
    pub rounds: Vec<f64>,
    /// The samples' exact summary, in nanoseconds.
    pub summary: Summary,
    /// The very first call, which pays for compiling and tuning.
    pub first_call: Duration,
    /// The median time until the closure returned, before the wait for the device. Absent for a
    /// subject that reports its own times.
    pub enqueue: Option<Duration>,
    /// The cost of waiting for an idle device. Each sample includes it.
    pub empty_sync: Duration,
    /// The calls of the warm-up.
    pub warmup_calls: usize,
    /// The sum of their spans.
    pub warmup_time: Duration,
    /// Whether a warm-up until steady got there; absent after a warm-up by count.
    pub steady: Option<bool>,
    /// The mean number of cores that the process kept busy during the spans, if it was read.
    pub cpu_use: Option<f64>,
    /// The memory of one call, if it was read.
    pub memory: Option<Memory>,
    /// The size of the subject's model, if one was attached.
    pub parameters: Option<ModelSize>,
}

impl Timing {
    /// The median sample in nanoseconds. It has an interval from eight rounds on.
    pub fn median(&self) -> Estimate {
        let value = self.summary.median;
        let of_rounds = firebox_stats::median_estimate(&self.rounds).ok();
        let interval = of_rounds
            .and_then(|estimate| estimate.interval)
            .map(|ends| [ends.low.min(value), ends.high.max(value)].into());
        Estimate { value, interval }
    }

    /// The rate at the median time, when one call handles `items` things.
    pub fn per_second(&self, items: f64) -> Estimate {
        self.median().map(|nanos| items * 1e9 / nanos)
    }

    /// Reasons to doubt the figures, each with what to change.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        if self.steady == Some(false) {
            warnings.push("the time was not steady when the warm-up ended; raise its limit".into());
        }
        if let Ok(Estimate {
            value,
            interval: Some(ends),
        }) = firebox_stats::drift(&self.rounds)
            && (ends.low > NOTABLE_DRIFT || ends.high < 1.0 / NOTABLE_DRIFT)
        {
            warnings.push(format!(
                "the last rounds took {value:.2} times as long as the first; warm up for longer, or quiet the machine"
            ));
        }
        if let Ok(outliers) = firebox_stats::outliers(&self.samples)
            && let (far, all) = (outliers.low + outliers.high, self.samples.len())
            && all >= MIN_SAMPLES_FOR_OUTLIERS
            && far as f64 > NOTABLE_OUTLIER_SHARE * all as f64
        {
            warnings.push(format!(
                "{far} of {all} samples are outliers; quiet the machine"
            ));
        }
        warnings
    }
}
