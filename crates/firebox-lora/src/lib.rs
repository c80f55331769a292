#![doc = include_str!("../README.md")]

mod adapters;
mod error;
mod files;
mod merged;
mod peft;
mod peft_config;
mod pretrained;

pub use adapters::Adapters;
pub use error::Error;
pub use pretrained::Pretrained;
