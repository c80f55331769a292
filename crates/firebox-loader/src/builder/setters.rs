//! The setters that may stand anywhere in a builder's chain.

use std::time::Duration;

use super::Builder;
use super::settings::OrderSetting;
use crate::order::PaddedLengths;
use crate::shard::{Shard, Sharding};

impl<I, C> Builder<I, C> {
    /// Items in each of this rank's batches. Default: 1.
    pub fn batch_size(mut self, batch_size: usize) -> Self {
        self.settings.batch_size = Some(batch_size);
        self
    }

    /// Leaves out an epoch's last step if it is short. Default: false.
    pub fn drop_last(mut self, drop_last: bool) -> Self {
        self.settings.drop_last = drop_last;
        self
    }

    /// Sets the seed without shuffling, for the generators of `map` stages. Default: 0.
    pub fn seed(mut self, seed: u64) -> Self {
        self.settings.seed = seed;
        self
    }

    /// Mixes the whole data set, anew each epoch, in constant memory. Default: in order.
    pub fn shuffle(self, seed: u64) -> Self {
        self.seed(seed).order(OrderSetting::Shuffled)
    }

    /// Shuffles with few seeks, for data larger than memory: blocks of `block_len` neighbours come
    /// in a random order, and the items of `window_blocks` blocks at a time are mixed.
    pub fn shuffle_blocks(self, seed: u64, block_len: usize, window_blocks: usize) -> Self {
        self.seed(seed).order(OrderSetting::Blocks {
            block_len,
            window_blocks,
        })
    }

    /// Makes each epoch `draws` draws with replacement, in proportion to one weight for each item.
    pub fn weighted(self, seed: u64, weights: impl Into<Vec<f64>>, draws: usize) -> Self {
        self.seed(seed).order(OrderSetting::Weighted {
            weights: weights.into(),
            draws,
        })
    }

    /// Puts items of similar length together, so that little is padded, and mixes the batches.
    /// Both are drawn anew each epoch. `lengths` has one entry for each item.
    ///
    /// [`batch_size`](Self::batch_size), [`token_budget`](Self::token_budget) or both limit a
    /// batch. Ranks take whole batches in turn.
    pub fn shuffle_by_length(self, seed: u64, lengths: impl Into<Vec<usize>>) -> Self {
        self.seed(seed)
            .order(OrderSetting::ByLength(lengths.into()))
    }

    /// With [`shuffle_by_length`](Self::shuffle_by_length), fills each batch up to `tokens`,
    /// counted with the padding: its items times the padded length of the longest.
    pub fn token_budget(mut self, tokens: usize) -> Self {
        self.settings.token_budget = Some(tokens);
        self
    }

    /// With [`shuffle_by_length`](Self::shuffle_by_length), the sizes that
    /// [`collate_padded`](Self::collate_padded) is told to pad to. The batches then come in one shape
    /// for each size, and one for what is left over.
    pub fn padded_lengths(mut self, sizes: PaddedLengths) -> Self {
        self.settings.padded_lengths = Some(sizes);
        self
    }

    /// Uses your own batches of indices.
    ///
    /// `batches` gets the epoch, and must give the same answer each time and on every rank. It is
    /// not called ahead of an epoch. Ranks take whole batches in turn.
    pub fn batches(
        self,
        batches: impl Fn(usize) -> Vec<Vec<usize>> + Send + Sync + 'static,
    ) -> Self {
        self.order(OrderSetting::Batches(Box::new(batches)))
    }

    fn order(mut self, order: OrderSetting) -> Self {
        self.settings.order = order;
        self
    }

    /// Loads only this process's part of each step. Default: [`Shard::ALONE`].
    pub fn shard(mut self, shard: Shard) -> Self {
        self.settings.shard = shard;
        self
    }

    /// How ranks share the end of an epoch. Default: [`Sharding::EqualSteps`].
    pub fn sharding(mut self, sharding: Sharding) -> Self {
        self.settings.sharding = sharding;
        self
    }

    /// The epoch at which [`Loader::next_epoch`], and so Burn's `Learner`, begins. It counts from
    /// 0; `supervised_training` sets it from the checkpoint. Default: 0.
    ///
    /// [`Loader::next_epoch`]: crate::Loader::next_epoch
    pub fn start_epoch(mut self, epoch: usize) -> Self {
        self.settings.start_epoch = epoch;
        self
    }

    /// Lets [`Loader::resume`] go on in mid-epoch, or under an order made from weights or lengths,
    /// after items were appended to the data set.
    ///
    /// The interrupted epoch ends as it would have, over the items that it began with, and the new
    /// ones join in the next. Weighted draws use the new weights at once. Default: false.
    ///
    /// [`Loader::resume`]: crate::Loader::resume
    pub fn resume_on_grown_data(mut self, allowed: bool) -> Self {
        self.settings.resumes_on_grown_data = allowed;
        self
    }

    /// The number of loading threads. The consumer's thread loads too: when it would otherwise wait,
    /// and alone when batches cost less than waking a worker. With 0 it always does. Default: 1.
    pub fn workers(mut self, workers: usize) -> Self {
        self.settings.workers = workers;
        self
    }

    /// The most batches that are ready or being built for one iterator; so no more workers than
    /// this can serve it. More than 4,096 counts as 4,096. Default: two for each thread that loads,
    /// and up to 64 as long as they take a millisecond to load together.
    pub fn prefetch(mut self, batches: usize) -> Self {
        self.settings.prefetch = Some(batches);
        self
    }

    /// Lets workers go on into the next epoch as this one ends. That states that the items do not
    /// change between epochs, and that reading them has no effects. Never with `batches`.
    /// Default: false.
    pub fn prefetch_next_epoch(mut self, enabled: bool) -> Self {
        self.settings.prefetch_next_epoch = enabled;
        self
    }

    /// Makes one worker read every batch, in order, for a data set that draws as it is read.
    #[cfg(feature = "burn")]
    pub(crate) fn workers_only(mut self, workers_only: bool) -> Self {
        self.settings.workers_only = workers_only;
        self
    }

    /// Leaves out up to `limit` items an epoch that fail or panic, which shortens their batches.
    /// Default: 0.
    pub fn skip_bad_items(mut self, limit: usize) -> Self {
        self.settings.skip_limit = limit;
        self
    }

    /// Gives [`Error::Timeout`](crate::Error::Timeout) when the consumer has waited this long for a
    /// batch. Dropping the loader then waits no longer than this for a stalled worker. Only workers
    /// load then, because a thread cannot interrupt its own read. Default: none.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.settings.timeout = Some(timeout);
        self
    }
}
