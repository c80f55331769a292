//! The real training step that the loaders feed.

use std::cell::RefCell;
use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use burn::module::Module;
use burn::nn::{Linear, LinearConfig};
use burn::optim::{GradientsParams, ModuleOptimizer, SgdConfig};
use burn::tensor::activation::relu;
use burn::tensor::{Device, Tensor};
use firebox_loader::Loader;
use firebox_measure::{Span, Subject};

use super::samples::{Batch, SEED, Samples, consume};

const LEARNING_RATE: f64 = 1e-3;
/// Sums may be taken in another order from run to run, on several threads or on a GPU.
const LOSS_TOLERANCE: f32 = 1e-3;

/// A layer on each time step, the mean over time, and a linear head.
#[derive(Module, Debug)]
struct Regressor {
    each_step: Linear,
    head: Linear,
}

impl Regressor {
    fn loss(&self, batch: &Batch) -> Tensor<1> {
        let [count, steps, features] = batch.inputs.dims();
        let rows = batch.inputs.clone().reshape([count * steps, features]);
        let hidden = relu(self.each_step.forward(rows));
        let width = hidden.dims()[1];
        let pooled = hidden.reshape([count, steps, width]).mean_dim(1);
        let errors = self.head.forward(pooled.reshape([count, width])) - batch.targets.clone();
        errors.square().mean()
    }
}

pub struct Trainer {
    model: Regressor,
    optimizer: ModuleOptimizer,
    last_loss: Option<Tensor<1>>,
}

impl Trainer {
    pub fn step(&mut self, batch: &Batch) -> Result<()> {
        let loss = self.model.loss(batch);
        let gradients = GradientsParams::from_grads(loss.backward(), &self.model);
        self.model = self
            .optimizer
            .step(LEARNING_RATE, self.model.clone(), gradients);
        self.last_loss = Some(loss.inner());
        Ok(())
    }
}

/// The loss on which each epoch ended for the first loader that got there.
#[derive(Default)]
pub struct Losses(RefCell<HashMap<usize, f32>>);

impl Losses {
    pub fn agree(&self, epoch: usize, loss: f32) -> Result<()> {
        let expected = *self.0.borrow_mut().entry(epoch).or_insert(loss);
        ensure!(
            (loss - expected).abs() <= LOSS_TOLERANCE * expected,
            "epoch {epoch} ended on a loss of {loss}, and on {expected} with another loader"
        );
        Ok(())
    }
}

/// Trains one epoch at a time from the same start, so loaders that agree end on the same loss.
pub struct Job {
    /// With autodiff.
    pub device: Device,
    pub samples: Samples,
    start: Regressor,
    losses: Losses,
}

impl Job {
    pub fn new(samples: Samples, hidden: usize, device: &Device) -> Self {
        let device = device.clone().autodiff();
        device.seed(SEED);
        let start = Regressor {
            each_step: LinearConfig::new(samples.sizes.shape[1], hidden).init(&device),
            head: LinearConfig::new(hidden, 1).init(&device),
        };
        // Parameters are drawn on first use, and every clone must get the same ones.
        let start = start.fork(&device);
        Self {
            device,
            samples,
            start,
            losses: Losses::default(),
        }
    }

    pub fn trainer(&self) -> Trainer {
        Trainer {
            model: self.start.clone(),
            optimizer: SgdConfig::new().init(),
            last_loss: None,
        }
    }

    /// Times an epoch over `batches`, and checks what they held. Gives the last loss.
    pub fn time<I, E: Into<anyhow::Error>>(
        &self,
        span: &mut Span,
        batches: impl FnOnce() -> I,
    ) -> Result<f32>
    where
        I: Iterator<Item = Result<Batch, E>>,
    {
        let mut trainer = self.trainer();
        let seen = span.time(|| consume(batches(), |batch| trainer.step(batch)))??;
        self.samples.check(seen)?;
        let loss: f32 = trainer.last_loss.context("no step")?.into_scalar();
        ensure!(loss.is_finite(), "the loss is {loss}");
        Ok(loss)
    }

    /// Times the epoch that has this call's number. Its loss must be that of the other loaders.
    pub fn time_epoch(&self, span: &mut Span, loader: &Loader<Batch>) -> Result<()> {
        let epoch = span.call();
        let loss = self.time(span, || loader.epoch(epoch))?;
        self.losses.agree(epoch, loss)
    }

    pub fn subject<'a>(&'a self, name: &str, loader: &'a Loader<Batch>) -> Subject<'a> {
        Subject::staged(name, &self.device, move |span| {
            self.time_epoch(span, loader)?;
            if span.is_warmup() {
                loader.reset_stats();
            }
            anyhow::Ok(())
        })
    }
}
