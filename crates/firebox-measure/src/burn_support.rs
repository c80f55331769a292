//! Burn's devices and modules.

use burn::tensor::Device;

use crate::device::Syncable;
use crate::error::BoxError;

impl Syncable for Device {
    fn sync(&self) -> Result<(), BoxError> {
        Device::sync(self).map_err(|error| error.to_string().into())
    }
}
