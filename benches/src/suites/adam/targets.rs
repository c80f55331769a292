//! The speed targets of `adam-step`. Each holds at the sizes and on the devices that it was set for.

use firebox_measure::Timings;
use firebox_report::{Target, Unit};

use super::{
    problem::Size,
    pytorch::FUSED,
    stream::STREAM,
    trainee::{BURN, FIREBOX, FIREBOX_BF16},
};
use crate::suite::{Hardware, Judge, UNMEASURED};

const TINY: Size = Size {
    tensors: 10,
    elements: 1000,
};
const FEW: Size = Size {
    tensors: 5,
    elements: 100_000,
};
pub const MANY: Size = Size {
    tensors: 200,
    elements: 5000,
};
const LARGE: Size = Size {
    tensors: 8,
    elements: 4_194_304,
};

const VS_TORCH: &str = "PyTorch's fused step time ÷ ours";
const TINY_STEP_NANOS: f64 = 1e6;
pub const IDLE_STEPS: usize = 2000;

pub fn whole_step(size: Size, hardware: Hardware, comparison: &Timings) -> Vec<Target> {
    use Hardware::{Cpu, Gpu, SoftwareAdapter};
    let vs_burn = match (hardware, size) {
        (Cpu, LARGE) => Some(8.0),
        (Cpu, TINY | FEW | MANY) => Some(4.0),
        (Gpu, TINY | FEW | MANY | LARGE) => Some(2.0),
        (SoftwareAdapter, _) => Some(1.0),
        _ => None,
    };
    let vs_torch = match (hardware, size) {
        (Cpu, TINY) => Some(3.0),
        (Cpu, MANY) => Some(2.0),
        (Cpu, FEW | LARGE) => Some(0.95),
        (Gpu | SoftwareAdapter, TINY | MANY) => Some(1.0),
        (Gpu | SoftwareAdapter, FEW | LARGE) => Some(0.8),
        _ => None,
    };
    let unmeasured = (vs_torch.filter(|_| hardware == SoftwareAdapter)).map(|goal| {
        Target::at_least("adam-vs-torch", goal)
            .description(VS_TORCH)
            .unjudged(UNMEASURED)
    });
    let bf16_vs_torch = ((hardware, size) == (Cpu, LARGE)).then_some(1.2);
    let vs_bandwidth = match (hardware, size) {
        (Cpu, LARGE) => Some(0.9),
        (Gpu, LARGE) => Some(0.8),
        _ => None,
    };
    let ratios = [
        (
            "adam-vs-burn",
            vs_burn,
            BURN,
            FIREBOX,
            "Burn's step time ÷ ours",
        ),
        ("adam-vs-torch", vs_torch, FUSED, FIREBOX, VS_TORCH),
        (
            "adam-bf16-vs-torch",
            bf16_vs_torch,
            FUSED,
            FIREBOX_BF16,
            "PyTorch's fused step time ÷ ours with bf16 moments",
        ),
        (
            "adam-vs-bandwidth",
            vs_bandwidth,
            STREAM,
            FIREBOX,
            "A streaming loop's time ÷ our step's",
        ),
    ];
    let ratios = ratios
        .into_iter()
        .filter_map(|(id, threshold, peer, ours, description)| {
            // A peer that was not asked for has a skipped row, and no target.
            comparison
                .outcomes()
                .iter()
                .find(|outcome| outcome.name == peer)?;
            Some(
                Target::at_least(id, threshold?)
                    .description(description)
                    .judge(comparison.ratio(peer, ours)),
            )
        });
    let step_time =
        (size == TINY).then(|| step_time("adam-step-time", TINY_STEP_NANOS, comparison));
    ratios.chain(step_time).chain(unmeasured).collect()
}

pub fn step_time(id: &str, nanos: f64, comparison: &Timings) -> Target {
    let median = comparison.timing(FIREBOX).map(|timing| timing.median());
    Target::at_most(id, nanos)
        .unit(Unit::Nanoseconds)
        .description("Our step time")
        .judge(median)
}

pub fn learner(size: Size, hardware: Hardware, comparison: &Timings) -> Option<Target> {
    let threshold = match (hardware, size) {
        (Hardware::Cpu, TINY) => 2.0,
        (Hardware::Cpu, FEW | MANY | LARGE) => 3.0,
        _ => return None,
    };
    let target = Target::at_least("adam-learner", threshold)
        .description("Burn's step time ÷ the drop-in's, under Learner");
    Some(target.judge(comparison.ratio(BURN, FIREBOX)))
}
