//! Between a module's typed inputs and outputs, and untyped rows of bytes.

mod buffers;
mod column;
mod field;
mod grid;
mod input;
mod macros;
mod output;
mod padded;
mod reader;
mod row;
mod transfer;

pub(crate) use buffers::zeroed;
pub(crate) use column::Column;
pub use field::Layout;
pub(crate) use field::{Field, Form, Misfit, Side, rename};
pub(crate) use grid::Grid;
pub use input::Input;
pub(crate) use input::digests_of;
pub(crate) use output::Download;
pub use output::{Output, Writer};
pub use padded::{LeftPadded, Padded};
pub use reader::Reader;
pub(crate) use reader::{Shaped, Source};
pub(crate) use row::{Outline, RowView, burn_dtype, outline, stored_dtype};
pub(crate) use transfer::{Target, download, is_host, is_reduced, upload_integers, widen};
