//! What a Burn user would write without Firebox.

use std::sync::Arc;

use anyhow::Result;
use burn::data::dataloader::batcher::Batcher;
use burn::data::dataloader::{DataLoader, DataLoaderBuilder};
use burn::data::dataset::{Dataset, InMemDataset};
use burn::prelude::*;
use firebox_cache::RowBatcher;
use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;

use super::cached::Precomputed;
use super::fashion::{Image, ImageBatcher};
use super::probe::{Batches, Examples, Feed};
use super::resnet::{FEATURES, ResNet18};
use super::{Finetune, Sources};

type Loaders<B> = [Arc<dyn DataLoader<B>>; 2];

/// Burn's loaders for the training and the test items.
fn loaders<I, B>(
    sizes: &Finetune,
    workers: usize,
    batcher: impl Batcher<I, B> + Copy + 'static,
    [(train, train_device), (test, test_device)]: [(Vec<I>, Device); 2],
) -> Loaders<B>
where
    I: Clone + std::fmt::Debug + Send + Sync + 'static,
    B: Clone + std::fmt::Debug + Send + 'static,
{
    let builder = |device| {
        DataLoaderBuilder::new(batcher)
            .batch_size(sizes.batch_size)
            .num_workers(workers)
            .set_device(device)
    };
    [
        builder(train_device)
            .shuffle(sizes.seed)
            .build(InMemDataset::new(train)),
        builder(test_device).build(InMemDataset::new(test)),
    ]
}

fn labels(labels: impl ExactSizeIterator<Item = i64>, device: &Device) -> Tensor<1, Int> {
    let shape = [labels.len()];
    Tensor::from_data(TensorData::new(labels.collect(), shape), device)
}

/// Runs the backbone on every image in every epoch, without autodiff.
pub struct Plain<'a> {
    resnet: ResNet18,
    loaders: Loaders<(Tensor<4>, Tensor<1, Int>)>,
    batch_done: &'a dyn Fn(usize),
}

#[derive(Clone, Copy)]
struct LabeledImages;

impl Batcher<Image, (Tensor<4>, Tensor<1, Int>)> for LabeledImages {
    fn batch(&self, images: Vec<Image>, device: &Device) -> (Tensor<4>, Tensor<1, Int>) {
        let labels = labels(images.iter().map(|image| image.label.into()), device);
        (ImageBatcher.batch(images, device), labels)
    }
}

impl<'a> Plain<'a> {
    /// `batch_done` gets the number of images in each batch.
    pub fn new(
        sizes: &Finetune,
        sources: &Sources,
        device: &Device,
        batch_done: &'a dyn Fn(usize),
    ) -> Result<Self> {
        let splits = sizes
            .images(sources)?
            .map(|images| (images, device.clone()));
        let resnet = ResNet18::load(&sources.weights, device)?;
        Ok(Self {
            resnet,
            loaders: loaders(sizes, 1, LabeledImages, splits),
            batch_done,
        })
    }

    fn features(&self, split: usize) -> impl Iterator<Item = Result<Examples>> {
        self.loaders[split].iter().map(|batch| {
            let (images, labels) = batch?;
            (self.batch_done)(labels.dims()[0]);
            Ok((self.resnet.forward(images), labels))
        })
    }
}

impl Feed for Plain<'_> {
    fn train(&self, _: usize) -> Batches<'_> {
        Box::new(
            self.features(0).map(|batch| {
                batch.map(|(features, labels)| (features.autodiff(), labels.autodiff()))
            }),
        )
    }

    fn test(&self) -> Batches<'_> {
        Box::new(self.features(1))
    }
}

/// The features of each split in one tensor, from which a batch is selected.
pub struct InTensor {
    splits: [Examples; 2],
    batch_size: usize,
    seed: u64,
}

impl InTensor {
    pub fn new(sizes: &Finetune, features: &Precomputed, device: &Device) -> Result<Self> {
        let whole = |split: &firebox_cache::Labeled<_, _>, device: &Device| {
            let batch: firebox_cache::Batch<_, _> =
                RowBatcher.batch(split.get_many((0..split.len()).collect())?, device);
            anyhow::Ok((batch.features, batch.labels))
        };
        let splits = [
            whole(&features.train, &device.clone().autodiff())?,
            whole(&features.test, device)?,
        ];
        Ok(Self {
            splits,
            batch_size: sizes.batch_size,
            seed: sizes.seed,
        })
    }

    fn batches(&self, split: usize, shuffle: Option<u64>) -> Batches<'_> {
        let (features, all_labels) = &self.splits[split];
        let mut order: Vec<i64> = (0..features.dims()[0] as i64).collect();
        if let Some(seed) = shuffle {
            order.shuffle(&mut StdRng::seed_from_u64(seed));
        }
        Box::new((0..order.len()).step_by(self.batch_size).map(move |start| {
            let rows = labels(
                order[start..].iter().take(self.batch_size).copied(),
                &features.device(),
            );
            Ok((
                features.clone().select(0, rows.clone()),
                all_labels.clone().select(0, rows),
            ))
        }))
    }
}

impl Feed for InTensor {
    fn train(&self, epoch: usize) -> Batches<'_> {
        self.batches(0, Some(self.seed.wrapping_add(epoch as u64)))
    }

    fn test(&self) -> Batches<'_> {
        self.batches(1, None)
    }
}

/// The features as items of an in-memory data set, under Burn's loader.
pub struct InDataset(Loaders<Examples>);

/// Shared, so that handing out an item copies no features.
type Item = (Arc<[f32]>, i64);

#[derive(Clone, Copy)]
struct Stack;

impl Batcher<Item, Examples> for Stack {
    fn batch(&self, items: Vec<Item>, device: &Device) -> Examples {
        let mut values = Vec::with_capacity(items.len() * FEATURES);
        items
            .iter()
            .for_each(|(features, _)| values.extend_from_slice(features));
        let features = Tensor::from_data(TensorData::new(values, [items.len(), FEATURES]), device);
        (
            features,
            labels(items.iter().map(|&(_, label)| label), device),
        )
    }
}

impl InDataset {
    pub fn new(sizes: &Finetune, features: &InTensor, workers: usize) -> Self {
        let splits = features.splits.clone().map(|(features, labels)| {
            let device = features.device();
            let values: Vec<f32> = features.into_data().iter().collect();
            (
                values
                    .chunks(FEATURES)
                    .map(Arc::from)
                    .zip(labels.into_data().iter())
                    .collect(),
                device,
            )
        });
        Self(loaders(sizes, workers, Stack, splits))
    }
}

impl Feed for InDataset {
    fn train(&self, _: usize) -> Batches<'_> {
        Box::new(self.0[0].iter().map(|batch| Ok(batch?)))
    }

    fn test(&self) -> Batches<'_> {
        Box::new(self.0[1].iter().map(|batch| Ok(batch?)))
    }
}
