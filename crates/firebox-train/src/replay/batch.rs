//! A batch as a recording takes it.

use burn::{
    backend::{DispatchAutodiffContext, DispatchTensor, TensorMetadata},
    tensor::{DType, Device, Shape},
};
use firebox_adam::params::requires_grad;

use crate::{
    cube::{Primitive, primitive},
    tensors::{Tensors, replace},
};

/// Batches with one key differ only in their tensors' values.
pub(super) type Key = (Vec<Outline>, Vec<u64>);

pub(super) struct Batch {
    pub key: Key,
    pub tensors: Vec<Primitive>,
}

impl Batch {
    /// None if a tensor is empty, quantized or not on `device`.
    pub fn of(batch: &impl Tensors, device: &Device) -> Option<Self> {
        let (mut outlines, mut tensors) = (Vec::new(), Vec::new());
        let (_, host_values) = replace(batch.clone(), |tensor| {
            let fits = |found: &Primitive| {
                found.shape().num_elements() > 0 && Device::new(found.device()) == *device
            };
            tensors.push(primitive(&tensor).filter(fits));
            outlines.push(Outline::of(&tensor));
            tensor
        });
        Some(Self {
            key: (outlines, host_values),
            tensors: tensors.into_iter().collect::<Option<_>>()?,
        })
    }
}

/// All that a closure can learn of a tensor without reading it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Outline {
    shape: Shape,
    dtype: DType,
    has_autodiff: bool,
    requires_grad: bool,
}

impl Outline {
    pub fn of(tensor: &DispatchTensor) -> Self {
        Self {
            shape: tensor.shape(),
            dtype: tensor.dtype(),
            has_autodiff: tensor.autodiff != DispatchAutodiffContext::Disabled,
            requires_grad: requires_grad(tensor),
        }
    }
}
