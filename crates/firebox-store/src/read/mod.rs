//! Finding keys, and reading their records.

mod audit;
mod gather;
mod list;
mod locate;
mod plan;
mod shapes;

pub(crate) use audit::audit_index;
pub use gather::Gathered;
pub(crate) use gather::gather;
pub use list::{Keys, Progress, Records};
pub(crate) use list::{Live, read_entry, read_frame};
pub use locate::Lookup;
pub(crate) use locate::{Located, Place, read_record};
pub use plan::Column;
