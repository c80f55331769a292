//! Firebox's way: features cached once, and served by our loader.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use burn::data::dataset::InMemDataset;
use burn::prelude::*;
use firebox_cache::{Batch, Cached, Counters, Features, Labeled, RowBatcher};
use firebox_loader::Loader;
use serde::{Deserialize, Serialize};

use super::fashion::{Image, ImageBatcher, Split};
use super::probe::{Batches, Feed};
use super::resnet::ResNet18;
use super::{Finetune, Sources};
use crate::backend::Backend;
use crate::runner::own_command;

const TAG: &str = "pooled-56px";

type LabeledFeatures = Labeled<Features<Tensor<2>>, i64>;

/// The features of both splits, from a cache.
pub struct Precomputed {
    pub train: LabeledFeatures,
    pub test: LabeledFeatures,
    pub counters: Counters,
    /// From opening the cache until every feature is durable.
    pub time: Duration,
}

impl Precomputed {
    /// Computes what `folder` lacks. `progress` gets the images done and their total.
    pub fn fill(
        sizes: &Finetune,
        sources: &Sources,
        folder: &Path,
        device: &Device,
        progress: impl Fn(usize, usize),
    ) -> Result<Self> {
        let resnet = ResNet18::load(&sources.weights, device)?;
        let [train, test] = sizes.images(sources)?;
        let (filled, time) = firebox_measure::time(device, || {
            let backbone =
                Cached::open(folder, TAG, resnet, |resnet, images| resnet.forward(images))?;
            let precompute = |split: Split, images: Vec<Image>, done_before: usize| {
                let keys: Vec<_> = (0..images.len())
                    .map(|index| format!("{}/{index}", split.name()))
                    .collect();
                backbone
                    .precompute(&InMemDataset::new(images), &ImageBatcher, keys)
                    .batch_size(sizes.batch_size)
                    .progress(|done, _| progress(done_before + done, sizes.all_images()))
                    .build_labeled(|image| i64::from(image.label))
            };
            let train = precompute(Split::Train, train, 0)?;
            let test = precompute(Split::Test, test, sizes.train_images)?;
            anyhow::Ok((train, test, backbone.counters()))
        })?;
        let (train, test, counters) = filled?;
        Ok(Self {
            train,
            test,
            counters,
            time,
        })
    }
}

pub struct CachedFeed {
    train: Loader<Batch<Tensor<2>, Tensor<1, Int>>>,
    test: Loader<Batch<Tensor<2>, Tensor<1, Int>>>,
}

impl CachedFeed {
    /// Neither loader reads ahead of an epoch's start: that work would fall into another subject's time.
    pub fn new(sizes: &Finetune, features: &Precomputed, device: &Device) -> Result<Self> {
        let loader = |features: &LabeledFeatures, device: &Device| {
            let builder = Loader::from_dataset(features.clone()).batcher(RowBatcher, device);
            builder
                .batch_size(sizes.batch_size)
                .workers(sizes.workers)
                .prefetch_next_epoch(false)
        };
        Ok(Self {
            train: loader(&features.train, &device.clone().autodiff())
                .shuffle(sizes.seed)
                .build()?,
            test: loader(&features.test, device).build()?,
        })
    }
}

impl Feed for CachedFeed {
    fn train(&self, epoch: usize) -> Batches<'_> {
        examples(self.train.epoch(epoch))
    }

    fn test(&self) -> Batches<'_> {
        examples(self.test.epoch(0))
    }
}

fn examples<'a>(epoch: firebox_loader::Epoch<Batch<Tensor<2>, Tensor<1, Int>>>) -> Batches<'a> {
    Box::new(epoch.map(|batch| Ok(batch.map(|batch| (batch.features, batch.labels))?)))
}

/// Asks another process to look every image up in the cache.
#[derive(Serialize, Deserialize)]
pub struct SecondProcess {
    pub sizes: Finetune,
    pub sources: Sources,
    pub folder: PathBuf,
    pub backend: Backend,
    pub adapter: Option<String>,
}

impl SecondProcess {
    pub fn misses(&self) -> Result<u64> {
        let output = own_command("second-process")?
            .env(Self::VARIABLE, serde_json::to_string(self)?)
            .output()?;
        let errors = String::from_utf8_lossy(&output.stderr);
        ensure!(
            output.status.success(),
            "the second process failed: {}",
            errors.trim()
        );
        Ok(String::from_utf8(output.stdout)?
            .lines()
            .last()
            .unwrap_or_default()
            .parse()?)
    }

    /// The other process's side of [`Self::misses`].
    pub fn serve() -> Result<()> {
        let this: Self = serde_json::from_str(&std::env::var(Self::VARIABLE)?)?;
        let device = this.backend.open(this.adapter.as_deref())?;
        let features =
            Precomputed::fill(&this.sizes, &this.sources, &this.folder, &device, |_, _| {})?;
        println!("\n{}", features.counters.misses);
        Ok(())
    }

    const VARIABLE: &str = "FIREBOX_SECOND_PROCESS";
}
