//! The head and its training loop, which every subject shares.

use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use burn::nn::loss::{CrossEntropyLoss, CrossEntropyLossConfig};
use burn::nn::{Initializer, Linear, LinearConfig};
use burn::optim::{AdamWConfig, GradientsParams, ModuleOptimizer};
use burn::prelude::*;
use firebox_nn::prelude::*;
use firebox_train::{Report, Step};

use super::fashion::CLASSES;
use super::resnet::FEATURES;

pub const LEARNING_RATE: f64 = 1e-3;
pub const WEIGHT_DECAY: f32 = 0.01;
const EPSILON: f32 = 1e-8;
/// Twice what guessing gives. The least training reaches it unless features and labels are mixed up.
const LEAST_ACCURACY: f64 = 2.0 / CLASSES as f64;

/// The features and labels of one batch.
pub type Examples = (Tensor<2>, Tensor<1, Int>);
pub type Batches<'a> = Box<dyn Iterator<Item = Result<Examples>> + 'a>;

/// One way to get features to the head.
pub trait Feed {
    /// Shuffled anew for each epoch, on the autodiff device.
    fn train(&self, epoch: usize) -> Batches<'_>;
    /// Without autodiff.
    fn test(&self) -> Batches<'_>;
}

/// What takes the head a step further.
enum Trainer {
    Firebox(Box<Step<Linear, Examples>>),
    Burn(Box<BurnLoop>),
}

struct BurnLoop {
    /// `None` only within a step, which takes the head so that it can be updated in place.
    head: Option<Linear>,
    loss: CrossEntropyLoss,
    adam: ModuleOptimizer,
}

const LOST: &str = "an earlier step failed";

impl Trainer {
    fn step(&mut self, (features, labels): Examples) -> Result<()> {
        match self {
            Self::Firebox(step) => drop(step.run(LEARNING_RATE, (features, labels))?),
            Self::Burn(plain) => {
                let head = plain.head.take().context(LOST)?;
                let grads = plain
                    .loss
                    .forward(head.forward(features), labels)
                    .backward();
                let grads = GradientsParams::from_grads(grads, &head);
                plain.head = Some(plain.adam.step(LEARNING_RATE, head, grads));
            }
        }
        Ok(())
    }

    fn frozen_head(&self) -> Result<Linear> {
        Ok(match self {
            Self::Firebox(step) => step.model().valid(),
            Self::Burn(plain) => plain.head.as_ref().context(LOST)?.valid(),
        })
    }
}

fn head_and_loss(device: &Device) -> (Linear, CrossEntropyLoss) {
    let training = device.clone().autodiff();
    let head = LinearConfig::new(FEATURES, CLASSES).with_initializer(Initializer::Zeros);
    (
        head.init(&training),
        CrossEntropyLossConfig::new().init(&training),
    )
}

/// A linear head in training.
pub struct Probe {
    trainer: Trainer,
    device: Device,
    /// The test accuracy after each epoch.
    pub accuracies: Vec<f64>,
}

impl Probe {
    /// Trains through `Step`, with Firebox's AdamW.
    pub fn firebox(bf16_moments: bool, device: &Device) -> Result<Self> {
        let adam = firebox_adam::AdamW::builder()
            .weight_decay(WEIGHT_DECAY.into())
            .epsilon(EPSILON.into())
            .bf16_moments(bf16_moments);
        let (head, loss) = head_and_loss(device);
        let step = Step::new(
            head,
            adam.build()?,
            move |head: &Linear, (features, labels): Examples| {
                (loss.fused(head.fused(features), labels))
                    .expect("the labels were checked when read")
            },
        )
        .replay();
        Ok(Self::new(Trainer::Firebox(Box::new(step)), device))
    }

    /// Trains in a plain loop, with Burn's AdamW.
    pub fn burn(device: &Device) -> Self {
        let adam = AdamWConfig::new()
            .with_weight_decay(WEIGHT_DECAY)
            .with_epsilon(EPSILON)
            .init();
        let (head, loss) = head_and_loss(device);
        let head = Some(head);
        Self::new(
            Trainer::Burn(Box::new(BurnLoop { head, loss, adam })),
            device,
        )
    }

    fn new(trainer: Trainer, device: &Device) -> Self {
        Self {
            trainer,
            device: device.clone(),
            accuracies: Vec::new(),
        }
    }

    /// How `Step` has run, if it is what trains.
    pub fn report(&self) -> Option<&Report> {
        match &self.trainer {
            Trainer::Firebox(step) => Some(step.report()),
            Trainer::Burn(_) => None,
        }
    }

    /// Trains for an epoch, scores the test images, and says how long both took.
    pub fn epoch(&mut self, feed: &dyn Feed) -> Result<Duration> {
        let (accuracy, time) =
            firebox_measure::time(self.device.clone(), || self.train_and_score(feed))?;
        self.accuracies.push(accuracy?);
        Ok(time)
    }

    pub fn epochs(&mut self, count: usize, feed: &dyn Feed) -> Result<Vec<Duration>> {
        (0..count).map(|_| self.epoch(feed)).collect()
    }

    /// The last test accuracy, or an error if the head has not learned.
    pub fn accuracy(&self) -> Result<f64> {
        let accuracy = self.accuracies.last().copied().unwrap_or_default();
        ensure!(
            accuracy >= LEAST_ACCURACY,
            "the head has not learned: its accuracy is {accuracy}"
        );
        Ok(accuracy)
    }

    fn train_and_score(&mut self, feed: &dyn Feed) -> Result<f64> {
        for batch in feed.train(self.accuracies.len()) {
            self.trainer.step(batch?)?;
        }
        let frozen = self.trainer.frozen_head()?;
        // Counted on the device, so that scoring waits for it once.
        let (mut right, mut seen) = (Tensor::<1, Int>::zeros([1], &self.device), 0);
        for batch in feed.test() {
            let (features, labels) = batch?;
            seen += labels.dims()[0];
            let guesses = frozen.forward(features).argmax(1).flatten::<1>(0, 1);
            right = right + guesses.equal(labels).int().sum();
        }
        Ok(right.try_into_scalar::<i64>()? as f64 / seen as f64)
    }
}
