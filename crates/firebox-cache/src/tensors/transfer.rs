//! Moves data between host memory and devices, whose element types differ.

use burn::tensor::kind::{Autodiff, Basic};
use burn::tensor::{BoolStore, DType, Device, Int, Tensor, TensorData};

use super::field::Field;
use super::row::RowView;
use crate::{Error, Result};

/// Reads a tensor in a form that is the same on every backend.
pub(crate) fn download<const D: usize, K: Basic>(tensor: Tensor<D, K>) -> Result<TensorData> {
    finish_download(start_download(tensor)?)
}

/// On a GPU this does not wait for the values.
pub(crate) fn start_download<const D: usize, K: Basic>(tensor: Tensor<D, K>) -> Result<TensorData> {
    tensor
        .try_into_data()
        .map_err(|error| Error::Device(error.into()))
}

pub(crate) fn finish_download(data: TensorData) -> Result<TensorData> {
    firebox_backend::finish_download(&data).map_err(|error| Error::Device(error.into()))?;
    let common = match data.dtype() {
        DType::Bool(_) => DType::Bool(BoolStore::U8),
        DType::Flex32 => DType::F32,
        _ => return Ok(data),
    };
    data.try_cast(common)
        .map_err(|error| Error::Device(error.into()))
}

/// Gives `i32` as `i64`, for a hash that is the same whichever is a backend's default integer.
pub(crate) fn widen(data: TensorData) -> TensorData {
    match data.dtype() {
        DType::I32 => data.convert_dtype(DType::I64),
        _ => data,
    }
}

/// Whether a backend computes in host memory: only one with memory of its own reports on it.
pub(crate) fn is_host(device: &Device) -> bool {
    device.memory_pool_usage().is_none()
}

/// Whether what is computed in `dtype` is rounded to about three digits.
pub(crate) fn is_reduced(dtype: DType) -> bool {
    matches!(
        dtype,
        DType::F16 | DType::BF16 | DType::Flex32 | DType::QFloat(_)
    )
}

/// Where tensors are made, and in which element type.
#[derive(Clone, Copy)]
pub(crate) struct Target<'a> {
    pub device: &'a Device,
    default_float: bool,
}

impl<'a> Target<'a> {
    pub fn new(field: &Field, device: &'a Device) -> Self {
        let default_float = field.default_float;
        Self {
            device,
            default_float,
        }
    }

    pub fn upload<const D: usize, K: Basic>(&self, data: TensorData) -> Result<Tensor<D, K>> {
        let data = self.convert(data)?;
        let dtype = data.dtype();
        Ok(Tensor::from_data(data, (self.device, dtype)))
    }

    /// The same values, in the type that they have on the device.
    pub fn convert(&self, data: TensorData) -> Result<TensorData> {
        let dtype = self.dtype_for(data.dtype());
        if dtype != data.dtype() && !dtype.is_float() && !dtype.is_bool() {
            check_range(&data, dtype)?;
        }
        Ok(data.convert_dtype(dtype))
    }

    /// The bytes that a row of this outline takes on the device.
    pub fn bytes(&self, row: &RowView<'_>) -> usize {
        row.shape.num_elements() * self.dtype_for(row.dtype).size()
    }

    /// The stored type where the device has it, and otherwise its default of the same kind.
    pub fn dtype_for(&self, stored: DType) -> DType {
        let use_default = stored.is_bool() || (self.default_float && stored.is_float());
        if !use_default && self.device.supports_dtype(stored) {
            return stored;
        }
        let settings = self.device.settings();
        if stored.is_float() {
            settings.float_dtype.into()
        } else if stored.is_bool() {
            settings.bool_dtype.into()
        } else {
            settings.int_dtype.into()
        }
    }
}

/// Makes a tensor of the device's default integer type or, for values beyond that, of a wider one.
pub(crate) fn upload_integers(data: TensorData, device: &Device) -> Result<Tensor<1, Int>> {
    let mut dtype = device.settings().int_dtype.into();
    if let Err(error) = check_range(&data, dtype) {
        let holds = |&wide: &DType| device.supports_dtype(wide) && check_range(&data, wide).is_ok();
        dtype = [DType::I64, DType::U64]
            .into_iter()
            .find(holds)
            .ok_or(error)?;
    }
    Ok(Tensor::from_data(
        data.convert_dtype(dtype),
        (device, dtype),
    ))
}

fn check_range(data: &TensorData, dtype: DType) -> Result<()> {
    let bits = 8 * dtype.size() as u32;
    let range = if dtype.is_uint() {
        0..1i128 << bits
    } else {
        -(1 << (bits - 1))..1 << (bits - 1)
    };
    let outside = |value: &i128| !range.contains(value);
    let found = if data.dtype().is_uint() {
        data.iter::<u64>().map(i128::from).find(outside)
    } else {
        data.iter::<i64>().map(i128::from).find(outside)
    };
    found.map_or(Ok(()), |value| {
        Err(Error::Unsupported(format!(
            "the device has no {}, and {value} does not fit its {}",
            data.dtype().name(),
            dtype.name()
        )))
    })
}

/// Moves a tensor to `device` and into its autodiff context, as a constant.
pub(crate) fn place<const D: usize, K: Autodiff>(
    tensor: Tensor<D, K>,
    device: &Device,
) -> Tensor<D, K> {
    let tensor = tensor.without_autodiff().to_device(device);
    if !device.is_autodiff() {
        return tensor;
    }
    // `Tensor::autodiff` would lose the device's checkpointing strategy, and Burn panics when two
    // strategies meet. Only a tensor that is made on the device has it.
    let dims = tensor.dims();
    Tensor::empty(dims, (device, tensor.dtype())).slice_assign(dims.map(|dim| 0..dim), tensor)
}
