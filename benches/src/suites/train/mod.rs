//! A whole training step.

mod layers;
mod net;
mod products;
mod pytorch;
mod replay;
mod shape;
mod step;
mod targets;
mod trainers;

use crate::suite::Entry;

pub fn suites() -> Vec<Entry> {
    vec![Entry::of::<step::TrainStep>()]
}
