use burn::tensor::kind::{Autodiff, Basic};
use burn::tensor::{DType, Float, Tensor, TensorData};

use super::{Column, Form, Input, Layout, Reader, download};
use crate::{Error, Result};

/// A batch that a cached module gives, each row of which becomes one record.
///
/// | Type | A record holds |
/// | --- | --- |
/// | `Tensor<D, K>` | one slice along dimension 0; all have the same shape |
/// | [`Padded<D, K>`] | the same, cut to its length |
/// | `Vec<Tensor<D, K>>` | one tensor of any shape |
/// | a tuple of outputs | the fields `0`, `1`, … |
/// | a struct, through [`impl_output!`](crate::impl_output) | fields under the struct's names |
///
/// The three methods must visit the same parts in the same order.
pub trait Output: Input {
    /// Names the parts.
    fn describe(layout: &mut Layout);

    /// Hands over the parts.
    fn write(self, writer: &mut Writer) -> Result<()>;

    /// Puts a batch together from its parts.
    fn read(reader: &mut Reader<'_>) -> Result<Self>;
}

/// Sequences of varying length in one tensor, `[rows, longest, ..]`.
///
/// Only the first `lengths[row]` steps of a row are stored. A batch that comes out of a cache is as
/// long as its longest row, and padded with zeros.
#[derive(Clone, Debug)]
pub struct Padded<const D: usize, K: Basic = Float> {
    /// The sequences, along dimension 1.
    pub values: Tensor<D, K>,
    /// The length of each.
    pub lengths: Vec<usize>,
}

impl<const D: usize, K: Basic> Padded<D, K> {
    /// Pairs a padded tensor with the true length of each row.
    pub fn new(values: Tensor<D, K>, lengths: Vec<usize>) -> Self {
        Self { values, lengths }
    }
}

/// Receives the tensors of an [`Output`].
pub struct Writer {
    columns: Vec<Column>,
}

impl Writer {
    /// Reads an output back from its device, a column for each field.
    pub(crate) fn columns(output: impl Output) -> Result<Vec<Column>> {
        let mut writer = Self {
            columns: Vec::new(),
        };
        output.write(&mut writer)?;
        Ok(writer.columns)
    }
}

fn storable<const D: usize, K: Basic>(tensor: Tensor<D, K>) -> Result<TensorData> {
    if matches!(tensor.dtype(), DType::QFloat(_)) {
        return Err(Error::Unsupported(
            "a quantized tensor; call `dequantize` on it".into(),
        ));
    }
    download(tensor)
}

impl<const D: usize, K: Autodiff + 'static> Output for Tensor<D, K> {
    fn describe(layout: &mut Layout) {
        layout.tensor(K::KIND, D - 1, Form::Stacked);
    }

    fn write(self, writer: &mut Writer) -> Result<()> {
        writer.columns.push(Column::Stacked(storable(self)?));
        Ok(())
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self> {
        Ok(reader.batch(Form::Stacked)?.0)
    }
}

impl<const D: usize, K: Autodiff + 'static> Output for Padded<D, K> {
    fn describe(layout: &mut Layout) {
        const { assert!(D >= 2, "a padded tensor has rows and steps") };
        layout.tensor(K::KIND, D - 1, Form::Padded);
    }

    fn write(self, writer: &mut Writer) -> Result<()> {
        let steps = self.values.dims()[1];
        if let Some(length) = self.lengths.iter().find(|&&length| length > steps) {
            let reason = format!("a row has the length {length}, in a tensor of {steps} steps");
            return Err(Error::invalid("padded output", reason));
        }
        writer
            .columns
            .push(Column::Padded(storable(self.values)?, self.lengths));
        Ok(())
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self> {
        let (values, lengths) = reader.batch(Form::Padded)?;
        Ok(Self { values, lengths })
    }
}

impl<const D: usize, K: Autodiff + 'static> Output for Vec<Tensor<D, K>> {
    fn describe(layout: &mut Layout) {
        layout.tensor(K::KIND, D, Form::Separate);
    }

    fn write(self, writer: &mut Writer) -> Result<()> {
        let rows = self.into_iter().map(storable).collect::<Result<_>>()?;
        writer.columns.push(Column::Separate(rows));
        Ok(())
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self> {
        reader.separate()
    }
}
