//! The dtype and the dimensions of a column's tensors, as far as its type tells them.

use anyhow::{Context, Result, bail, ensure};
use arrow_schema::{DataType, Field};
use firebox_store::DType;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::types::{Marker, SHARED, stand_in};
use crate::store::formats::evidence::{Evidence, Lengths};
use crate::store::formats::mapping::{METADATA_KEY, dtype_named, parse_metadata};
use crate::store::formats::rows::{Dim, Layout};

pub fn evidence_of(column: &Field) -> Result<Evidence> {
    let (dtype, dims) = stored_type(column)?;
    let mut layout = Layout {
        name: column.name().clone(),
        // What NumPy gives an empty list.
        dtype: dtype.unwrap_or(DType::F64),
        dims,
    };
    let extension = column.extension_type_name().unwrap_or_default();
    if extension == "arrow.fixed_shape_tensor" {
        layout.dims = tensor_dims(column, &layout.dims)?;
    }
    if let Some(text) = column.metadata().get(METADATA_KEY) {
        restore_dtype(&mut layout, &parse_metadata(text)?);
    }
    let mut evidence = Evidence {
        is_typed: dtype.is_some(),
        ..Evidence::new(layout)
    };
    // Hugging Face's `Array2D` to `Array5D` are plain lists, with their shape in the metadata.
    if extension.starts_with("datasets.features.features.Array") {
        let text = column.extension_type_metadata().unwrap_or_default();
        let (shape, _): (Vec<Option<usize>>, IgnoredAny) =
            serde_json::from_str(text).context("its array type is unreadable")?;
        for (lengths, len) in evidence.lengths.iter_mut().zip(shape) {
            *lengths = len.map_or(*lengths, Lengths::All);
        }
    }
    Ok(evidence)
}

pub fn without_dictionary(data_type: &DataType) -> &DataType {
    match data_type {
        DataType::Dictionary(_, values) => values,
        plain => plain,
    }
}

/// There is no dtype where the writer saw no element.
fn stored_type(column: &Field) -> Result<(Option<DType>, Vec<Dim>)> {
    let (mut data_type, mut dims) = (without_dictionary(column.data_type()), Vec::new());
    if data_type.is_binary() {
        return Ok((Some(DType::U8), vec![Dim::Varying]));
    }
    loop {
        let (dim, inner) = match data_type {
            DataType::FixedSizeList(inner, len) => (Dim::Fixed(usize::try_from(*len)?), inner),
            DataType::List(inner) | DataType::LargeList(inner) => (Dim::Varying, inner),
            _ => break,
        };
        dims.push(dim);
        data_type = without_dictionary(inner.data_type());
    }
    match SHARED.iter().find(|(_, theirs)| theirs == data_type) {
        Some(&(dtype, _)) => Ok((Some(dtype), dims)),
        None if data_type.is_null() => Ok((None, dims)),
        None if data_type.is_string() => bail!("it holds text, which cannot be a tensor"),
        None if data_type.is_binary() => bail!("it holds lists of bytes, which cannot be a tensor"),
        None => bail!("it holds {data_type}, which cannot be a tensor"),
    }
}

/// The dimensions of Arrow's own tensor type, which is stored as a flat list.
fn tensor_dims(column: &Field, stored: &[Dim]) -> Result<Vec<Dim>> {
    #[derive(Deserialize)]
    struct Tensor {
        shape: Vec<usize>,
        permutation: Option<Vec<usize>>,
    }
    let text = column.extension_type_metadata().unwrap_or_default();
    let Tensor { shape, permutation } =
        serde_json::from_str(text).context("its tensor type is unreadable")?;
    ensure!(
        permutation.is_none_or(|order| order.is_sorted()),
        "its tensors are not row-major; make the array contiguous before saving it"
    );
    ensure!(
        DType::U8
            .tensor_size(&shape)
            .is_some_and(|len| stored == [Dim::Fixed(len)]),
        "its tensors of shape {shape:?} are not stored as lists of that many elements"
    );
    Ok(shape.into_iter().map(Dim::Fixed).collect())
}

/// Undoes an export's stand-in, unless the column was given another type since.
fn restore_dtype(layout: &mut Layout, marker: &Marker) {
    if let Some(dtype) = dtype_named(&marker.dtype)
        && let Some((exported, added)) = stand_in(dtype)
        && exported == layout.dtype
        && added.is_none_or(|len| {
            layout
                .dims
                .pop_if(|last| *last == Dim::Fixed(len))
                .is_some()
        })
    {
        layout.dtype = dtype;
    }
}
