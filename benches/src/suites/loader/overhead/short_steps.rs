//! What each way of bringing a batch to the step costs, where the step is short.

use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use burn::data::dataloader::DataLoader;
use burn::data::dataloader::batcher::Batcher;
use burn::nn::loss::CrossEntropyLossConfig;
use burn::nn::{Initializer, Linear, LinearConfig};
use burn::tensor::{Device, Int, Tensor};
use firebox_adam::AdamW;
use firebox_measure::Subject;
use firebox_report::Target;
use firebox_train::{Mode, Step};

use super::sizes::Overhead;
use super::targets::{BURN, FIREBOX, PAR, SYNCHRONOUS, versus_burn, versus_sync};
use crate::backend::Backend;
use crate::suite::{Case, Context, Judge, UNMEASURED};
use crate::suites::loader::samples::{Batch, Sample, Samples, Sizes, Stacked, Stacker, consume};
use crate::suites::loader::trainer::{Losses, in_turns};

const ONE_STAGE: &str = "firebox-batcher";
const CLASSES: usize = 10;
const LEARNING_RATE: f64 = 1e-3;

#[derive(Clone, Copy, PartialEq)]
enum Model {
    Tiny,
    Probe,
}

#[derive(Clone, Copy, PartialEq)]
enum Variant {
    Eager,
    Replayed,
    /// An eager step behind a batcher that computes on the device.
    Computing,
}

impl Overhead {
    pub(super) fn short_steps(&self, cx: &Context) {
        for (name, model, variant) in [
            ("tiny, eager", Model::Tiny, Variant::Eager),
            ("tiny, replayed", Model::Tiny, Variant::Replayed),
            ("tiny, computing batcher", Model::Tiny, Variant::Computing),
            ("probe, eager", Model::Probe, Variant::Eager),
            ("probe, replayed", Model::Probe, Variant::Replayed),
        ] {
            if variant != Variant::Replayed || cx.backend() == Some(Backend::Wgpu) {
                cx.case(name, |case| self.with_model(cx, case, model, variant));
            }
        }
    }

    fn sizes_for(&self, model: Model) -> Sizes {
        let (steps, batch_size, features) = match model {
            Model::Tiny => (self.tiny_steps, 8, 16),
            Model::Probe => (self.probe_steps, 64, 512),
        };
        Sizes {
            samples: steps * batch_size,
            shape: [1, features],
            batch_size,
        }
    }

    fn with_model(&self, cx: &Context, case: &Case, model: Model, variant: Variant) -> Result<()> {
        let trial = Trial {
            samples: Samples::new(self.sizes_for(model)).classified(CLASSES),
            device: cx.device().clone().autodiff(),
            variant,
            losses: Losses::default(),
        };
        let comparison = in_turns(case, self.short_epochs)
            .build()?
            .compare(trial.subjects()?);
        case.record_all(comparison.measurements(&trial.samples.sizes.describe(case.row(FIREBOX))));

        case.target(versus_burn(ONE_STAGE, &comparison));
        case.target(versus_sync(PAR, &comparison));
        if (model, variant, cx.backend()) == (Model::Probe, Variant::Eager, Some(Backend::Wgpu)) {
            let target = Target::at_least("two-stage-vs-burn", 1.25).description(
                "An epoch of the eager probe with Burn's loader ÷ with our two stages",
            );
            case.target(if cx.is_software() {
                target.unjudged(UNMEASURED)
            } else {
                target.judge(comparison.ratio(BURN, FIREBOX))
            });
        }
        Ok(())
    }
}

/// Stacks on the host, and then uploads or also computes.
#[derive(Clone, Copy)]
struct Stages {
    stacker: Stacker,
    computes: bool,
}

impl Stages {
    fn upload(self, stacked: Stacked, device: &Device) -> Batch<Int> {
        let mut batch = stacked.upload(device);
        if self.computes {
            // Work of a normalisation's kind that changes no bit, so that the batch can be checked.
            let scale = batch.inputs.clone().abs().max_dim(2).clamp(4.0, 4.0);
            batch.inputs = batch.inputs / scale * 4.0;
        }
        batch
    }
}

impl Batcher<Sample, Batch<Int>> for Stages {
    fn batch(&self, samples: Vec<Sample>, device: &Device) -> Batch<Int> {
        self.upload(self.stacker.stack(samples), device)
    }
}

struct Trial {
    samples: Samples,
    device: Device,
    variant: Variant,
    losses: Losses,
}

impl Trial {
    fn subjects(&self) -> Result<Vec<Subject<'_>>> {
        let Self {
            samples, device, ..
        } = self;
        let stages = Stages {
            stacker: samples.batcher(),
            computes: self.variant == Variant::Computing,
        };
        let two_stages = || {
            (samples.shuffled())
                .collate(move |items| stages.stacker.stack(items))
                .upload(device, move |stacked, device| {
                    stages.upload(stacked, device)
                })
        };
        let ours = [
            (FIREBOX, two_stages().build()),
            (SYNCHRONOUS, two_stages().workers(0).build()),
            (
                ONE_STAGE,
                samples.shuffled().batcher(stages, device).build(),
            ),
        ];
        ours.into_iter()
            .map(|(name, loader)| self.subject(name, Arc::new(loader?)))
            .chain([self.subject(BURN, samples.burn_loader(stages, 1, device))])
            .collect()
    }

    /// Each subject trains a layer of its own, and goes on with it from epoch to epoch.
    fn subject(
        &self,
        name: &'static str,
        loader: Arc<dyn DataLoader<Batch<Int>>>,
    ) -> Result<Subject<'_>> {
        let layer = LinearConfig::new(self.samples.sizes.shape[1], CLASSES)
            .with_initializer(Initializer::Zeros)
            .init(&self.device);
        let mut step = Step::new(layer, AdamW::builder().build()?, loss);
        if self.variant == Variant::Replayed {
            step = step.replay();
        }
        Ok(Subject::staged(name, &self.device, move |span| {
            let mut last_loss = None;
            let seen = span.time(|| {
                consume(loader.iter(), |batch| {
                    last_loss = Some(
                        step.run(LEARNING_RATE, (batch.inputs.clone(), batch.targets.clone()))?,
                    );
                    Ok(())
                })
            })??;
            self.samples.check(seen)?;
            let mode = &step.report().mode;
            ensure!(
                matches!(mode, Mode::Replayed) == (self.variant == Variant::Replayed),
                "the step was {mode}"
            );
            let loss: f32 = last_loss.context("no step was taken")?.into_scalar();
            ensure!(loss.is_finite(), "the loss is {loss}");
            // Burn's loader has an order of its own.
            match name {
                BURN => Ok(()),
                _ => self.losses.agree(span.call(), loss),
            }
        }))
    }
}

fn loss(layer: &Linear, (inputs, classes): (Tensor<3>, Tensor<2, Int>)) -> Tensor<1> {
    let logits = layer.forward(inputs.squeeze_dim::<2>(1));
    CrossEntropyLossConfig::new()
        .init(&logits.device())
        .forward(logits, classes.squeeze_dim(1))
}
