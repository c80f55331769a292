//! The memory of f32 tensors on Burn's CPU backends.
#![cfg_attr(feature = "ndarray", allow(deprecated))]
// Without either backend there is no `HostTensor`, and what takes one cannot run.
#![cfg_attr(
    not(any(feature = "flex", feature = "ndarray")),
    allow(unused, unreachable_code)
)]

#[cfg(feature = "flex")]
mod flex;
#[cfg(feature = "ndarray")]
mod ndarray;

use burn::backend::{
    BackendTensor::Float, DispatchDevice, DispatchTensorKind as Kind, TensorMetadata,
};
use burn::tensor::{DType, Shape};

use crate::pool::{self, Buffer};

/// A backend whose tensors lie in this process's memory, and whose feature is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Host {
    /// Burn's flex.
    #[cfg(feature = "flex")]
    Flex,
    /// Burn's ndarray.
    #[cfg(feature = "ndarray")]
    NdArray,
}

impl Host {
    /// The backend of an f32 tensor, with or without autodiff; none for any other tensor.
    pub fn of(tensor: &Kind) -> Option<Self> {
        Self::of_device(tensor.device()).filter(|_| tensor.dtype() == DType::F32)
    }

    /// The backend of a device, with or without autodiff.
    pub fn of_device(device: DispatchDevice) -> Option<Self> {
        match device.inner() {
            #[cfg(feature = "flex")]
            DispatchDevice::Flex(_) => Some(Self::Flex),
            #[cfg(feature = "ndarray")]
            DispatchDevice::NdArray(_) => Some(Self::NdArray),
            #[allow(unreachable_patterns)]
            _ => None,
        }
    }

    /// Whether this is flex.
    pub fn is_flex(self) -> bool {
        #[cfg(feature = "flex")]
        return self == Self::Flex;
        #[cfg(not(feature = "flex"))]
        false
    }

    /// A tensor of `shape` that holds `buffer`, whose axes lie in `order`, the outermost first. The
    /// buffer goes back to the pool after the tensor's last use.
    ///
    /// # Panics
    /// If the buffer's length is not the shape's.
    pub fn tensor(self, buffer: Buffer, shape: &[usize], order: &[usize]) -> HostTensor {
        assert_eq!(buffer.len(), shape.iter().product::<usize>());
        let stored: Vec<_> = order.iter().map(|&axis| shape[axis]).collect();
        let mut axes = vec![0; order.len()];
        for (place, &axis) in order.iter().enumerate() {
            axes[axis] = place;
        }
        HostTensor(match self {
            #[cfg(feature = "flex")]
            Self::Flex => Primitive::Flex(flex::tensor(buffer, stored, &axes)),
            #[cfg(feature = "ndarray")]
            Self::NdArray => Primitive::NdArray(ndarray::tensor(buffer, stored, axes)),
        })
    }
}

/// An f32 tensor without autodiff, whose strides are not negative. Clones share the memory.
#[derive(Clone, Debug)]
pub struct HostTensor(Primitive);

#[derive(Clone, Debug)]
enum Primitive {
    #[cfg(feature = "flex")]
    Flex(flex::Tensor),
    #[cfg(feature = "ndarray")]
    NdArray(ndarray::Tensor),
}

impl HostTensor {
    /// None for another backend or dtype, and for a tensor with autodiff.
    pub fn new(tensor: Kind) -> Option<Self> {
        match tensor {
            #[cfg(feature = "flex")]
            Kind::Flex(Float(tensor)) => flex::readable(tensor).map(Primitive::Flex).map(Self),
            #[cfg(feature = "ndarray")]
            Kind::NdArray(Float(tensor)) => {
                ndarray::readable(tensor).map(Primitive::NdArray).map(Self)
            }
            _ => None,
        }
    }

    /// The tensor as Burn holds it.
    pub fn into_kind(self) -> Kind {
        match self.0 {
            #[cfg(feature = "flex")]
            Primitive::Flex(tensor) => Kind::Flex(Float(tensor)),
            #[cfg(feature = "ndarray")]
            Primitive::NdArray(tensor) => Kind::NdArray(Float(tensor)),
        }
    }

    /// The length of each axis.
    pub fn shape(&self) -> Shape {
        match self.0 {
            #[cfg(feature = "flex")]
            Primitive::Flex(ref tensor) => tensor.shape(),
            #[cfg(feature = "ndarray")]
            Primitive::NdArray(ref tensor) => tensor.shape(),
        }
    }

    /// The memory from the first element on, and each axis's stride in it.
    pub fn memory(&self) -> (&[f32], Vec<usize>) {
        match self.0 {
            #[cfg(feature = "flex")]
            Primitive::Flex(ref tensor) => flex::memory(tensor),
            #[cfg(feature = "ndarray")]
            Primitive::NdArray(ref tensor) => ndarray::memory(tensor),
        }
    }

    /// The elements, if they lie without gaps with the axes in `order`, the outermost first.
    pub fn dense(&self, order: &[usize]) -> Option<&[f32]> {
        let (shape, (memory, strides)) = (self.shape(), self.memory());
        let mut len = 1;
        for &axis in order.iter().rev() {
            if shape[axis] > 1 && strides[axis] != len && !shape.contains(&0) {
                return None;
            }
            len *= shape[axis];
        }
        Some(&memory[..len])
    }
}

/// Frees the buffers that are kept for the next step, and returns their bytes.
pub fn release_buffers() -> usize {
    #[cfg(feature = "ndarray")]
    ndarray::reclaim();
    pool::release()
}
