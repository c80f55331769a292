//! One field of one row, as untyped bytes.

use std::fmt;

use burn::tensor::{BoolStore, DType, Shape, TensorData};
use firebox_store as store;

use super::buffers::zeroed;
use crate::{Error, Result};

/// Where several stored types read as one of Burn's, the first is the one that is written.
const DTYPES: [(DType, store::DType); 15] = [
    (DType::F32, store::DType::F32),
    (DType::F16, store::DType::F16),
    (DType::BF16, store::DType::BF16),
    (DType::F64, store::DType::F64),
    (DType::I64, store::DType::I64),
    (DType::I32, store::DType::I32),
    (DType::I16, store::DType::I16),
    (DType::I8, store::DType::I8),
    (DType::U64, store::DType::U64),
    (DType::U32, store::DType::U32),
    (DType::U16, store::DType::U16),
    (DType::U8, store::DType::U8),
    (DType::Bool(BoolStore::U8), store::DType::Bool),
    (DType::Bool(BoolStore::U32), store::DType::Bool32),
    (DType::F32, store::DType::Flex32),
];

pub(crate) fn stored_dtype(dtype: DType) -> Result<store::DType> {
    let found = DTYPES.iter().find(|(known, _)| *known == dtype);
    let unsupported = || Error::Unsupported(format!("the store has no {}", dtype.name()));
    found.map(|&(_, stored)| stored).ok_or_else(unsupported)
}

pub(crate) fn burn_dtype(stored: store::DType) -> Option<DType> {
    let found = DTYPES.iter().find(|(_, known)| *known == stored);
    found.map(|&(dtype, _)| dtype)
}

/// One field of one row.
#[derive(Clone)]
pub(crate) struct RowView<'a> {
    pub dtype: DType,
    pub shape: Shape,
    pub bytes: &'a [u8],
}

/// A row's type and shape, for the checks that look at nothing else. It has no bytes.
pub(crate) type Outline = RowView<'static>;

impl RowView<'_> {
    pub fn to_data(&self) -> TensorData {
        let mut bytes = zeroed(self.dtype, self.shape.num_elements());
        bytes.copy_from_slice(self.bytes);
        TensorData::from_bytes(bytes, self.shape.clone(), self.dtype)
    }

    pub fn outline(&self) -> Outline {
        outline(self.dtype, self.shape.clone())
    }

    pub fn is_like(&self, other: &RowView<'_>) -> bool {
        self.dtype == other.dtype && self.shape == other.shape
    }

    /// Whether the row holds a NaN or +∞.
    pub fn is_non_finite(&self) -> bool {
        let scan = |dtype| firebox_cache_policy::is_non_finite(dtype, self.bytes);
        stored_dtype(self.dtype).is_ok_and(scan)
    }
}

pub(crate) fn outline(dtype: DType, shape: impl Into<Shape>) -> Outline {
    RowView {
        dtype,
        shape: shape.into(),
        bytes: &[],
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
