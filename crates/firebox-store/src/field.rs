use std::borrow::Cow;
use std::fmt;

use crate::error::display_name;
use crate::{DType, Error, Result, display_key};

/// The name of the field that holds plain bytes, or a tensor that has no name of its own.
pub const DEFAULT_FIELD: &str = "data";
/// The most bytes in a key.
pub const MAX_KEY_LEN: usize = 65_535;
/// The most bytes in a field's name.
pub const MAX_NAME_LEN: usize = 255;
/// The most dimensions in a tensor.
pub const MAX_RANK: usize = 64;
/// The most fields in a record.
pub const MAX_FIELDS: usize = 1024;
/// The most bytes in a record's tensors together.
pub const MAX_RECORD_BYTES: u64 = 16 << 30;
/// The most bytes that one call may write, with keys and headers.
pub(crate) const MAX_BATCH_BYTES: u64 = 32 << 30;

/// One named tensor of a record, borrowed. Its bytes are little-endian and row-major.
#[derive(Clone, PartialEq, Eq)]
pub struct Field<'a> {
    name: &'a str,
    dtype: DType,
    shape: Cow<'a, [usize]>,
    data: &'a [u8],
}

impl<'a> Field<'a> {
    /// A tensor. The put that takes it checks that `data` has the size of `dtype` and `shape`.
    pub fn new(
        name: &'a str,
        dtype: DType,
        shape: impl Into<Cow<'a, [usize]>>,
        data: &'a [u8],
    ) -> Self {
        Self {
            name,
            dtype,
            shape: shape.into(),
            data,
        }
    }

    /// Plain bytes: a `u8` vector named [`DEFAULT_FIELD`].
    pub fn bytes(data: &'a [u8]) -> Self {
        Self::new(DEFAULT_FIELD, DType::U8, vec![data.len()], data)
    }

    /// The name, which is unique in its record.
    pub fn name(&self) -> &'a str {
        self.name
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The dimensions; a scalar has none.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The elements. In a [`Record`](crate::Record) they are aligned for every dtype.
    pub fn data(&self) -> &'a [u8] {
        self.data
    }

    /// Checks that this is a batch of `rows` rows, as [`Self::row`] needs.
    pub(crate) fn check_rows(&self, rows: usize) -> Result<()> {
        if self.shape.first() != Some(&rows) {
            return Err(Error::invalid(format!(
                "field `{}` has shape {:?}, but its first dimension must be the number of keys, {rows}",
                display_name(self.name),
                self.shape
            )));
        }
        self.check_size(format_args!("the batch"))
    }

    pub(crate) fn row(&self, row: usize) -> Field<'_> {
        let len = self.data.len() / self.shape[0];
        let data = &self.data[row * len..][..len];
        Field::new(self.name, self.dtype, &self.shape[1..], data)
    }

    fn check_size(&self, owner: fmt::Arguments<'_>) -> Result<()> {
        let size = self.dtype.tensor_size(&self.shape);
        if size == Some(self.data.len()) {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "field `{}` of {owner} has {} bytes, but {} {:?} takes {}",
            display_name(self.name),
            self.data.len(),
            self.dtype,
            self.shape,
            size.map_or("more than memory holds".to_owned(), |size| size.to_string()),
        )))
    }
}

impl fmt::Debug for Field<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}: {} {:?}",
            display_name(self.name),
            self.dtype,
            self.shape
        )
    }
}

pub(crate) fn check_limit(what: fmt::Arguments<'_>, found: u64, limit: u64) -> Result<()> {
    if found <= limit {
        return Ok(());
    }
    let what = what.to_string();
    Err(Error::Limit { what, found, limit })
}

pub(crate) fn check_key(key: &[u8]) -> Result<()> {
    if key.is_empty() {
        return Err(Error::invalid("a key must not be empty"));
    }
    let what = format_args!("the length of a key");
    check_limit(what, key.len() as u64, MAX_KEY_LEN as u64)
}

/// Checks a record against the format's rules, without reading its tensors.
pub(crate) fn check_record(key: &[u8], fields: &[Field<'_>]) -> Result<()> {
    check_key(key)?;
    let key = display_key(key);
    if fields.is_empty() {
        return Err(Error::invalid(format!("record `{key}` has no field")));
    }
    let what = format_args!("the number of fields of record `{key}`");
    check_limit(what, fields.len() as u64, MAX_FIELDS as u64)?;

    let mut bytes = 0u64;
    for (position, field) in fields.iter().enumerate() {
        let name = display_name(field.name);
        let what = format_args!("the length of a field's name in record `{key}`");
        check_limit(what, field.name.len() as u64, MAX_NAME_LEN as u64)?;
        let what = format_args!("the rank of field `{name}` of record `{key}`");
        check_limit(what, field.shape.len() as u64, MAX_RANK as u64)?;
        if fields[..position]
            .iter()
            .any(|other| other.name == field.name)
        {
            return Err(Error::invalid(format!(
                "record `{key}` has two fields named `{name}`"
            )));
        }
        field.check_size(format_args!("record `{key}`"))?;
        bytes = bytes.saturating_add(field.data.len() as u64);
    }
    let what = format_args!("the size in bytes of record `{key}`");
    check_limit(what, bytes, MAX_RECORD_BYTES)
}
