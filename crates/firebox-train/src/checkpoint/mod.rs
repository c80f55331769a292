//! One checkpoint of everything that a run needs to go on. docs/formats.md has the format.

mod checkpoints;
mod error;
mod folder;
mod frozen;
mod manifest;
mod restore;
mod saved;
mod settings;
mod snapshot;
mod sync;
mod tensor_file;
mod weights;
mod writer;

pub use checkpoints::Checkpoints;
pub use error::CheckpointError;
pub use manifest::Best;
pub use restore::Restored;
pub use saved::Checkpoint;
pub use snapshot::Snapshot;
