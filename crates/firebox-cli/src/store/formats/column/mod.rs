//! How a field is an Arrow column: a list for each dimension, around its elements.

mod key;
mod layout;
mod read;
mod types;
mod write;

pub use key::{KeyReader, UUID};
pub use layout::evidence_of;
pub use read::Reader;
pub use write::Writer;
