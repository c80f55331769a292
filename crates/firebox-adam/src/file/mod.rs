//! The state file: safetensors with one tensor per plane, and a manifest in its metadata.
//! Also PyTorch's state, which can be imported.

mod format;
mod loaded;
mod pytorch;
mod pytorch_map;
mod read;
mod write;

pub(crate) use loaded::Loaded;
pub use loaded::{LoadReport, Matching, OtherBetas};
pub(crate) use pytorch::import;
pub use pytorch_map::{Counterpart, PyTorchMap};
pub(crate) use read::load;
pub use write::StateSnapshot;
