use std::sync::Arc;

use burn::data::dataloader::batcher::Batcher;
use burn::data::dataloader::{DataLoader, DataLoaderIterator, Progress};
use burn::data::dataset::{Dataset, DatasetError};
use burn::tensor::Device;

use super::progress;
use crate::error::Error;
use crate::loader::Loader;
use crate::pipeline::Placement;

/// Burn's `DataLoaderBuilder`, method for method, so that changing the `use` line is the whole
/// switch. [`Loader::from_dataset`] has the other settings.
#[must_use]
pub struct DataLoaderBuilder<I, O> {
    batcher: BoxedBatcher<I, O>,
    batch_size: usize,
    seed: Option<u64>,
    workers: usize,
    device: Option<Device>,
}

impl<I: 'static, O: Send + 'static> DataLoaderBuilder<I, O> {
    /// Starts with Burn's defaults: batches of one, in order, without workers.
    pub fn new(batcher: impl Batcher<I, O> + 'static) -> Self {
        Self {
            batcher: BoxedBatcher(Box::new(batcher)),
            batch_size: 1,
            seed: None,
            workers: 0,
            device: None,
        }
    }

    /// Items in each batch.
    pub fn batch_size(mut self, batch_size: usize) -> Self {
        self.batch_size = batch_size;
        self
    }

    /// Mixes the whole data set, anew each epoch.
    pub fn shuffle(mut self, seed: u64) -> Self {
        self.seed = Some(seed);
        self
    }

    /// The number of loading threads.
    pub fn num_workers(mut self, workers: usize) -> Self {
        self.workers = workers;
        self
    }

    /// The device on which batches are built.
    pub fn set_device(mut self, device: Device) -> Self {
        self.device = Some(device);
        self
    }

    /// Builds the loader. Burn's signature has no room for an error, so a bad setting arrives in
    /// place of the first batch.
    pub fn build(self, dataset: impl Dataset<I> + 'static) -> Arc<dyn DataLoader<O>> {
        match self.build_loader(dataset) {
            Ok(loader) => Arc::new(loader),
            Err(error) => Arc::new(Refused(Arc::new(error))),
        }
    }

    /// As [`build`](Self::build), but gives the [`Loader`] itself, which can resume.
    pub fn build_loader(self, dataset: impl Dataset<I> + 'static) -> Result<Loader<O>, Error> {
        let mut builder = Loader::from_dataset(dataset)
            .batcher_at(
                Placement {
                    device: self.device,
                },
                self.batcher,
            )
            .batch_size(self.batch_size)
            .workers(self.workers)
            // Burn's one worker reads in order, and a seeded `SamplerDataset` repeats only then.
            .workers_only(self.workers == 1);
        if let Some(seed) = self.seed {
            builder = builder.shuffle(seed);
        }
        builder.build()
    }
}

struct BoxedBatcher<I, O>(Box<dyn Batcher<I, O>>);

impl<I, O> Batcher<I, O> for BoxedBatcher<I, O> {
    fn batch(&self, items: Vec<I>, device: &Device) -> O {
        self.0.batch(items, device)
    }
}

/// A loader whose every epoch is the reason why it could not be built.
#[derive(Clone)]
struct Refused(Arc<Error>);

impl<O: 'static> DataLoader<O> for Refused {
    fn iter<'a>(&'a self) -> Box<dyn DataLoaderIterator<O> + 'a> {
        Box::new(RefusedEpoch(Some(Err(DatasetError::new(self.0.clone())))))
    }

    fn num_items(&self) -> usize {
        0
    }

    fn to_device(&self, _: &Device) -> Arc<dyn DataLoader<O>> {
        Arc::new(self.clone())
    }

    fn slice(&self, _: usize, _: usize) -> Arc<dyn DataLoader<O>> {
        Arc::new(self.clone())
    }
}

struct RefusedEpoch<O>(Option<Result<O, DatasetError>>);

impl<O> Iterator for RefusedEpoch<O> {
    type Item = Result<O, DatasetError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.take()
    }
}

impl<O> DataLoaderIterator<O> for RefusedEpoch<O> {
    fn progress(&self) -> Progress {
        progress(0, 0)
    }
}
