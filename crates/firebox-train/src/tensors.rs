//! Batches and outputs, as lists of tensors.

use burn::{
    backend::{
        Dispatch, DispatchTensor, TensorMetadata,
        ops::{BoolTensorOps, FloatTensorOps, IntTensorOps, QTensorOps},
    },
    tensor::{Bool, DType, Int, Tensor, TensorData},
};
use firebox_adam::params::without_autodiff;

use crate::error::BoxedError;

/// A batch or an output: tensors, numbers, and tuples, arrays, vectors and options of them.
/// [`impl_tensors!`](crate::impl_tensors) implements it for a struct of these.
///
/// Like a shape, each value of a number gets a recording of its own. Pass one that keeps changing
/// as a tensor.
pub trait Tensors: Clone {
    /// Rebuilds the value, with `walk` called on each of its parts, always in the same order.
    #[must_use]
    fn walk(self, walker: &mut Walker<'_>) -> Self;
}

/// What [`Tensors::walk`] hands on to its parts.
pub struct Walker<'a> {
    replace: &'a mut dyn FnMut(DispatchTensor) -> DispatchTensor,
    host_values: Vec<u64>,
}

/// Replaces each tensor of `value`. Also returns all that tells it from another value with the same tensors.
pub(crate) fn replace<T: Tensors>(
    value: T,
    mut replace: impl FnMut(DispatchTensor) -> DispatchTensor,
) -> (T, Vec<u64>) {
    let mut walker = Walker {
        replace: &mut replace,
        host_values: Vec::new(),
    };
    (value.walk(&mut walker), walker.host_values)
}

/// The first dimension of the first tensor, or 1 without one.
pub(crate) fn count_samples<T: Tensors>(batch: T) -> (T, usize) {
    let mut samples = None;
    let (batch, _) = replace(batch, |tensor| {
        samples.get_or_insert_with(|| tensor.shape().first().copied().unwrap_or(1));
        tensor
    });
    (batch, samples.unwrap_or(1))
}

/// Implements [`Tensors`] for a struct. Name every field.
///
/// ```
/// # use burn::prelude::*;
/// #[derive(Clone)]
/// struct Batch { ids: Tensor<2, Int>, mask: Tensor<2, Bool>, labels: Tensor<1, Int> }
/// firebox_train::impl_tensors!(Batch { ids, mask, labels });
/// ```
#[macro_export]
macro_rules! impl_tensors {
    ($type:ty { $($field:ident),+ $(,)? }) => {
        impl $crate::Tensors for $type {
            fn walk(self, walker: &mut $crate::Walker<'_>) -> Self {
                Self { $($field: $crate::Tensors::walk(self.$field, walker)),+ }
            }
        }
    };
}

macro_rules! tensors {
    ($($type:ty),*) => {$(
        impl<const D: usize> Tensors for $type {
            fn walk(self, walker: &mut Walker<'_>) -> Self {
                Self::from_dispatch((walker.replace)(self.into_dispatch()))
            }
        }
    )*};
}
tensors!(Tensor<D>, Tensor<D, Int>, Tensor<D, Bool>);

macro_rules! numbers {
    ($($($type:ty),* => $bits:expr;)*) => {$($(
        impl Tensors for $type {
            fn walk(self, walker: &mut Walker<'_>) -> Self {
                walker.host_values.push($bits(self));
                self
            }
        }
    )*)*};
}
numbers! {
    bool, u32, u64 => u64::from;
    i32, i64, usize => |value| value as u64;
    f32, f64 => |value| f64::to_bits(Into::into(value));
}

impl<T: Tensors> Tensors for Option<T> {
    fn walk(self, walker: &mut Walker<'_>) -> Self {
        walker.host_values.push(self.is_some().into());
        self.map(|part| part.walk(walker))
    }
}

impl<T: Tensors> Tensors for Vec<T> {
    fn walk(self, walker: &mut Walker<'_>) -> Self {
        walker.host_values.push(self.len() as u64);
        self.into_iter().map(|part| part.walk(walker)).collect()
    }
}

impl<T: Tensors, const N: usize> Tensors for [T; N] {
    fn walk(self, walker: &mut Walker<'_>) -> Self {
        self.map(|part| part.walk(walker))
    }
}

impl Tensors for () {
    fn walk(self, _: &mut Walker<'_>) {}
}

/// What a step's closure computes: the loss, or a tuple of the loss and further [`Tensors`].
pub trait StepOutput: Tensors {
    /// The loss, which has one element.
    fn loss(&self) -> Tensor<1>;
}

impl StepOutput for Tensor<1> {
    fn loss(&self) -> Tensor<1> {
        self.clone()
    }
}

/// What a step's closure returns: a [`StepOutput`], or a `Result` of one.
pub trait IntoOutput {
    /// The output.
    type Output: StepOutput;

    /// The output, or why there is none.
    fn into_output(self) -> Result<Self::Output, BoxedError>;
}

impl<O: StepOutput> IntoOutput for O {
    type Output = O;

    fn into_output(self) -> Result<O, BoxedError> {
        Ok(self)
    }
}

impl<O: StepOutput, E: Into<BoxedError>> IntoOutput for Result<O, E> {
    type Output = O;

    fn into_output(self) -> Result<O, BoxedError> {
        self.map_err(Into::into)
    }
}

macro_rules! tuples {
    ($(($($rest:ident $index:tt),*))*) => {$(
        impl<A: Tensors, $($rest: Tensors),*> Tensors for (A, $($rest),*) {
            fn walk(self, walker: &mut Walker<'_>) -> Self {
                (self.0.walk(walker), $(self.$index.walk(walker)),*)
            }
        }

        impl<$($rest: Tensors),*> StepOutput for (Tensor<1>, $($rest),*) {
            fn loss(&self) -> Tensor<1> {
                self.0.clone()
            }
        }
    )*};
}
tuples!((B 1) (B 1, C 2) (B 1, C 2, D 3) (B 1, C 2, D 3, E 4) (B 1, C 2, D 3, E 4, F 5));

/// A tensor of any kind, without autodiff, on the device of `beside`.
pub(crate) fn upload(data: TensorData, beside: &DispatchTensor) -> DispatchTensor {
    let device = without_autodiff(beside.clone()).device();
    match data.dtype() {
        DType::Bool(_) => Dispatch::bool_from_data(data, &device),
        DType::QFloat(_) => Dispatch::q_from_data(data, &device),
        dtype if dtype.is_float() => Dispatch::float_from_data(data, &device),
        _ => Dispatch::int_from_data(data, &device),
    }
}
