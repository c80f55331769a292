//! The store alone, and beside LMDB.

use crate::suite::Entry;

pub fn suites() -> Vec<Entry> {
    vec![]
}
