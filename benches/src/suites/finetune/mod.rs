//! All the crates together: a linear probe on a frozen, pretrained ResNet-18.

mod agreement;
mod fashion;
mod inputs;
mod resnet;

use std::path::PathBuf;

use anyhow::{Context as _, Result};
use serde::{Deserialize, Serialize};

use crate::suite::{Context, Limits, Suite};
pub use inputs::{check_inputs, fetch_inputs};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finetune {
    train_images: usize,
    test_images: usize,
}

/// Where the images and the backbone come from.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Sources {
    data: PathBuf,
    weights: PathBuf,
}

impl Suite for Finetune {
    const NAME: &'static str = "finetune";
    const TITLE: &'static str = "A linear probe on a frozen ResNet-18";
    const ABOUT: &'static str = "Fashion-MNIST through a pretrained backbone.";
    const ON_BACKENDS: bool = true;

    fn limit(&self, limits: &mut Limits) {
        limits.count("train_images", self.train_images, 1..=60_000);
    }

    fn run(&self, cx: &Context) -> Result<()> {
        let sources = Sources {
            data: cx.inputs().data.clone().context("no --data")?,
            weights: cx.inputs().weights.clone().context("no --weights")?,
        };
        cx.case("features", |case| agreement::check(&sources, cx, case));
        Ok(())
    }
}
