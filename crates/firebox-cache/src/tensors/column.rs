//! One field of a batch, in host memory and already laid out as its tensor will be.

use std::fmt;

use burn::tensor::{Bytes, DType, Shape, TensorData};

use super::Form;
use crate::{Error, Result};

/// One field of one row.
#[derive(Clone)]
pub(crate) struct RowView<'a> {
    pub dtype: DType,
    pub shape: Shape,
    pub bytes: &'a [u8],
}

impl RowView<'_> {
    pub fn to_data(&self) -> TensorData {
        let mut bytes = zeroed(self.dtype, self.shape.num_elements());
        bytes.copy_from_slice(self.bytes);
        TensorData::from_bytes(bytes, self.shape.clone(), self.dtype)
    }
}

/// Whether two types count as one. The default integer is `i32` on some backends and `i64` on others,
/// so one module gives either, and a batch that has both gets the wider.
pub(crate) fn is_same_type(a: DType, b: DType) -> bool {
    a == b || matches!((a, b), (DType::I32, DType::I64) | (DType::I64, DType::I32))
}

impl fmt::Display for RowView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.dtype.name(), self.shape.as_slice())
    }
}

/// Zeros, allocated as a vector of `dtype` would be: the ndarray backend copies any other buffer.
pub(crate) fn zeroed(dtype: DType, elements: usize) -> Bytes {
    match dtype.size() {
        8 => Bytes::from_elems(vec![0u64; elements]),
        4 => Bytes::from_elems(vec![0u32; elements]),
        2 => Bytes::from_elems(vec![0u16; elements]),
        _ => Bytes::from_elems(vec![0u8; elements]),
    }
}

#[derive(Clone)]
pub(crate) enum Column {
    Stacked(TensorData),
    Padded(TensorData, Vec<usize>),
    Separate(Vec<TensorData>),
}

impl Column {
    /// Copies rows into a batch. There is at least one, and all have passed `Field::check_pair`.
    pub fn collect(form: Form, rows: &[RowView<'_>]) -> Self {
        let mut slot = rows[0].shape.to_vec();
        match form {
            Form::Stacked => Self::Stacked(stack(rows, &slot)),
            Form::Padded => {
                let lengths: Vec<usize> = rows.iter().map(|row| row.shape[0]).collect();
                slot[0] = lengths.iter().copied().max().unwrap_or(0);
                Self::Padded(stack(rows, &slot), lengths)
            }
            Form::Separate => Self::Separate(rows.iter().map(RowView::to_data).collect()),
        }
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Stacked(data) | Self::Padded(data, _) => data.shape()[0],
            Self::Separate(rows) => rows.len(),
        }
    }

    /// A row without its padding.
    pub fn row(&self, index: usize) -> RowView<'_> {
        let (data, shape, start) = match self {
            Self::Separate(rows) => (&rows[index], rows[index].shape().clone(), 0),
            Self::Stacked(data) | Self::Padded(data, _) => {
                let mut shape = Shape::from(&data.shape().as_slice()[1..]);
                let start = index * shape.num_elements();
                if let Self::Padded(_, lengths) = self {
                    shape[0] = lengths[index];
                }
                (data, shape, start)
            }
        };
        let dtype = data.dtype();
        let bytes = &data.as_bytes()[start * dtype.size()..][..shape.num_elements() * dtype.size()];
        RowView {
            dtype,
            shape,
            bytes,
        }
    }

    /// Rounds floating-point values to `dtype`, and leaves other kinds alone.
    pub fn round(self, dtype: DType) -> Result<Self> {
        let column = match self {
            // What a module leaves in the padding is not stored, so it must not overflow.
            Self::Padded(..) => {
                let rows: Vec<_> = (0..self.len()).map(|index| self.row(index)).collect();
                Self::collect(Form::Padded, &rows)
            }
            other => other,
        };
        Ok(match column {
            Self::Stacked(data) => Self::Stacked(round(data, dtype)?),
            Self::Padded(data, lengths) => Self::Padded(round(data, dtype)?, lengths),
            Self::Separate(rows) => {
                let rows = rows.into_iter().map(|row| round(row, dtype));
                Self::Separate(rows.collect::<Result<_>>()?)
            }
        })
    }
}

/// Puts each row at the start of a zeroed slot of the given shape.
fn stack(rows: &[RowView<'_>], slot: &[usize]) -> TensorData {
    let dtype = if rows.iter().all(|row| row.dtype == rows[0].dtype) {
        rows[0].dtype
    } else {
        DType::I64
    };
    let elements: usize = slot.iter().product();
    let mut bytes = zeroed(dtype, rows.len() * elements);
    let buffer: &mut [u8] = &mut bytes;
    for (index, row) in rows.iter().enumerate() {
        let widened = (row.dtype != dtype).then(|| row.to_data().convert_dtype(dtype));
        let values = widened.as_ref().map_or(row.bytes, TensorData::as_bytes);
        buffer[index * elements * dtype.size()..][..values.len()].copy_from_slice(values);
    }
    TensorData::from_bytes(bytes, [&[rows.len()], slot].concat(), dtype)
}

fn round(data: TensorData, dtype: DType) -> Result<TensorData> {
    if !data.dtype().is_float() {
        return Ok(data);
    }
    let rounded = data.clone().convert_dtype(dtype);
    let overflow = (data.iter::<f64>().zip(rounded.iter::<f64>()))
        .find(|(exact, rounded)| exact.is_finite() && !rounded.is_finite());
    match overflow {
        None => Ok(rounded),
        Some((value, _)) => Err(Error::Unsupported(format!(
            "{value} is beyond the range of {}; choose a `Storage` with a wider one",
            dtype.name()
        ))),
    }
}
