//! The optimizer.

mod contenders;
mod convergence;
mod problem;
mod step;

use crate::suite::Entry;

pub fn suites() -> Vec<Entry> {
    vec![
        Entry::of::<step::AdamStep>(),
        Entry::of::<step::AdamScaling>(),
        Entry::of::<convergence::Convergence>(),
    ]
}
