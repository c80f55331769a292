use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::error::{BoxError, Error};
use crate::loader::{Engine, Loader};
use crate::pipeline::{CollateFn, Items, Pipeline, Placement, SizeFn};
use crate::plan::EVERYTHING;
use crate::pool::Pool;
use crate::random::ItemRng;
use crate::settings::{OrderSetting, Settings};
use crate::shard::{Shard, Sharding};

/// Sets up a [`Loader`] over items of type `I`.
///
/// The stages come in the order in which they run: any number of [`map`](Self::map)s, then at most
/// one [`collate`](Self::collate) or `batcher`. The other setters go anywhere, and of the orders
/// the last one set counts.
#[must_use]
pub struct Builder<I, C = Uncollated> {
    items: Items<I>,
    collate: C,
    settings: Settings,
}

/// Marks a [`Builder`] whose batches are plain vectors of items.
pub struct Uncollated;

/// Marks a [`Builder`] that collates items of type `I` into batches of type `B`.
pub struct Collated<I, B> {
    collate: Box<CollateFn<I, B>>,
    placement: Placement,
    size_of: Option<Box<SizeFn<B>>>,
}

impl<I: 'static> Builder<I> {
    pub(crate) fn new(len: usize, items: Items<I>) -> Self {
        Self {
            items,
            collate: Uncollated,
            settings: Settings::new(len),
        }
    }

    /// Transforms each item on a worker. `map` gets the item, its index in the data set, and a
    /// generator made from seed, epoch and that index.
    pub fn map<J: 'static>(
        self,
        map: impl Fn(I, usize, &mut ItemRng) -> J + Send + Sync + 'static,
    ) -> Builder<J> {
        self.try_map(move |item, index, rng| Ok(map(item, index, rng)))
    }

    /// As [`map`](Self::map), for a transformation that can fail.
    pub fn try_map<J: 'static>(
        self,
        map: impl Fn(I, usize, &mut ItemRng) -> Result<J, BoxError> + Send + Sync + 'static,
    ) -> Builder<J> {
        Builder {
            items: self.items.map(map),
            collate: Uncollated,
            settings: self.settings,
        }
    }

    /// Turns each batch's items into one value, on a worker.
    pub fn collate<B>(
        self,
        collate: impl Fn(Vec<I>) -> B + Send + Sync + 'static,
    ) -> Builder<I, Collated<I, B>> {
        self.try_collate(move |items| Ok(collate(items)))
    }

    /// As [`collate`](Self::collate), for a function that can fail.
    pub fn try_collate<B>(
        self,
        collate: impl Fn(Vec<I>) -> Result<B, BoxError> + Send + Sync + 'static,
    ) -> Builder<I, Collated<I, B>> {
        self.collate_at(
            Placement::default(),
            Box::new(move |items, _| collate(items)),
        )
    }

    pub(crate) fn collate_at<B>(
        self,
        placement: Placement,
        collate: Box<CollateFn<I, B>>,
    ) -> Builder<I, Collated<I, B>> {
        Builder {
            items: self.items,
            collate: Collated {
                collate,
                placement,
                size_of: None,
            },
            settings: self.settings,
        }
    }

    /// Checks the settings and starts the workers. Each batch is a vector of items.
    pub fn build(self) -> Result<Loader<Vec<I>>, Error>
    where
        I: Send,
    {
        self.collate(|items| items).build()
    }
}

impl<I: 'static, B: Send + 'static> Builder<I, Collated<I, B>> {
    /// Also bounds the prefetched batches to `limit` bytes, as `size_of` counts them.
    ///
    /// A batch's size is known only once it is built, so each is expected to be as large as the
    /// latest. The limit can be passed by larger ones that were already started, at most one for
    /// each worker. One batch is always allowed.
    pub fn prefetch_bytes(
        mut self,
        limit: usize,
        size_of: impl Fn(&B) -> usize + Send + Sync + 'static,
    ) -> Self {
        self.settings.prefetch_bytes = Some(limit);
        self.collate.size_of = Some(Box::new(size_of));
        self
    }

    /// Checks the settings and starts the workers.
    pub fn build(self) -> Result<Loader<B>, Error> {
        let Self {
            items,
            collate:
                Collated {
                    collate,
                    placement,
                    size_of,
                },
            settings,
        } = self;
        settings.check()?;
        let Settings {
            start_epoch,
            workers,
            prefetch_next_epoch,
            skip_limit,
            timeout,
            ..
        } = settings;
        let engine = Engine {
            bounds: settings.bounds(),
            schedule: Arc::new(settings.into_schedule()?),
            pipeline: Arc::new(Pipeline {
                items,
                collate,
                size_of,
                skips: skip_limit > 0,
            }),
            prefetch_next_epoch,
            skip_limit,
            timeout,
            recorders: Mutex::default(),
            pool: (workers > 0)
                .then(|| Pool::spawn(workers, timeout))
                .transpose()?,
        };
        Ok(Loader::new(
            Arc::new(engine),
            EVERYTHING,
            placement,
            start_epoch,
        ))
    }
}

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

    /// Uses your own batches of indices, such as buckets of similar length.
    ///
    /// `batches` gets the epoch, and must give the same answer each time and on every rank. Ranks
    /// take whole batches in turn.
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
    /// 0, so a `Learner` resumed with `checkpoint(n)` needs `start_epoch(n)`. Default: 0.
    pub fn start_epoch(mut self, epoch: usize) -> Self {
        self.settings.start_epoch = epoch;
        self
    }

    /// The number of loading threads. With 0, the consumer's thread loads on demand. Default: 1.
    pub fn workers(mut self, workers: usize) -> Self {
        self.settings.workers = workers;
        self
    }

    /// The most batches that are ready or being built for one iterator; so no more workers than
    /// this can serve it. More than 4,096 counts as 4,096. Default: twice the workers, at least 4.
    pub fn prefetch(mut self, batches: usize) -> Self {
        self.settings.prefetch = Some(batches);
        self
    }

    /// Whether workers go on into the next epoch as this one ends. Switch it off if the data
    /// changes between epochs, or for a single pass. Default: true.
    pub fn prefetch_next_epoch(mut self, enabled: bool) -> Self {
        self.settings.prefetch_next_epoch = enabled;
        self
    }

    /// Leaves out up to `limit` items an epoch that fail or panic, which shortens their batches.
    /// Default: 0.
    pub fn skip_bad_items(mut self, limit: usize) -> Self {
        self.settings.skip_limit = limit;
        self
    }

    /// Gives [`Error::Timeout`] when the consumer has waited this long for a batch. Dropping the
    /// loader then waits no longer than this for a stalled worker. Default: none.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.settings.timeout = Some(timeout);
        self
    }
}
