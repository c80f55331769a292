use crate::error::{Error, guarded};
use crate::order::{Buckets, Order, Packing};
use crate::shard::{Shard, Sharding};

pub(crate) type BatchesFn = dyn Fn(usize) -> Vec<Vec<usize>> + Send + Sync;
pub(crate) type LenFn = dyn Fn() -> usize + Send + Sync;

/// How items become batches.
pub(crate) enum Grouping {
    /// Each batch is the next run of the order.
    Runs,
    ByLength(Buckets),
    Own(Box<BatchesFn>),
}

/// Everything that decides the batches, and nothing that only decides their speed.
pub(crate) struct Schedule {
    pub source_len: Box<LenFn>,
    /// How many items have a weight or a length, if the order is made from those.
    pub described_len: Option<usize>,
    pub seed: u64,
    pub order: Order,
    /// Unless this is `Runs`, the order runs over batches and not over items, and `batch_size` is 1.
    pub grouping: Grouping,
    /// With this the data set holds documents, and the order runs over the rows that they fill.
    pub packing: Option<Packing>,
    pub batch_size: usize,
    pub drop_last: bool,
    pub shard: Shard,
    pub sharding: Sharding,
    pub resumes_on_grown_data: bool,
}

impl Schedule {
    pub fn global_batch_size(&self) -> usize {
        self.batch_size * self.shard.world_size()
    }

    /// The data set's length, for an epoch that begins now.
    pub fn current_len(&self) -> Result<usize, Error> {
        let len = guarded(|| Ok((self.source_len)()))
            .map_err(|panic| Error::invalid("len", format!("it {panic}")))?;
        match self.described_len {
            Some(described) if described != len => {
                let reason = format!(
                    "the data set has {len} items now, and the order was made from the weights or \
                     lengths of {described}; build a new loader"
                );
                Err(Error::invalid("len", reason))
            }
            _ => Ok(len),
        }
    }

    /// As [`current_len`](Self::current_len), for callers that cannot fail. The epoch itself does.
    pub fn expected_len(&self) -> usize {
        self.described_len.unwrap_or_else(&self.source_len)
    }

    /// How many items an order can choose from in a data set of `len`.
    pub fn items(&self, len: usize) -> usize {
        (self.packing.as_ref()).map_or(len, |packing| packing.rows(len))
    }

    /// Names the order of the first `len` items in a saved state.
    pub fn order_name(&self, len: usize) -> String {
        match (&self.grouping, &self.packing) {
            (Grouping::Runs, None) => self.order.name(),
            (Grouping::Runs, Some(packing)) => packing.name(len, &self.order.name()),
            (Grouping::ByLength(buckets), _) => buckets.name(len),
            (Grouping::Own(_), _) => "batches".into(),
        }
    }
}
