//! Proves that the backbone computes what PyTorch does, before any time is trusted.

use anyhow::{Result, ensure};
use burn::data::dataloader::batcher::Batcher;
use burn::tensor::Device;
use firebox_report::{Better, Unit};

use super::Sources;
use super::fashion::{ImageBatcher, Split};
use super::resnet::{FEATURES, ResNet18};
use crate::backend::Backend;
use crate::suite::{Case, Context};

/// One line an image, written by `peers/finetune_torch.py`.
const PYTORCH: &str = include_str!("pytorch_features.txt");
const TOLERANCE: f32 = 1e-3;

pub fn check(sources: &Sources, cx: &Context, case: &Case) -> Result<()> {
    let pytorch = PYTORCH
        .split_whitespace()
        .map(str::parse)
        .collect::<Result<Vec<f32>, _>>()?;
    let images = Split::Test.read(&sources.data, pytorch.len() / FEATURES)?;
    let features_on = |device: &Device| {
        let backbone = ResNet18::load(&sources.weights, device)?.folded();
        let features = backbone(ImageBatcher.batch(images.clone(), device));
        device.sync()?;
        anyhow::Ok(features.into_data().iter().collect::<Vec<f32>>())
    };
    let ours = features_on(cx.device())?;
    let mut references = vec![("PyTorch", pytorch)];
    if cx.backend() == Some(Backend::Wgpu) {
        references.push(("flex", features_on(&Device::flex())?));
    }

    let row = case.row("firebox").param("images", images.len());
    for (name, reference) in references {
        let difference = largest_difference(&ours, &reference);
        ensure!(
            difference <= TOLERANCE,
            "the features differ from {name}'s by {difference}, and may by {TOLERANCE}; \
             are the data Fashion-MNIST's and the weights those of timm/resnet18.a1_in1k?"
        );
        let metric = format!("largest difference from {name}");
        case.record(
            row.value(metric, Unit::Number, difference.into())
                .better(Better::Lower)
                .detail(),
        );
    }
    let first = &ours[..FEATURES];
    case.record(
        row.value(
            "sum of test/0",
            Unit::Number,
            first.iter().copied().map(f64::from).sum(),
        )
        .detail(),
    );
    Ok(())
}

/// NaN if any value is, and infinite if the lengths differ.
fn largest_difference(a: &[f32], b: &[f32]) -> f32 {
    let differences = a.iter().zip(b).map(|(a, b)| (a - b).abs());
    differences
        .max_by(f32::total_cmp)
        .filter(|_| a.len() == b.len())
        .unwrap_or(f32::INFINITY)
}
