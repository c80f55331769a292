//! What depends on the processor or the operating system. All the crate's `unsafe` is below here.

mod crc;
#[cfg(target_arch = "x86_64")]
mod crc_x86;
mod file;
mod memory;

pub(crate) use crc::{Crc, checksum};
pub(crate) use file::{read_exact_at, start_writeback, sync_folder};
pub(crate) use memory::{Mapping, prefetch};
