//! The records of a batch, one by one: for views, for padding, and for a cache that mends its misses.

use firebox_store::{Error, Field, Lookup, display_key};
use pyo3::exceptions::{PyIndexError, PyValueError};
use pyo3::prelude::*;

use crate::buffer::{Buffer, View};
use crate::errors::{missing, raise};
use crate::gather::{choose, no_keys};
use crate::keys::Keys;
use crate::tensor::{Tensor, name_of};

/// A field's name, dtype and shape.
type Described<'a> = (&'a str, &'static str, Vec<usize>);

fn describe(field: Field<'_>) -> Described<'_> {
    (field.name(), name_of(field.dtype()), field.shape().to_vec())
}

enum Row {
    Stored(Lookup),
    Given(Vec<Tensor>),
}

#[pyclass(module = "firebox._native")]
pub struct Rows {
    keys: Py<Keys>,
    rows: Vec<Row>,
}

impl Rows {
    pub fn new(keys: Py<Keys>, lookups: Vec<Lookup>) -> Self {
        let rows = lookups.into_iter().map(Row::Stored).collect();
        Self { keys, rows }
    }

    /// What the store had for each row that was not replaced.
    pub fn lookups(&self) -> impl Iterator<Item = &Lookup> {
        self.rows.iter().map(|row| match row {
            Row::Stored(lookup) => lookup,
            Row::Given(_) => &Lookup::Missing,
        })
    }

    fn key(&self, row: usize) -> &[u8] {
        self.keys.get().get(row)
    }

    fn check_row(&self, row: usize) -> PyResult<()> {
        let is_there = row < self.rows.len();
        is_there
            .then_some(())
            .ok_or_else(|| PyIndexError::new_err(row))
    }

    /// The fields of a row, or why it has none.
    fn fields(&self, row: usize) -> PyResult<Vec<Field<'_>>> {
        self.check_row(row)?;
        match &self.rows[row] {
            Row::Given(tensors) => Ok(crate::tensor::fields(tensors)),
            Row::Stored(Lookup::Found(record)) => Ok(record.fields().collect()),
            Row::Stored(Lookup::Damaged(damage)) => Err(raise(damage.clone())),
            Row::Stored(Lookup::Missing) => {
                let is_missing = |row: &&Row| matches!(row, Row::Stored(Lookup::Missing));
                let all = self.rows.iter().filter(is_missing).count();
                Err(missing(self.key(row), all - 1))
            }
        }
    }

    fn field(&self, row: usize, name: &str) -> PyResult<Field<'_>> {
        let found = self.fields(row)?.into_iter().find(|f| f.name() == name);
        found.ok_or_else(|| {
            let key = display_key(self.key(row));
            PyValueError::new_err(format!("record `{key}` has no field `{name}`"))
        })
    }

    /// Copies each row's field to the start of its slot, or to its end. `shape` is that of a slot.
    fn copy_field(&self, wanted: &Field<'_>, out: &mut [u8], how: Fit) -> PyResult<()> {
        let (dtype, shape) = (wanted.dtype(), wanted.shape());
        let slot_len = dtype.tensor_size(shape).unwrap_or(usize::MAX);
        if slot_len.checked_mul(self.rows.len()) != Some(out.len()) {
            return Err(PyValueError::new_err("the array has not one row a key"));
        }
        for row in 0..self.rows.len() {
            let field = self.field(row, wanted.name())?;
            let fits = match (how, field.shape(), shape) {
                (Fit::Start | Fit::End, [length, rest @ ..], [room, wanted @ ..]) => {
                    length <= room && rest == wanted
                }
                (_, found, _) => found == shape,
            };
            let bytes = field.data();
            if !fits || field.dtype() != dtype || bytes.len() > slot_len {
                return Err(raise(Error::Mismatch {
                    key: self.key(row).to_vec(),
                    field: field.name().to_owned(),
                    expected: format!("{dtype} {shape:?}"),
                    found: format!("{} {:?}", field.dtype(), field.shape()),
                }));
            }
            let skipped = if how == Fit::End {
                slot_len - bytes.len()
            } else {
                0
            };
            out[row * slot_len + skipped..][..bytes.len()].copy_from_slice(bytes);
        }
        Ok(())
    }
}

/// Where a row goes in a slot.
#[derive(Clone, Copy, PartialEq)]
enum Fit {
    Exact,
    Start,
    End,
}

#[pymethods]
impl Rows {
    /// The name, dtype and row shape of each field that a gather of these rows would read.
    fn layout(&self, names: Option<Vec<String>>) -> PyResult<Vec<Described<'_>>> {
        if self.rows.is_empty() {
            return Err(no_keys());
        }
        let fields = choose(self.key(0), self.fields(0)?, names.as_deref())?;
        Ok(fields.into_iter().map(describe).collect())
    }

    /// Each field of a stored record, with its bytes.
    fn views(&self, row: usize) -> PyResult<Vec<(Described<'_>, View)>> {
        let fields = self.fields(row)?.into_iter().map(describe);
        let Row::Stored(Lookup::Found(record)) = &self.rows[row] else {
            return Ok(Vec::new());
        };
        let view = |field| View {
            record: record.clone(),
            field,
        };
        Ok(fields.zip((0..).map(view)).collect())
    }

    /// Makes these tensors the row, here and not in the store.
    fn replace(&mut self, row: usize, tensors: Vec<Tensor>) -> PyResult<()> {
        self.check_row(row)?;
        self.rows[row] = Row::Given(tensors);
        Ok(())
    }

    /// The first dimension of a field in each row.
    fn lengths(&self, name: &str) -> PyResult<Vec<usize>> {
        let length = |row| {
            let length = self.field(row, name)?.shape().first().copied();
            length.ok_or_else(|| {
                PyValueError::new_err(format!("field `{name}` is a scalar, and cannot be padded"))
            })
        };
        (0..self.rows.len()).map(length).collect()
    }

    /// Fills a column. With a `padding` side, rows may be shorter than its shape says, and the rest
    /// of their slots is left as it is.
    fn copy(&self, py: Python<'_>, mut column: Tensor, padding: Option<&str>) -> PyResult<()> {
        let how = match padding {
            None => Fit::Exact,
            Some("left") => Fit::End,
            Some(_) => Fit::Start,
        };
        let wanted = Field::new(&column.name, column.dtype, &column.shape, &[]);
        let out = Buffer::to_fill([&mut column.buffer].into_iter())?.remove(0);
        py.detach(|| self.copy_field(&wanted, out, how))
    }
}
