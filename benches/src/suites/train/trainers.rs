//! The loops on Burn, which differ only in what happens between a batch and the next weights.

use anyhow::{Context as _, Result, ensure};
use burn::{
    module::{ModuleVisitor, Param},
    optim::{AdamWConfig, GradientsParams, ModuleOptimizer},
    prelude::*,
};
use firebox_adam::{AdamW, AdamWBuilder, Average, DynamicLossScale};
use firebox_measure::Span;
use firebox_train::{IntoOutput, Step};

use super::net::{Batch, Net};
use super::shape::{BATCHES, Shape};

pub const LR: f64 = 1e-3;
pub const WEIGHT_DECAY: f64 = 0.01;
/// Low enough to clip the first steps of every model.
pub const MAX_NORM: f64 = 0.25;
/// Of a loss that dropout or bf16 has moved.
pub const NOISY_TOLERANCE: f64 = 0.15;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extras {
    None,
    Clipping,
    /// Clipping, an average of the weights and a dynamic loss scale.
    Recipe,
}

impl Extras {
    pub fn settings(self) -> AdamWBuilder {
        let plain = AdamW::builder().weight_decay(WEIGHT_DECAY);
        match self {
            Self::None => plain,
            Self::Clipping => plain.clip_global_norm(MAX_NORM),
            Self::Recipe => (Self::Clipping.settings().average(Average::new(0.999)))
                .dynamic_loss_scale(DynamicLossScale::default()),
        }
    }
}

/// A loop that is timed a few steps at a time.
pub trait Trainer {
    /// Takes one sample's steps, and returns the last one's loss.
    fn sample(&mut self, span: &mut Span<'_>) -> Result<f64>;

    fn on_burn(&mut self) -> Option<&mut OnBurn> {
        None
    }
}

/// Rounding differs between kernels, and grows with the steps.
pub fn check_losses(subject: &str, found: &[f64], of_plain_burn: &[f64]) -> Result<()> {
    for (sample, (found, expected)) in found.iter().zip(of_plain_burn).enumerate() {
        ensure!(
            (found - expected).abs() <= 0.002 + 0.02 * expected,
            "after sample {sample}, {subject} has the loss {found}, and plain Burn {expected}",
        );
    }
    Ok(())
}

/// For subjects that draw masks of their own, or compute in bf16.
pub fn check_noisy_losses(subject: &str, found: &[f64], of_plain_burn: &[f64]) -> Result<()> {
    let [found, expected] =
        [found, of_plain_burn].map(|all| all[..found.len()].iter().sum::<f64>());
    ensure!(
        (found - expected).abs() <= NOISY_TOLERANCE * expected,
        "the losses of {subject} sum to {found}, and plain Burn's to {expected}"
    );
    Ok(())
}

enum Method {
    Burn {
        model: Option<Net>,
        optimizer: ModuleOptimizer,
        clips: bool,
    },
    Eager {
        model: Option<Net>,
        optimizer: Box<AdamW>,
    },
    Step(Box<Step<Net, Batch>>),
}

pub struct OnBurn {
    method: Method,
    batches: Vec<(TensorData, TensorData)>,
    /// The same on the device, if they are not to be uploaded for each step.
    resident: Vec<Batch>,
    device: Device,
    steps: usize,
    taken: usize,
}

impl OnBurn {
    pub fn burn(shape: &Shape, extras: Extras, device: &Device) -> Self {
        let config = AdamWConfig::new()
            .with_epsilon(1e-8)
            .with_weight_decay(WEIGHT_DECAY as f32);
        let (model, clips) = (Some(Net::new(shape, device).0), extras != Extras::None);
        Self::new(
            Method::Burn {
                model,
                optimizer: config.init(),
                clips,
            },
            shape,
            device,
        )
    }

    pub fn eager(shape: &Shape, extras: Extras, device: &Device) -> Result<Self> {
        let (model, optimizer) = (
            Some(Net::new(shape, device).0),
            Box::new(extras.settings().build()?),
        );
        Ok(Self::new(Method::Eager { model, optimizer }, shape, device))
    }

    pub fn step<R: IntoOutput<Output = Tensor<1>>>(
        shape: &Shape,
        extras: Extras,
        loss: impl Fn(&Net, Batch) -> R + Send + 'static,
        device: &Device,
    ) -> Result<Self> {
        let step = Step::new(Net::new(shape, device).0, extras.settings().build()?, loss).replay();
        Ok(Self::new(Method::Step(Box::new(step)), shape, device))
    }

    fn new(method: Method, shape: &Shape, device: &Device) -> Self {
        Self {
            method,
            batches: shape.batches(),
            resident: Vec::new(),
            device: device.clone().autodiff(),
            steps: shape.steps,
            taken: 0,
        }
    }

    /// Uploads all batches now.
    pub fn resident(mut self) -> Self {
        self.resident = (0..BATCHES).map(|index| self.upload(index)).collect();
        self
    }

    fn upload(&self, index: usize) -> Batch {
        let (features, labels) = self.batches[index].clone();
        (
            Tensor::from_data(features, &self.device),
            Tensor::from_data(labels, &self.device),
        )
    }

    /// Takes a fresh batch for each step, and returns the last loss unread.
    pub fn run(&mut self, steps: usize) -> Result<Tensor<1>> {
        let mut loss = None;
        for _ in 0..steps {
            let index = self.taken % BATCHES;
            let batch = (self.resident.get(index).cloned()).unwrap_or_else(|| self.upload(index));
            loss = Some(self.method.step(batch)?);
            self.taken += 1;
        }
        loss.context("a sample has no steps")
    }

    /// How a `Step` ran, which on a GPU must be replayed.
    pub fn mode(&self, must_replay: bool) -> Result<Option<String>> {
        let Method::Step(step) = &self.method else {
            return Ok(None);
        };
        let report = step.report();
        ensure!(
            !must_replay || report.recordings == 1,
            "the step ran {}",
            report.mode
        );
        Ok(must_replay.then(|| format!("{} of {} steps replayed", report.replayed, self.taken)))
    }
}

impl Trainer for OnBurn {
    fn sample(&mut self, span: &mut Span<'_>) -> Result<f64> {
        Ok(span.time(|| self.run(self.steps))??.try_into_scalar()?)
    }

    fn on_burn(&mut self) -> Option<&mut OnBurn> {
        Some(self)
    }
}

impl Method {
    fn step(&mut self, batch: Batch) -> Result<Tensor<1>> {
        const FAILED: &str = "an earlier step failed";
        match self {
            Self::Burn {
                model,
                optimizer,
                clips,
            } => {
                let net = model.take().context(FAILED)?;
                let loss = net.loss(batch);
                let mut grads = GradientsParams::from_grads(loss.backward(), &net);
                if *clips {
                    clip_global_norm(&net, &mut grads);
                }
                *model = Some(optimizer.step(LR, net, grads));
                Ok(loss.without_autodiff())
            }
            Self::Eager { model, optimizer } => {
                let net = model.take().context(FAILED)?;
                let loss = net.loss(batch);
                let stepped = optimizer.step(LR, net, loss.backward());
                *model = Some(stepped.map_err(firebox_adam::Error::from)?);
                Ok(loss.without_autodiff())
            }
            Self::Step(step) => Ok(step.run(LR, batch)?),
        }
    }
}

/// Burn clips each tensor alone, so this is what its user writes, with nothing read back.
fn clip_global_norm(net: &Net, grads: &mut GradientsParams) {
    struct Squares<'a>(&'a GradientsParams, Vec<Tensor<1>>);
    struct Scale<'a>(&'a mut GradientsParams, Tensor<1>);

    impl ModuleVisitor for Squares<'_> {
        fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<D>>) {
            self.1
                .extend(self.0.get::<D>(param.id).map(|grad| grad.square().sum()));
        }
    }

    impl ModuleVisitor for Scale<'_> {
        fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<D>>) {
            if let Some(grad) = self.0.remove::<D>(param.id) {
                self.0.register(param.id, grad * self.1.clone().unsqueeze());
            }
        }
    }

    let mut squares = Squares(grads, Vec::new());
    net.visit(&mut squares);
    if let Some(sum) = squares.1.into_iter().reduce(Tensor::add) {
        let factor = ((sum.sqrt() + 1e-6).recip() * MAX_NORM).clamp_max(1.0);
        net.visit(&mut Scale(grads, factor));
    }
}
