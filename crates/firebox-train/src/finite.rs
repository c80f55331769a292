//! Whether values are finite, without making the host wait for a GPU.

use burn::tensor::{Bool, DType, Device, Tensor, TensorData};
use firebox_adam::{Error, Kernel};

/// A batch's loss, read if that costs no wait.
#[allow(clippy::large_enum_variant, reason = "there is one for each batch")]
#[derive(Clone)]
pub(crate) enum Loss {
    Read(f64),
    OnDevice(Tensor<1>),
}

impl Loss {
    /// `loss` is without autodiff.
    pub fn of(loss: Tensor<1>) -> Result<Self, Error> {
        Ok(match (is_host(&loss.device()), loss.dtype()) {
            (true, _) => Self::Read(read(loss)?),
            (false, DType::F32) => Self::OnDevice(loss),
            (false, _) => Self::OnDevice(loss.cast(DType::F32)),
        })
    }
}

/// Whether a tensor of this device can be read without a wait.
pub(crate) fn is_host(device: &Device) -> bool {
    !matches!(
        Kernel::for_device(device),
        Kernel::CubeCl | Kernel::Portable
    )
}

pub(crate) fn read(number: Tensor<1>) -> Result<f64, Error> {
    let data = firebox_adam::tensor_file::read(&number.into_dispatch())?;
    Ok(data.iter::<f64>().sum())
}

/// Two operations that fusion joins with their neighbours, where Burn's `is_finite` has five.
pub(crate) fn finite_mask(tensor: Tensor<1>) -> Tensor<1, Bool> {
    tensor.abs().lower_scalar(f32::INFINITY)
}

/// The first value of a float tensor that is NaN or, unless that is allowed, infinite.
pub(crate) fn first_non_finite(data: &TensorData, allows_infinity: bool) -> Option<f64> {
    // Without an early exit, this loop is vectorised.
    let all_finite = |values: &[f32]| values.iter().fold(true, |all, v| all & v.is_finite());
    if !data.dtype().is_float() || data.as_slice().is_ok_and(all_finite) {
        return None;
    }
    (data.iter::<f64>()).find(|value| value.is_nan() || value.is_infinite() && !allows_infinity)
}
