//! Models under the harness, and the harness itself.

use crate::suite::Entry;

pub fn suites() -> Vec<Entry> {
    vec![]
}
