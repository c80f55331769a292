//! One model at several batch sizes.

use std::time::Duration;

use firebox_report::Backend;
use firebox_stats::Estimate;

use crate::clock::nanos;
use crate::error::Failure;
use crate::timing::Timing;

/// How one batch size fared.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct SweepPoint {
    /// The samples in a batch.
    pub batch_size: usize,
    /// The timing of a batch, or why there is none.
    pub result: Result<Timing, Failure>,
}

impl SweepPoint {
    /// Samples per second at the median latency; absent if the size failed.
    pub fn throughput(&self) -> Option<Estimate> {
        Some(
            self.result
                .as_ref()
                .ok()?
                .per_second(self.batch_size as f64),
        )
    }
}

/// The result of [`Bench::sweep`](crate::Bench::sweep).
#[derive(Debug, Clone, PartialEq)]
#[must_use]
pub struct Sweep {
    points: Vec<SweepPoint>,
    pub(crate) backend: Option<Backend>,
}

impl Sweep {
    pub(crate) fn new(points: Vec<SweepPoint>, backend: Option<Backend>) -> Self {
        Self { points, backend }
    }

    /// Every size's outcome, in the order given.
    pub fn points(&self) -> &[SweepPoint] {
        &self.points
    }

    /// The size with the highest throughput; of equals, the smallest.
    pub fn best(&self) -> Option<&SweepPoint> {
        self.best_within(Duration::MAX)
    }

    /// The best of the sizes whose 95th-percentile latency is at most `latency`.
    pub fn best_within(&self, latency: Duration) -> Option<&SweepPoint> {
        let candidates = self.points.iter().filter_map(|point| {
            let in_time = point.result.as_ref().ok()?.summary.p95.value <= nanos(latency);
            in_time.then_some((point.throughput()?.value, point))
        });
        let best = candidates.max_by(|(rate, point), (other_rate, other)| {
            rate.total_cmp(other_rate)
                .then(other.batch_size.cmp(&point.batch_size))
        });
        best.map(|(_, point)| point)
    }
}
