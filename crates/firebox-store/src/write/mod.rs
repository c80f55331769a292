//! Everything that changes a store.

mod batch;
mod checkpoint;
mod compact;
mod merge;
mod output;
mod queue;
mod session;

pub(crate) use batch::{Batch, Change};
pub use compact::Compacted;
pub use merge::Merged;
pub(crate) use merge::merge;
pub(crate) use output::Output;
pub(crate) use queue::Queue;
pub(crate) use session::{Session, Writer};
