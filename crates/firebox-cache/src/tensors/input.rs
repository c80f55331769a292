use std::any::Any;
use std::ops::Range;
use std::path::{Path, PathBuf};

use burn::tensor::kind::Autodiff;
use burn::tensor::{DType, Device, Int, Tensor, TensorData};
use firebox_backend::{share, threads_for};
use firebox_cache_policy::Digests;
use firebox_store as store;

use super::row::stored_dtype;
use super::transfer::{download, is_host, place, widen};
use crate::{Error, Result};

/// Below this size, copying a tensor costs less than making it again, even on ndarray, which copies
/// element by element.
const LEAST_LENT_BYTES: usize = 512;

/// A batch that a cached module takes: one row for each key.
///
/// Tensors have their rows along dimension 0. For a struct, see [`impl_input!`](crate::impl_input).
pub trait Input: Sized + Send + 'static {
    /// The device of the first tensor, if there is one.
    fn device(&self) -> Option<Device>;

    /// Fails unless every part has `expected` rows.
    fn check_rows(&self, expected: usize) -> Result<()>;

    /// Keeps the given rows, in the given order.
    fn select_rows(self, rows: &[usize]) -> Self;

    /// Moves every tensor to `device` and into its autodiff context, cut off from any graph.
    fn place(self, device: &Device) -> Self;

    /// Adds all that decides a row's output to that row's digest, without any padding.
    ///
    /// [`check_rows`](Self::check_rows) has passed. The values must stay as they are: the batch is
    /// mutable only so that a tensor can be read without a copy.
    fn digest(&mut self, digests: &mut Digests) -> Result<()>;
}

/// The digest of each of the `rows` rows of `input`.
pub(crate) fn digests_of(input: &mut impl Input, rows: usize) -> Result<Digests> {
    input.check_rows(rows)?;
    let mut digests = Digests::new(rows);
    input.digest(&mut digests)?;
    Ok(digests)
}

/// Shows `read` the type, shape and values of a tensor, in a form that all backends share.
fn read_values<const D: usize, K: Autodiff + 'static>(
    tensor: &mut Tensor<D, K>,
    read: impl FnOnce(store::DType, &[usize], &[u8]),
) -> Result<()> {
    let (dims, dtype) = (tensor.dims(), tensor.dtype());
    let show = |data: &TensorData| {
        stored_dtype(data.dtype()).map(|dtype| read(dtype, &dims, data.as_bytes()))
    };
    if let (DType::QFloat(_), Some(floats)) = (dtype, (tensor as &dyn Any).downcast_ref()) {
        return show(&download(Tensor::<D>::dequantize(Clone::clone(floats)))?);
    }
    let is_converted = matches!(dtype, DType::Bool(_) | DType::Flex32);
    let is_large = dims.iter().product::<usize>() * dtype.size() >= LEAST_LENT_BYTES;
    if is_converted || !is_large || !is_host(&tensor.device()) {
        return show(&widen(download(tensor.clone())?));
    }
    // A backend hands over the buffer of a tensor that has no clone, and takes it back as it is.
    let device = tensor.device();
    let stand_in = Tensor::empty([1; D], (&device, dtype));
    let data = download(std::mem::replace(tensor, stand_in))?;
    match dtype {
        DType::I32 => show(&widen(data.clone()))?,
        _ => show(&data)?,
    }
    *tensor = Tensor::from_data(data, (&device, dtype));
    Ok(())
}

/// Adds the rows of a batch to their digests; of a padded one, only the given `steps`.
pub(super) fn digest_rows<const D: usize, K: Autodiff + 'static>(
    batch: &mut Tensor<D, K>,
    steps: Option<&[Range<usize>]>,
    digests: &mut Digests,
) -> Result<()> {
    batch.check_rows(digests.values().len())?;
    read_values(batch, |dtype, shape, values| {
        // Hashing takes a cycle for eight bytes.
        let tasks = digests.row_tasks(dtype, shape, values, steps);
        share(threads_for(values.len() / 8), tasks, |task| task());
    })
}

const WHAT: &str = "a batch needs one row for each key";

impl<const D: usize, K: Autodiff + 'static> Input for Tensor<D, K> {
    fn device(&self) -> Option<Device> {
        Some(Tensor::device(self))
    }

    fn check_rows(&self, expected: usize) -> Result<()> {
        Error::check_rows(WHAT, expected, self.dims()[0])
    }

    fn select_rows(self, rows: &[usize]) -> Self {
        if rows.iter().copied().eq(0..self.dims()[0]) {
            return self;
        }
        let rows = Tensor::<1, Int>::from_data(TensorData::from(rows), &Tensor::device(&self));
        self.select(0, rows)
    }

    fn place(self, device: &Device) -> Self {
        place(self, device)
    }

    fn digest(&mut self, digests: &mut Digests) -> Result<()> {
        digest_rows(self, None, digests)
    }
}

impl<const D: usize, K: Autodiff + 'static> Input for Vec<Tensor<D, K>> {
    fn device(&self) -> Option<Device> {
        self.first().map(Tensor::device)
    }

    fn check_rows(&self, expected: usize) -> Result<()> {
        Error::check_rows(WHAT, expected, self.len())
    }

    fn select_rows(self, rows: &[usize]) -> Self {
        pick(&self, rows)
    }

    fn place(self, device: &Device) -> Self {
        self.into_iter().map(|row| place(row, device)).collect()
    }

    fn digest(&mut self, digests: &mut Digests) -> Result<()> {
        self.iter_mut().enumerate().try_for_each(|(row, tensor)| {
            read_values(tensor, |dtype, shape, values| {
                digests.add_tensor(row, dtype, shape, values)
            })
        })
    }
}

macro_rules! host_inputs {
    ($($type:ty: $add:ident),*) => {$(
        impl Input for Vec<$type> {
            fn device(&self) -> Option<Device> {
                None
            }

            fn check_rows(&self, expected: usize) -> Result<()> {
                Error::check_rows(WHAT, expected, self.len())
            }

            fn select_rows(self, rows: &[usize]) -> Self {
                pick(&self, rows)
            }

            fn place(self, _device: &Device) -> Self {
                self
            }

            fn digest(&mut self, digests: &mut Digests) -> Result<()> {
                self.iter().enumerate().try_for_each(|(row, item)| $add(digests, row, item))
            }
        }
    )*};
}
host_inputs!(String: add_text, PathBuf: add_path, usize: add_number);

fn add_text(digests: &mut Digests, row: usize, text: &str) -> Result<()> {
    digests.add_bytes(row, text.as_bytes());
    Ok(())
}

/// The module will read the file, so what it holds is the input.
fn add_path(digests: &mut Digests, row: usize, path: &Path) -> Result<()> {
    (digests.add_path(row, path)).map_err(|error| Error::Load(error.into()))
}

fn add_number(digests: &mut Digests, row: usize, number: &usize) -> Result<()> {
    digests.add_bytes(row, &(*number as u64).to_le_bytes());
    Ok(())
}

pub(super) fn pick<T: Clone>(items: &[T], rows: &[usize]) -> Vec<T> {
    rows.iter().map(|&row| items[row].clone()).collect()
}
