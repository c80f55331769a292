//! Every suite, by area.
//!
//! A suite is a type that implements [`Suite`](crate::suite::Suite), listed in its area's
//! `suites()`. Its fields are its sizes, which stand in `profiles/<area>.toml`:
//!
//! ```toml
//! [all.throughput]           # every profile
//! batch_sizes = [1, 4, 8]
//! [smoke.throughput]         # a profile runs the suites that it has a table for
//! runs = 8
//! [full.throughput]
//! runs = 50
//! expected_seconds = 20      # on one backend; weighs the suite in the progress bar
//! [full.throughput.software] # on a software adapter; also .ndarray, .flex and .wgpu
//! runs = 10                  # or: skip = "the reason"
//! ```
//!
//! It measures inside [`Context::case`](crate::suite::Context::case):
//!
//! ```text
//! cx.case("10x1000", |case| {
//!     let comparison = case.bench().samples(self.steps).build()?.compare([ours, theirs]);
//!     case.record_all(comparison.measurements(&case.row("firebox").param("tensors", 10)));
//!     case.target(Target::at_least("adam-vs-burn", 4.0).judge(comparison.ratio("burn", "firebox")));
//!     Ok(())
//! });
//! ```

mod adam;
mod cache;
mod checkpoint;
pub mod finetune;
mod fit;
mod loader;
mod lora;
mod models;
mod python;
mod store;
mod train;

use crate::suite::Entry;
pub use models::gate::GatedProcess;

/// The built-in profiles.
pub const PROFILES: &[&str] = &[
    include_str!("../../profiles/adam.toml"),
    include_str!("../../profiles/cache.toml"),
    include_str!("../../profiles/checkpoint.toml"),
    include_str!("../../profiles/finetune.toml"),
    include_str!("../../profiles/fit.toml"),
    include_str!("../../profiles/loader.toml"),
    include_str!("../../profiles/models.toml"),
    include_str!("../../profiles/python.toml"),
    include_str!("../../profiles/store.toml"),
    include_str!("../../profiles/train.toml"),
];

/// The targets whose ratios stand for whole jobs, and open the report.
pub const HEADLINES: &[&str] = &[
    "finetune-vs-burn",
    "step-vs-burn",
    "adam-vs-burn",
    "adam-vs-torch",
    "loader-vs-burn",
    "read-vs-lmdb",
    "write-vs-lmdb",
];

/// Every suite, in the order in which they run and are reported.
pub fn all() -> Vec<Entry> {
    let finetune = vec![Entry::of::<finetune::Finetune>()];
    [
        finetune,
        cache::suites(),
        store::suites(),
        vec![Entry::of::<python::Python>()],
        train::suites(),
        vec![Entry::of::<fit::FitCost>(), Entry::of::<lora::Lora>()],
        adam::suites(),
        vec![Entry::of::<checkpoint::Checkpoint>()],
        loader::suites(),
        models::suites(),
    ]
    .concat()
}
