//! What depends on the processor or the operating system. All the crate's `unsafe` is below here.

mod crc;
#[cfg(target_arch = "x86_64")]
mod crc_x86;
mod file;
mod fork;
mod memory;

pub(crate) use crc::{Crc, checksum};
pub(crate) use file::{
    FileId, create_like, is_unsupported, read_exact_at, start_writeback, sync_folder,
};
pub(crate) use fork::{PrivateFile, Process, without_fork};
pub(crate) use memory::{Mapping, prefetch};
