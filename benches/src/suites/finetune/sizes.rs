//! The suite's sizes and sources.

use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::fashion::{Image, Split};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Finetune {
    pub(super) train_images: usize,
    pub(super) test_images: usize,
    pub(super) epochs: usize,
    pub(super) batch_size: usize,
    pub(super) workers: usize,
    pub(super) seed: u64,
    /// Epochs of plain Burn, each of which costs a pass of the backbone.
    pub(super) plain_epochs: usize,
    /// Whole jobs of ours and of PyTorch's, in alternation.
    pub(super) torch_rounds: usize,
    /// Timed epochs of each subject that has the features at hand.
    pub(super) epoch_samples: usize,
    pub(super) train: bool,
    /// Without `train`, whether the head still trains on what `--cache-dir` holds.
    pub(super) train_on_filled_cache: bool,
}

/// Where the images and the backbone come from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sources {
    pub(super) data: PathBuf,
    pub(super) weights: PathBuf,
}

impl Finetune {
    pub(super) fn all_images(&self) -> usize {
        self.train_images + self.test_images
    }

    /// The training and the test images.
    pub(super) fn images(&self, sources: &Sources) -> Result<[Vec<Image>; 2]> {
        Ok([
            Split::Train.read(&sources.data, self.train_images)?,
            Split::Test.read(&sources.data, self.test_images)?,
        ])
    }
}
