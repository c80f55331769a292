//! Firebox's way: features cached once, kept on the device, and served by our loader.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use burn::data::dataset::{Dataset, InMemDataset};
use burn::prelude::*;
use firebox_cache::{
    Batch, Cache, Cached, Collate, Counters, Error, Features, Labeled, RowBatcher,
};
use firebox_loader::Loader;
use firebox_measure::Host;
use serde::{Deserialize, Serialize};

use super::fashion::{Image, ImageBatcher, Split};
use super::probe::{Batches, Feed};
use super::resnet::ResNet18;
use super::{Finetune, Sources};
use crate::args::own_command;
use crate::backend::Backend;

const TAG: &str = "pooled-56px";

type LabeledFeatures = Labeled<Features<Tensor<2>>, i64>;
type LabeledBatch = Batch<Tensor<2>, Tensor<1, Int>>;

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
            let folded = resnet.folded();
            let backbone = Cached::open(folder, TAG, resnet, move |_, images| folded(images))?;
            let precompute = |split: Split, images: Vec<Image>, done_before: usize| {
                let keys = keys(split, images.len());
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

    /// What an earlier run left in `folder`, without the backbone. `None` if any image is missing.
    pub fn find(sizes: &Finetune, sources: &Sources, folder: &Path) -> Result<Option<Self>> {
        let [train, test] = sizes.images(sources)?;
        let (found, time) = firebox_measure::time(Host, || {
            let cache = Cache::open(folder, TAG)?;
            let features = |split, images: Vec<Image>| {
                let labels = images.iter().map(|image| image.label.into()).collect();
                (cache.features(keys(split, images.len()))?).with_labels(labels)
            };
            Ok((features(Split::Train, train)?, features(Split::Test, test)?))
        })?;
        let (train, test) = match found {
            Err(Error::UnknownTag { .. } | Error::Missing { .. }) => return Ok(None),
            found => found?,
        };
        Ok(Some(Self {
            train,
            test,
            counters: Counters::default(),
            time,
        }))
    }
}

fn keys(split: Split, images: usize) -> impl Iterator<Item = String> {
    (0..images).map(move |index| format!("{}/{index}", split.name()))
}

pub struct CachedFeed {
    train: Loader<LabeledBatch>,
    test: Loader<LabeledBatch>,
}

impl CachedFeed {
    /// Uploads all features. On a GPU, workers would have nothing to do.
    pub fn resident(sizes: &Finetune, features: &Precomputed, device: &Device) -> Result<Self> {
        let splits = [
            features.train.resident(device)?,
            features.test.resident(device)?,
        ];
        let in_host_memory = device.memory_pool_usage().is_none();
        let workers = if in_host_memory { sizes.workers } else { 0 };
        Self::new(sizes, splits, workers, device)
    }

    /// Reads each batch from the cache.
    pub fn from_disk(sizes: &Finetune, features: &Precomputed, device: &Device) -> Result<Self> {
        let splits = [features.train.clone(), features.test.clone()];
        Self::new(sizes, splits, sizes.workers, device)
    }

    /// Neither loader reads ahead of an epoch's start: that work would fall into another subject's time.
    fn new<T: Collate<Batch = LabeledBatch> + Send + 'static>(
        sizes: &Finetune,
        [train, test]: [impl Dataset<T> + 'static; 2],
        workers: usize,
        device: &Device,
    ) -> Result<Self> {
        let loader = |data, device: &Device| {
            Loader::from_dataset(data)
                .upload_with(RowBatcher, device)
                .batch_size(sizes.batch_size)
                .workers(workers)
                .prefetch_next_epoch(false)
        };
        Ok(Self {
            train: loader(train, &device.clone().autodiff())
                .shuffle(sizes.seed)
                .build()?,
            test: loader(test, device).build()?,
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

fn examples<'a>(epoch: firebox_loader::Epoch<LabeledBatch>) -> Batches<'a> {
    Box::new(epoch.map(|batch| Ok(batch?.into_tuple())))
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
