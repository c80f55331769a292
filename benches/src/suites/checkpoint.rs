//! `checkpoint`: how long a checkpoint holds up the training loop.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use burn::{module::Param, prelude::*, tensor::Distribution};
use firebox_adam::{AdamW, Decay};
use firebox_train::{Checkpoints, Step};

use crate::suite::prelude::*;

const BLOCKING: &str = "blocking";
const STALL: Goal = Goal::cost(
    "checkpoint-stall",
    &[BLOCKING],
    "The time that the loop is held by a background checkpoint ÷ by a blocking one",
);
/// Enough for a `Step` to have recorded its pass, where it can.
const SETTLING_STEPS: usize = 5;

type Model = Vec<Param<Tensor<1>>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Checkpoint {
    tensors: usize,
    elements: usize,
    runs: usize,
}

impl Suite for Checkpoint {
    const NAME: &str = "checkpoint";
    const TITLE: &str = "Checkpoints";
    const ABOUT: &str = "How long a durable checkpoint of weights and moments holds up the \
        loop, written at once and in the background: the call, and what the next step takes longer \
        than the one before.";
    const PARAMS: &[&str] = &["tensors", "elements"];

    fn limit(&self, limits: &mut Limits) {
        // Two runs with weights, gradients and moments, and a snapshot.
        let bytes_a_weight = 4 * (2 * 4 + 3);
        limits
            .count("tensors", self.tensors, 1..=10_000)
            .memory("elements", &[self.tensors, self.elements, bytes_a_weight]);
    }

    fn run(&self, cx: &Context) -> Result<()> {
        let name = format!("{}x{}", self.tensors, self.elements);
        cx.case(&name, |case| self.measure(case));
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

    /// Records how long the loop was held. Copies that a snapshot puts off are made by the next
    /// step, so what that takes longer counts too.
    fn save(&mut self, name: &str, checkpoints: &mut Checkpoints, span: &mut Span) -> Result<()> {
        self.step()?;
        let (usual, start) = (self.step()?, Instant::now());
        if name == BLOCKING {
            checkpoints.save(self.step.snapshot())?;
        } else {
            checkpoints.save_in_background(self.step.snapshot())?;
        }
        let call = start.elapsed();
        span.record(call + self.step()?.saturating_sub(usual));
        checkpoints.wait()?;
        Ok(())
    }
}

impl Checkpoint {
    fn measure(&self, case: &Case) -> Result<()> {
        let (device, folder) = (&case.cx.device, case.cx.scratch()?);
        let mut run = Run::new(self, device)?;
        (0..SETTLING_STEPS).try_for_each(|_| run.step().map(drop))?;
        let shared = &RefCell::new((run, Checkpoints::open(&folder)?.keep_last(1)));
        let subjects = [FIREBOX, BLOCKING].map(|name| {
            Subject::staged(name, device, move |span| {
                let (run, checkpoints) = &mut *shared.borrow_mut();
                run.save(name, checkpoints, span)?;
                if span.is_warmup() {
                    self.check(run, checkpoints)
                } else {
                    Ok(())
                }
            })
        });
        case.compare(case.in_turns(self.runs), subjects, &[STALL.of(0.3)])
            .map(drop)
    }

    /// The newest checkpoint is one step behind `run`.
    fn check(&self, run: &Run, checkpoints: &mut Checkpoints) -> Result<()> {
        let mut resumed = Run::new(self, &run.device)?;
        let saved = checkpoints.newest()?.context("nothing was saved")?;
        saved.restore(&mut resumed.step)?;
        resumed.step()?;
        for (found, expected) in resumed.step.model().iter().zip(run.step.model()) {
            let is_same = found.to_data().as_bytes() == expected.to_data().as_bytes();
            ensure!(is_same, "the resumed run has other weights");
        }
        Ok(())
    }
}
