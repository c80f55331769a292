//! Trains a table of next-byte scores on lines of text that are packed into rows of one length.

use std::error::Error;

use burn::nn::loss::CrossEntropyLossConfig;
use burn::nn::{Embedding, EmbeddingConfig};
use firebox::loader::PackedRow;
use firebox::prelude::*;

const ROW_LEN: usize = 32;
/// The target where there is nothing to predict: at a line's end, and in the padding.
const NO_TARGET: u8 = 0;

type Batch = (Tensor<2, Int>, Tensor<2, Int>);

/// A model with attention would take `positions` and `segment_ids` too.
fn stack(rows: Vec<PackedRow<u8>>) -> [TensorData; 2] {
    let tokens = rows.iter().flat_map(PackedRow::tokens).copied();
    let targets = rows.iter().flat_map(PackedRow::targets);
    let targets = targets.map(|target| target.unwrap_or(NO_TARGET));
    [Vec::from_iter(tokens), Vec::from_iter(targets)]
        .map(|bytes| TensorData::new(bytes, [rows.len(), ROW_LEN]))
}

fn main() -> Result<(), Box<dyn Error>> {
    let device = Device::flex().autodiff();
    device.seed(1);
    let lines = (0..40).map(|n| format!("{n} squared is {}", n * n).into_bytes());
    let loader = Loader::packed(Vec::from_iter(lines), ROW_LEN)
        .collate(stack)
        .upload(&device, |data, device| -> Batch {
            data.map(|data| Tensor::from_data(data, device)).into()
        })
        .batch_size(4)
        .shuffle(1)
        .build()?;

    let cross_entropy = CrossEntropyLossConfig::new()
        .with_pad_tokens(Some(vec![NO_TARGET.into()]))
        .init(&device);
    let loss = move |scores: &Embedding, (tokens, targets): Batch| {
        cross_entropy.forward(scores.forward(tokens).flatten(0, 1), targets.flatten(0, 1))
    };
    let scores = EmbeddingConfig::new(128, 128).init(&device);
    let mut step = Step::new(scores, AdamW::builder().build()?, loss);
    for epoch in 0..5 {
        for batch in loader.epoch(epoch) {
            step.run(0.2, batch?)?;
        }
        println!("loss {:.3}", step.mean_loss()?.ok_or("no batches")?);
    }
    Ok(())
}
