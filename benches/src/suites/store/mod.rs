//! The store alone, and beside LMDB.

mod data;
mod growth;
mod memory;
pub(super) mod page_cache;
mod read;
mod tables;
mod versus;
mod write_scaling;

use crate::suite::Entry;

pub fn suites() -> Vec<Entry> {
    vec![
        Entry::of::<versus::VersusLmdb>(),
        Entry::of::<growth::Growth>(),
        Entry::of::<write_scaling::WriteScaling>(),
        Entry::of::<read::Read>(),
        Entry::of::<memory::Memory>(),
    ]
}
