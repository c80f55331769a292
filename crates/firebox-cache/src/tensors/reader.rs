use std::any::Any;
use std::sync::Arc;

use burn::tensor::kind::{Autodiff, Kind};
use burn::tensor::{Bool, DType, Float, Int, Shape, Tensor, TensorData};

use super::layout::kind_of;
use super::transfer::place;
use super::{Column, Form, Output, RowView, Target, download, zeroed};
use crate::{Error, Result};

/// One field of one row, on a device and outside autodiff.
#[derive(Clone)]
pub(crate) struct DeviceRow {
    /// A `Tensor<1, K>`.
    flat: Arc<dyn Any + Send + Sync>,
    pub stored_dtype: DType,
    pub shape: Shape,
}

impl DeviceRow {
    pub fn upload(row: &RowView<'_>, target: Target<'_>) -> Result<Self> {
        let flat = RowView {
            shape: Shape::new([row.shape.num_elements()]),
            ..*row
        }
        .to_data();
        let flat: Arc<dyn Any + Send + Sync> = match kind_of(row.dtype) {
            Kind::Float => Arc::new(target.upload::<1, Float>(flat)?),
            Kind::Int => Arc::new(target.upload::<1, Int>(flat)?),
            Kind::Bool => Arc::new(target.upload::<1, Bool>(flat)?),
        };
        Ok(Self {
            flat,
            stored_dtype: row.dtype,
            shape: row.shape.clone(),
        })
    }

    /// The type and shape, for the checks that look at nothing else.
    pub fn outline(&self) -> RowView<'static> {
        RowView {
            dtype: self.stored_dtype,
            shape: self.shape.clone(),
            bytes: &[],
        }
    }

    fn flat<K: Autodiff + 'static>(&self) -> Result<Tensor<1, K>> {
        self.flat.downcast_ref().cloned().ok_or_else(out_of_step)
    }
}

/// The rows of one field.
pub(crate) enum Source {
    Host(Column),
    Device(Vec<DeviceRow>),
}

/// Hands out the tensors of an [`Output`].
pub struct Reader<'a> {
    sources: &'a mut dyn Iterator<Item = Source>,
    target: Target<'a>,
}

impl Reader<'_> {
    pub(crate) fn output<O: Output>(
        sources: impl IntoIterator<Item = Source>,
        target: Target<'_>,
    ) -> Result<O> {
        O::read(&mut Reader {
            sources: &mut sources.into_iter(),
            target,
        })
    }

    /// The next field as one tensor, with the rows' lengths if it is padded.
    pub(crate) fn batch<const D: usize, K: Autodiff + 'static>(
        &mut self,
        form: Form,
    ) -> Result<(Tensor<D, K>, Vec<usize>)> {
        match self.sources.next() {
            Some(Source::Host(Column::Stacked(data))) if data.rank() == D => {
                Ok((self.target.upload(data)?, Vec::new()))
            }
            Some(Source::Host(Column::Padded(data, lengths))) if data.rank() == D => {
                Ok((self.target.upload(data)?, lengths))
            }
            Some(Source::Device(rows)) => self.concatenate(&rows, form),
            _ => Err(out_of_step()),
        }
    }

    /// The next field as a tensor for each row.
    pub(crate) fn separate<const D: usize, K: Autodiff + 'static>(
        &mut self,
    ) -> Result<Vec<Tensor<D, K>>> {
        match self.sources.next() {
            Some(Source::Host(Column::Separate(rows))) => rows
                .into_iter()
                .map(|row| self.target.upload(row))
                .collect(),
            Some(Source::Device(rows)) => rows
                .iter()
                .map(|row| self.shaped(row.flat()?, row.shape.clone()))
                .collect(),
            _ => Err(out_of_step()),
        }
    }

    fn concatenate<const D: usize, K: Autodiff + 'static>(
        &self,
        rows: &[DeviceRow],
        form: Form,
    ) -> Result<(Tensor<D, K>, Vec<usize>)> {
        let mut slot = rows[0].shape.clone();
        let mut lengths = Vec::new();
        if form == Form::Padded {
            lengths = rows.iter().map(|row| row.shape[0]).collect();
            slot[0] = lengths.iter().copied().max().unwrap_or(0);
        }
        let mixed = rows
            .iter()
            .any(|row| row.stored_dtype != rows[0].stored_dtype);
        let mut pieces = Vec::with_capacity(rows.len());
        for row in rows {
            let mut flat = row.flat::<K>()?;
            if mixed {
                // Only `i32` and `i64` mix, and Burn has no cast for a tensor of unknown kind.
                let device = flat.device();
                flat = Tensor::from_data(
                    download(flat)?,
                    (&device, self.target.dtype_for(DType::I64)),
                );
            }
            let padding = slot.num_elements() - row.shape.num_elements();
            let zeros =
                (padding > 0).then(|| Tensor::zeros([padding], (&flat.device(), flat.dtype())));
            pieces.push(flat);
            pieces.extend(zeros);
        }
        let shape = [&[rows.len()], slot.as_slice()].concat();
        Ok((self.shaped(Tensor::cat(pieces, 0), shape.into())?, lengths))
    }

    fn shaped<const D: usize, K: Autodiff>(
        &self,
        flat: Tensor<1, K>,
        shape: Shape,
    ) -> Result<Tensor<D, K>> {
        if shape.num_elements() == 0 {
            // `reshape` reads a zero as "keep this dimension".
            let dtype = flat.dtype();
            return self
                .target
                .upload(TensorData::from_bytes(zeroed(dtype, 0), shape, dtype));
        }
        Ok(place(flat.reshape(shape), self.target.device))
    }
}

fn out_of_step() -> Error {
    Error::invalid(
        "`Output` implementation",
        "`read` and `describe` visit different parts",
    )
}
