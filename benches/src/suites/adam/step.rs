//! The suite `adam-step`.

use std::time::Duration;

use anyhow::Result;
use burn::tensor::Device;
use firebox_adam::Kernel;
use firebox_measure::Timings;
use firebox_report::{Row, Target, Unit};
use serde::Deserialize;

use super::{
    dispatches,
    problem::Size,
    pytorch::{self, FOREACH, FUSED},
    stream,
    targets::{self, IDLE_STEPS},
    trainee::{Contender, Effort, FIREBOX, SGD, Trainee, UnderLearner, race},
};
use crate::suite::{Case, Context, Hardware, Judge, Limits, Suite, TorchPeer};

const IDLE: &str = "firebox-idle";

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AdamStep {
    sizes: Vec<Size>,
    /// Those of `sizes` at which the streaming loop runs too.
    stream_sizes: Vec<Size>,
    /// The sizes at which a step is timed after `idle_steps` zero gradients, on the CPU.
    idle_sizes: Vec<Size>,
    idle_steps: usize,
    warmup: usize,
    /// The most samples of each subject.
    samples: usize,
    /// The time for each subject, its gradients included. It always gets eight samples.
    seconds: f64,
}

impl Suite for AdamStep {
    const NAME: &'static str = "adam-step";
    const TITLE: &'static str = "Optimizer step";
    const ABOUT: &'static str = "One AdamW step on a model of tensors × elements, with gradients made outside the \
        timing: beside Burn's AdamW and SGD, PyTorch's AdamW, and a loop that only moves the same bytes.";
    const ON_BACKENDS: bool = true;

    fn limit(&self, limits: &mut Limits) {
        limits.require(
            "sizes",
            !self.sizes.is_empty(),
            "is empty; give at least one [tensors, elements]",
        );
        for (key, sizes) in [
            ("sizes", &self.sizes),
            ("stream_sizes", &self.stream_sizes),
            ("idle_sizes", &self.idle_sizes),
        ] {
            for (position, size) in sizes.iter().enumerate() {
                size.limit(key, limits);
                limits.require(
                    key,
                    !sizes[..position].contains(size),
                    format!("holds {size} twice; give each size once"),
                );
            }
        }
        limits
            .count("idle_steps", self.idle_steps, 1..=100_000)
            .count("warmup", self.warmup, 1..=1000)
            .count("samples", self.samples, 1..=10_000)
            .number("seconds", self.seconds, 0.001..=600.0);
    }

    fn run(&self, cx: &Context) -> Result<()> {
        let pytorch = TorchPeer::start(cx, pytorch::SCRIPT)?;
        for &size in &self.sizes {
            cx.case(&size.to_string(), |case| {
                self.whole_step(cx, case, size, &pytorch)
            });
        }
        drop(pytorch);
        for &size in &self.sizes {
            cx.case(&format!("{size} under Learner"), |case| {
                self.under_learner(cx, case, size)
            });
        }
        if Hardware::of(cx) != Hardware::Cpu {
            for &size in &self.sizes {
                cx.case(&format!("{size} with clipping"), |case| {
                    dispatches::record(cx, case, size)
                });
            }
        } else {
            for &size in &self.idle_sizes {
                cx.case(
                    &format!("{size} after {} zero gradients", self.idle_steps),
                    |case| self.idle(cx, case, size),
                );
            }
        }
        Ok(())
    }
}

impl AdamStep {
    fn effort(&self) -> Effort {
        Effort {
            warmup: self.warmup,
            samples: self.samples,
            budget: Some(Duration::from_secs_f64(self.seconds)),
        }
    }

    fn whole_step(
        &self,
        cx: &Context,
        case: &Case,
        size: Size,
        pytorch: &Result<TorchPeer, &str>,
    ) -> Result<()> {
        let device = cx.device();
        let mut contenders: Vec<Box<dyn Contender>> = vec![
            Trainee::firebox(size, device)?,
            Trainee::firebox_unchecked(size, device)?,
            Trainee::firebox_bf16(size, device)?,
            Trainee::burn(size, device),
            Trainee::sgd(size, device),
        ];
        if self.stream_sizes.contains(&size) {
            contenders.push(streaming_loop(size, device));
        }
        if let Ok(peer) = pytorch {
            contenders.extend([
                pytorch::contender(peer, FUSED, size)?,
                pytorch::contender(peer, FOREACH, size)?,
            ]);
        }
        let (comparison, state_bytes) = race(case, device, self.effort(), &mut contenders)?;

        let row = size.describe(case.row(FIREBOX));
        record_times(cx, case, &row, &comparison);
        if let Err(reason) = pytorch {
            case.record_all(
                [FUSED, FOREACH].map(|name| row.subject(name).skipped("time", *reason)),
            );
        }
        for (contender, bytes) in contenders.iter().zip(state_bytes) {
            let row = row.subject(contender.name());
            case.record_all(
                bytes.map(|bytes| row.value("state", Unit::Bytes, bytes as f64).detail()),
            );
        }
        for target in targets::whole_step(size, Hardware::of(cx), &comparison) {
            case.target(target);
        }
        if let (Some(&last), Ok(ratio)) = (self.sizes.last(), comparison.ratio(FIREBOX, SGD))
            && last == size
        {
            let ratio = Unit::Ratio.format(ratio.value);
            case.finding(format!(
                "At {size}, our AdamW step takes {ratio} the time of Burn's SGD step."
            ));
        }
        Ok(())
    }

    fn under_learner(&self, cx: &Context, case: &Case, size: Size) -> Result<()> {
        let (comparison, _) = race(
            case,
            cx.device(),
            self.effort(),
            &mut UnderLearner::both(size, cx.device())?,
        )?;
        record_times(cx, case, &size.describe(case.row(FIREBOX)), &comparison);
        if let Some(target) = targets::learner(size, Hardware::of(cx), &comparison) {
            case.target(target.case(size.to_string()));
        }
        Ok(())
    }

    fn idle(&self, cx: &Context, case: &Case, size: Size) -> Result<()> {
        let device = cx.device();
        let mut contenders: [Box<dyn Contender>; 2] = [
            Trainee::firebox(size, device)?,
            Trainee::idle(IDLE, self.idle_steps, size, device)?,
        ];
        let (comparison, _) = race(case, device, self.effort(), &mut contenders)?;
        record_times(cx, case, &size.describe(case.row(FIREBOX)), &comparison);
        if self.idle_steps >= IDLE_STEPS {
            let description = format!(
                "An ordinary step's time ÷ one after {} zero gradients",
                self.idle_steps
            );
            let target = Target::at_least("adam-denormal", 0.9)
                .case(size.to_string())
                .description(description);
            case.target(target.judge(comparison.ratio(FIREBOX, IDLE)));
        }
        Ok(())
    }
}

fn record_times(cx: &Context, case: &Case, row: &Row, comparison: &Timings) {
    let kernel = format!("{} kernel", Kernel::for_device(cx.device()));
    case.record_all(comparison.measurements(row).into_iter().map(|mut time| {
        if time.subject.starts_with(FIREBOX) {
            time.note = Some(
                time.note
                    .map_or(kernel.clone(), |warnings| format!("{kernel}; {warnings}")),
            );
        }
        time
    }));
    for outcome in comparison.outcomes() {
        if let Ok(timing) = &outcome.result {
            let row = row.subject(&outcome.name);
            case.record(
                row.value("steps", Unit::PerSecond, timing.per_second(1.0).value)
                    .detail(),
            );
            case.record(
                row.value("total", Unit::Nanoseconds, timing.summary.total)
                    .detail(),
            );
        }
    }
}

#[cfg_attr(not(feature = "wgpu"), expect(unused_variables))]
fn streaming_loop(size: Size, device: &Device) -> Box<dyn Contender> {
    #[cfg(feature = "wgpu")]
    if let Some(stream) = super::stream_gpu::Stream::new(size, device) {
        return Box::new(stream);
    }
    stream::on_the_host(size)
}
