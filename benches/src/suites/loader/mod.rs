//! The data loader.

mod overhead;

mod pipeline;
mod samples;
mod trainer;
mod training;

use crate::suite::Entry;

pub fn suites() -> Vec<Entry> {
    vec![
        Entry::of::<training::Training<usize>>(),
        Entry::of::<training::Training<Vec<usize>>>(),
        Entry::of::<overhead::Overhead>(),
        Entry::of::<pipeline::Pipeline>(),
    ]
}
