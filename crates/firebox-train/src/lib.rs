#![doc = include_str!("../README.md")]

mod accumulator;
mod checkpoint;
#[cfg(feature = "cubecl")]
mod cube;
mod error;
mod finite;
pub mod lora;
mod mean;
mod pass;
mod recipe;
#[cfg(feature = "cubecl")]
mod replay;
#[cfg(not(feature = "cubecl"))]
#[path = "without_replay.rs"]
mod replay;
mod replica;
mod report;
mod route;
mod seeding;
mod statistics;
mod step;
mod tensors;
mod work;

pub use checkpoint::{Best, Checkpoint, CheckpointError, Checkpoints, Restored, Snapshot};
pub use error::Error;
pub use firebox_adam::{Average, DynamicLossScale, LoadReport};
pub use recipe::Recipe;
pub use report::{Mode, Reason, Report};
pub use step::Step;
pub use tensors::{IntoOutput, StepOutput, Tensors, Walker};
