//! Tensors as columns.

use std::iter;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use arrow_array::{
    ArrayRef, BooleanArray, FixedSizeListArray, LargeListArray, PrimitiveArray, downcast_primitive,
};
use arrow_buffer::{Buffer, MutableBuffer, OffsetBuffer};
use arrow_schema::{DataType, Field};
use firebox_store::DType;

use super::types::{Marker, SHARED, stand_in};
use crate::store::formats::mapping::{FORMAT, METADATA_KEY};
use crate::store::formats::rows::{Dim, Layout};

/// Collects a field's tensors, and hands them out as an array.
pub struct Writer {
    name: String,
    dtype: DType,
    element: &'static DataType,
    dims: Vec<Dim>,
    /// For each dimension, the length of every list at that depth.
    lens: Vec<Vec<usize>>,
    data: MutableBuffer,
}

impl Writer {
    pub fn new(layout: &Layout) -> Result<Self> {
        let Layout { name, dtype, dims } = layout.clone();
        let (exported, added) = stand_in(dtype).unwrap_or((dtype, None));
        let shared = SHARED.iter().find(|(ours, _)| *ours == exported);
        let (_, element) = shared.with_context(|| format!("Arrow has no type for {dtype}"))?;
        if matches!(dtype, DType::F8E4M3 | DType::F8E5M2) {
            log::warn!("Arrow has no {dtype}, so column `{name}` holds its bits as u8");
        }
        let dims = dims.into_iter().chain(added.map(Dim::Fixed));
        // Readers of Parquet fail on lists that are fixed at no element.
        let dims = Vec::from_iter(dims.map(|dim| {
            if dim == Dim::Fixed(0) {
                Dim::Varying
            } else {
                dim
            }
        }));
        Ok(Self {
            name,
            dtype,
            element,
            lens: vec![Vec::new(); dims.len()],
            dims,
            data: MutableBuffer::new(0),
        })
    }

    /// The column's entry in the schema. It is asked for before any push.
    pub fn column(&mut self) -> Result<Field> {
        let data_type = self.take()?.data_type().clone();
        let mut column = Field::new(&self.name, data_type, false);
        if stand_in(self.dtype).is_some() {
            let marker = Marker {
                format: FORMAT,
                dtype: self.dtype.to_string(),
            };
            column.set_metadata([(METADATA_KEY, serde_json::to_string(&marker)?)]);
        }
        Ok(column)
    }

    pub fn push(&mut self, field: &firebox_store::Field) -> Result<()> {
        let mut lists = 1_usize;
        for (depth, (dim, lens)) in self.dims.iter().zip(&mut self.lens).enumerate() {
            let len = match *dim {
                Dim::Fixed(len) => len,
                Dim::Varying => {
                    let len = field.shape()[depth];
                    ensure!(
                        lists > 0 || len == 0,
                        "a list with nothing in it cannot keep the shape of {field:?}"
                    );
                    lens.try_reserve(lists).with_context(|| {
                        format!("there is no memory for the lists of {field:?}")
                    })?;
                    lens.extend(iter::repeat_n(len, lists));
                    len
                }
            };
            lists = lists.saturating_mul(len);
        }
        if self.dtype == DType::BF16 {
            for half in field.data().chunks_exact(2) {
                self.data.extend_from_slice(&[0, 0, half[0], half[1]]);
            }
        } else {
            self.data.extend_from_slice(field.data());
        }
        Ok(())
    }

    /// The rows that were pushed since the last call.
    pub fn take(&mut self) -> Result<ArrayRef> {
        let data = Buffer::from(std::mem::take(&mut self.data));
        macro_rules! elements {
            ($type:ty) => {
                Arc::new(PrimitiveArray::<$type>::new(data.into(), None))
            };
        }
        let mut array: ArrayRef = downcast_primitive! {
            self.element => (elements),
            _ => Arc::new(BooleanArray::new(data.iter().map(|&flag| flag != 0).collect(), None)),
        };
        for (dim, lens) in self.dims.iter().zip(&mut self.lens).rev() {
            // Nullable, as pyarrow and Polars make them, so that their tables and ours can be joined.
            let inner = Arc::new(Field::new_list_field(array.data_type().clone(), true));
            array = match *dim {
                Dim::Fixed(len) => {
                    let len = i32::try_from(len).context("a dimension is too long for Arrow")?;
                    Arc::new(FixedSizeListArray::try_new(inner, len, array, None)?)
                }
                Dim::Varying => {
                    let offsets = OffsetBuffer::from_lengths(lens.drain(..));
                    Arc::new(LargeListArray::try_new(inner, offsets, array, None)?)
                }
            };
        }
        Ok(array)
    }
}
