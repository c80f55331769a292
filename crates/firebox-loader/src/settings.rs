//! What a builder collects, its defaults, and the combinations that are refused.

use std::time::Duration;

use crate::error::{Error, at_least_one};
use crate::feed::Bounds;
use crate::order::{Blocks, Order, Weighted};
use crate::plan::{BatchesFn, Schedule};
use crate::shard::{Shard, Sharding};

/// Every batch on the way has a channel, so a depth that means "no limit" still needs one.
const MAX_DEPTH: usize = 4096;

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
    Batches(Box<BatchesFn>),
}

pub(crate) struct Settings {
    pub len: usize,
    pub seed: u64,
    pub order: OrderSetting,
    pub batch_size: Option<usize>,
    pub drop_last: bool,
    pub shard: Shard,
    pub sharding: Sharding,
    pub start_epoch: usize,
    pub workers: usize,
    pub prefetch: Option<usize>,
    pub prefetch_bytes: Option<usize>,
    pub prefetch_next_epoch: bool,
    pub skip_limit: usize,
    pub timeout: Option<Duration>,
}

impl Settings {
    pub fn new(len: usize) -> Self {
        Self {
            len,
            seed: 0,
            order: OrderSetting::Sequential,
            batch_size: None,
            drop_last: false,
            shard: Shard::ALONE,
            sharding: Sharding::default(),
            start_epoch: 0,
            workers: 1,
            prefetch: None,
            prefetch_bytes: None,
            prefetch_next_epoch: true,
            skip_limit: 0,
            timeout: None,
        }
    }

    pub fn check(&self) -> Result<(), Error> {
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

    pub fn bounds(&self) -> Bounds {
        let depth = self.prefetch.unwrap_or((2 * self.workers).max(4));
        Bounds {
            batches: depth.min(MAX_DEPTH),
            bytes: self.prefetch_bytes,
        }
    }

    pub fn into_schedule(self) -> Result<Schedule, Error> {
        let Self {
            len,
            seed,
            drop_last,
            shard,
            sharding,
            ..
        } = self;
        let (order, own_batches) = match self.order {
            OrderSetting::Sequential => (Order::Sequential, None),
            OrderSetting::Shuffled => (Order::Shuffled, None),
            OrderSetting::Blocks {
                block_len,
                window_blocks,
            } => (Order::Blocks(Blocks::new(block_len, window_blocks)?), None),
            OrderSetting::Weighted { weights, draws } => {
                (Order::Weighted(Weighted::new(&weights, draws, len)?), None)
            }
            OrderSetting::Batches(batches) => (Order::Sequential, Some(batches)),
        };
        let batch_size = self.batch_size.unwrap_or(1);
        Ok(Schedule {
            len,
            seed,
            order,
            own_batches,
            batch_size,
            drop_last,
            shard,
            sharding,
        })
    }
}
