//! The data loader.

mod overhead;
mod padding;
mod pipeline;
mod samples;
mod trainer;
mod training;

use crate::suite::Entry;

pub fn suites() -> Vec<Entry> {
    vec![
        Entry::of::<training::Training>(),
        Entry::of::<training::Depths>(),
        Entry::of::<overhead::Overhead>(),
        Entry::of::<padding::Padding>(),
        Entry::of::<pipeline::Pipeline>(),
    ]
}
