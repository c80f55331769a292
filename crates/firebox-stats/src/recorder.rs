//! Durations from an endless stream, in fixed memory.

use std::fmt;
use std::time::Duration;

use hdrhistogram::Histogram;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::error::{Error, Result};
use crate::summary::{Percentile, Summary, check_percent};

const FORMAT: u32 = 1;
const SIGNIFICANT_DIGITS: u8 = 3;
/// 146 years. Longer durations are recorded as this.
const MAX_NANOS: u64 = 1 << 62;

/// Records any number of durations in about 440 KB, allocated once.
///
/// Count, total, mean, minimum and maximum are exact. Percentiles follow the definition of
/// [`percentile`](crate::percentile), and are within 0.1% of it.
#[derive(Clone, PartialEq)]
pub struct Recorder {
    histogram: Histogram<u64>,
    total: Duration,
    min: u64,
    max: u64,
}

impl Recorder {
    /// An empty recorder.
    pub fn new() -> Self {
        let histogram = Histogram::new_with_bounds(1, MAX_NANOS, SIGNIFICANT_DIGITS)
            .expect("the bounds are valid constants");
        Self {
            histogram,
            total: Duration::ZERO,
            min: u64::MAX,
            max: 0,
        }
    }

    /// Records one duration, without allocating.
    pub fn record(&mut self, duration: Duration) {
        let nanos = duration.as_nanos().min(MAX_NANOS.into()) as u64;
        self.histogram.saturating_record(nanos);
        self.total = self.total.saturating_add(Duration::from_nanos(nanos));
        self.min = self.min.min(nanos);
        self.max = self.max.max(nanos);
    }

    /// Adds everything that `other` has recorded.
    pub fn merge(&mut self, other: &Self) {
        self.histogram
            .add(&other.histogram)
            .expect("all recorders have the same bounds");
        self.total = self.total.saturating_add(other.total);
        self.min = self.min.min(other.min);
        self.max = self.max.max(other.max);
    }

    /// Forgets everything, and keeps the memory.
    pub fn clear(&mut self) {
        self.histogram.reset();
        (self.total, self.min, self.max) = (Duration::ZERO, u64::MAX, 0);
    }

    /// The number of durations recorded.
    pub fn count(&self) -> u64 {
        self.histogram.len()
    }

    /// Whether nothing has been recorded.
    pub fn is_empty(&self) -> bool {
        self.histogram.is_empty()
    }

    /// The sum of the durations.
    pub fn total(&self) -> Duration {
        self.total
    }

    /// The shortest duration, if any.
    pub fn min(&self) -> Option<Duration> {
        (!self.is_empty()).then(|| Duration::from_nanos(self.min))
    }

    /// The longest duration, if any.
    pub fn max(&self) -> Option<Duration> {
        (!self.is_empty()).then(|| Duration::from_nanos(self.max))
    }

    /// The mean duration, rounded down to a nanosecond, if any.
    pub fn mean(&self) -> Option<Duration> {
        self.total
            .as_nanos()
            .checked_div(self.count().into())
            .map(Duration::from_nanos_u128)
    }

    /// The percentile at `percent` (0 to 100), in nanoseconds.
    pub fn percentile(&self, percent: f64) -> Result<Percentile> {
        check_percent(percent)?;
        if self.is_empty() {
            return Err(Error::Empty);
        }
        Ok(Percentile::by_rank(self.count(), percent, |rank| {
            self.at_rank(rank) as f64
        }))
    }

    /// The summary in nanoseconds, if anything has been recorded.
    ///
    /// Its deviation comes from the buckets, so it can be off by 0.05% of the largest duration.
    pub fn summary(&self) -> Option<Summary> {
        let median = self.percentile(50.0).ok()?.value;
        let (count, total) = (self.count(), self.total.as_nanos() as f64);
        let mean = (total / count as f64)
            .min(self.max as f64)
            .max(self.min as f64);
        let squares: f64 = self
            .buckets()
            .map(|(nanos, count)| (nanos as f64 - mean).powi(2) * count as f64)
            .sum();
        Some(Summary {
            count,
            total,
            mean,
            deviation: (count > 1).then(|| (squares / (count - 1) as f64).sqrt()),
            min: self.min as f64,
            max: self.max as f64,
            median,
            p95: self.percentile(95.0).ok()?,
            p99: self.percentile(99.0).ok()?,
        })
    }

    fn at_rank(&self, rank: u64) -> u64 {
        if rank == 0 {
            return self.min;
        }
        if rank == self.count() - 1 {
            return self.max;
        }
        let mut seen = 0;
        let bucket = self.buckets().find(|(_, count)| {
            seen += count;
            seen > rank
        });
        bucket.map_or(self.max, |(nanos, _)| nanos)
    }

    /// The middle and the count of each bucket in use, in rising order.
    fn buckets(&self) -> impl Iterator<Item = (u64, u64)> {
        self.histogram.iter_recorded().map(|bucket| {
            let middle = self.histogram.median_equivalent(bucket.value_iterated_to());
            (middle.clamp(self.min, self.max), bucket.count_at_value())
        })
    }
}

impl Default for Recorder {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Recorder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_tuple("Recorder")
            .field(&self.summary())
            .finish()
    }
}

/// The stored form: only the buckets in use, each as nanoseconds and a count.
#[derive(Serialize, Deserialize)]
struct Stored {
    #[serde(deserialize_with = "known_format")]
    format: u32,
    total: Duration,
    range: Option<(u64, u64)>,
    buckets: Vec<(u64, u64)>,
}

fn known_format<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
    match u32::deserialize(deserializer)? {
        FORMAT => Ok(FORMAT),
        found => Err(de::Error::custom(format_args!(
            "the recorder has format {found}, and this version reads format {FORMAT}"
        ))),
    }
}

impl Stored {
    fn restore(self) -> Option<Recorder> {
        let mut recorder = Recorder::new();
        let Some((min, max)) = self.range else {
            return (self.buckets.is_empty() && self.total.is_zero()).then_some(recorder);
        };
        let mut recorded = 0_u64;
        for (nanos, count) in self.buckets {
            recorded = recorded.checked_add(count)?;
            if !(min..=max).contains(&nanos) {
                return None;
            }
            recorder.histogram.record_n(nanos, count).ok()?;
        }
        (recorder.total, recorder.min, recorder.max) = (self.total, min, max);
        let possible = Duration::from_nanos(min)..=Duration::from_nanos(max);
        (max <= MAX_NANOS && possible.contains(&recorder.mean()?)).then_some(recorder)
    }
}

impl Serialize for Recorder {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let stored = Stored {
            format: FORMAT,
            total: self.total,
            range: (!self.is_empty()).then_some((self.min, self.max)),
            buckets: self.buckets().collect(),
        };
        stored.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Recorder {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Stored::deserialize(deserializer)?.restore().ok_or_else(|| {
            de::Error::custom("the recorder's buckets, range and total contradict each other")
        })
    }
}
