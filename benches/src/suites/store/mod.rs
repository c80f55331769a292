//! The store alone, and beside LMDB.

mod data;
mod growth;

pub(super) mod page_cache;
mod scaling;
mod tables;
mod versus;

use crate::suite::Entry;

pub fn suites() -> Vec<Entry> {
    vec![
        Entry::of::<versus::VersusLmdb>(),
        Entry::of::<growth::Growth>(),
        Entry::of::<scaling::WriteScaling>(),
        Entry::of::<scaling::Read>(),
        Entry::of::<scaling::Memory>(),
    ]
}
