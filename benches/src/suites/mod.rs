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
//! It measures inside [`Context::case`](crate::suite::Context::case), where one call alternates
//! the subjects, records their times and, in the full profile, judges the goals:
//!
//! ```text
//! const VS_BURN: Goal = Goal::speedup("adam-vs-burn", &["burn"], "Burn's step time ÷ ours");
//!
//! cx.case("10x1000", |case| {
//!     case.compare(case.in_turns(self.runs), [ours, theirs], &[VS_BURN.of(4.0)])?;
//!     model.check()
//! });
//! ```
//!
//! A line in [`highlights`] puts it on the report's first screen.

mod adam;
mod cache;
mod checkpoint;
mod finetune;
mod fit;
mod loader;
mod lora;
mod models;
mod python;
mod store;
mod train;

use firebox_report::Highlight;

use crate::suite::Entry;
pub use train::serve_rank;

/// The built-in profiles.
pub const PROFILES: &[&str] = &[
    include_str!("../../profiles/adam.toml"),
    include_str!("../../profiles/cache.toml"),
    include_str!("../../profiles/finetune.toml"),
    include_str!("../../profiles/fit.toml"),
    include_str!("../../profiles/loader.toml"),
    include_str!("../../profiles/models.toml"),
    include_str!("../../profiles/store.toml"),
    include_str!("../../profiles/train.toml"),
];

/// The lines of the first screen. Of those with one name, the first that has figures is shown, so
/// the strongest rival comes first.
pub fn highlights() -> Vec<Highlight> {
    let job = |suite| Highlight::new("Whole job", "a ResNet probe", suite);
    let step = |part, what, cases| Highlight::new(part, what, "train-step").cases(cases);
    let store = |part, what, cases| Highlight::new(part, what, "store-vs-lmdb").cases(cases);
    let fused = [
        "probe_256",
        "mlp_256",
        "cnn",
        "encoder",
        "lora",
        "vocabulary",
    ];
    let layers = step("Fused layers", "a training step", &fused[..]);
    let lora = step("LoRA", "an encoder's step", &["lora"]);
    let unfused = [
        "tiny*",
        "probe",
        "probe with*",
        "mlp",
        "mlp with*",
        "transformer*",
    ];
    let adam = Highlight::new("Optimizer", "an AdamW step", "adam-step");
    let ranks = Highlight::new("Two ranks", "a training step", "ranks");
    let torch = ["pytorch", "pytorch-compiled"];
    vec![
        job("finetune")
            .against("PyTorch", &["pytorch"])
            .cases(&["whole job"]),
        job("whole-job").against("PyTorch", &["pytorch"]),
        job("whole-job").against("Burn, by hand", &["burn-precomputed"]),
        layers.clone().against("PyTorch", &torch),
        layers.against("plain Burn", &["burn"]),
        Highlight::new("LoRA", "SmolLM2's step", "lora").against("PEFT", &["peft"]),
        lora.clone().against("PyTorch", &torch),
        lora.against("plain Burn", &["burn"]),
        step("Step", "an unfused step", &unfused).against("plain Burn", &["burn"]),
        step("Replay", "an unfused step", &unfused)
            .against("plain Burn", &["burn"])
            .backend("wgpu"),
        ranks.clone().against("PyTorch's DDP", &["pytorch-ddp"]),
        ranks.against("one rank", &["one-rank"]),
        adam.clone().against("PyTorch, fused", &["pytorch-fused"]),
        adam.against("Burn's AdamW", &["burn"]),
        Highlight::new("Cache", "one image", "cache-speedup").against("no cache", &["uncached"]),
        Highlight::new("Loader", "an epoch", "loader-overhead").against("Burn's loader", &["burn"]),
        Highlight::new("Pipeline", "a store's epoch", "pipeline")
            .against("PyTorch, memmap", &["pytorch", "pytorch-stock-sampler"]),
        store("Store reads", "a random batch", &["read*"][..]).against("LMDB", &["lmdb"]),
        store("Store writes", "a durable batch", &["write*"]).against("LMDB", &["lmdb"]),
        Highlight::new("Checkpoints", "the loop's pause", "checkpoint")
            .against("a blocking save", &["blocking"]),
    ]
}

/// Every suite, in the order in which they run and are reported.
pub fn all() -> Vec<Entry> {
    [
        finetune::suites(),
        cache::suites(),
        store::suites(),
        vec![
            Entry::of::<python::Python>(),
            Entry::of::<train::TrainStep>(),
            Entry::of::<train::TwoRanks>(),
            Entry::of::<fit::FitCost>(),
            Entry::of::<lora::Lora>(),
        ],
        adam::suites(),
        vec![Entry::of::<checkpoint::Checkpoint>()],
        loader::suites(),
        models::suites(),
    ]
    .concat()
}
