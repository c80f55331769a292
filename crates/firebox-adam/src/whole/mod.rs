//! The whole-model step.

mod adamw;
mod averaged;
mod check;
mod groups;
mod matching;
mod named;
mod step;

pub use adamw::AdamW;
pub use named::NamedTensors;
