//! The keys that a command is given.

pub mod file;
mod list;

pub use list::{KeyList, batches};
