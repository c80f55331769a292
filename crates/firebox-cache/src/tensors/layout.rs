use burn::tensor::DType;
use burn::tensor::kind::Kind;

use super::{Output, RowView, is_same_type};

/// How the rows of one field make a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    /// All of one shape, in one tensor.
    Stacked,
    /// Varying in their first dimension, padded with zeros into one tensor.
    Padded,
    /// Of any shapes, a tensor each.
    Separate,
}

/// One tensor of an output type.
#[derive(Clone, Debug)]
pub(crate) struct Field {
    /// Empty for an output that is one tensor.
    pub name: String,
    pub kind: Kind,
    pub row_rank: usize,
    pub form: Form,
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
            Form::Padded => 1,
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

pub(crate) fn kind_of(dtype: DType) -> Kind {
    if dtype.is_bool() {
        Kind::Bool
    } else if dtype.is_int() || dtype.is_uint() {
        Kind::Int
    } else {
        Kind::Float
    }
}

/// The named tensors that an [`Output`] type consists of, in order.
#[derive(Clone, Debug)]
pub struct Layout {
    pub(crate) fields: Vec<Field>,
    path: Vec<&'static str>,
}

impl Layout {
    pub(crate) fn of<O: Output>() -> Self {
        let mut layout = Self {
            fields: Vec::new(),
            path: Vec::new(),
        };
        O::describe(&mut layout);
        layout
    }

    /// Adds a part of type `O` under `name`. The getter is never called: it only names the type.
    pub fn part<S, O: Output>(&mut self, name: &'static str, _getter: fn(&S) -> &O) {
        self.path.push(name);
        O::describe(self);
        self.path.pop();
    }

    pub(crate) fn tensor(&mut self, kind: Kind, row_rank: usize, form: Form) {
        let name = self.path.join(".");
        self.fields.push(Field {
            name,
            kind,
            row_rank,
            form,
        });
    }
}
