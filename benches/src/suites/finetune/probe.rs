//! The head and its training loop, which every subject shares.

use std::time::Duration;

use anyhow::{Result, ensure};
use burn::nn::loss::{CrossEntropyLoss, CrossEntropyLossConfig};
use burn::nn::{Initializer, Linear, LinearConfig};
use burn::optim::{AdamWConfig, GradientsParams, ModuleOptimizer};
use burn::prelude::*;

use super::fashion::CLASSES;
use super::resnet::FEATURES;

const LEARNING_RATE: f64 = 1e-3;
const WEIGHT_DECAY: f32 = 0.01;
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

pub enum Optimizer {
    Firebox(Box<firebox_adam::AdamW>),
    Burn(ModuleOptimizer),
}

impl Optimizer {
    pub fn firebox(bf16_moments: bool) -> Result<Self> {
        let builder = firebox_adam::AdamW::builder()
            .weight_decay(WEIGHT_DECAY.into())
            .epsilon(EPSILON.into());
        Ok(Self::Firebox(Box::new(
            builder.bf16_moments(bf16_moments).build()?,
        )))
    }

    pub fn burn() -> Self {
        Self::Burn(
            AdamWConfig::new()
                .with_weight_decay(WEIGHT_DECAY)
                .with_epsilon(EPSILON)
                .init(),
        )
    }
}

/// A linear head in training.
pub struct Probe {
    /// `None` only within a step, which takes the head so that it can be updated in place.
    head: Option<Linear>,
    loss: CrossEntropyLoss,
    optimizer: Optimizer,
    device: Device,
    /// The test accuracy after each epoch.
    pub accuracies: Vec<f64>,
}

impl Probe {
    pub fn new(optimizer: Optimizer, device: &Device) -> Self {
        let training = device.clone().autodiff();
        let head = LinearConfig::new(FEATURES, CLASSES)
            .with_initializer(Initializer::Zeros)
            .init(&training);
        let loss = CrossEntropyLossConfig::new().init(&training);
        Self {
            head: Some(head),
            loss,
            optimizer,
            device: device.clone(),
            accuracies: Vec::new(),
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
        let Some(mut head) = self.head.take() else {
            anyhow::bail!("an earlier epoch failed")
        };
        for batch in feed.train(self.accuracies.len()) {
            let (features, labels) = batch?;
            let grads = self.loss.forward(head.forward(features), labels).backward();
            head = match &mut self.optimizer {
                Optimizer::Firebox(adam) => adam
                    .step(LEARNING_RATE, head, grads)
                    .map_err(|refused| refused.into_parts().0)?,
                Optimizer::Burn(adam) => {
                    let grads = GradientsParams::from_grads(grads, &head);
                    adam.step(LEARNING_RATE, head, grads)
                }
            };
        }
        let frozen = self.head.insert(head).valid();
        let (mut right, mut seen) = (0, 0);
        for batch in feed.test() {
            let (features, labels) = batch?;
            seen += labels.dims()[0];
            let guesses = frozen
                .forward(features)
                .argmax(1)
                .flatten::<1>(0, 1)
                .into_data();
            right += guesses
                .iter::<i64>()
                .zip(labels.into_data().iter::<i64>())
                .filter(|(guess, label)| guess == label)
                .count();
        }
        Ok(right as f64 / seen as f64)
    }
}
