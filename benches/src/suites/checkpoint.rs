//! How long a checkpoint holds up the training loop.

use std::{
    cell::RefCell,
    time::{Duration, Instant},
};

use anyhow::{Context as _, Result, ensure};
use burn::{module::Param, prelude::*, tensor::Distribution};
use firebox_adam::{AdamW, Decay};
use firebox_measure::{Span, Subject};
use firebox_report::Target;
use firebox_train::{Checkpoints, Step};
use serde::Deserialize;

use crate::suite::{Case, Context, Judge, Limits, Suite};

const BLOCKING: &str = "blocking";
const BACKGROUND: &str = "background";

/// Enough for a `Step` to have recorded its pass, where it can.
const SETTLING_STEPS: usize = 5;

const JUDGED_PARAMETERS: usize = 30_000_000;

type Model = Vec<Param<Tensor<1>>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Checkpoint {
    tensors: usize,
    elements: usize,
    runs: usize,
}

impl Suite for Checkpoint {
    const NAME: &'static str = "checkpoint";
    const TITLE: &'static str = "Checkpoints";
    const ABOUT: &'static str = "How long a durable checkpoint of weights and moments holds up the \
        loop, written at once and in the background: the call, and what the next step takes longer \
        than the one before.";
    const ON_BACKENDS: bool = true;

    fn limit(&self, limits: &mut Limits) {
        // Two runs with weights, gradients and moments, and a snapshot.
        let bytes_a_weight = 4 * (2 * 4 + 3);
        limits
            .count("tensors", self.tensors, 1..=10_000)
            .count("elements", self.elements, 1..=1 << 24)
            .count("runs", self.runs, 1..=1000)
            .memory("elements", &[self.tensors, self.elements, bytes_a_weight]);
    }

    fn run(&self, cx: &Context) -> Result<()> {
        let name = format!("{}x{}", self.tensors, self.elements);
        cx.case(&name, |case| self.measure(cx, case));
        Ok(())
    }
}

/// What both subjects take turns with.
struct Run {
    step: Step<Model, Tensor<1>>,
    device: Device,
}

impl Run {
    /// A step that is little more than the optimizer's, so that its noise does not hide the stall.
    /// L2 decay gives every weight moments of its own.
    fn new(size: &Checkpoint, device: &Device) -> Result<Self> {
        let device = device.clone().autodiff();
        let random = |_| Tensor::random([size.elements], Distribution::Default, &device);
        let model = (0..size.tensors).map(random).map(Param::from_tensor);
        let adam = AdamW::builder().decay(Decay::L2).build()?;
        let step = Step::new(model.collect(), adam, |model: &Model, batch| {
            (model.iter()).fold(batch, |sum, weights| sum + weights.val().slice(0..1))
        })
        .replay();
        Ok(Self { step, device })
    }

    fn step(&mut self) -> Result<Duration> {
        let start = Instant::now();
        self.step.run(1e-3, Tensor::zeros([1], &self.device))?;
        self.device.sync()?;
        Ok(start.elapsed())
    }

    fn has_weights_of(&self, other: &Self) -> bool {
        let mut pairs = self.step.model().into_iter().zip(other.step.model());
        pairs.all(|(ours, theirs)| ours.to_data().as_bytes() == theirs.to_data().as_bytes())
    }
}

impl Checkpoint {
    fn measure(&self, cx: &Context, case: &Case) -> Result<()> {
        let folder = cx.scratch()?;
        let mut run = Run::new(self, cx.device())?;
        for _ in 0..SETTLING_STEPS {
            run.step()?;
        }
        let shared = &RefCell::new((run, Checkpoints::open(&folder)?.keep_last(1)));
        let mut calls = [Vec::new(), Vec::new()];
        let subjects = ([BLOCKING, BACKGROUND].into_iter().zip(&mut calls)).map(|(name, calls)| {
            Subject::staged(name, cx.device(), move |span| -> Result<()> {
                let (run, checkpoints) = &mut *shared.borrow_mut();
                let call = save(name, run, checkpoints, span)?;
                if span.is_warmup() {
                    return self.check(run, checkpoints);
                }
                calls.push(call);
                Ok(())
            })
        });
        let bench = case.bench().warmup(1).samples(self.runs).rounds(self.runs);
        let comparison = bench.build()?.compare(subjects).baseline(BLOCKING);

        let row = (case.row(BACKGROUND)).param("parameters", self.tensors * self.elements);
        case.record_all(comparison.measurements(&row));
        for (name, calls) in [BLOCKING, BACKGROUND].into_iter().zip(calls) {
            case.record(
                row.subject(name)
                    .durations("the call alone", calls)
                    .detail(),
            );
        }
        if self.tensors * self.elements >= JUDGED_PARAMETERS {
            let target = Target::at_most("checkpoint-stall", 0.3).description(
                "Time the loop is held by a background checkpoint ÷ by a blocking one",
            );
            case.target(target.judge(comparison.ratio(BACKGROUND, BLOCKING)));
        }
        Ok(())
    }

    /// The newest checkpoint is one step behind `run`.
    fn check(&self, run: &Run, checkpoints: &mut Checkpoints) -> Result<()> {
        let mut resumed = Run::new(self, &run.device)?;
        let saved = checkpoints.newest()?.context("nothing was saved")?;
        saved.restore(&mut resumed.step)?;
        resumed.step()?;
        ensure!(
            resumed.has_weights_of(run),
            "the resumed run has other weights"
        );
        Ok(())
    }
}

/// Records how long the loop was held, and returns the call's share of that. Copies that a snapshot
/// puts off are made by the next step, so that counts too.
fn save(
    name: &str,
    run: &mut Run,
    checkpoints: &mut Checkpoints,
    span: &mut Span,
) -> Result<Duration> {
    run.step()?;
    let usual = run.step()?;
    let start = Instant::now();
    if name == BLOCKING {
        checkpoints.save(run.step.snapshot())?;
    } else {
        checkpoints.save_in_background(run.step.snapshot())?;
    }
    let call = start.elapsed();
    span.record(call + run.step()?.saturating_sub(usual));
    checkpoints.wait()?;
    Ok(call)
}
