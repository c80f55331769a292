//! Custom operations on Burn's CubeCL backend: queueing them, copying their buffers, and recording
//! their launches.

mod copy;
mod graph;
mod launch;
mod mask;

pub use copy::{add_scaled, copies, copy, inherit_failure};
pub use graph::{Graphs, address, capture, exclusively, lasting, recording};
pub use launch::{Launch, Queue};
pub use mask::{Key, Mask};
