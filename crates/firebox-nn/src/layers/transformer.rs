//! Burn's transformer modules, made of the fused layers.

use burn::nn::activation::Activation as BurnActivation;
use burn::nn::attention::MultiHeadAttention;
use burn::nn::transformer::{PositionWiseFeedForward, TransformerEncoder, TransformerEncoderLayer};
use burn::tensor::Tensor;

use super::attention::Attention;
use super::dropout::FusedDropout;
use super::linear::activated;
use super::mask::Mask;
use super::norm::FusedNorm;
use crate::fused::Fused;
use crate::kernels::activation::Activation;

/// Queries, keys, values and a mask. Gives the context, and not the attention weights.
impl<M: Into<Mask>> Fused<(Tensor<3>, Tensor<3>, Tensor<3>, M)> for MultiHeadAttention {
    type Output = Tensor<3>;

    fn fused(&self, (query, key, value, mask): (Tensor<3>, Tensor<3>, Tensor<3>, M)) -> Tensor<3> {
        let [batch, positions, _] = query.dims();
        let [query, key, value] = [(&self.query, query), (&self.key, key), (&self.value, value)]
            .map(|(projection, x)| {
                let [batch, positions, _] = x.dims();
                let heads = [batch, positions, self.n_heads, self.d_k];
                projection.fused(x).reshape(heads).swap_dims(1, 2)
            });
        let attention = Attention::new().mask(mask).dropout(&self.dropout);
        let context = attention
            .quiet_softmax(self.quiet_softmax)
            .forward(query, key, value);
        let merged = [batch, positions, self.d_model];
        self.output.fused(context.swap_dims(1, 2).reshape(merged))
    }
}

/// Self-attention.
impl<M: Into<Mask>> Fused<(Tensor<3>, M)> for MultiHeadAttention {
    type Output = Tensor<3>;

    fn fused(&self, (x, mask): (Tensor<3>, M)) -> Tensor<3> {
        self.fused((x.clone(), x.clone(), x, mask))
    }
}

impl<const D: usize> Fused<Tensor<D>> for PositionWiseFeedForward {
    type Output = Tensor<D>;

    fn fused(&self, x: Tensor<D>) -> Tensor<D> {
        let (inner, dropout) = (&self.linear_inner, &self.dropout);
        let with = |x, activation| activated(inner, x, activation, Some(dropout));
        self.linear_outer.fused(match &self.activation {
            BurnActivation::Relu(_) => with(x, Activation::Relu),
            BurnActivation::Gelu(gelu) if gelu.approximate => with(x, Activation::GeluTanh),
            BurnActivation::Gelu(_) => with(x, Activation::Gelu),
            BurnActivation::SwiGlu(gate) => dropout.fused(gate.fused(inner.fused(x))),
            other => dropout.fused(other.forward(inner.fused(x))),
        })
    }
}

impl<M: Into<Mask>> Fused<(Tensor<3>, M)> for TransformerEncoderLayer {
    type Output = Tensor<3>;

    fn fused(&self, (x, mask): (Tensor<3>, M)) -> Tensor<3> {
        let dropout = &self.dropout;
        if self.norm_first {
            // Burn's order: here `norm_2` comes before the attention.
            let attended = self.mha.fused((self.norm_2.fused(x.clone()), mask));
            let x = dropout.fused_add(attended, x);
            dropout.fused_add(self.pwff.fused(self.norm_1.fused(x.clone())), x)
        } else {
            let attended = self.mha.fused((x.clone(), mask));
            let x = self.norm_1.fused_add(attended, Some(dropout), x);
            self.norm_2
                .fused_add(self.pwff.fused(x.clone()), Some(dropout), x)
        }
    }
}

impl<M: Into<Mask>> Fused<(Tensor<3>, M)> for TransformerEncoder {
    type Output = Tensor<3>;

    fn fused(&self, (x, mask): (Tensor<3>, M)) -> Tensor<3> {
        let mask = mask.into();
        (self.layers.iter()).fold(x, |x, layer| layer.fused((x, mask.clone())))
    }
}

macro_rules! impl_without_mask {
    ($($module:ty),*) => {$(
        /// Without a mask.
        impl Fused<Tensor<3>> for $module {
            type Output = Tensor<3>;

            fn fused(&self, x: Tensor<3>) -> Tensor<3> {
                self.fused((x, Mask::new()))
            }
        }
    )*};
}

impl_without_mask!(
    MultiHeadAttention,
    TransformerEncoderLayer,
    TransformerEncoder
);
