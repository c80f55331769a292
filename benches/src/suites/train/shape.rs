//! The sizes of a model, and its batches. `peers/step_torch.py` makes the same values.

use std::ops::Range;

use burn::tensor::TensorData;
use serde::{Deserialize, Serialize};

use crate::suite::Limits;

pub const BATCHES: usize = 16;

/// A classifier: an encoder over `tokens` vectors if it has `blocks`, or convolutions if it has
/// `channels`, and then linear layers.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Shape {
    pub batch: usize,
    /// The input's width, and then each hidden layer's.
    pub widths: Vec<usize>,
    #[serde(default)]
    pub blocks: usize,
    #[serde(default = "one")]
    pub tokens: usize,
    #[serde(default = "four")]
    pub heads: usize,
    /// The encoder's, or without one that of what the linear layers take.
    #[serde(default)]
    pub dropout: f64,
    /// Of each 3×3 convolution, which batch norm, ReLU and a 2×2 pool follow. The input is then a
    /// grey image whose side is the first of `widths`.
    #[serde(default)]
    pub channels: Vec<usize>,
    /// Between the linear layers, in place of ReLU.
    #[serde(default)]
    pub gelu: bool,
    /// The rank of the adapters that alone train; 0 for none.
    #[serde(default)]
    pub lora: usize,
    #[serde(default = "ten")]
    pub classes: usize,
    /// The steps in one sample.
    pub steps: usize,
}

const fn one() -> usize {
    1
}

const fn four() -> usize {
    4
}

const fn ten() -> usize {
    10
}

impl Shape {
    pub fn limit(&self, key: &str, limits: &mut Limits) {
        let widest = self.widths.iter().copied().max().unwrap_or(0);
        let has_heads = |width: &usize| self.blocks == 0 || width.is_multiple_of(self.heads);
        let are_fit =
            self.channels.len() <= 8 && self.channels.iter().all(|each| (1..=2048).contains(each));
        for (holds, advice) in [
            (
                self.widths.first().is_some_and(has_heads),
                "needs `widths`, whose first is a multiple of `heads` if there are `blocks`",
            ),
            (
                self.blocks > 0 || self.tokens == 1,
                "has `tokens` but no `blocks`",
            ),
            (
                self.blocks == 0 || self.channels.is_empty(),
                "has both `blocks` and `channels`",
            ),
            (are_fit, "needs at most 8 `channels` of 1 to 2048"),
            (
                self.head_widths().all(|width| width > 0),
                "has a width of 0, or an image too small to halve for each of `channels`",
            ),
        ] {
            limits.require(key, holds, advice);
        }
        let channels = self.channels.iter().copied().fold(BATCHES, usize::max);
        let (blocks, places) = (self.blocks.min(64), widest.max(self.tokens));
        limits
            .number(key, self.dropout, 0.0..=0.9)
            .count(key, self.lora, 0..=1024)
            .count(key, self.classes, 2..=1 << 20)
            .count(key, self.batch, 1..=1 << 16)
            .count(key, self.blocks, 0..=64)
            .count(key, self.tokens, 1..=4096)
            .count(key, self.steps, 1..=10_000)
            .memory(key, &[self.batch.max(widest), self.classes, 16])
            .memory(key, &[self.batch, self.columns(), channels, 32])
            // Five subjects, each with four f32 for a weight.
            .memory(
                key,
                &[widest, widest, self.widths.len() + 12 * blocks, 5 * 16],
            )
            .memory(key, &[self.batch, self.tokens, places, 256 * (1 + blocks)]);
    }

    /// The values of one sample.
    fn columns(&self) -> usize {
        let width = self.widths.first().copied().unwrap_or(0);
        width.saturating_mul(if self.channels.is_empty() {
            self.tokens
        } else {
            width
        })
    }

    /// The inputs of each linear layer, and then the classes.
    pub fn head_widths(&self) -> impl Iterator<Item = usize> {
        let first = self
            .widths
            .first()
            .map(|&width| match self.channels.last() {
                Some(channels) => (width >> self.channels.len().min(8))
                    .saturating_pow(2)
                    .saturating_mul(*channels),
                None => width,
            });
        let hidden = self.widths.iter().skip(1).copied();
        first.into_iter().chain(hidden).chain([self.classes])
    }

    /// These `rows` of the batches that every subject cycles through. The features tell the label, faintly.
    pub fn batches(&self, rows: Range<usize>) -> Vec<(TensorData, TensorData)> {
        let columns = self.columns();
        let batch = |index: usize| {
            let labels: Vec<_> = (0..self.batch)
                .map(|row| ((row + 3 * index) % self.classes) as i32)
                .collect();
            let mut features = pattern(1000 + index, self.batch * columns);
            for (row, &label) in features.chunks_mut(columns).zip(&labels) {
                row[label as usize % columns] += 1.0;
            }
            let features = features[rows.start * columns..rows.end * columns].to_vec();
            (
                TensorData::new(features, [rows.len(), columns]),
                TensorData::from(&labels[rows.clone()]),
            )
        };
        (0..BATCHES).map(batch).collect()
    }
}

/// Multiples of 1/64 in [-1, 1).
pub fn pattern(salt: usize, len: usize) -> Vec<f32> {
    let value =
        |index: usize| ((index * 7919 + salt * 104_729 + 1) % 1_000_003).pow(2) % 65_521 % 128;
    (0..len)
        .map(|index| value(index) as f32 / 64.0 - 1.0)
        .collect()
}
