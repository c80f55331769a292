//! The settings of a call that fills the cache for a whole data set.

use burn::data::dataloader::batcher::Batcher;
use burn::data::dataset::Dataset;
use burn::tensor::Device;
use firebox_ranks::Ranks;

use super::Cached;
use super::fill::Fill;
use super::shared_fill::SharedFill;
use crate::key::KeyList;
use crate::{Error, Features, Input, Key, Labeled, Output, Result};

impl<I: Input, O: Output> Cached<I, O> {
    /// Starts filling the cache for a whole data set. `keys` has one key for each of its items.
    pub fn precompute<'a, T>(
        &'a self,
        source: &'a dyn Dataset<T>,
        batcher: &'a dyn Batcher<T, I>,
        keys: impl IntoIterator<Item = impl Key>,
    ) -> Precompute<'a, T, I, O> {
        Precompute {
            cached: self,
            source,
            batcher,
            keys: KeyList::new(keys),
            batch_size: 32,
            ranks: Ranks::alone(),
            device: self.shared.module.home.clone(),
            progress: Box::new(|_, _| ()),
        }
    }
}

/// The settings of [`Cached::precompute`].
#[must_use = "nothing is computed before `build`"]
pub struct Precompute<'a, T, I, O> {
    cached: &'a Cached<I, O>,
    source: &'a dyn Dataset<T>,
    batcher: &'a dyn Batcher<T, I>,
    keys: KeyList,
    batch_size: usize,
    ranks: Ranks,
    device: Option<Device>,
    progress: Box<dyn FnMut(usize, usize) + 'a>,
}

impl<'a, T, I: Input, O: Output> Precompute<'a, T, I, O> {
    /// The number of items that the module runs on at once. Default: 32.
    pub fn batch_size(self, batch_size: usize) -> Self {
        Self { batch_size, ..self }
    }

    /// Shares out the work among ranks that all make this call, with the same module, items and keys.
    /// Each miss is computed once, and each rank gets all outputs. They need no shared disk.
    pub fn ranks(self, ranks: Ranks) -> Self {
        Self { ranks, ..self }
    }

    /// Where the module runs. Default: where its weights are.
    pub fn device(self, device: &Device) -> Self {
        Self {
            device: Some(device.clone().without_autodiff()),
            ..self
        }
    }

    /// Is told how many items are done, and how many there are: at the start, and after each batch.
    pub fn progress(self, progress: impl FnMut(usize, usize) + 'a) -> Self {
        Self {
            progress: Box::new(progress),
            ..self
        }
    }

    /// Computes what is missing, stale or damaged, and returns the outputs in the source's order.
    ///
    /// Every item is loaded, for its digest, unless the keys are [trusted](crate::CachedBuilder::trust_keys)
    /// or all [`Versioned`](crate::Versioned). Then only those to compute are, and a few hits, which
    /// are checked. This thread loads, while another runs the module and a third stores its outputs.
    /// What was computed is durable on return, also with an error, so that the next call goes on
    /// from there.
    pub fn build(self) -> Result<Features<O>> {
        self.fill(&mut |_, _| ())
    }

    /// Like [`build`](Self::build), with a label taken from each item.
    ///
    /// This reads every item, also under trusted or versioned keys. If the labels are at hand
    /// without that, [`Features::with_labels`] is cheaper.
    pub fn build_labeled<L>(self, label: impl Fn(&T) -> L) -> Result<Labeled<Features<O>, L>> {
        let (source, batch_size) = (self.source, self.batch_size);
        let mut labels: Vec<Option<L>> = (0..source.len()).map(|_| None).collect();
        let features = self.fill(&mut |index, item| labels[index] = Some(label(item)))?;
        let unread: Vec<_> = (0..labels.len())
            .filter(|&index| labels[index].is_none())
            .collect();
        for indices in unread.chunks(batch_size) {
            for (&index, item) in indices.iter().zip(read(source, indices)?) {
                labels[index] = Some(label(&item));
            }
        }
        features.with_labels(labels.into_iter().flatten().collect())
    }

    fn fill(self, on_item: &mut dyn FnMut(usize, &T)) -> Result<Features<O>> {
        let ranks = self.ranks.clone();
        ranks.together(|| self.fill_own(on_item))
    }

    fn fill_own(mut self, on_item: &mut dyn FnMut(usize, &T)) -> Result<Features<O>> {
        let backing = self.cached.shared.backing.as_ref().ok_or(Error::Disabled)?;
        Error::check_rows("the keys of a data set", self.source.len(), self.keys.len())?;
        if self.batch_size == 0 {
            return Err(Error::invalid("batch size", "it is 0"));
        }
        let device = self.device.take().ok_or_else(|| {
            Error::invalid(
                "device",
                "the module has no tensors to take it from; set `device`",
            )
        })?;
        let fill = Fill {
            cached: self.cached,
            backing,
            keys: &self.keys,
            device: &device,
            batch_size: self.batch_size,
        };
        let load = |indices: &[usize]| {
            let items = read(self.source, indices)?;
            (indices.iter().zip(&items)).for_each(|(&index, item)| on_item(index, item));
            Ok(self.batcher.batch(items, &device))
        };
        let filled = match &self.ranks {
            ranks if ranks.size() > 1 => SharedFill { fill, ranks }.run(load, &mut self.progress),
            _ => fill.run(load, &mut self.progress),
        };
        let flushed = self.cached.flush();
        // With the digests, the data set notices a record that another run replaces later.
        self.keys.digests = filled?;
        flushed?;
        (backing.cache).features_of(self.keys, backing.cache.fields::<O>())
    }
}

fn read<T>(source: &dyn Dataset<T>, indices: &[usize]) -> Result<Vec<T>> {
    let items = source
        .get_many(indices.to_vec())
        .map_err(|error| Error::Load(error.into()))?;
    Error::check_rows("the items of `get_many`", indices.len(), items.len())?;
    Ok(items)
}
