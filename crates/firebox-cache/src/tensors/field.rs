//! One tensor of an output type: what its rows must be, and how they are read.

use std::ops::Range;
use std::sync::Arc;

use burn::tensor::DType;
use burn::tensor::kind::Kind;

use super::buffers::Buffers;
use super::row::{RowView, is_same_type};
use crate::{Error, Result};

/// Where a row's padding is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Side {
    Left,
    Right,
}

impl Side {
    /// The first step of a row of `length` in a batch of `steps`.
    pub fn start(self, length: usize, steps: usize) -> usize {
        match self {
            Self::Left => steps.saturating_sub(length),
            Self::Right => 0,
        }
    }

    /// The steps that a row of `length` takes in a batch of `steps`.
    pub fn steps(self, length: usize, steps: usize) -> Range<usize> {
        let start = self.start(length, steps);
        start..start + length
    }
}

/// How the rows of one field make a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    /// All of one shape, in one tensor.
    Stacked,
    /// Varying in their first dimension, padded with zeros into one tensor.
    Padded(Side),
    /// Of any shapes, a tensor each.
    Separate,
}

/// Why a row of a batch does not go with the first.
pub(crate) struct Misfit {
    pub row: usize,
    pub reason: String,
}

#[derive(Clone, Debug)]
pub(crate) struct Field {
    /// Empty for an output that is one tensor.
    pub name: String,
    pub kind: Kind,
    pub row_rank: usize,
    pub form: Form,
    /// Gives floats in the device's default type, and not in the stored one.
    pub default_float: bool,
    /// The lengths that a padded batch is rounded up to.
    pub padded_lengths: Arc<[usize]>,
    pub buffers: Buffers,
}

impl Field {
    /// The name in a record.
    pub fn stored_name(&self) -> &str {
        if self.name.is_empty() {
            firebox_store::DEFAULT_FIELD
        } else {
            &self.name
        }
    }

    /// Whether each row has a length of its own, which is its first dimension.
    pub fn has_lengths(&self) -> bool {
        self.form != Form::Stacked
    }

    /// The steps of a padded batch whose rows have these lengths.
    pub fn steps(&self, lengths: &[usize]) -> usize {
        let longest = lengths.iter().copied().max().unwrap_or(0);
        let enough = self.padded_lengths.iter().filter(|&&size| size >= longest);
        enough.copied().min().unwrap_or(longest)
    }

    /// Says why `row` cannot be a row of this field, if it cannot.
    pub fn check(&self, row: &RowView<'_>) -> Result<(), String> {
        if kind_of(row.dtype) == self.kind && row.shape.len() == self.row_rank {
            return Ok(());
        }
        Err(format!(
            "field {:?} should have {} rows of rank {}, and is {row}",
            self.stored_name(),
            self.kind.as_str(),
            self.row_rank
        ))
    }

    /// Says why two checked rows of this field cannot share a batch, if they cannot.
    pub fn check_pair(&self, first: &RowView<'_>, row: &RowView<'_>) -> Result<(), String> {
        let fixed_from = match self.form {
            Form::Stacked => 0,
            Form::Padded(_) => 1,
            Form::Separate => return Ok(()),
        };
        let same_shape = first.shape.as_slice()[fixed_from..] == row.shape.as_slice()[fixed_from..];
        if same_shape && is_same_type(first.dtype, row.dtype) {
            return Ok(());
        }
        let hint = if same_shape {
            ""
        } else {
            "; for shapes that vary, use `Padded` or `Vec<Tensor>`"
        };
        Err(format!(
            "field {:?} is {row}, and {first} in another record{hint}",
            self.stored_name()
        ))
    }
}

/// Makes each field read the stored one of the name at its position.
pub(crate) fn rename(mut fields: Vec<Field>, names: &[&str]) -> Result<Vec<Field>> {
    let refuse = |reason| Err(Error::invalid("field names", reason));
    if names.len() != fields.len() {
        let tensors = fields.len();
        return refuse(format!("{names:?} were given for {tensors} tensors"));
    }
    for (index, (field, &name)) in fields.iter_mut().zip(names).enumerate() {
        if name.is_empty() || names[..index].contains(&name) {
            return refuse(format!("{name:?} is empty or repeated"));
        }
        field.name = name.to_owned();
    }
    Ok(fields)
}

pub(crate) fn kind_of(dtype: DType) -> Kind {
    if dtype.is_bool() {
        Kind::Bool
    } else if dtype.is_int() || dtype.is_uint() {
        Kind::Int
    } else {
        Kind::Float
    }
}

/// The named tensors that an [`Output`](super::Output) type consists of, in order.
#[derive(Clone, Debug)]
pub struct Layout {
    pub(super) fields: Vec<Field>,
    pub(super) path: Vec<&'static str>,
}

impl Layout {
    pub(crate) fn tensor(&mut self, kind: Kind, row_rank: usize, form: Form) {
        self.fields.push(Field {
            name: self.path.join("."),
            kind,
            row_rank,
            form,
            default_float: false,
            padded_lengths: Default::default(),
            buffers: Default::default(),
        });
    }
}
