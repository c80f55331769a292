//! The subjects, which differ only in what happens between a batch and the next weights.

use std::time::Duration;

use burn::{
    module::{ModuleVisitor, Param},
    optim::{AdamWConfig, GradientsParams},
    prelude::*,
};
use firebox_adam::AdamW;
use firebox_ranks::Ranks;
use firebox_train::{Recipe, Step};

use super::net::{Batch, LORA_SCALE, Net};
use super::shape::{BATCHES, Shape};
use crate::suite::prelude::*;

/// Our optimizer in a hand-written loop.
pub const EAGER: &str = "firebox-eager";
pub const BURN: &str = "burn";
pub const TORCH: &str = "pytorch";
pub const COMPILED: &str = "pytorch-compiled";
/// As a CUDA graph.
pub const GRAPHED: &str = "pytorch-graphed";
/// Eager, under autocast.
pub const BF16: &str = "pytorch-bf16";

const LR: f64 = 1e-3;
const WEIGHT_DECAY: f64 = 0.01;
/// Low enough to clip the first steps of every model.
const MAX_NORM: f64 = 0.25;
/// A `Step` records its third batch, and its update at the fifth.
pub const STEPS_TO_RECORD: usize = 5;

/// What all subjects of a case train.
#[derive(Clone, Copy)]
pub struct Task<'a> {
    pub shape: &'a Shape,
    pub clips: bool,
    /// Whether our `Step` runs the fused layers. Every subject's batches are then on the device.
    pub is_fused: bool,
}

/// Takes one sample's steps. Returns the time of one, and the last one's loss.
pub type Trainer<'a> = Box<dyn FnMut() -> Result<(Duration, f64)> + 'a>;

impl Task<'_> {
    pub fn on_peer<'p>(self, name: &'static str, peer: &'p Peer) -> Result<Trainer<'p>> {
        let (shape, mode) = (self.shape, name.strip_prefix("pytorch-").unwrap_or("eager"));
        peer.ask::<()>(&json!({
        "do": "start", "run": name, "device": peer.device, "mode": mode, "shape": shape,
        "parameters": Net::new(shape, &Device::flex()).1, "batches": BATCHES,
        "lora_scale": LORA_SCALE, "lr": LR, "weight_decay": WEIGHT_DECAY,
        "max_norm": self.clips.then_some(MAX_NORM),
        }))?;
        let steps = shape.steps as u32;
        Ok(Box::new(move || {
            let (nanos, loss) = peer.ask(&json!({"do": "sample", "run": name}))?;
            Ok((Duration::from_nanos(nanos) / steps, loss))
        }))
    }

    pub fn on_burn(self, name: &str, cx: &Context) -> Result<Trainer<'static>> {
        self.on_rank(name, &cx.device, cx.hardware, &Ranks::alone())
    }

    /// Trains on this rank's part of each batch.
    pub fn on_rank(
        self,
        name: &str,
        device: &Device,
        hardware: Hardware,
        ranks: &Ranks,
    ) -> Result<Trainer<'static>> {
        let (mut step, steps) = (self.step(name, device, hardware, ranks)?, self.shape.steps);
        let rows = self.shape.batch / ranks.size();
        let batches = (self.shape).batches(ranks.rank() * rows..(ranks.rank() + 1) * rows);
        let device = device.clone().autodiff();
        let upload = |(features, labels): &(TensorData, TensorData), device: &Device| -> Batch {
            (
                Tensor::from_data(features.clone(), device),
                Tensor::from_data(labels.clone(), device),
            )
        };
        let resident = batches.iter().filter(|_| self.is_fused);
        let resident = Vec::from_iter(resident.map(|batch| upload(batch, &device)));
        let mut order = (0..BATCHES).cycle();
        Ok(Box::new(move || {
            let batch = |at: usize| {
                (resident.get(at).cloned()).unwrap_or_else(|| upload(&batches[at], &device))
            };
            let run = || {
                (&mut order)
                    .take(steps)
                    .try_fold(None, |_, at| step(batch(at)).map(Some))
            };
            let (loss, time) = firebox_measure::time(&device, run)?;
            let loss = loss?.context("a sample has no steps")?;
            Ok((time / steps as u32, loss.try_into_scalar()?))
        }))
    }

    /// One step of the subject `name`, which returns its loss unread.
    fn step(
        self,
        name: &str,
        device: &Device,
        hardware: Hardware,
        ranks: &Ranks,
    ) -> Result<Box<dyn FnMut(Batch) -> Result<Tensor<1>>>> {
        let Self {
            clips, is_fused, ..
        } = self;
        let net = Net::new(self.shape, device).0;
        let adam = AdamW::builder().weight_decay(WEIGHT_DECAY);
        let mut adam = if clips {
            adam.clip_global_norm(MAX_NORM)
        } else {
            adam
        }
        .build()?;
        if name == FIREBOX {
            let loss = move |net: &Net, batch| match is_fused {
                true => net.fused_loss(batch),
                false => Ok(net.loss(batch)),
            };
            let (mut step, must_replay) = (
                Step::new(net, Recipe::new(adam).ranks(ranks.clone()), loss).replay(),
                hardware != Hardware::Cpu,
            );
            return Ok(Box::new(move |batch| {
                let (loss, report) = (step.run(LR, batch)?, step.report());
                let is_late = must_replay && report.eager > STEPS_TO_RECORD as u64;
                ensure!(!is_late || report.recordings == 1, "it ran {}", report.mode);
                Ok(loss)
            }));
        }
        let config = AdamWConfig::new().with_weight_decay(WEIGHT_DECAY as f32);
        let mut burns = (name == BURN).then(|| config.with_epsilon(1e-8).init());
        let mut model = Some(net);
        Ok(Box::new(move |batch| {
            let net = model.take().context("an earlier step failed")?;
            let loss = net.loss(batch);
            model = Some(match &mut burns {
                None => (adam.step(LR, net, loss.backward())).map_err(firebox_adam::Error::from)?,
                Some(optimizer) => {
                    let mut grads = GradientsParams::from_grads(loss.backward(), &net);
                    if clips {
                        clip_global_norm(&net, &mut grads);
                    }
                    optimizer.step(LR, net, grads)
                }
            });
            Ok(loss.without_autodiff())
        }))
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
