//! Takes Burn's `Dataset` and `Batcher`, and gives its `DataLoader`.

mod drop_in;
#[cfg(feature = "train")]
mod learner;
mod stages;

use std::sync::Arc;

use burn::data::dataloader::{DataLoader, DataLoaderIterator, Progress};
use burn::data::dataset::DatasetError;
use burn::tensor::Device;

pub use drop_in::DataLoaderBuilder;
#[cfg(feature = "train")]
pub use learner::supervised_training;

use crate::epoch::Epoch;
use crate::loader::Loader;
use crate::pipeline::Placement;
use crate::plan::Slice;

impl<B: Send + 'static> Loader<B> {
    /// The same batches on the same device without autodiff, for evaluation. It shares the workers
    /// and the stats.
    #[must_use]
    pub fn without_autodiff(&self) -> Self {
        let device = (self.view.placement.device.clone()).map(Device::without_autodiff);
        let (engine, slice) = (self.view.engine.clone(), self.view.slice.clone());
        let next_epoch = self.view.cursor.lock().next;
        Self::new(engine, slice, Placement { device }, next_epoch)
    }

    /// Shares the workers and the stats, and goes on from the same epoch with a count of its own.
    fn derived(&self, slice: Slice, placement: Placement) -> Arc<dyn DataLoader<B>> {
        let next_epoch = self.view.cursor.lock().next;
        Arc::new(Self::new(
            self.view.engine.clone(),
            slice,
            placement,
            next_epoch,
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
        self.derived(self.view.slice.clone(), Placement::on(device))
    }

    /// Selects positions in each epoch's order, so a slice sees other items every epoch. Of an
    /// epoch with more or fewer items it takes the same share.
    fn slice(&self, start: usize, end: usize) -> Arc<dyn DataLoader<B>> {
        let plan = self.upcoming_plan();
        let outer = self.view.slice.among(plan.rank_items);
        let within = |position: usize| outer.start.saturating_add(position).min(outer.end);
        // `drop_last` and whole batches make a slice's count differ from its span of positions.
        let reaches_end = start < end && end >= plan.items(0..plan.steps());
        let slice = Slice {
            range: within(start)..if reaches_end { outer.end } else { within(end) },
            of: plan.rank_items,
            split: self.view.slice.split,
        };
        self.derived(slice, self.view.placement.clone())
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
