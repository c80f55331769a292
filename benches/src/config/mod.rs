//! Sizes and choices: the built-in profiles, a user's file on top, and the limits on both.

mod file;
mod limits;
mod names;
mod settings;
#[cfg(test)]
mod tests;

pub use file::ConfigFile;
pub use limits::{Limits, Problem};
pub use names::choose;
pub use settings::{JobSettings, Profile, Settings, Variant};
