#![doc = include_str!("../README.md")]

mod builder;
mod cpu;
#[cfg(feature = "wgpu")]
mod cube;
mod drop_in;
mod error;
mod file;
mod host;
mod job;
mod kernel;
mod norm;
mod portable;
mod rule;
mod state;
mod whole;

pub use builder::{AdamWBuilder, Group};
pub use drop_in::{FusedAdam, FusedConfig, FusedState};
pub use error::{Error, Refused};
pub use kernel::Kernel;
pub use rule::Decay;
pub use whole::{AdamW, GradientSource, NamedTensors, StepReport};
