//! The subjects that the cases share, and how they are judged.

use firebox_measure::Timings;
use firebox_report::Target;

use crate::suite::Judge;

pub const FIREBOX: &str = "firebox";
pub const SYNCHRONOUS: &str = "synchronous";
pub const BURN: &str = "burn";
/// The speed at which the loader counts as not losing.
pub const PAR: f64 = 0.97;

pub fn versus_sync(threshold: f64, comparison: &Timings) -> Target {
    Target::at_least("loader-vs-sync", threshold)
        .description("A synchronous epoch ÷ ours")
        .judge(comparison.ratio(SYNCHRONOUS, FIREBOX))
}

/// `ours` has the same batcher as Burn's loader.
pub fn versus_burn(ours: &str, comparison: &Timings) -> Target {
    Target::at_least("loader-vs-burn", PAR)
        .description("An epoch of Burn's loader ÷ ours")
        .judge(comparison.ratio(BURN, ours))
}
