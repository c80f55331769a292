//! What a builder collects, its defaults, and the combinations that are refused.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::engine::Engine;
use crate::error::{Error, at_least_one};
use crate::order::{Blocks, Buckets, Order, Packing, PaddedLengths, Weighted};
use crate::pacing::{Pacing, RunningMean};
use crate::pipeline::Load;
use crate::pool::Pool;
use crate::schedule::{BatchesFn, Grouping, LenFn, Schedule};
use crate::shard::{Shard, Sharding};

/// A depth that means "no limit" still needs one, or an endless epoch would fill the memory.
const MAX_DEPTH: usize = 4096;
/// How far the default depth grows for batches that load in microseconds.
const CHEAP_DEPTH: usize = 64;

pub(crate) enum OrderSetting {
    Sequential,
    Shuffled,
    Blocks {
        block_len: usize,
        window_blocks: usize,
    },
    Weighted {
        weights: Vec<f64>,
        draws: usize,
    },
    ByLength(Vec<usize>),
    Batches(Box<BatchesFn>),
}

impl OrderSetting {
    fn describes_items(&self) -> bool {
        matches!(self, Self::Weighted { .. } | Self::ByLength(_))
    }
}

/// How documents are cut into rows.
pub(crate) struct PackingSetting {
    pub row_len: usize,
    pub length: Box<dyn Fn(usize) -> usize + Send + Sync>,
}

pub(crate) struct Settings {
    source_len: Box<LenFn>,
    pub seed: u64,
    pub order: OrderSetting,
    pub batch_size: Option<usize>,
    pub token_budget: Option<usize>,
    pub padded_lengths: Option<PaddedLengths>,
    pub collates_padded: bool,
    pub packing: Option<PackingSetting>,
    pub drop_last: bool,
    pub shard: Shard,
    pub sharding: Sharding,
    pub start_epoch: usize,
    pub resumes_on_grown_data: bool,
    pub workers: usize,
    pub workers_only: bool,
    pub prefetch: Option<usize>,
    pub prefetch_bytes: Option<usize>,
    pub prefetch_next_epoch: bool,
    pub skip_limit: usize,
    pub timeout: Option<Duration>,
}

impl Settings {
    pub fn new(source_len: Box<LenFn>) -> Self {
        Self {
            source_len,
            seed: 0,
            order: OrderSetting::Sequential,
            batch_size: None,
            token_budget: None,
            padded_lengths: None,
            collates_padded: false,
            packing: None,
            drop_last: false,
            shard: Shard::ALONE,
            sharding: Sharding::default(),
            start_epoch: 0,
            resumes_on_grown_data: false,
            workers: 1,
            workers_only: false,
            prefetch: None,
            prefetch_bytes: None,
            prefetch_next_epoch: false,
            skip_limit: 0,
            timeout: None,
        }
    }

    fn check(&self) -> Result<(), Error> {
        let batch_size = self.batch_size.unwrap_or(1);
        at_least_one("batch_size", batch_size)?;
        at_least_one("prefetch", self.prefetch.unwrap_or(1))?;
        at_least_one("prefetch_bytes", self.prefetch_bytes.unwrap_or(1))?;
        if self.workers > MAX_DEPTH {
            let reason = format!("expected at most {MAX_DEPTH}, found {}", self.workers);
            return Err(Error::invalid("workers", reason));
        }
        let refuse_if = |wrong, setting, reason| {
            if wrong {
                Err(Error::invalid(setting, reason))
            } else {
                Ok(())
            }
        };
        refuse_if(
            batch_size.checked_mul(self.shard.world_size()).is_none(),
            "batch_size",
            "its product with the world size overflows",
        )?;
        refuse_if(
            self.batch_size.is_some() && matches!(self.order, OrderSetting::Batches(_)),
            "batch_size",
            "it cannot be combined with `batches`, which brings its own sizes",
        )?;
        let by_length = matches!(self.order, OrderSetting::ByLength(_));
        for (is_set, setting) in [
            (self.token_budget.is_some(), "token_budget"),
            (self.padded_lengths.is_some(), "padded_lengths"),
            (self.collates_padded, "collate_padded"),
        ] {
            refuse_if(
                is_set && !by_length,
                setting,
                "it needs the lengths that `shuffle_by_length` brings",
            )?;
        }
        refuse_if(
            self.packing.is_some()
                && (self.order.describes_items() || matches!(self.order, OrderSetting::Batches(_))),
            "packed",
            "its rows come in order, or by `shuffle` or `shuffle_blocks`",
        )?;
        refuse_if(
            self.drop_last && self.sharding == Sharding::ExactlyOnce,
            "drop_last",
            "it leaves items out, and `Sharding::ExactlyOnce` promises every item",
        )?;
        refuse_if(
            self.timeout == Some(Duration::ZERO),
            "timeout",
            "expected more than zero",
        )?;
        refuse_if(
            self.timeout.is_some() && self.workers == 0,
            "timeout",
            "it needs at least one worker, because a thread cannot interrupt its own read",
        )
    }

    /// Checks the settings and starts the workers.
    pub fn start<B>(self, pipeline: Arc<dyn Load<B>>) -> Result<Engine<B>, Error> {
        self.check()?;
        let described_len =
            (self.order.describes_items() || self.packing.is_some()).then(&self.source_len);
        let len = described_len.unwrap_or(0);
        let packing = (self.packing)
            .map(|packing| Packing::new(packing.row_len, (0..len).map(packing.length)))
            .transpose()?;
        let (order, grouping) = match self.order {
            OrderSetting::Sequential => (Order::Sequential, Grouping::Runs),
            OrderSetting::Shuffled => (Order::Shuffled, Grouping::Runs),
            OrderSetting::Blocks {
                block_len,
                window_blocks,
            } => (
                Order::Blocks(Blocks::new(block_len, window_blocks)?),
                Grouping::Runs,
            ),
            OrderSetting::Weighted { weights, draws } => (
                Order::Weighted(Weighted::new(&weights, draws, len)?),
                Grouping::Runs,
            ),
            OrderSetting::ByLength(lengths) => {
                let sizes = self.padded_lengths.unwrap_or_default();
                let buckets =
                    Buckets::new(lengths, len, sizes, self.batch_size, self.token_budget)?;
                (Order::Sequential, Grouping::ByLength(buckets))
            }
            OrderSetting::Batches(batches) => (Order::Sequential, Grouping::Own(batches)),
        };
        let schedule = Schedule {
            source_len: self.source_len,
            described_len,
            seed: self.seed,
            batch_size: match grouping {
                Grouping::Runs => self.batch_size.unwrap_or(1),
                _ => 1,
            },
            order,
            grouping,
            packing,
            drop_last: self.drop_last,
            shard: self.shard,
            sharding: self.sharding,
            resumes_on_grown_data: self.resumes_on_grown_data,
        };
        let depth = (self.prefetch.unwrap_or(2 * (self.workers + 1))).min(MAX_DEPTH);
        Ok(Engine {
            // `batches` may depend on how the epoch before went.
            prefetch_next_epoch: self.prefetch_next_epoch
                && !matches!(schedule.grouping, Grouping::Own(_)),
            schedule: Arc::new(schedule),
            pipeline,
            pacing: Arc::new(Pacing {
                depth,
                cheap_depth: self.prefetch.map_or(depth.max(CHEAP_DEPTH), |_| depth),
                bytes: self.prefetch_bytes,
                consumer_loads: self.timeout.is_none() && !self.workers_only,
                load_time: RunningMean::default(),
                trials: Default::default(),
            }),
            skip_limit: self.skip_limit,
            timeout: self.timeout,
            recorders: Mutex::default(),
            pool: (self.workers > 0)
                .then(|| Pool::spawn(self.workers, self.timeout))
                .transpose()?,
        })
    }
}
