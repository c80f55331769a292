//! Between Burn's tensors and those of its CubeCL backend, where floats, integers and booleans are one type.

use burn::backend::{
    BackendTensor, Cube, DispatchAutodiffContext, DispatchTensor, DispatchTensorKind,
    TensorMetadata, tensor::FloatTensor,
};
use burn_ir::TensorId;
use firebox_adam::params::without_autodiff;
use firebox_backend::cube::Queue;

pub(crate) type Primitive = FloatTensor<Cube>;

/// None for a tensor that is quantized or on another backend.
pub(crate) fn primitive(tensor: &DispatchTensor) -> Option<Primitive> {
    match without_autodiff(tensor.clone()).kind {
        DispatchTensorKind::Cube(
            BackendTensor::Float(tensor) | BackendTensor::Int(tensor) | BackendTensor::Bool(tensor),
        ) => Some(tensor),
        _ => None,
    }
}

/// Without autodiff.
pub(crate) fn plain(tensor: Primitive) -> DispatchTensor {
    let tensor = match tensor.dtype() {
        dtype if dtype.is_float() => BackendTensor::Float(tensor),
        dtype if dtype.is_bool() => BackendTensor::Bool(tensor),
        _ => BackendTensor::Int(tensor),
    };
    DispatchTensor {
        kind: DispatchTensorKind::Cube(tensor),
        autodiff: DispatchAutodiffContext::Disabled,
    }
}

/// The tensor's name in fusion's operations.
pub(crate) fn id(tensor: &DispatchTensor) -> Option<TensorId> {
    Cube::id(&primitive(tensor)?)
}
