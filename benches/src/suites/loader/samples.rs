//! A made-up data set of sequences with a scalar target, at a chosen cost of reading.

use std::fmt::Debug;
use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use burn::data::dataloader::batcher::Batcher;
use burn::data::dataloader::{DataLoader, DataLoaderBuilder};
use burn::data::dataset::{Dataset, DatasetError};
use burn::tensor::kind::Basic;
use burn::tensor::{Device, Float, Tensor, TensorData};
use firebox_loader::{Builder, Collated, Loader};

use firebox_measure::Span;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::suite::Limits;

pub const SEED: u64 = 0;

#[derive(Clone, Copy)]
pub struct Sizes {
    pub samples: usize,
    /// Time steps and features.
    pub shape: [usize; 2],
    pub batch_size: usize,
}

impl Sizes {
    pub fn limit(self, limits: &mut Limits) {
        let [steps, features] = self.shape;
        limits
            .count("shape", steps, 1..=65_536)
            .count("shape", features, 1..=65_536)
            .count("batch_size", self.batch_size, 1..=(self.samples / 2).max(1))
            .memory(
                "samples",
                &[3, self.samples, steps, features, size_of::<f32>()],
            );
    }
}

/// What reading one sample costs, on top of copying it.
#[derive(Clone, Copy)]
pub enum ReadCost {
    Free,
    /// As for a disk or a network. A batch waits once, for all its samples.
    Waiting(Duration),
    /// As for decoding. A fixed number of operations, so that losing the core makes it take longer.
    Computing {
        rounds: u64,
    },
}

impl ReadCost {
    /// Work that takes about `time` on an idle core of this machine.
    pub fn computing(time: Duration) -> Self {
        const ROUNDS: u64 = 500_000;
        let trial = |_| {
            let start = Instant::now();
            compute(ROUNDS);
            start.elapsed()
        };
        let fastest = (1..5).map(trial).fold(trial(0), Duration::min);
        Self::Computing {
            rounds: (ROUNDS as f64 * time.div_duration_f64(fastest)) as u64,
        }
    }

    fn pay(self, samples: usize) {
        match self {
            Self::Free => {}
            Self::Waiting(time) => std::thread::sleep(time.mul_f64(samples as f64)),
            Self::Computing { rounds } => compute(rounds * samples as u64),
        }
    }
}

fn compute(rounds: u64) {
    black_box((0..rounds).fold(black_box(1u64), |x, _| {
        (x ^ (x >> 29)).wrapping_mul(0x2545_f491_4f6c_dd1d)
    }));
}

#[derive(Clone, Debug)]
pub struct Sample {
    index: usize,
    values: Vec<f32>,
    target: f32,
}

#[derive(Clone, Debug)]
pub struct Batch<K: Basic = Float> {
    pub indices: Vec<usize>,
    pub inputs: Tensor<3>,
    pub targets: Tensor<2, K>,
}

#[derive(Clone)]
pub struct Samples {
    pub sizes: Sizes,
    all: Arc<[Sample]>,
    cost: ReadCost,
}

impl Samples {
    pub fn new(sizes: Sizes) -> Self {
        let mut rng = SmallRng::seed_from_u64(SEED);
        let sample = |index| {
            let target = rng.random_range(-1.0..1.0);
            let values =
                (0..sizes.shape[0] * sizes.shape[1]).map(|_| target + rng.random::<f32>() - 0.5);
            Sample {
                index,
                values: values.collect(),
                target,
            }
        };
        Self {
            sizes,
            all: (0..sizes.samples).map(sample).collect(),
            cost: ReadCost::Free,
        }
    }

    /// The targets become whole numbers below `classes`.
    pub fn classified(self, classes: usize) -> Self {
        let classify = |sample: &Sample| Sample {
            target: ((sample.target + 1.0) / 2.0 * (classes - 1) as f32).round(),
            ..sample.clone()
        };
        Self {
            all: self.all.iter().map(classify).collect(),
            ..self
        }
    }

    pub fn costing(&self, cost: ReadCost) -> Self {
        Self {
            cost,
            ..self.clone()
        }
    }

    pub fn batcher(&self) -> Stacker {
        Stacker {
            shape: self.sizes.shape,
            computes: false,
        }
    }

    /// Shuffled batches on `device`, in one stage.
    pub fn loader(&self, device: &Device) -> Builder<Sample, Collated<Sample, Batch>> {
        self.shuffled().batcher(self.batcher(), device)
    }

    pub fn shuffled(&self) -> Builder<Sample> {
        Loader::from_dataset(self.clone())
            .batch_size(self.sizes.batch_size)
            .shuffle(SEED)
    }

    /// The same batcher under Burn's loader.
    pub fn burn_loader<B: Debug + Send + Clone + 'static>(
        &self,
        batcher: impl Batcher<Sample, B> + 'static,
        workers: usize,
        device: &Device,
    ) -> Arc<dyn DataLoader<B>> {
        DataLoaderBuilder::new(batcher)
            .batch_size(self.sizes.batch_size)
            .shuffle(SEED)
            .num_workers(workers)
            .set_device(device.clone())
            .build(self.clone())
    }

    /// Times loading alone.
    pub fn drain<I, E: Into<anyhow::Error>>(
        &self,
        span: &mut Span,
        batches: impl FnOnce() -> I,
    ) -> Result<()>
    where
        I: Iterator<Item = Result<Batch, E>>,
    {
        self.check(span.time(|| consume(batches(), |_| Ok(())))??)
    }

    /// Every sample came once, and the last batch holds the values of its samples.
    pub fn check<K: Basic>(&self, mut seen: Seen<K>) -> Result<()> {
        seen.indices.sort_unstable();
        ensure!(
            seen.indices.into_iter().eq(0..self.all.len()),
            "the epoch did not hold each sample once"
        );
        let last = seen.last.context("the epoch was empty")?;
        let samples = || last.indices.iter().map(|&index| &self.all[index]);
        let inputs = samples().flat_map(|sample| sample.values.iter().copied());
        let targets = samples().map(|sample| sample.target);
        ensure!(
            last.inputs.to_data().iter::<f32>().eq(inputs)
                && last.targets.to_data().iter::<f32>().eq(targets),
            "the last batch differs from its samples"
        );
        Ok(())
    }
}

impl Dataset<Sample> for Samples {
    fn get(&self, index: usize) -> Result<Sample, DatasetError> {
        self.cost.pay(1);
        Ok(self.all[index].clone())
    }

    fn get_many(&self, indices: Vec<usize>) -> Result<Vec<Sample>, DatasetError> {
        self.cost.pay(indices.len());
        Ok(indices.iter().map(|&at| self.all[at].clone()).collect())
    }

    fn len(&self) -> usize {
        self.all.len()
    }
}

/// Stacks samples on the host, and then uploads them.
#[derive(Clone, Copy)]
pub struct Stacker {
    shape: [usize; 2],
    /// Whether the upload is followed by work on the device.
    pub computes: bool,
}

/// A batch on the host: its indices, inputs and targets.
pub struct Stacked(Vec<usize>, TensorData, TensorData);

impl Stacker {
    pub fn stack(self, samples: Vec<Sample>) -> Stacked {
        let (count, [steps, features]) = (samples.len(), self.shape);
        let values = Vec::from_iter(samples.iter().map(|sample| &sample.values[..])).concat();
        let targets = Vec::from_iter(samples.iter().map(|sample| sample.target));
        Stacked(
            samples.iter().map(|sample| sample.index).collect(),
            TensorData::new(values, [count, steps, features]),
            TensorData::new(targets, [count, 1]),
        )
    }

    pub fn upload<K: Basic>(
        self,
        Stacked(indices, inputs, targets): Stacked,
        device: &Device,
    ) -> Batch<K> {
        let mut inputs = Tensor::<3>::from_data(inputs, device);
        if self.computes {
            // Work of a normalisation's kind that changes no bit, so that the batch can be checked.
            inputs = inputs.clone() / inputs.abs().max_dim(2).clamp(4.0, 4.0) * 4.0;
        }
        Batch {
            indices,
            inputs,
            targets: Tensor::from_data(targets, device),
        }
    }
}

impl<K: Basic> Batcher<Sample, Batch<K>> for Stacker {
    fn batch(&self, samples: Vec<Sample>, device: &Device) -> Batch<K> {
        self.upload(self.stack(samples), device)
    }
}

/// What an epoch delivered, kept so that it can be checked outside the timing.
pub struct Seen<K: Basic> {
    indices: Vec<usize>,
    last: Option<Batch<K>>,
}

/// Hands every batch to `step`.
pub fn consume<K: Basic, E: Into<anyhow::Error>>(
    batches: impl Iterator<Item = Result<Batch<K>, E>>,
    mut step: impl FnMut(&Batch<K>) -> Result<()>,
) -> Result<Seen<K>> {
    let (mut indices, mut last) = (Vec::new(), None);
    for batch in batches {
        let batch = batch.map_err(E::into)?;
        step(&batch)?;
        indices.extend(&batch.indices);
        last = Some(batch);
    }
    Ok(Seen { indices, last })
}
