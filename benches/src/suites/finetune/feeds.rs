//! The ways to get features to the head: ours, and what a Burn user would write without Firebox.

use std::fmt::Debug;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use burn::data::dataloader::batcher::Batcher;
use burn::data::dataloader::{DataLoader, DataLoaderBuilder};
use burn::data::dataset::InMemDataset;
use burn::prelude::*;
use firebox_cache::{Batch, Cached, RowBatcher};
use firebox_loader::Loader;
use firebox_models::fashion::{Image, Split};
use rand::{SeedableRng, rngs::StdRng, seq::SliceRandom};

use super::probe::{Batches, Examples, Feed};
use super::resnet::{FEATURES, ResNet18};
use super::sources::ImageBatcher;

/// What every feed is made from.
#[derive(Clone, Copy)]
pub struct Setup<'a> {
    pub images: &'a [Vec<Image>; 2],
    pub resnet: &'a ResNet18,
    pub device: &'a Device,
    pub batch_size: usize,
    pub workers: usize,
    pub seed: u64,
}

/// Features that were cached once, kept on the device, and served by our loader.
pub struct Ours {
    loaders: Vec<Loader<Batch<Tensor<2>, Tensor<1, Int>>>>,
    /// The images that the cache lacked.
    pub computed: u64,
}

/// Runs the backbone on every image in every epoch.
pub struct Plain<'a>(&'a ResNet18, Loaders<(Tensor<4>, Tensor<1, Int>)>);

/// The features of each split in one tensor, from which a batch is selected.
pub struct InTensor<'a>(Setup<'a>, [Examples; 2]);

/// The features as items of an in-memory data set, under Burn's loader.
pub struct InDataset(Loaders<Examples>);

type Loaders<B> = [Arc<dyn DataLoader<B>>; 2];

impl<'a> Setup<'a> {
    fn device_of(self, split: usize) -> Device {
        match split {
            0 => self.device.clone().autodiff(),
            _ => self.device.clone(),
        }
    }

    /// Computes what the cache in `folder` lacks.
    pub fn ours(self, folder: &Path) -> Result<Ours> {
        let (folded, resnet) = (self.resnet.folded(), self.resnet.clone());
        let backbone = Cached::open(folder, "pooled-56px", resnet, move |_, x| folded(x))?;
        // On a GPU, workers would have nothing to do.
        let workers = if self.device.memory_pool_usage().is_none() {
            self.workers
        } else {
            0
        };
        let mut loaders = Vec::new();
        for (index, split) in [Split::Train, Split::Test].into_iter().enumerate() {
            let images = self.images[index].clone();
            let keys = (0..images.len()).map(|at| format!("{}/{at}", split.name()));
            let features = backbone
                .precompute(&InMemDataset::new(images), &ImageBatcher, keys)
                .batch_size(self.batch_size)
                .build_labeled(|image| i64::from(image.label))?;
            // Reading ahead of an epoch's start would fall into another subject's time.
            let loader = Loader::from_dataset(features.resident(self.device)?)
                .upload_with(RowBatcher, &self.device_of(index))
                .batch_size(self.batch_size)
                .workers(workers)
                .prefetch_next_epoch(false);
            loaders.push(
                if index == 0 {
                    loader.shuffle(self.seed)
                } else {
                    loader
                }
                .build()?,
            );
        }
        let computed = backbone.counters().misses;
        Ok(Ours { loaders, computed })
    }

    fn burn_loaders<I, B>(
        self,
        batcher: impl Batcher<I, B> + Copy + 'static,
        workers: usize,
        [train, test]: [(Vec<I>, Device); 2],
    ) -> Loaders<B>
    where
        I: Clone + Debug + Send + Sync + 'static,
        B: Clone + Debug + Send + 'static,
    {
        let builder = |device| {
            let builder = DataLoaderBuilder::new(batcher).batch_size(self.batch_size);
            builder.num_workers(workers).set_device(device)
        };
        let shuffled = builder(train.1).shuffle(self.seed);
        [
            shuffled.build(InMemDataset::new(train.0)),
            builder(test.1).build(InMemDataset::new(test.0)),
        ]
    }

    pub fn plain(self) -> Plain<'a> {
        let splits = self.images.clone().map(|it| (it, self.device.clone()));
        Plain(self.resnet, self.burn_loaders(LabeledImages, 1, splits))
    }

    /// Computes the features once, with `backbone`.
    pub fn in_tensor(self, backbone: impl Fn(Tensor<4>) -> Tensor<2>) -> InTensor<'a> {
        let whole = |split: usize| {
            let batches = self.images[split].chunks(self.batch_size);
            let batches = batches.map(|it| backbone(ImageBatcher.batch(it.to_vec(), self.device)));
            let labels = self.images[split].iter().map(|image| image.label.into());
            for_split(
                split,
                (
                    Tensor::cat(batches.collect(), 0),
                    integers(labels, self.device),
                ),
            )
        };
        InTensor(self, [whole(0), whole(1)])
    }
}

impl InTensor<'_> {
    pub fn in_dataset(&self, workers: usize) -> InDataset {
        let splits = self.1.clone().map(|(features, labels)| {
            let (device, values) = (
                features.device(),
                Vec::from_iter(features.into_data().iter::<f32>()),
            );
            let rows = values.chunks(FEATURES).map(Arc::from);
            (rows.zip(labels.into_data().iter()).collect(), device)
        });
        InDataset(self.0.burn_loaders(Stack, workers, splits))
    }
}

fn for_split(split: usize, (features, labels): Examples) -> Examples {
    match split {
        0 => (features.autodiff(), labels.autodiff()),
        _ => (features, labels),
    }
}

fn integers(values: impl Iterator<Item = i64>, device: &Device) -> Tensor<1, Int> {
    Tensor::from_data(&Vec::from_iter(values)[..], device)
}

#[derive(Clone, Copy)]
struct LabeledImages;

impl Batcher<Image, (Tensor<4>, Tensor<1, Int>)> for LabeledImages {
    fn batch(&self, images: Vec<Image>, device: &Device) -> (Tensor<4>, Tensor<1, Int>) {
        let labels = integers(images.iter().map(|image| image.label.into()), device);
        (ImageBatcher.batch(images, device), labels)
    }
}

/// Its items are shared, so that handing one out copies no features.
#[derive(Clone, Copy)]
struct Stack;

impl Batcher<(Arc<[f32]>, i64), Examples> for Stack {
    fn batch(&self, items: Vec<(Arc<[f32]>, i64)>, device: &Device) -> Examples {
        let values = Vec::from_iter(items.iter().map(|(row, _)| &row[..])).concat();
        let features = Tensor::from_data(TensorData::new(values, [items.len(), FEATURES]), device);
        (features, integers(items.iter().map(|item| item.1), device))
    }
}

impl Feed for Ours {
    fn batches(&self, split: usize, epoch: usize) -> Batches<'_> {
        let batches = self.loaders[split].epoch(epoch);
        Box::new(batches.map(|batch| Ok(batch?.into_tuple())))
    }
}

impl Feed for Plain<'_> {
    fn batches(&self, split: usize, _: usize) -> Batches<'_> {
        Box::new(self.1[split].iter().map(move |batch| {
            let (images, labels) = batch?;
            Ok(for_split(split, (self.0.forward(images), labels)))
        }))
    }
}

impl Feed for InTensor<'_> {
    fn batches(&self, split: usize, epoch: usize) -> Batches<'_> {
        let (
            Setup {
                batch_size, seed, ..
            },
            (features, labels),
        ) = (self.0, &self.1[split]);
        let mut order = Vec::from_iter(0..features.dims()[0] as i64);
        if split == 0 {
            order.shuffle(&mut StdRng::seed_from_u64(seed.wrapping_add(epoch as u64)));
        }
        Box::new((0..order.len()).step_by(batch_size).map(move |start| {
            let rows = order[start..].iter().take(batch_size).copied();
            let rows = integers(rows, &features.device());
            Ok((
                features.clone().select(0, rows.clone()),
                labels.clone().select(0, rows),
            ))
        }))
    }
}

impl Feed for InDataset {
    fn batches(&self, split: usize, _: usize) -> Batches<'_> {
        Box::new(self.0[split].iter().map(|batch| Ok(batch?)))
    }
}
