use std::path::PathBuf;

use burn::tensor::kind::Autodiff;
use burn::tensor::{Device, Int, Tensor, TensorData};

use super::Padded;
use super::transfer::place;
use crate::{Error, Result};

/// A batch that a cached module takes: one row for each key.
///
/// Tensors have their rows along dimension 0. For a struct, see [`impl_input!`](crate::impl_input).
pub trait Input: Sized + 'static {
    /// The device of the first tensor, if there is one.
    fn device(&self) -> Option<Device>;

    /// Fails unless every part has `expected` rows.
    fn check_rows(&self, expected: usize) -> Result<()>;

    /// Keeps the given rows, in the given order.
    fn select_rows(self, rows: &[usize]) -> Self;

    /// Moves every tensor to `device` and into its autodiff context, cut off from any graph.
    fn place(self, device: &Device) -> Self;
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
}

impl<const D: usize, K: Autodiff + 'static> Input for Padded<D, K> {
    fn device(&self) -> Option<Device> {
        Some(self.values.device())
    }

    fn check_rows(&self, expected: usize) -> Result<()> {
        self.values.check_rows(expected)?;
        Error::check_rows(
            "the lengths of a padded batch",
            expected,
            self.lengths.len(),
        )
    }

    fn select_rows(self, rows: &[usize]) -> Self {
        Self::new(self.values.select_rows(rows), pick(&self.lengths, rows))
    }

    fn place(self, device: &Device) -> Self {
        Self::new(place(self.values, device), self.lengths)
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
}

macro_rules! host_inputs {
    ($($type:ty),*) => {$(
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
        }
    )*};
}
host_inputs!(String, PathBuf, usize);

fn pick<T: Clone>(items: &[T], rows: &[usize]) -> Vec<T> {
    rows.iter().map(|&row| items[row].clone()).collect()
}
