#![doc = include_str!("../README.md")]

mod builder;
mod drop_in;
mod encoding;
mod error;
mod executor;
mod file;
mod kernel;
pub mod params;
mod precision;
mod report;
mod rule;
mod scaling;
mod state;
mod state_dict;
pub mod tensor_file;
mod whole;

pub use builder::{AdamWBuilder, Group};
pub use drop_in::{FusedAdam, FusedConfig, FusedState};
pub use error::{Error, Refused};
pub use file::{Counterpart, LoadReport, Matching, OtherBetas, PyTorchMap, StateSnapshot};
pub use kernel::Kernel;
pub use params::GradientSource;
pub use report::{StepReport, Warning};
pub use rule::{Average, Decay};
pub use scaling::{DynamicLossScale, NonFinite, scale_loss};
pub use whole::{AdamW, NamedTensors};
