//! The head and its training loop, which every subject shares.

use burn::nn::loss::CrossEntropyLossConfig;
use burn::nn::{Initializer, Linear, LinearConfig};
use burn::optim::{AdamWConfig, GradientsParams, ModuleOptimizer};
use burn::prelude::*;
use firebox_models::fashion::CLASSES;
use firebox_nn::prelude::*;
use firebox_train::Step;

use super::resnet::FEATURES;
use crate::suite::prelude::*;

pub const LEARNING_RATE: f64 = 1e-3;
pub const WEIGHT_DECAY: f64 = 0.01;
const EPSILON: f64 = 1e-8;
/// Twice what guessing gives. The least training reaches it unless features and labels are mixed up.
const LEAST_ACCURACY: f64 = 2.0 / CLASSES as f64;

/// The features and labels of one batch.
pub type Examples = (Tensor<2>, Tensor<1, Int>);
pub type Batches<'a> = Box<dyn Iterator<Item = Result<Examples>> + 'a>;

/// One way to get features to the head.
pub trait Feed {
    /// Split 0 is for training: shuffled anew for each epoch, and on the autodiff device.
    fn batches(&self, split: usize, epoch: usize) -> Batches<'_>;
}

enum Trainer {
    Firebox(Box<Step<Linear, Examples>>),
    /// The head is absent within a step, so that it can be updated in place.
    Burn(Box<(Option<Linear>, ModuleOptimizer)>),
}

/// A linear head in training.
pub struct Probe {
    trainer: Trainer,
    /// The test accuracy after each epoch.
    pub accuracies: Vec<f64>,
}

fn head(device: &Device) -> Linear {
    let head = LinearConfig::new(FEATURES, CLASSES).with_initializer(Initializer::Zeros);
    head.init(&device.clone().autodiff())
}

impl Probe {
    /// Trains through `Step`, with Firebox's AdamW.
    pub fn firebox(bf16_moments: bool, device: &Device) -> Result<Self> {
        let adam = firebox_adam::AdamW::builder().weight_decay(WEIGHT_DECAY);
        let adam = adam.epsilon(EPSILON).bf16_moments(bf16_moments).build()?;
        let loss = |head: &Linear, (x, labels): Examples| cross_entropy(head.fused(x), labels);
        let step = Step::new(head(device), adam, loss).replay();
        Ok(Self {
            trainer: Trainer::Firebox(Box::new(step)),
            accuracies: Vec::new(),
        })
    }

    /// Trains in a plain loop, with Burn's AdamW.
    pub fn burn(device: &Device) -> Self {
        let adam = AdamWConfig::new().with_weight_decay(WEIGHT_DECAY as f32);
        let adam = adam.with_epsilon(EPSILON as f32).init();
        Self {
            trainer: Trainer::Burn(Box::new((Some(head(device)), adam))),
            accuracies: Vec::new(),
        }
    }

    /// Trains for an epoch, and scores the test images.
    pub fn epoch(&mut self, feed: &dyn Feed) -> Result<()> {
        let batches = feed.batches(0, self.accuracies.len());
        let head = match &mut self.trainer {
            Trainer::Firebox(step) => {
                for batch in batches {
                    step.run(LEARNING_RATE, batch?)?;
                }
                step.model().valid()
            }
            Trainer::Burn(plain) => {
                let (slot, adam) = &mut **plain;
                let mut head = slot.take().context("an earlier step failed")?;
                let loss = CrossEntropyLossConfig::new().init(&head.weight.device());
                for batch in batches {
                    let (features, labels) = batch?;
                    let grads = loss.forward(head.forward(features), labels).backward();
                    let grads = GradientsParams::from_grads(grads, &head);
                    head = adam.step(LEARNING_RATE, head, grads);
                }
                slot.insert(head).valid()
            }
        };
        // Counted on the device, so that scoring waits for it once.
        let (mut right, mut seen) = (Tensor::<1, Int>::zeros([1], &head.weight.device()), 0);
        for batch in feed.batches(1, 0) {
            let (features, labels) = batch?;
            seen += labels.dims()[0];
            let guesses = head.forward(features).argmax(1).flatten::<1>(0, 1);
            right = right + guesses.equal(labels).int().sum();
        }
        let right = right.try_into_scalar::<i64>()?;
        self.accuracies.push(right as f64 / seen as f64);
        Ok(())
    }

    /// Trains for so many epochs, and gives the last accuracy.
    pub fn epochs(&mut self, count: usize, feed: &dyn Feed) -> Result<f64> {
        (0..count).try_for_each(|_| self.epoch(feed))?;
        self.accuracy()
    }

    /// The last test accuracy, or an error if the head has not learned.
    pub fn accuracy(&self) -> Result<f64> {
        let accuracy = self.accuracies.last().copied().unwrap_or_default();
        ensure!(
            accuracy >= LEAST_ACCURACY,
            "the accuracy is only {accuracy}"
        );
        Ok(accuracy)
    }
}
