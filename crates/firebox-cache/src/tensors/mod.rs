//! Between a module's typed inputs and outputs, and untyped rows of bytes.

mod column;
mod input;
mod layout;
mod macros;
mod output;
mod reader;
mod transfer;

pub(crate) use column::{Column, RowView, is_same_type, zeroed};
pub use input::Input;
pub use layout::Layout;
pub(crate) use layout::{Field, Form};
pub use output::{Output, Padded, Writer};
pub use reader::Reader;
pub(crate) use reader::{DeviceRow, Source};
pub(crate) use transfer::{Target, download};
