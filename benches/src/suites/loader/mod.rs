//! The data loader.

use crate::suite::Entry;

pub fn suites() -> Vec<Entry> {
    vec![]
}
