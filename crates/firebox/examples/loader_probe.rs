//! A linear probe on cached features under Burn's `Learner`, on one device and then on two.

use std::error::Error;

use burn::data::dataloader::batcher::Batcher;
use burn::data::dataset::InMemDataset;
use burn::nn::loss::CrossEntropyLossConfig;
use burn::nn::{Linear, LinearConfig};
use burn::optim::AdamWConfig;
use burn::train::{
    ClassificationOutput, ExecutionStrategy, InferenceStep, Learner, MultiDeviceOptim, TrainOutput,
    TrainStep, TrainingStrategy,
};
use firebox::loader::supervised_training;
use firebox::prelude::*;

type Batch = firebox::cache::Batch<Tensor<2>, Tensor<1, Int>>;

const POINTS: usize = 128;
const FEATURES: usize = 16;

/// Makes points on the unit circle from their angles.
struct Circle;

impl Batcher<f32, Tensor<2>> for Circle {
    fn batch(&self, angles: Vec<f32>, device: &Device) -> Tensor<2> {
        let angles = Tensor::<1>::from_floats(&*angles, device);
        Tensor::stack(vec![angles.clone().cos(), angles.sin()], 1)
    }
}

#[derive(Module, Debug)]
struct Probe {
    head: Linear,
}

impl InferenceStep for Probe {
    type Input = Batch;
    type Output = ClassificationOutput;

    fn step(&self, batch: Batch) -> ClassificationOutput {
        let logits = self.head.forward(batch.features);
        let loss = CrossEntropyLossConfig::new()
            .init(&logits.device())
            .forward(logits.clone(), batch.labels.clone());
        ClassificationOutput::new(loss, logits, batch.labels)
    }
}

impl TrainStep for Probe {
    type Input = Batch;
    type Output = ClassificationOutput;

    fn step(&self, batch: Batch) -> TrainOutput<ClassificationOutput> {
        let output = InferenceStep::step(self, batch);
        TrainOutput::new(self, output.loss.backward(), output)
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let folder = tempfile::tempdir()?;
    let device = Device::flex();
    device.seed(0);

    // A random layer stands in for a pretrained backbone. The label is the half of the circle.
    let backbone = LinearConfig::new(2, FEATURES).init(&device);
    let backbone = Cached::open(
        folder.path().join("cache"),
        "circle",
        backbone,
        |layer, x: Tensor<2>| layer.forward(x).tanh(),
    )?;
    let angles = InMemDataset::new((0..POINTS).map(|point| point as f32).collect());
    let features = backbone
        .precompute(&angles, &Circle, 0..POINTS)
        .build_labeled(|angle| i64::from(angle.sin() > 0.0))?;
    let loader = || Loader::from_dataset(features.clone()).upload_with(RowBatcher, &device);

    // On real hardware, list one device for each GPU.
    let two_devices = vec![device.clone(), device.clone()];
    for (name, strategy) in [
        (
            "one device",
            ExecutionStrategy::SingleDevice(device.clone()),
        ),
        (
            "two devices",
            ExecutionStrategy::MultiDevice(two_devices, MultiDeviceOptim::OptimMainDevice),
        ),
    ] {
        let train = loader().batch_size(16).shuffle(7).build()?;
        let valid = loader().batch_size(POINTS).build()?;
        let probe = Probe {
            head: LinearConfig::new(FEATURES, 2).init(&device.clone().autodiff()),
        };
        let result = supervised_training(folder.path().join(name), &train, &valid, None)
            .with_training_strategy(TrainingStrategy::Default(strategy))
            .with_application_logger(None)
            .num_epochs(4)
            .launch(Learner::new(probe, AdamWConfig::new().init_fused()?, 0.05));
        if let Some(error) = result.error {
            return Err(error.into());
        }

        let mut right = 0;
        for batch in valid.epoch(0) {
            let scored = InferenceStep::step(&result.model, batch?);
            right += scored
                .output
                .argmax(1)
                .squeeze_dim(1)
                .equal(scored.targets)
                .int()
                .sum()
                .into_scalar::<i64>();
        }
        println!(
            "{name}: {right} of {POINTS} training points right; {}",
            train.stats()
        );
    }
    println!(
        "the backbone computed {} rows for both runs",
        backbone.counters().misses
    );
    Ok(())
}
