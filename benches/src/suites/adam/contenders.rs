//! The optimizers as subjects: in a hand-written loop, under Burn's `Learner`, and in PyTorch.

use burn::{
    optim::{AdamWConfig, GradientsParams, ModuleOptimizer, SgdConfig},
    prelude::*,
    train::Learner,
};
use firebox_adam::{AdamW, FusedConfig, Kernel};
use firebox_measure::BenchBuilder;

use super::problem::{EPSILON, LR, Method, Model, Size, WEIGHT_DECAY, scale};
use crate::suite::prelude::*;

/// Ours without the check that gradients are finite, which no peer makes.
pub const UNCHECKED: &str = "firebox-unchecked";
pub const BURN: &str = "burn";
pub const SGD: &str = "burn-sgd";
pub const TORCH: &str = "pytorch-fused";
const ADAMW: Method = Method::AdamW(WEIGHT_DECAY);

pub enum Optimizer {
    Firebox(Box<AdamW>),
    Burn(ModuleOptimizer),
}

impl Optimizer {
    /// The optimizer of the subject `name`.
    pub fn new(name: &str, weight_decay: f64) -> Result<Self> {
        let ours = AdamW::builder().weight_decay(weight_decay);
        Ok(match name {
            BURN => Self::Burn(burn_config(weight_decay).init()),
            SGD => Self::Burn(SgdConfig::new().init()),
            _ => Self::Firebox(Box::new(ours.check_finite(name != UNCHECKED).build()?)),
        })
    }

    pub fn step<M: Module>(&mut self, lr: f64, model: M, grads: GradientsParams) -> Result<M> {
        Ok(match self {
            Self::Firebox(adam) => {
                (adam.step(lr, model, grads)).map_err(firebox_adam::Error::from)?
            }
            Self::Burn(optimizer) => optimizer.step(lr, model, grads),
        })
    }
}

fn burn_config(weight_decay: f64) -> AdamWConfig {
    let config = AdamWConfig::new().with_epsilon(EPSILON as f32);
    config.with_weight_decay(weight_decay as f32)
}

/// Something that is timed step by step, and then checked.
#[expect(clippy::large_enum_variant, reason = "a case has five at most")]
pub enum Contender<'a> {
    /// The model is absent during a step.
    Loop(Option<Model>, Optimizer),
    /// It clones the model before each step.
    Learner(Box<Learner<Model>>),
    Torch(&'a Peer),
}

impl<'a> Contender<'a> {
    pub fn in_a_loop(name: &str, size: Size, device: &Device) -> Result<Self> {
        let optimizer = Optimizer::new(name, WEIGHT_DECAY)?;
        Ok(Self::Loop(Some(Model::new(size, device)), optimizer))
    }

    /// Burn's AdamW, or our drop-in.
    pub fn under_learner(name: &str, size: Size, device: &Device) -> Result<Self> {
        let optimizer = match name {
            BURN => burn_config(WEIGHT_DECAY).init(),
            _ => burn_config(WEIGHT_DECAY).init_fused()?,
        };
        let learner = Learner::new(Model::new(size, device), optimizer, LR);
        Ok(Self::Learner(Box::new(learner)))
    }

    pub fn torch(peer: &'a Peer, Size(tensors, elements): Size) -> Result<Self> {
        peer.ask::<()>(&json!({
        "do": "start", "run": TORCH, "device": peer.device, "tensors": tensors,
        "elements": elements, "lr": LR, "weight_decay": WEIGHT_DECAY,
        }))?;
        Ok(Self::Torch(peer))
    }

    fn step(&mut self, size: Size, span: &mut Span) -> Result<()> {
        match self {
            Self::Loop(slot, optimizer) => {
                let model = slot.take().context("an earlier step failed")?;
                let grads = model.gradients(span.call());
                *slot = Some(span.time(|| optimizer.step(LR, model, grads))??);
            }
            Self::Learner(learner) => {
                learner.lr_step();
                let grads = learner.train_step(span.call()).grads;
                span.time(|| learner.optimizer_step(grads))?;
            }
            Self::Torch(peer) => {
                let scales = Vec::from_iter((0..size.0).map(|tensor| scale(span.call(), tensor)));
                peer.time(span, &json!({"do": "step", "run": TORCH, "scales": scales}))?;
            }
        }
        Ok(())
    }

    /// Checks the weights, and returns the size of the optimizer's state if it can tell.
    fn finish(&self, method: Method, size: Size, steps: usize) -> Result<Option<usize>> {
        match self {
            Self::Learner(learner) => learner.model().check(method, steps).map(|()| None),
            Self::Loop(model, optimizer) => {
                model
                    .as_ref()
                    .context("a step failed")?
                    .check(method, steps)?;
                let Optimizer::Firebox(adam) = optimizer else {
                    return Ok(None);
                };
                let kernels = &adam.last_step().context("it took no step")?.kernels;
                ensure!(
                    !kernels.contains(&Kernel::Portable),
                    "it fell back to tensor operations"
                );
                Ok(Some(adam.state_bytes()))
            }
            Self::Torch(peer) => {
                let (tails, bytes): (Vec<Vec<f32>>, _) =
                    peer.ask(&json!({"do": "finish", "run": TORCH}))?;
                ensure!(tails.len() == size.0, "it has {} tensors", tails.len());
                for (tensor, tail) in tails.iter().enumerate() {
                    method.check(steps, tensor, size.1 - tail.len(), tail)?;
                }
                Ok(Some(bytes))
            }
        }
    }
}

/// Times the contenders in alternation, and checks their weights.
pub fn race(
    case: &Case,
    bench: BenchBuilder,
    size: Size,
    mut contenders: Vec<(&str, Contender)>,
    goals: &[Goal],
) -> Result<Timings> {
    let subjects = contenders.iter_mut().map(|(name, contender)| {
        Subject::staged(*name, &case.cx.device, |span| contender.step(size, span))
    });
    let timings = case.compare(bench, subjects, goals)?;
    case.rates(&timings, "steps", Unit::PerSecond, 1);
    for (name, contender) in contenders {
        let timing = timings.timing(name)?;
        let method = if name == SGD { Method::Sgd } else { ADAMW };
        let state = contender.finish(method, size, timing.warmup_calls + timing.samples.len());
        let state = state.with_context(|| format!("{name} is wrong"))?;
        case.detail(name, "state", Unit::Bytes, state.map(|bytes| bytes as f64));
        case.detail(name, "total", Unit::Nanoseconds, timing.summary.total);
    }
    Ok(timings)
}
