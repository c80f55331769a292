#![doc = include_str!("../README.md")]

mod builder;
#[cfg(feature = "cubecl")]
#[doc(hidden)]
pub mod cube_queue;
mod drop_in;
mod encoding;
mod error;
mod executor;
mod file;
mod kernel;
mod precision;
mod report;
mod rule;
mod scaling;
mod state;
mod state_dict;
mod vectors;
mod whole;

pub use builder::{AdamWBuilder, Group};
pub use drop_in::{FusedAdam, FusedConfig, FusedState};
pub use error::{Error, Refused};
pub use file::{LoadReport, OtherBetas, PyTorchMap, StateSnapshot};
pub use kernel::Kernel;
pub use report::{StepReport, Warning};
pub use rule::{Average, Decay};
pub use scaling::DynamicLossScale;
pub use whole::{AdamW, GradientSource, NamedTensors};
