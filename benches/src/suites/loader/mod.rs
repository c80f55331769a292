//! The data loader.

mod overlap;
mod pipeline;
mod samples;
mod trainer;
mod training;
mod versus_burn;

use crate::suite::Entry;

pub fn suites() -> Vec<Entry> {
    vec![
        Entry::of::<training::Training>(),
        Entry::of::<training::Depths>(),
        Entry::of::<overlap::Overlap>(),
        Entry::of::<versus_burn::VersusBurn>(),
        Entry::of::<pipeline::Pipeline>(),
    ]
}
