//! Tensors of any kind from a device to a safetensors file, for the optimizer's state and for the
//! checkpoints of `firebox-train`.

use std::{
    cmp::Reverse,
    collections::HashMap,
    io::{self, Write},
};

use burn::{
    backend::{DispatchTensor, TensorMetadata},
    tensor::{Bool, DType, Int, Tensor, TensorData},
};
use safetensors::{
    Dtype,
    tensor::{Metadata, TensorInfo},
};

use crate::error::Error;

/// The values of a tensor. Burn would put the read off until the bytes are touched, and panic there.
/// On a device they may still be a view of its buffer, so keep `tensor` until they have been used.
///
/// # Errors
///
/// The device cannot be read.
pub fn read(tensor: &DispatchTensor) -> Result<TensorData, Error> {
    let (dtype, handle) = (tensor.dtype(), tensor.clone());
    let data = match dtype {
        DType::Bool(_) => Tensor::<1, Bool>::from_dispatch(handle).try_into_data(),
        _ if dtype.is_int() || dtype.is_uint() => {
            Tensor::<1, Int>::from_dispatch(handle).try_into_data()
        }
        _ => Tensor::<1>::from_dispatch(handle).try_into_data(),
    };
    let data = data.map_err(Error::device)?;
    firebox_backend::finish_download(&data).map_err(Error::device)?;
    Ok(data)
}

/// One tensor of a file.
#[derive(Debug)]
pub struct Planned<T> {
    /// Its name.
    pub name: String,
    /// The type of its values in the file.
    pub dtype: Dtype,
    /// Its shape.
    pub shape: Vec<usize>,
    /// What its bytes will be made of.
    pub source: T,
}

/// Writes a safetensors file. `write_bytes` is called for one tensor after another, so that only
/// one need be in host memory at a time.
///
/// # Errors
///
/// Those of `out` and of `write_bytes`.
pub fn write<T, W: Write>(
    out: &mut W,
    metadata: HashMap<String, String>,
    mut tensors: Vec<Planned<T>>,
    mut write_bytes: impl FnMut(T, &mut W) -> io::Result<()>,
) -> io::Result<()> {
    // Wide types first keeps every tensor aligned, for readers that map the file.
    tensors.sort_by_key(|tensor| Reverse(tensor.dtype.bitsize()));
    let mut end = 0;
    let infos = tensors.iter().map(|tensor| {
        let start = end;
        end += tensor.shape.iter().product::<usize>() * tensor.dtype.bitsize() / 8;
        let info = TensorInfo {
            dtype: tensor.dtype,
            shape: tensor.shape.clone(),
            data_offsets: (start, end),
        };
        (tensor.name.clone(), info)
    });
    let metadata = Metadata::new(Some(metadata), infos.collect()).map_err(io::Error::other)?;
    let mut header = serde_json::to_vec(&metadata)?;
    header.resize(header.len().next_multiple_of(8), b' ');
    out.write_all(&(header.len() as u64).to_le_bytes())?;
    out.write_all(&header)?;
    (tensors.into_iter()).try_for_each(|tensor| write_bytes(tensor.source, out))
}

/// Whether a failed sync of a folder only means that the file system has no such call, as some
/// network and shared-folder systems answer.
pub fn is_unsupported(error: &io::Error) -> bool {
    // On macOS, ENOTSUP is not the EOPNOTSUPP that the standard library knows.
    const ENOTSUP_ON_APPLE: i32 = 45;
    matches!(
        error.kind(),
        io::ErrorKind::InvalidInput | io::ErrorKind::Unsupported
    ) || cfg!(target_vendor = "apple") && error.raw_os_error() == Some(ENOTSUP_ON_APPLE)
}
