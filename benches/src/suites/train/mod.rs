//! `train-step`: a whole training step, on Burn's layers and on ours.

mod entrant;
mod net;
mod ranks;
mod shape;
mod trainers;

use firebox_measure::HeapWatch;

use crate::suite::prelude::*;
use entrant::{Entrant, NOISY_TOLERANCE, check_losses, check_without_dropout};
pub use ranks::{TwoRanks, serve_rank};
use shape::Shape;
use trainers::{BF16, BURN, COMPILED, EAGER, GRAPHED, STEPS_TO_RECORD, TORCH, Task};

const SCRIPT: &str = include_str!("../../../peers/step_torch.py");
const VS_BURN: Goal = Goal::speedup(
    "step-vs-burn",
    &[BURN],
    "Plain Burn's step time ÷ that of our Step",
);
const VS_TORCH: Goal = Goal::speedup(
    "step-vs-torch",
    &[TORCH],
    "PyTorch's eager step time ÷ that of our Step",
);
const VS_COMPILED: Goal = Goal::speedup(
    "step-vs-compiled",
    &[COMPILED],
    "The step time under torch.compile ÷ that of our Step",
);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TrainStep {
    cases: Vec<String>,
    tiny: Shape,
    tiny_dropout: Shape,
    probe: Shape,
    mlp: Shape,
    transformer: Shape,
    probe_256: Shape,
    mlp_256: Shape,
    cnn: Shape,
    encoder: Shape,
    lora: Shape,
    vocabulary: Shape,
    encoder_memory: Shape,
    lora_memory: Shape,
    vocabulary_memory: Shape,
    samples: usize,
    /// Of the cases on fused layers.
    layer_samples: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// Ways from a batch to the next weights, all on Burn's layers.
    Loops,
    Layers,
    Memory,
}

impl Suite for TrainStep {
    const NAME: &str = "train-step";
    const TITLE: &str = "Training step";
    const ABOUT: &str = "A whole step on a fresh batch: forward, backward and AdamW. Our `Step` beside \
        our optimizer in an eager loop, plain Burn and PyTorch, with and without clipping; and models \
        of real sizes on our fused layers, beside Burn's layers and PyTorch, eager and compiled.";
    const PARAMS: &[&str] = &[];

    fn limit(&self, limits: &mut Limits) {
        let names = self.shapes().map(|(name, ..)| name);
        let are_known = self.cases.iter().all(|it| names.contains(&it.as_str()));
        limits
            .list("cases", &self.cases)
            .require(
                "cases",
                are_known,
                format!("takes some of {}", names.join(", ")),
            )
            .count("layer_samples", self.layer_samples, 1..=10_000);
        for (name, shape, _) in self.shapes() {
            shape.limit(name, limits);
        }
    }

    fn run(&self, cx: &Context) -> Result<()> {
        let torch = cx.torch(SCRIPT)?;
        let is_chosen = |(name, ..): &(&str, _, _)| self.cases.iter().any(|case| case == name);
        for (name, shape, kind) in self.shapes().into_iter().filter(is_chosen) {
            let is_fused = kind != Kind::Loops;
            let task = |clips| Task {
                shape,
                clips,
                is_fused,
            };
            let time = |case: &Case, clips| {
                self.time(case, task(clips), &torch, &goals(name, is_fused, clips, cx))
            };
            match kind {
                Kind::Memory => cx.case(name, |case| memory(case, task(true))),
                Kind::Layers => cx.case(name, |case| time(case, true)),
                Kind::Loops => {
                    cx.case(name, |case| time(case, false));
                    cx.case(&format!("{name} with clipping"), |case| time(case, true))
                }
            };
        }
        Ok(())
    }
}

impl TrainStep {
    fn shapes(&self) -> [(&'static str, &Shape, Kind); 14] {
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
        ]
    }

    fn time(
        &self,
        case: &Case,
        task: Task,
        torch: &Result<Peer, &str>,
        goals: &[Goal],
    ) -> Result<()> {
        let (torch, is_cpu) = (case.peer(TORCH, torch), case.cx.hardware == Hardware::Cpu);
        let (names, samples): (&[_], _) = match (task.is_fused, is_cpu) {
            (true, _) => (&[BURN, FIREBOX, TORCH, COMPILED, BF16], self.layer_samples),
            (false, true) => (&[BURN, FIREBOX, EAGER, TORCH], self.samples),
            (false, false) => (&[BURN, FIREBOX, EAGER, TORCH, GRAPHED], self.samples),
        };
        if task.is_fused {
            check_without_dropout(case, task, |task| entrants(case, task, &names[..3], torch))?;
        }
        // Enough for a `Step` to record and for PyTorch to compile.
        let warmup = match task.is_fused && is_cpu {
            true => 2,
            false => STEPS_TO_RECORD.div_ceil(task.shape.steps).max(2),
        };
        case.describe(|row| row.param("model", task.shape));
        let mut entrants = entrants(case, task, names, torch)?;
        let subjects = entrants.iter_mut().map(Entrant::subject);
        let _ = case.compare(case.in_turns(samples).warmup(warmup), subjects, goals)?;
        check_losses(&entrants, task.shape.dropout > 0.0, warmup + samples)
    }
}

fn goals(case: &str, is_fused: bool, clips: bool, cx: &Context) -> Vec<Goal> {
    use Hardware::{Cpu, Gpu, SoftwareAdapter};
    if is_fused {
        let vs_torch = VS_TORCH.of(if case == "cnn" { 1.5 } else { 2.0 });
        let vs_burn = matches!(case, "encoder" | "lora" | "cnn").then_some(VS_BURN.of(3.0));
        let goals = [vs_torch, VS_COMPILED.of(1.2)].into_iter().chain(vs_burn);
        return goals.filter(|_| cx.hardware == Cpu).collect();
    }
    let vs_burn = VS_BURN.of(match (cx.hardware, case) {
        (SoftwareAdapter, "tiny_dropout") => 4.0,
        (Gpu, "tiny" | "tiny_dropout" | "probe") => 3.0,
        (Gpu, "mlp") | (SoftwareAdapter, "tiny") => 2.0,
        (Gpu, "transformer") | (Cpu, "probe") => 1.2,
        (Cpu, "mlp") => 1.8,
        _ => 0.95,
    });
    match (cx.hardware, case, clips) {
        (Gpu | SoftwareAdapter, "probe", false) => vec![vs_burn, VS_TORCH.of(3.0)],
        (Gpu | SoftwareAdapter, "mlp", false) => vec![vs_burn, VS_TORCH.of(1.2)],
        _ => vec![vs_burn],
    }
}

/// Those of `names` that can run.
fn entrants<'p>(
    case: &Case,
    task: Task,
    names: &[&'static str],
    torch: Option<&'p Peer>,
) -> Result<Vec<Entrant<'p>>> {
    let mut entrants = Vec::new();
    for &name in names {
        let trainer = match (name.starts_with(TORCH), torch) {
            (false, _) => task.on_burn(name, case.cx)?,
            (true, Some(peer)) => task.on_peer(name, peer)?,
            (true, None) => continue,
        };
        entrants.push(Entrant::new(name, trainer));
    }
    Ok(entrants)
}

/// How far the heap grows in a model's first steps, with the optimizer's state and our idle buffers.
fn memory(case: &Case, task: Task) -> Result<()> {
    if case.cx.hardware != Hardware::Cpu {
        case.skip(FIREBOX, "a GPU's memory is not on the heap");
        return Ok(());
    }
    case.describe(|row| row.param("model", task.shape));
    let measure = |name| {
        let mut trainer = task.on_burn(name, case.cx)?;
        firebox_nn::release_buffers();
        let watch = HeapWatch::start()?;
        let (loss, peak) = (trainer()?.1, watch.read().peak as f64);
        case.figure(name, "peak heap growth", Unit::Bytes, peak);
        anyhow::Ok((peak, loss))
    };
    let ((ours, found), (burns, expected)) = (measure(FIREBOX)?, measure(BURN)?);
    let is_close = (found - expected).abs() <= NOISY_TOLERANCE * expected;
    ensure!(is_close, "our loss is {found}, and plain Burn's {expected}");
    let target = Target::at_most("step-memory", 0.6).value(ours / burns);
    case.target(target.description("Our peak growth of the heap ÷ plain Burn's"));
    Ok(())
}
