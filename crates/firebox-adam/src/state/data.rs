//! Flat values between the host and a device, in their own dtype.

use burn::{
    backend::{Dispatch, DispatchTensor, TensorMetadata, ops::FloatTensorOps},
    tensor::{Bytes, DType, Device, Tensor, TensorData},
};

use crate::{error::Error, tensor_file};

/// Reads a tensor into memory of its own.
pub(crate) fn read(tensor: Tensor<1>) -> Result<TensorData, Error> {
    let tensor = tensor.into_dispatch();
    let data = tensor_file::read(&tensor)?;
    Ok(TensorData::from_bytes_vec(
        data.as_bytes().to_vec(),
        data.shape().clone(),
        data.dtype(),
    ))
}

/// Keeps the data's dtype, where Burn would convert it to the device's default.
pub(crate) fn upload(data: TensorData, device: &Device) -> Tensor<1> {
    let dtype = data.dtype();
    Tensor::from_data(data, (device, dtype))
}

pub(crate) fn flat(tensor: DispatchTensor) -> Tensor<1> {
    let len = tensor.shape().num_elements();
    Tensor::from_dispatch(Dispatch::float_reshape(tensor, [len].into()))
}

pub(crate) fn cast<const D: usize>(tensor: Tensor<D>, dtype: DType) -> Tensor<D> {
    if tensor.dtype() == dtype {
        tensor
    } else {
        tensor.cast(dtype)
    }
}

/// Typed, because Burn copies untyped bytes to align them.
pub(crate) fn host_zeros(len: usize, dtype: DType) -> TensorData {
    let bytes = match dtype.size() {
        8 => Bytes::from_elems(vec![0_u64; len]),
        4 => Bytes::from_elems(vec![0_u32; len]),
        _ => Bytes::from_elems(vec![0_u16; len]),
    };
    TensorData::from_bytes(bytes, [len], dtype)
}

pub(crate) fn reshaped(data: TensorData, shape: &[usize]) -> TensorData {
    let (bytes, _, dtype) = data.into_parts();
    TensorData::from_bytes(bytes, shape.to_vec(), dtype)
}

/// The bytes of a plane on the host.
pub(crate) fn plane_bytes(plane: &mut TensorData) -> &mut [u8] {
    let bytes = match plane.dtype() {
        DType::F64 => plane.as_mut_slice::<f64>().map(bytemuck::cast_slice_mut),
        _ => plane.as_mut_slice::<f32>().map(bytemuck::cast_slice_mut),
    };
    bytes.expect("planes are f32 or f64, in memory of their own")
}
