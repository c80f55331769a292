use std::fmt;
use std::time::Duration;

use firebox_stats::Recorder;

use crate::pipeline::Cost;

/// The share of the loop that the consumer may spend waiting before loading takes the blame.
const TOLERATED_WAIT: f64 = 0.1;

/// Where a loader's time went, over the batches that the consumer has taken.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Stats {
    /// Batches taken, failed ones included.
    pub batches: u64,
    /// Bad items left out.
    pub skipped_items: u64,
    /// The consumer's time inside `next`, apart from `upload`. That includes the batches that it
    /// loads itself.
    pub consumer_wait: StageTime,
    /// The consumer's time between one batch and the next of an epoch.
    pub consumer_busy: StageTime,
    /// Workers' time with nothing to do, because enough was loaded ahead.
    pub producer_wait: StageTime,
    /// Reading items, `map` stages included.
    pub read: StageTime,
    /// The collate function or batcher.
    pub collate: StageTime,
    /// The second stage of collating, on the consumer's thread.
    pub upload: StageTime,
}

/// One kind of time, batch by batch. All zero before the first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct StageTime {
    /// The sum over all batches and workers.
    pub total: Duration,
    /// The median batch's.
    pub median: Duration,
    /// The 99th percentile.
    pub p99: Duration,
    /// The slowest batch's.
    pub max: Duration,
}

/// The side that sets the pace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Bottleneck {
    /// The consumer waits for over a tenth of its time: add workers, or make loading cheaper.
    Loading,
    /// Batches are ready when they are asked for.
    Consumer,
}

impl Stats {
    /// The part of the consumer's loop that went to waiting, from 0 to 1. `None` until it has come
    /// back for a second batch.
    pub fn wait_share(&self) -> Option<f64> {
        let (wait, busy) = (self.consumer_wait.total, self.consumer_busy.total);
        (!busy.is_zero()).then(|| wait.div_duration_f64(wait + busy + self.upload.total))
    }

    /// Which side sets the pace, judged by [`wait_share`](Self::wait_share).
    pub fn bottleneck(&self) -> Option<Bottleneck> {
        self.wait_share().map(|share| {
            if share > TOLERATED_WAIT {
                Bottleneck::Loading
            } else {
                Bottleneck::Consumer
            }
        })
    }
}

impl fmt::Display for Stats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} batches, {} items skipped; consumer waited {:.1?}, workers waited {:.1?}; read {:.1?}, collate {:.1?}",
            self.batches,
            self.skipped_items,
            self.consumer_wait.total,
            self.producer_wait.total,
            self.read.total,
            self.collate.total
        )?;
        if !self.upload.total.is_zero() {
            write!(f, ", upload {:.1?}", self.upload.total)?;
        }
        match self.bottleneck() {
            Some(Bottleneck::Loading) => f.write_str("; loading is the bottleneck"),
            Some(Bottleneck::Consumer) => f.write_str("; the consumer is the bottleneck"),
            None => Ok(()),
        }
    }
}

#[derive(Default)]
pub(crate) struct Recorders {
    skipped_items: u64,
    consumer_wait: Recorder,
    consumer_busy: Recorder,
    producer_wait: Recorder,
    read: Recorder,
    collate: Recorder,
    upload: Recorder,
}

impl Recorders {
    pub fn record(&mut self, cost: Cost, wait: Duration, busy: Option<Duration>, skipped: usize) {
        self.skipped_items += skipped as u64;
        self.consumer_wait.record(wait.saturating_sub(cost.upload));
        if let Some(busy) = busy {
            self.consumer_busy.record(busy);
        }
        self.producer_wait.record(cost.idle);
        self.read.record(cost.read);
        self.collate.record(cost.collate);
        self.upload.record(cost.upload);
    }

    pub fn stats(&self) -> Stats {
        Stats {
            batches: self.consumer_wait.count(),
            skipped_items: self.skipped_items,
            consumer_wait: timing(&self.consumer_wait),
            consumer_busy: timing(&self.consumer_busy),
            producer_wait: timing(&self.producer_wait),
            read: timing(&self.read),
            collate: timing(&self.collate),
            upload: timing(&self.upload),
        }
    }
}

fn timing(recorder: &Recorder) -> StageTime {
    let duration = |nanoseconds: f64| Duration::from_nanos(nanoseconds as u64);
    recorder
        .summary()
        .map_or_else(StageTime::default, |summary| StageTime {
            total: recorder.total(),
            median: duration(summary.median),
            p99: duration(summary.p99.value),
            max: duration(summary.max),
        })
}
