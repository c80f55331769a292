//! Parquet files: what arrow-rs does, and the checks and checksums that it leaves out.

mod levels;
mod read;
mod thrift;
mod write;

pub use read::Reader;
pub use write::Writer;
