//! The matrix products of an encoder's step, and nothing else of it.

use anyhow::{Result, ensure};
use burn::prelude::*;

use super::shape::{Shape, pattern};

/// Those of the linear layers. Attention's own are left out, which counts them against the step.
pub struct Products {
    /// Each pair of operands, and how often a step multiplies such a pair.
    pairs: Vec<(Tensor<2>, Tensor<2>, usize)>,
}

pub type Multiply = fn(Tensor<2>, Tensor<2>) -> Tensor<2>;

/// Our kernel, and the backend's own, which on flex is the `gemm` crate.
pub const WAYS: [(&str, Multiply); 2] = [
    ("products alone", |left, right| {
        firebox_nn::linear(left, right, None)
    }),
    ("products alone, by Burn", Tensor::matmul),
];

impl Products {
    pub fn new(shape: &Shape, device: &Device) -> Self {
        let (rows, width) = (shape.batch * shape.tokens, shape.widths[0]);
        let matrix = |rows: usize, columns: usize| {
            let values = TensorData::new(pattern(columns, rows * columns), [rows, columns]);
            Tensor::<2>::from_data(values, device)
        };
        let mut pairs = Vec::new();
        // The first block's query, key and value owe their input no gradient.
        for (inputs, outputs, layers, spared) in [(1, 1, 4, 3), (1, 4, 1, 0), (4, 1, 1, 0)] {
            let (inputs, outputs) = (inputs * width, outputs * width);
            let (x, weight, gradient) = (
                matrix(rows, inputs),
                matrix(inputs, outputs),
                matrix(rows, outputs),
            );
            let count = layers * shape.blocks;
            pairs.push((x.clone(), weight.clone(), count));
            pairs.push((x.transpose(), gradient.clone(), count));
            pairs.push((gradient, weight.transpose(), count.saturating_sub(spared)));
        }
        Self { pairs }
    }

    pub fn run(&self, multiply: Multiply) {
        for (left, right, count) in &self.pairs {
            for _ in 0..*count {
                std::hint::black_box(multiply(left.clone(), right.clone()));
            }
        }
    }

    pub fn check(&self) -> Result<()> {
        for (left, right, _) in &self.pairs {
            let [ours, burns] = WAYS.map(|(_, multiply)| multiply(left.clone(), right.clone()));
            let difference: f32 = (ours - burns).abs().max().try_into_scalar()?;
            ensure!(
                difference <= 1e-3,
                "a product differs from Burn's by {difference}"
            );
        }
        Ok(())
    }
}
