use burn::nn::Dropout;
use burn::tensor::activation::{quiet_softmax, softmax};
use burn::tensor::{Tensor, assert_shape};

use super::dropout::draw;
use super::mask::Mask;
use super::rotary::Rotary;
use crate::cpu::Layout::HeadsTogether;
use crate::fused::Fused;
use crate::kernels::attention::{self as kernel, Sizes};
use crate::operation::{Operation, input};

/// Scaled dot-product attention, for a model that has projections of its own.
#[derive(Clone, Debug, Default)]
pub struct Attention<'a> {
    mask: Mask,
    dropout: Option<&'a Dropout>,
    rotary: Option<Rotary<'a>>,
    scale: Option<f64>,
    is_quiet: bool,
}

impl<'a> Attention<'a> {
    /// Every query attends to every key.
    pub fn new() -> Self {
        Self::default()
    }

    /// A query that has no key left gives zeros.
    pub fn mask(mut self, mask: impl Into<Mask>) -> Self {
        self.mask = mask.into();
        self
    }

    /// Drops attention weights.
    pub fn dropout(mut self, dropout: &'a Dropout) -> Self {
        self.dropout = Some(dropout);
        self
    }

    /// Rotates queries and keys first. With fewer queries than keys, the queries are the last positions.
    pub fn rotary(mut self, rotary: Rotary<'a>) -> Self {
        self.rotary = Some(rotary);
        self
    }

    /// The factor of the scores. By default one over the root of the depth.
    pub fn scale(mut self, scale: f64) -> Self {
        self.scale = Some(scale);
        self
    }

    /// Adds one to softmax's denominator, as Burn's `quiet_softmax`.
    pub fn quiet_softmax(mut self, is_quiet: bool) -> Self {
        self.is_quiet = is_quiet;
        self
    }

    /// All are `[batch, head, position, depth]`. With fewer heads of keys and values than of queries,
    /// neighbouring heads share them.
    ///
    /// # Panics
    /// If the shapes do not fit.
    pub fn forward(&self, mut query: Tensor<4>, mut key: Tensor<4>, value: Tensor<4>) -> Tensor<4> {
        let ([batch, heads, queries, depth], [_, shared_heads, keys, _]) =
            (query.dims(), key.dims());
        assert_shape!(key, [batch, _, _, depth]);
        assert_shape!(value, [batch, shared_heads, keys, _]);
        assert!(
            heads.checked_rem(shared_heads) == Some(0),
            "attention: {heads} heads of queries cannot share {shared_heads} of keys"
        );
        self.mask.check([batch, heads, queries, keys]);
        if let Some(rotary) = self.rotary {
            query = rotary
                .start(rotary.start + keys.saturating_sub(queries))
                .fused(query);
            key = rotary.fused(key);
        }
        let sizes = Sizes {
            batch,
            heads,
            shared_heads,
            queries,
            keys,
            depth,
            value_depth: value.dims()[3],
        };
        let mut scale = self.scale.unwrap_or((depth.max(1) as f64).sqrt().recip());
        if scale <= 0.0 {
            // The kernel scales after masking, which only a positive factor leaves intact.
            (query, scale) = (query * scale, 1.0);
        }
        let inputs = [query, key, value];
        (self.on_cpu(&inputs, sizes, scale)).unwrap_or_else(|| self.twin(inputs, sizes, scale))
    }

    fn on_cpu(&self, inputs: &[Tensor<4>; 3], sizes: Sizes, scale: f64) -> Option<Tensor<4>> {
        let (operation, [query, key, value]) = Operation::start(inputs.each_ref().map(input))?;
        let (cpu, shapes) = (operation.cpu, inputs.each_ref().map(Tensor::dims));
        let attention = kernel::Attention {
            vectors: cpu.vectors,
            sizes,
            scale: scale as f32,
            causal: self.mask.is_causal,
            quiet: self.is_quiet,
            hidden: self.mask.on_cpu(),
            dropout: draw(self.dropout, &inputs[0].device()),
        };
        let [query, key, value] = [query?, key?, value?].map(|it| cpu.dense(it, HeadsTogether));
        let out = attention.forward([&query, &key, &value]);
        let shape = [sizes.batch, sizes.heads, sizes.queries, sizes.value_depth];
        Some(
            operation.finish(cpu.tensor(out, &shape, HeadsTogether), move |gradient| {
                let gradient = cpu.dense(gradient, HeadsTogether);
                let mut shapes = shapes.iter();
                (attention.backward([&query, &key, &value], &gradient))
                    .map(|part| Some(cpu.tensor(part, shapes.next()?, HeadsTogether)))
            }),
        )
    }

    fn twin(&self, [query, key, value]: [Tensor<4>; 3], sizes: Sizes, scale: f64) -> Tensor<4> {
        let [key, value] = [key, value].map(|shared| match sizes.heads / sizes.shared_heads {
            1 => shared,
            group => shared
                .unsqueeze_dim::<5>(2)
                .repeat_dim(2, group)
                .flatten(1, 2),
        });
        let mask = self.mask.twin([sizes.queries, sizes.keys], &query.device());
        let mut scores = query.matmul(key.transpose()) * scale;
        if let Some((hidden, _)) = &mask {
            // Finite, so that a row that is wholly hidden gives no NaN.
            let lowest = scores.dtype().finfo().map_or(f64::MIN, |float| float.min);
            scores = scores.mask_fill(hidden.clone(), lowest / 2.0);
        }
        let mut weights = match self.is_quiet {
            true => quiet_softmax(scores, 3),
            false => softmax(scores, 3),
        };
        if let Some((hidden, true)) = mask {
            weights = weights.mask_fill(hidden, 0.0);
        }
        if let Some(dropout) = self.dropout {
            weights = dropout.fused(weights);
        }
        weights.matmul(value)
    }
}
