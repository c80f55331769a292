//! The optimizers that run on Burn, as subjects.

use anyhow::{Context as _, Result, ensure};
use burn::{
    optim::{AdamWConfig, GradientsParams, ModuleOptimizer, SgdConfig},
    prelude::*,
    train::Learner,
};
use firebox_adam::{AdamW, FusedConfig, Kernel};
use firebox_measure::{Span, Subject, Timings};

use super::{
    problem::{ADAMW, Expected, Gradients, LR, Model, Size, TOLERANCE, WEIGHT_DECAY},
    reference::{EPSILON, Method},
};
use crate::suite::Case;

pub const FIREBOX: &str = "firebox";
pub const FIREBOX_BF16: &str = "firebox-bf16";
const FIREBOX_UNCHECKED: &str = "firebox-unchecked";
pub const BURN: &str = "burn";
pub const SGD: &str = "burn-sgd";

/// Stochastic rounding leaves noise of about a percent in the moments.
const BF16_TOLERANCE: f64 = 0.1;

/// Something that is timed step by step, and then checked.
pub trait Contender {
    fn name(&self) -> &'static str;

    fn step(&mut self, span: &mut Span<'_>) -> Result<()>;

    /// Checks the weights, and returns the size of the optimizer's state if it can tell.
    fn finish(&mut self) -> Result<Option<usize>>;
}

/// How long contenders are timed.
#[derive(Clone, Copy, Debug)]
pub struct Effort {
    pub warmup: usize,
    pub samples: usize,
    pub budget: Option<std::time::Duration>,
}

/// Times the contenders in alternation, checks their answers, and gives the size of each one's state.
pub fn race(
    case: &Case,
    device: &Device,
    effort: Effort,
    contenders: &mut [Box<dyn Contender + '_>],
) -> Result<(Timings, Vec<Option<usize>>)> {
    let mut bench = case.bench().warmup(effort.warmup).samples(effort.samples);
    if let Some(budget) = effort.budget {
        bench = bench.time_budget(budget);
    }
    let subjects = contenders.iter_mut().map(|contender| {
        Subject::staged(contender.name(), device.clone(), |span| {
            contender.step(span)
        })
    });
    let comparison = bench.build()?.compare(subjects);
    let mut state_bytes = Vec::new();
    for contender in contenders {
        let name = contender.name();
        let ran = comparison.timing(name).is_ok();
        state_bytes.push(if ran {
            contender
                .finish()
                .with_context(|| format!("{name} is wrong"))?
        } else {
            None
        });
    }
    Ok((comparison, state_bytes))
}

pub enum Optimizer {
    Firebox(Box<AdamW>),
    Burn(ModuleOptimizer),
}

impl Optimizer {
    pub fn firebox(weight_decay: f64, bf16_moments: bool) -> Result<Self> {
        let adam = AdamW::builder()
            .weight_decay(weight_decay)
            .bf16_moments(bf16_moments)
            .build()?;
        Ok(Self::Firebox(Box::new(adam)))
    }

    pub fn sgd() -> Self {
        Self::Burn(SgdConfig::new().init())
    }

    pub fn step<M: Module>(&mut self, lr: f64, model: M, grads: GradientsParams) -> Result<M> {
        match self {
            Self::Firebox(adam) => Ok(adam
                .step(lr, model, grads)
                .map_err(firebox_adam::Error::from)?),
            Self::Burn(optimizer) => Ok(optimizer.step(lr, model, grads)),
        }
    }
}

fn burn_config() -> AdamWConfig {
    AdamWConfig::new()
        .with_epsilon(EPSILON as f32)
        .with_weight_decay(WEIGHT_DECAY as f32)
}

const ORDINARY: Expected = Expected {
    method: ADAMW,
    gradients: Gradients::Changing,
    steps: 0,
    tolerance: TOLERANCE,
};

/// A model in a hand-written loop.
pub struct Trainee {
    name: &'static str,
    /// Absent during a step, and after one that failed.
    model: Option<Model>,
    optimizer: Optimizer,
    expected: Expected,
}

impl Trainee {
    fn new(
        name: &'static str,
        optimizer: Optimizer,
        expected: Expected,
        size: Size,
        device: &Device,
    ) -> Box<Self> {
        Box::new(Self {
            name,
            model: Some(Model::new(size, device)),
            optimizer,
            expected,
        })
    }

    pub fn firebox(size: Size, device: &Device) -> Result<Box<Self>> {
        Ok(Self::new(
            FIREBOX,
            Optimizer::firebox(WEIGHT_DECAY, false)?,
            ORDINARY,
            size,
            device,
        ))
    }

    pub fn firebox_bf16(size: Size, device: &Device) -> Result<Box<Self>> {
        let expected = Expected {
            tolerance: BF16_TOLERANCE,
            ..ORDINARY
        };
        Ok(Self::new(
            FIREBOX_BF16,
            Optimizer::firebox(WEIGHT_DECAY, true)?,
            expected,
            size,
            device,
        ))
    }

    /// Ours without the check that gradients are finite, which no peer makes.
    pub fn firebox_unchecked(size: Size, device: &Device) -> Result<Box<Self>> {
        let adam = AdamW::builder()
            .weight_decay(WEIGHT_DECAY)
            .check_finite(false);
        let optimizer = Optimizer::Firebox(Box::new(adam.build()?));
        Ok(Self::new(
            FIREBOX_UNCHECKED,
            optimizer,
            ORDINARY,
            size,
            device,
        ))
    }

    /// Ours, after one gradient and then `steps` of zeros. It goes on with zeros.
    pub fn idle(
        name: &'static str,
        steps: usize,
        size: Size,
        device: &Device,
    ) -> Result<Box<Self>> {
        let expected = Expected {
            gradients: Gradients::Idle,
            ..ORDINARY
        };
        let mut trainee = Self::new(
            name,
            Optimizer::firebox(WEIGHT_DECAY, false)?,
            expected,
            size,
            device,
        );
        for _ in 0..=steps {
            let (model, grads) = trainee.backward()?;
            trainee.model = Some(trainee.optimizer.step(LR, model, grads)?);
        }
        Ok(trainee)
    }

    pub fn burn(size: Size, device: &Device) -> Box<Self> {
        Self::new(
            BURN,
            Optimizer::Burn(burn_config().init()),
            ORDINARY,
            size,
            device,
        )
    }

    pub fn sgd(size: Size, device: &Device) -> Box<Self> {
        Self::new(
            SGD,
            Optimizer::sgd(),
            Expected {
                method: Method::Sgd,
                ..ORDINARY
            },
            size,
            device,
        )
    }

    fn backward(&mut self) -> Result<(Model, GradientsParams)> {
        let model = self.model.take().context("an earlier step failed")?;
        let grads = model.gradients(self.expected.gradients, self.expected.steps);
        self.expected.steps += 1;
        Ok((model, grads))
    }
}

impl Contender for Trainee {
    fn name(&self) -> &'static str {
        self.name
    }

    fn step(&mut self, span: &mut Span<'_>) -> Result<()> {
        let (model, grads) = self.backward()?;
        self.model = Some(span.time(|| self.optimizer.step(LR, model, grads))??);
        Ok(())
    }

    fn finish(&mut self) -> Result<Option<usize>> {
        self.model
            .as_ref()
            .context("a step failed")?
            .check(&self.expected)?;
        let Optimizer::Firebox(adam) = &self.optimizer else {
            return Ok(None);
        };
        let fused = adam
            .last_step()
            .is_some_and(|step| !step.kernels.contains(&Kernel::Portable));
        ensure!(fused, "it fell back to tensor operations");
        Ok(Some(adam.state_bytes()))
    }
}

/// A model under Burn's `Learner`, which clones it before each step.
pub struct UnderLearner {
    name: &'static str,
    learner: Learner<Model>,
    expected: Expected,
}

impl UnderLearner {
    /// Our drop-in and Burn's AdamW.
    pub fn both(size: Size, device: &Device) -> Result<[Box<dyn Contender>; 2]> {
        let optimizers = [
            (FIREBOX, burn_config().init_fused()?),
            (BURN, burn_config().init()),
        ];
        Ok(optimizers.map(|(name, optimizer)| -> Box<dyn Contender> {
            Box::new(Self {
                name,
                learner: Learner::new(Model::new(size, device), optimizer, LR),
                expected: ORDINARY,
            })
        }))
    }
}

impl Contender for UnderLearner {
    fn name(&self) -> &'static str {
        self.name
    }

    fn step(&mut self, span: &mut Span<'_>) -> Result<()> {
        self.learner.lr_step();
        let grads = self.learner.train_step(self.expected.steps).grads;
        self.expected.steps += 1;
        Ok(span.time(|| self.learner.optimizer_step(grads))?)
    }

    fn finish(&mut self) -> Result<Option<usize>> {
        self.learner.model().check(&self.expected).map(|()| None)
    }
}
