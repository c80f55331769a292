//! Custom operations on Burn's CubeCL backend, for this crate and for `firebox-train`: queueing
//! them, copying their buffers, and recording their launches.

mod copy;
mod graph;
mod launch;

pub use copy::{add_scaled, copies, copy, inherit_failure};
pub use graph::{Graphs, address, capture, exclusively, lasting};
pub use launch::{Launch, Queue};
