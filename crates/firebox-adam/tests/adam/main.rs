//! One test binary, because each one links all of Burn.

mod allocation;
mod average;
mod bf16_moments;
mod changed_runs;
mod clones;
mod deciding;
mod dispatches;
mod drop_in;
mod gpu;
mod graphs;
mod import;
mod layouts;
mod modules;
mod numerics;
mod pytorch;
mod refusals;
mod saved_state;
mod shared_paths;
mod snapshots;
mod support;
