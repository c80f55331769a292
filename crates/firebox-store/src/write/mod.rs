//! Everything that changes a store.

mod batch;
mod cap;
mod checkpoint;
mod compact;
mod lock;
mod merge;
mod open;
mod publish;
mod queue;
mod reindex;
mod repair;
mod session;

pub(crate) use batch::{Batch, Changes};
pub use compact::Compacted;
pub(crate) use lock::Lock;
pub use merge::Merged;
pub(crate) use merge::merge;
pub(crate) use queue::Queue;
pub use repair::Repaired;
pub(crate) use session::Session;
