//! Takes Burn's `Dataset` and `Batcher`, and gives its `DataLoader`.

mod drop_in;

use std::ops::Range;
use std::sync::Arc;

use burn::data::dataloader::batcher::Batcher;
use burn::data::dataloader::{DataLoader, DataLoaderIterator, Progress};
use burn::data::dataset::{Dataset, DatasetError};
use burn::tensor::Device;

pub use drop_in::DataLoaderBuilder;

use crate::builder::{Builder, Collated};
use crate::epoch::Epoch;
use crate::loader::Loader;
use crate::pipeline::{Items, Placement};

impl Loader<()> {
    /// Starts a loader over a Burn data set, which it reads a batch at a time with `get_many`.
    pub fn from_dataset<I, E>(dataset: impl Dataset<I, E> + 'static) -> Builder<I>
    where
        I: 'static,
        E: std::error::Error + Send + Sync + 'static,
    {
        Builder::new(
            dataset.len(),
            Items::new(move |indices| Ok(dataset.get_many(indices.to_vec())?)),
        )
    }
}

impl<I: 'static> Builder<I> {
    /// Builds each batch on `device` with a Burn batcher, on a worker, and starts its upload.
    /// `DataLoader::to_device`, which `Learner` calls, replaces the device.
    pub fn batcher<B>(
        self,
        batcher: impl Batcher<I, B> + 'static,
        device: &Device,
    ) -> Builder<I, Collated<I, B>> {
        self.batcher_at(
            Placement {
                device: Some(device.clone()),
            },
            batcher,
        )
    }

    fn batcher_at<B>(
        self,
        placement: Placement,
        batcher: impl Batcher<I, B> + 'static,
    ) -> Builder<I, Collated<I, B>> {
        let collate = move |items, placement: &Placement| {
            let device = placement.device.clone().unwrap_or_default();
            let batch = batcher.batch(items, &device);
            // A lazy backend would otherwise leave the batcher's work queued on the worker's
            // stream, until the consumer needs the result.
            device.flush()?;
            Ok(batch)
        };
        self.collate_at(placement, Box::new(collate))
    }
}

impl<B: Send + 'static> Loader<B> {
    /// Shares the workers and the stats, and goes on from the same epoch with a count of its own.
    fn derived(&self, slice: Range<usize>, placement: Placement) -> Arc<dyn DataLoader<B>> {
        Arc::new(Self::new(
            self.view.engine.clone(),
            slice,
            placement,
            self.upcoming_epoch(),
        ))
    }
}

impl<B: Send + 'static> DataLoader<B> for Loader<B> {
    fn iter<'a>(&'a self) -> Box<dyn DataLoaderIterator<B> + 'a> {
        Box::new(BurnEpoch(self.next_epoch()))
    }

    fn num_items(&self) -> usize {
        Loader::num_items(self)
    }

    fn to_device(&self, device: &Device) -> Arc<dyn DataLoader<B>> {
        self.derived(
            self.view.slice.clone(),
            Placement {
                device: Some(device.clone()),
            },
        )
    }

    /// Selects positions in each epoch's order, so a slice sees other items every epoch.
    fn slice(&self, start: usize, end: usize) -> Arc<dyn DataLoader<B>> {
        let outer = &self.view.slice;
        let within = |position: usize| outer.start.saturating_add(position).min(outer.end);
        // The caller's own batches may hold more items in a later epoch: the last slice gets them.
        let end = if start < end && end >= Loader::num_items(self) {
            outer.end
        } else {
            within(end)
        };
        self.derived(within(start)..end, self.view.placement.clone())
    }
}

struct BurnEpoch<B>(Epoch<B>);

impl<B: Send + 'static> Iterator for BurnEpoch<B> {
    type Item = Result<B, DatasetError>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(self.0.next()?.map_err(DatasetError::new))
    }
}

impl<B: Send + 'static> DataLoaderIterator<B> for BurnEpoch<B> {
    fn progress(&self) -> Progress {
        progress(self.0.items_done(), self.0.items_total())
    }
}

fn progress(done: usize, total: usize) -> Progress {
    Progress::new(done, total, Some("items".into()))
}
