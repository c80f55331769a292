//! The traits that several kinds of layer share.

use burn::tensor::Tensor;

/// A faster way to call one of Burn's modules, with the same parameters and the same result.
pub trait Fused<Input> {
    /// What the module's `forward` returns.
    type Output;

    /// In place of `forward`.
    ///
    /// # Panics
    /// Where `forward` would: if a shape does not fit.
    fn fused(&self, input: Input) -> Self::Output;
}

/// A convolution or a batch norm together with the ReLU after it.
pub trait FusedRelu<const D: usize> {
    /// `relu(self.forward(x))`.
    fn fused_relu(&self, x: Tensor<D>) -> Tensor<D>;

    /// `relu(self.forward(x) + shortcut)`, the end of a residual block.
    fn fused_add_relu(&self, x: Tensor<D>, shortcut: Tensor<D>) -> Tensor<D>;
}

/// Implements both traits for a module, given a function of it, the input, a shortcut and whether
/// ReLU follows.
macro_rules! impl_with_relu {
    ([$($generics:tt)*] $module:ty, $rank:tt, $run:expr) => {
        impl<$($generics)*> $crate::fused::Fused<Tensor<$rank>> for $module {
            type Output = Tensor<$rank>;

            fn fused(&self, x: Tensor<$rank>) -> Tensor<$rank> {
                $run(self, x, None, false)
            }
        }

        impl<$($generics)*> $crate::fused::FusedRelu<$rank> for $module {
            fn fused_relu(&self, x: Tensor<$rank>) -> Tensor<$rank> {
                $run(self, x, None, true)
            }

            fn fused_add_relu(&self, x: Tensor<$rank>, shortcut: Tensor<$rank>) -> Tensor<$rank> {
                $run(self, x, Some(shortcut), true)
            }
        }
    };
}
pub(crate) use impl_with_relu;

/// The shortcut and the ReLU in Burn's operations.
pub(crate) fn add_relu<const D: usize>(
    mut x: Tensor<D>,
    shortcut: Option<Tensor<D>>,
    relu: bool,
) -> Tensor<D> {
    if let Some(shortcut) = shortcut {
        x = x + shortcut;
    }
    if relu {
        x = burn::tensor::activation::relu(x);
    }
    x
}
