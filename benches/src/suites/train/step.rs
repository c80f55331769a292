//! The suite `train-step`.

use anyhow::{Context as _, Result};
use firebox_measure::{Subject, Timings};
use firebox_report::{Row, Target, Unit};
use serde::Deserialize;

use super::{
    layers::{self, Layers},
    net::Net,
    pytorch::{Mode, OnPyTorch, SCRIPT},
    replay::Replay,
    shape::Shape,
    targets,
    trainers::{Extras, OnBurn, Trainer, check_losses, check_noisy_losses},
};
use crate::{
    backend::count,
    suite::{Case, Context, Hardware, Judge, Limits, Suite, TorchPeer, UNMEASURED},
};

const STEP: &str = "firebox";
const EAGER: &str = "firebox-eager";
const BURN: &str = "burn";
const TORCH: &str = "pytorch";
const TORCH_GRAPH: &str = "pytorch-graph";

/// A `Step` records its third batch, and its update at the fifth.
const WARM_UP_STEPS: usize = 5;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TrainStep {
    cases: Vec<String>,
    tiny: Shape,
    tiny_dropout: Shape,
    probe: Shape,
    mlp: Shape,
    transformer: Shape,
    encoder: Shape,
    lora: Shape,
    cnn: Shape,
    vocabulary: Shape,
    mlp_256: Shape,
    probe_256: Shape,
    encoder_memory: Shape,
    lora_memory: Shape,
    vocabulary_memory: Shape,
    replay_decoder: Shape,
    replay_cnn: Shape,
    replay_classifier: Shape,
    replay_memory: Shape,
    samples: usize,
    /// Of the cases on fused layers.
    layer_samples: usize,
}

impl Suite for TrainStep {
    const NAME: &'static str = "train-step";
    const TITLE: &'static str = "Training step";
    const ABOUT: &'static str = "Whole steps on a fresh batch each: forward, backward and AdamW. Our `Step` \
        beside our optimizer in an eager loop, plain Burn and PyTorch, with and without clipping; \
        and models of real sizes on our fused layers, beside Burn's layers and PyTorch, eager and compiled.";
    const ON_BACKENDS: bool = true;

    fn limit(&self, limits: &mut Limits) {
        let names = self.shapes().map(|(name, ..)| name);
        let is_known = |case: &String| names.contains(&case.as_str());
        let are_known = !self.cases.is_empty() && self.cases.iter().all(is_known);
        limits
            .require(
                "cases",
                are_known,
                format!("takes some of {}", names.join(", ")),
            )
            .count("samples", self.samples, 1..=10_000)
            .count("layer_samples", self.layer_samples, 1..=10_000);
        for (name, shape, _) in self.shapes() {
            shape.limit(name, limits);
        }
        let Shape { widths, heads, .. } = &self.replay_decoder;
        let has_pairs =
            (widths.first()).is_some_and(|width| width.is_multiple_of(heads.saturating_mul(2)));
        limits.require(
            "replay_decoder",
            has_pairs,
            "needs a width that is a multiple of twice its `heads`",
        );
        for (name, shape) in [
            ("replay_decoder", &self.replay_decoder),
            ("replay_classifier", &self.replay_classifier),
        ] {
            limits.require(name, shape.blocks == 1, "has one of `blocks`");
        }
        let is_flat = self.replay_memory.blocks == 0 && self.replay_memory.channels.is_empty();
        limits.require(
            "replay_memory",
            is_flat,
            "has neither `blocks` nor `channels`",
        );
    }

    fn run(&self, cx: &Context) -> Result<()> {
        let torch = TorchPeer::start(cx, SCRIPT)?;
        for (name, shape, kind) in self.shapes() {
            if self.cases.iter().any(|case| case == name) {
                cx.case(name, |case| match kind {
                    Kind::Loops => Trial {
                        cx,
                        case,
                        name,
                        shape,
                    }
                    .run(self.samples, &torch),
                    Kind::Layers => Layers {
                        cx,
                        case,
                        name,
                        shape,
                    }
                    .time(self.layer_samples, &torch),
                    Kind::Memory => layers::memory(cx, case, shape),
                    Kind::Replay(measure) => measure(&Replay { cx, case, shape }),
                });
            }
        }
        Ok(())
    }
}

/// What a case compares.
enum Kind {
    /// Ways from a batch to the next weights, all on Burn's layers.
    Loops,
    Layers,
    Memory,
    Replay(fn(&Replay<'_>) -> Result<()>),
}

impl TrainStep {
    fn shapes(&self) -> [(&'static str, &Shape, Kind); 18] {
        [
            ("tiny", &self.tiny, Kind::Loops),
            ("tiny_dropout", &self.tiny_dropout, Kind::Loops),
            ("probe", &self.probe, Kind::Loops),
            ("mlp", &self.mlp, Kind::Loops),
            ("transformer", &self.transformer, Kind::Loops),
            ("probe_256", &self.probe_256, Kind::Layers),
            ("mlp_256", &self.mlp_256, Kind::Layers),
            ("cnn", &self.cnn, Kind::Layers),
            ("encoder", &self.encoder, Kind::Layers),
            ("lora", &self.lora, Kind::Layers),
            ("vocabulary", &self.vocabulary, Kind::Layers),
            ("encoder_memory", &self.encoder_memory, Kind::Memory),
            ("lora_memory", &self.lora_memory, Kind::Memory),
            ("vocabulary_memory", &self.vocabulary_memory, Kind::Memory),
            (
                "replay_decoder",
                &self.replay_decoder,
                Kind::Replay(|it| it.decoder()),
            ),
            ("replay_cnn", &self.replay_cnn, Kind::Replay(|it| it.cnn())),
            (
                "replay_classifier",
                &self.replay_classifier,
                Kind::Replay(|it| it.classifier()),
            ),
            // Last, because a pool's pages never shrink again.
            (
                "replay_memory",
                &self.replay_memory,
                Kind::Replay(|it| it.memory()),
            ),
        ]
    }
}

struct Entrant<'a> {
    subject: &'static str,
    extras: Extras,
    trainer: Box<dyn Trainer + 'a>,
    /// After each sample.
    losses: Vec<f64>,
}

fn label(subject: &str, extras: Extras) -> String {
    format!("{subject} ({extras:?})")
}

struct Trial<'a> {
    cx: &'a Context,
    case: &'a Case<'a>,
    name: &'a str,
    shape: &'a Shape,
}

impl Trial<'_> {
    fn run(&self, samples: usize, torch: &Result<TorchPeer, &str>) -> Result<()> {
        let mut entrants = self.entrants(torch.as_ref().ok())?;
        let subjects = entrants.iter_mut().map(|entrant| {
            Subject::staged(
                label(entrant.subject, entrant.extras),
                self.cx.device().clone(),
                |span| {
                    entrant
                        .trainer
                        .sample(span)
                        .map(|loss| entrant.losses.push(loss))
                },
            )
        });
        let bench = self
            .case
            .bench()
            .warmup(WARM_UP_STEPS.div_ceil(self.shape.steps));
        let comparison = bench
            .samples(samples)
            .rounds(samples)
            .build()?
            .compare(subjects);
        check(&entrants, self.shape)?;

        for entrant in &mut entrants {
            self.record(entrant, &comparison)?;
        }
        if let Err(reason) = torch {
            self.case
                .record(self.row(TORCH, Extras::None).skipped("time", *reason));
        }
        self.judge(&comparison, torch.as_ref().err().copied());
        self.judge_launches()
    }

    /// Of steps that are all replayed: the first audit comes later. Each draw of a mask is one more.
    fn judge_launches(&self) -> Result<()> {
        const STEPS: usize = 8;
        let device = self.cx.device();
        if Hardware::of(self.cx) == Hardware::Cpu || self.shape.dropout > 0.0 {
            return Ok(());
        }
        let mut trainer = OnBurn::step(self.shape, Extras::Recipe, Net::loss, device)?;
        trainer.run(WARM_UP_STEPS)?;
        let (loss, counts) = count(device, || trainer.run(STEPS))?;
        let (_, counts) = (loss?, counts.context("the device gives no counts")?);
        let target = Target::at_most("step-launches", targets::LAUNCHES).unit(Unit::Count).description(
            "Dispatches outside a recording in a steady step with clipping, an average and a loss scale",
        );
        self.case
            .target(target.value(counts.launches as f64 / STEPS as f64));
        Ok(())
    }

    fn entrants<'t>(&self, torch: Option<&'t TorchPeer>) -> Result<Vec<Entrant<'t>>> {
        let (shape, device) = (self.shape, self.cx.device());
        let mut entrants = Vec::new();
        let mut enter = |subject, extras, trainer| {
            let losses = Vec::new();
            entrants.push(Entrant {
                subject,
                extras,
                trainer,
                losses,
            });
        };
        for extras in [Extras::None, Extras::Clipping] {
            let step: Box<dyn Trainer> = Box::new(OnBurn::step(shape, extras, Net::loss, device)?);
            enter(STEP, extras, step);
            enter(
                EAGER,
                extras,
                Box::new(OnBurn::eager(shape, extras, device)?),
            );
            enter(BURN, extras, Box::new(OnBurn::burn(shape, extras, device)));
            let Some(torch) = torch else { continue };
            enter(
                TORCH,
                extras,
                Box::new(OnPyTorch::new(torch, shape, extras, Mode::Eager)?),
            );
            if torch.device == "cuda" {
                enter(
                    TORCH_GRAPH,
                    extras,
                    Box::new(OnPyTorch::new(torch, shape, extras, Mode::Graphed)?),
                );
            }
        }
        if self.name == "mlp" {
            enter(
                STEP,
                Extras::Recipe,
                Box::new(OnBurn::step(shape, Extras::Recipe, Net::loss, device)?),
            );
        }
        Ok(entrants)
    }

    fn case_name(&self, extras: Extras) -> String {
        match extras {
            Extras::None => self.name.to_owned(),
            Extras::Clipping => format!("{} with clipping", self.name),
            Extras::Recipe => format!("{} with clipping, average and loss scale", self.name),
        }
    }

    fn row(&self, subject: &str, extras: Extras) -> Row {
        self.shape
            .describe(self.cx.row(&self.case_name(extras), subject))
    }

    fn record(&self, entrant: &mut Entrant<'_>, comparison: &Timings) -> Result<()> {
        let (subject, extras, steps) = (entrant.subject, entrant.extras, self.shape.steps);
        let (row, label) = (self.row(subject, extras), label(subject, extras));
        let suffix = &label[subject.len()..];
        let is_gpu = Hardware::of(self.cx) != Hardware::Cpu;
        let on_burn = entrant.trainer.on_burn();
        let mode = on_burn
            .as_ref()
            .map_or(Ok(None), |trainer| trainer.mode(is_gpu))?;
        for mut time in comparison.measurements(&row) {
            if time.subject == label {
                time.subject = subject.to_owned();
                time.ratios.retain(|ratio| ratio.subject.ends_with(suffix));
                for ratio in &mut time.ratios {
                    ratio.subject.truncate(ratio.subject.len() - suffix.len());
                }
                time.note = time
                    .note
                    .into_iter()
                    .chain(mode.clone())
                    .reduce(|a, b| format!("{a}; {b}"));
                self.case.record(time);
            }
        }
        let each = comparison.timing(&label)?.median().value / steps as f64;
        self.case
            .record(row.value("time a step", Unit::Nanoseconds, each).detail());

        let Some(trainer) = on_burn.filter(|_| is_gpu) else {
            return Ok(());
        };
        let (loss, counts) = count(self.cx.device(), || trainer.run(steps))?;
        let (_, counts) = (loss?, counts.context("the device gives no counts")?);
        let for_each_step = |count: usize| count as f64 / steps as f64;
        for (metric, count) in [
            ("dispatches", counts.dispatches),
            ("launches", counts.launches),
            ("uploads", counts.uploads),
            ("waits", counts.waits),
        ] {
            self.case.record(
                row.value(metric, Unit::Number, for_each_step(count))
                    .detail(),
            );
        }
        if (subject, extras) == (STEP, Extras::Clipping) {
            let target = Target::at_most("step-waits", 0.0).unit(Unit::Count);
            let target = target.description("Read-backs and syncs in a steady step with clipping");
            self.case.target(target.value(for_each_step(counts.waits)));
        }
        Ok(())
    }

    fn judge(&self, comparison: &Timings, why_no_torch: Option<&str>) {
        let hardware = Hardware::of(self.cx);
        let ratio = |(above, with), (below, without)| {
            comparison.ratio(&label(above, with), &label(below, without))
        };
        for extras in [Extras::None, Extras::Clipping] {
            let target = Target::at_least("step-vs-burn", targets::vs_burn(self.name, hardware))
                .case(self.case_name(extras))
                .description("Plain Burn's step time ÷ that of our Step");
            self.case
                .target(target.judge(ratio((BURN, extras), (STEP, extras))));
        }
        let plain = (STEP, Extras::None);
        if hardware != Hardware::Cpu {
            let target = Target::at_most("clip-cost", targets::CLIP_COST)
                .description("A step with clipping ÷ without");
            self.case
                .target(target.judge(ratio((STEP, Extras::Clipping), plain)));
            if let Some(goal) = targets::vs_torch(self.name) {
                let target = Target::at_least("step-vs-torch", goal)
                    .description("PyTorch's eager step time ÷ that of our Step");
                self.case.target(match (hardware, why_no_torch) {
                    (Hardware::Gpu, None) => target.judge(ratio((TORCH, Extras::None), plain)),
                    (Hardware::Gpu, Some(reason)) => target.unjudged(reason),
                    _ => target.unjudged(UNMEASURED),
                });
            }
        }
        if self.name == "mlp" {
            let target = Target::at_most("recipe-cost", targets::RECIPE_COST)
                .description("A step with clipping, an average and a loss scale ÷ without");
            self.case
                .target(target.judge(ratio((STEP, Extras::Recipe), plain)));
        }
    }
}

/// Every subject's loss must follow plain Burn's, sample by sample unless there is dropout.
fn check(entrants: &[Entrant<'_>], shape: &Shape) -> Result<()> {
    for entrant in entrants {
        let clips = entrant.extras != Extras::None;
        let is_peer =
            |other: &&Entrant<'_>| other.subject == BURN && (other.extras != Extras::None) == clips;
        let expected = &entrants
            .iter()
            .find(is_peer)
            .context("plain Burn always runs")?
            .losses;
        let check = if shape.dropout > 0.0 {
            check_noisy_losses
        } else {
            check_losses
        };
        check(
            &label(entrant.subject, entrant.extras),
            &entrant.losses,
            expected,
        )?;
    }
    Ok(())
}
