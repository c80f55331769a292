//! The part that trains.

use firebox::prelude::*;
use nn::transformer::TransformerEncoderLayer;
use nn::{Dropout, DropoutConfig, Linear, LinearConfig};

#[derive(Module, Debug)]
pub struct Classifier {
    top: TransformerEncoderLayer,
    dropout: Dropout,
    head: Linear,
}

impl Classifier {
    pub fn new(top: TransformerEncoderLayer, labels: usize, device: &Device) -> Self {
        Self {
            head: LinearConfig::new(top.mha.d_model, labels).init(device),
            dropout: DropoutConfig::new(0.1).init(),
            top,
        }
    }

    /// A logit for each label, from the mean state of a sentence's tokens.
    pub fn forward(&self, (states, padding): (Tensor<3>, Tensor<2, Bool>)) -> Tensor<2> {
        let states = self.top.fused((states, padding.clone()));
        let is_token = padding.bool_not().float().unsqueeze_dim(2);
        let mean = (states * is_token.clone()).sum_dim(1) / is_token.sum_dim(1);
        self.head.fused(self.dropout.fused(mean.squeeze_dim(1)))
    }
}
