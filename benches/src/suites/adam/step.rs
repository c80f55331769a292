//! `adam-step` and `adam-scaling`: the time of one AdamW step.

use std::time::Duration;

use firebox_adam::Kernel;

use super::contenders::{BURN, Contender, SGD, TORCH, UNCHECKED, race};
use super::problem::Size;
use crate::suite::prelude::*;

const SCRIPT: &str = include_str!("../../../peers/adam_torch.py");
const TINY: Size = Size(10, 1000);
const MANY: Size = Size(200, 5000);
const LARGE: Size = Size(8, 4_194_304);

const VS_BURN: Goal = Goal::speedup("adam-vs-burn", &[BURN], "Burn's step time ÷ ours");
const VS_TORCH: Goal = Goal::speedup(
    "adam-vs-torch",
    &[TORCH],
    "PyTorch's fused step time ÷ ours",
);
const LEARNER: Goal = Goal::speedup(
    "adam-learner",
    &[BURN],
    "Burn's step time ÷ the drop-in's, under Learner",
);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AdamStep {
    sizes: Vec<Size>,
    warmup: usize,
    /// The most samples of each subject.
    samples: usize,
    /// The time for each subject, its gradients included. It always gets eight samples.
    seconds: f64,
}

impl Suite for AdamStep {
    const NAME: &str = "adam-step";
    const TITLE: &str = "Optimizer step";
    const ABOUT: &str = "One AdamW step on a model of tensors × elements, with gradients made outside \
        the timing: beside Burn's AdamW and SGD, and PyTorch's fused AdamW.";
    const PARAMS: &[&str] = &[];

    fn limit(&self, limits: &mut Limits) {
        self.sizes.iter().for_each(|it| it.limit("sizes", limits));
        limits
            .list("sizes", &self.sizes)
            .number("seconds", self.seconds, 0.001..=600.0);
    }

    fn run(&self, cx: &Context) -> Result<()> {
        let torch = cx.torch(SCRIPT)?;
        for &size in &self.sizes {
            cx.case(&size.to_string(), |case| self.in_a_loop(case, size, &torch));
            cx.case(&format!("{size} under Learner"), |case| {
                let contender =
                    |name| Ok((name, Contender::under_learner(name, size, &cx.device)?));
                let contenders = [FIREBOX, BURN].map(contender).into_iter();
                let goal = LEARNER.of(if size == TINY { 2.0 } else { 3.0 });
                let goal = (cx.hardware == Hardware::Cpu).then_some(goal);
                self.race(
                    case,
                    size,
                    contenders.collect::<Result<_>>()?,
                    goal.as_slice(),
                )
            });
        }
        Ok(())
    }
}

impl AdamStep {
    fn race(
        &self,
        case: &Case,
        size: Size,
        contenders: Vec<(&str, Contender)>,
        goals: &[Goal],
    ) -> Result<Timings> {
        case.describe(|row| row.param("tensors", size.0).param("elements", size.1));
        let bench = case.bench(self.samples).warmup(self.warmup);
        let bench = bench.time_budget(Duration::from_secs_f64(self.seconds));
        race(case, bench, size, contenders, goals)
    }

    fn in_a_loop(&self, case: &Case, size: Size, torch: &Result<Peer, &str>) -> Result<()> {
        let mut contenders = in_loops(case, &[FIREBOX, UNCHECKED, BURN, SGD], size)?;
        if let Some(peer) = case.peer(TORCH, torch) {
            contenders.push((TORCH, Contender::torch(peer, size)?));
        }
        let vs_burn = match (case.cx.hardware, size) {
            (Hardware::Cpu, LARGE) => 8.0,
            (Hardware::Cpu, _) => 4.0,
            (Hardware::Gpu, _) => 2.0,
            (Hardware::SoftwareAdapter, _) => 1.0,
        };
        let vs_torch = match (case.cx.hardware, size) {
            (Hardware::Cpu, TINY) => 3.0,
            (Hardware::Cpu, MANY) => 2.0,
            (Hardware::Cpu, _) => 0.95,
            (_, TINY | MANY) => 1.0,
            _ => 0.8,
        };
        let goals = [VS_BURN.of(vs_burn), VS_TORCH.of(vs_torch)];
        let timings = self.race(case, size, contenders, &goals)?;
        if size == TINY {
            time_limit(case, "adam-step-time", 1e6, &timings)?;
        }
        if self.sizes.last() == Some(&size) {
            case.finding(format!(
                "At {size}, our AdamW step, with its {} kernel, takes {:.2}× the time of \
                 Burn's SGD step.",
                Kernel::for_device(&case.cx.device),
                timings.ratio(FIREBOX, SGD)?.value
            ));
        }
        Ok(())
    }
}

fn in_loops(
    case: &Case,
    names: &[&'static str],
    size: Size,
) -> Result<Vec<(&'static str, Contender<'static>)>> {
    let contender = |&name| Ok((name, Contender::in_a_loop(name, size, &case.cx.device)?));
    names.iter().map(contender).collect()
}

/// A software adapter's time says nothing about the step.
fn time_limit(case: &Case, id: &str, nanos: f64, timings: &Timings) -> Result<()> {
    if case.cx.hardware != Hardware::SoftwareAdapter {
        let target = Target::at_most(id, nanos).unit(Unit::Nanoseconds);
        let median = timings.timing(FIREBOX)?.median();
        case.target(
            target
                .description("Our step time")
                .judge(anyhow::Ok(median)),
        );
    }
    Ok(())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AdamScaling {
    tensors: usize,
    elements: Vec<usize>,
    samples: usize,
}

impl Suite for AdamScaling {
    const NAME: &str = "adam-scaling";
    const TITLE: &str = "Optimizer scaling";
    const ABOUT: &str = "How the time of an AdamW step grows with the size of the tensors.";
    const PARAMS: &[&str] = &["tensors"];

    fn limit(&self, limits: &mut Limits) {
        limits
            .require(
                "elements",
                self.elements.is_sorted(),
                "must rise; sort them",
            )
            .count("tensors", self.tensors, 1..=10_000);
        for &elements in &self.elements {
            Size(self.tensors, elements).limit("elements", limits);
        }
    }

    fn run(&self, cx: &Context) -> Result<()> {
        // Of each size so far, the nanoseconds for an element.
        let mut costs = Vec::new();
        for &elements in &self.elements {
            let size = Size(self.tensors, elements);
            cx.case(&size.to_string(), |case| {
                case.describe(|row| {
                    row.param("elements", elements)
                        .x("elements", elements as f64)
                });
                let contenders = in_loops(case, &[FIREBOX, BURN], size)?;
                let timings = race(
                    case,
                    case.bench(self.samples).warmup(3),
                    size,
                    contenders,
                    &[],
                )?;
                time_limit(case, "adam-scaling-time", 100.0 * elements as f64, &timings)?;
                costs.push(timings.timing(FIREBOX)?.summary.median / elements as f64);
                let worst = costs.windows(2).map(|it| it[1] / it[0]).reduce(f64::max);
                if let Some(worst) = worst.filter(|_| self.elements.last() == Some(&elements)) {
                    let verdict = if worst <= 2.0 { "within" } else { "beyond" };
                    case.finding(format!(
                        "From one size to the next, the time grows {worst:.2}× as fast as the \
                         size at worst, which is {verdict} the 2× that counts as scaling well."
                    ));
                }
                Ok(())
            });
        }
        Ok(())
    }
}
