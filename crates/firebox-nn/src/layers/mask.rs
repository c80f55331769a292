use burn::tensor::{Bool, Device, Int, Tensor};

use crate::kernels::attention::Hidden;

/// Which keys a query may not attend to. As in Burn, `true` hides. The kinds add up.
#[derive(Clone, Debug, Default)]
pub struct Mask {
    /// Each is `[batch, head, query, key]`, where any but the last may be 1.
    hidden: Vec<Tensor<4, Bool>>,
    pub(super) is_causal: bool,
}

impl Mask {
    /// Hides nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Hides the keys after a query's own position. With fewer queries than keys, the queries are
    /// the last positions.
    pub fn causal(mut self) -> Self {
        self.is_causal = true;
        self
    }

    /// Hides keys from all queries: `[batch, key]`, like Burn's `mask_pad`.
    pub fn padding(self, padding: Tensor<2, Bool>) -> Self {
        self.pairs_by_head(padding.unsqueeze_dims(&[1, 2]))
    }

    /// Hides keys from single queries: `[batch, query, key]`, like Burn's `mask_attn`.
    pub fn pairs(self, hidden: Tensor<3, Bool>) -> Self {
        self.pairs_by_head(hidden.unsqueeze_dim(1))
    }

    /// The same for each head: `[batch, head, query, key]`. Any axis but the last may be 1.
    pub fn pairs_by_head(mut self, hidden: Tensor<4, Bool>) -> Self {
        self.hidden.push(hidden);
        self
    }

    pub(super) fn check(&self, scores: [usize; 4]) {
        for mask in self.hidden.iter().map(Tensor::dims) {
            let fits = |axis: usize| mask[axis] == scores[axis] || (axis < 3 && mask[axis] == 1);
            assert!(
                (0..4).all(fits),
                "attention: a mask of {mask:?} does not fit {scores:?} ([batch, head, query, key])"
            );
        }
    }

    pub(super) fn on_cpu(&self) -> Vec<Hidden> {
        let read = |mask: &Tensor<4, Bool>| {
            let (shape, data) = (mask.dims(), mask.to_data());
            let stride = |axis: usize| match shape[axis] {
                1 => 0,
                _ => shape[axis + 1..].iter().product(),
            };
            let flags = data.as_slice().map(<[bool]>::to_vec);
            Hidden {
                flags: flags.unwrap_or_else(|_| data.iter().collect()),
                strides: [0, 1, 2].map(stride),
            }
        };
        self.hidden.iter().map(read).collect()
    }

    /// All kinds in one tensor, and whether that may hide all keys from a query.
    pub(super) fn twin(
        &self,
        [queries, keys]: [usize; 2],
        device: &Device,
    ) -> Option<(Tensor<4, Bool>, bool)> {
        let causal = self.is_causal.then(|| {
            let positions = |first: i64| Tensor::<1, Int>::arange(first..keys as i64, device);
            let own = positions(keys as i64 - queries as i64).reshape([1, 1, queries, 1]);
            positions(0).reshape([1, 1, 1, keys]).greater(own)
        });
        let all = self.hidden.iter().cloned().chain(causal).reduce(|a, b| {
            let shape: [usize; 4] = std::array::from_fn(|axis| a.dims()[axis].max(b.dims()[axis]));
            a.expand(shape).bool_or(b.expand(shape))
        })?;
        Some((all, !self.hidden.is_empty() || queries > keys))
    }
}

/// A padding mask, `[batch, key]`.
impl From<Tensor<2, Bool>> for Mask {
    fn from(padding: Tensor<2, Bool>) -> Self {
        Self::new().padding(padding)
    }
}
