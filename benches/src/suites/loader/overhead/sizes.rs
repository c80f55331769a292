use serde::Deserialize;

use crate::suites::loader::samples::Sizes;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Overhead {
    pub samples: usize,
    pub shape: [usize; 2],
    pub small_samples: usize,
    pub small_features: usize,
    pub batch_size: usize,
    pub hidden: usize,
    pub workers: Vec<usize>,
    pub tiny_steps: usize,
    pub probe_steps: usize,
    pub epochs: usize,
    /// For epochs of a few milliseconds, which vary more.
    pub short_epochs: usize,
}

impl Overhead {
    pub fn large(&self) -> Sizes {
        Sizes {
            samples: self.samples,
            shape: self.shape,
            batch_size: self.batch_size,
        }
    }
}
