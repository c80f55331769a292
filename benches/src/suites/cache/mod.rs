//! The cache around a frozen module.

use crate::suite::Entry;

pub fn suites() -> Vec<Entry> {
    vec![]
}
