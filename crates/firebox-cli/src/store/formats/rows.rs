//! Rows on their way between a file and a store, a chunk at a time.

use std::fmt;

use anyhow::{Result, bail};
use firebox_store::{DType, Field, display_key};

/// About what a chunk takes in memory.
pub const CHUNK_BYTES: usize = 8 << 20;
/// About what a record, and each of its fields, takes in memory beside the tensors.
const OVERHEAD_BYTES: usize = 128;

/// The memory that a row of so many fields, with so many bytes in all, takes on its way.
pub fn row_cost(bytes: usize, fields: usize) -> usize {
    bytes.saturating_add((fields + 1) * OVERHEAD_BYTES)
}

pub fn rows_per_chunk(row_bytes: usize, fields: usize) -> usize {
    (CHUNK_BYTES / row_cost(row_bytes, fields)).max(1)
}

/// The names after `--columns`. Without any, every column is taken.
#[derive(Clone, Copy, Default)]
pub struct Choice<'a>(pub &'a [String]);

impl Choice<'_> {
    pub fn names(self, name: &str) -> bool {
        self.0.iter().any(|chosen| chosen == name)
    }

    pub fn takes(self, name: &str) -> bool {
        self.0.is_empty() || self.names(name)
    }

    /// Checks that each chosen name is among those that there are.
    pub fn check<'a>(self, found: impl IntoIterator<Item = &'a str>) -> Result<()> {
        const MOST_SHOWN: usize = 20;
        let found = Vec::from_iter(found);
        if let Some(name) = self.0.iter().find(|name| !found.contains(&name.as_str())) {
            let shown = found[..found.len().min(MOST_SHOWN)].join("`, `");
            let more = if found.len() > MOST_SHOWN {
                " and more"
            } else {
                ""
            };
            bail!("it has no `{name}`, only `{shown}`{more}");
        }
        Ok(())
    }
}

/// What all the rows of one field have in common.
#[derive(Clone)]
pub struct Layout {
    pub name: String,
    pub dtype: DType,
    pub dims: Vec<Dim>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Dim {
    Fixed(usize),
    Varying,
}

impl Layout {
    pub fn fixed(name: &str, dtype: DType, shape: &[usize]) -> Self {
        Self {
            name: name.to_owned(),
            dtype,
            dims: shape.iter().copied().map(Dim::Fixed).collect(),
        }
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dims = self.dims.iter().map(|dim| match dim {
            Dim::Fixed(len) => len.to_string(),
            Dim::Varying => "?".to_owned(),
        });
        let name = display_key(self.name.as_bytes());
        write!(
            f,
            "{name}: {} [{}]",
            self.dtype,
            Vec::from_iter(dims).join(", ")
        )
    }
}

/// The tensors of one field in some rows.
#[derive(Default)]
pub struct Cells {
    /// Each row's dimensions, one after another.
    pub shapes: Vec<usize>,
    pub data: Vec<u8>,
    /// Where each row ends in `data`.
    ends: Vec<usize>,
}

impl Cells {
    /// Rows of one shape.
    pub fn stacked(rows: usize, shape: &[usize], data: Vec<u8>) -> Self {
        Self {
            shapes: shape.repeat(rows),
            ends: (1..=rows).map(|row| data.len() / rows * row).collect(),
            data,
        }
    }

    /// Makes a row of what was added to `shapes` and `data` since the last.
    pub fn end_row(&mut self) {
        self.ends.push(self.data.len());
    }

    pub fn rows(&self) -> usize {
        self.ends.len()
    }

    pub fn field<'a>(&'a self, layout: &'a Layout, row: usize) -> Field<'a> {
        let rank = layout.dims.len();
        let start = row.checked_sub(1).map_or(0, |before| self.ends[before]);
        let (shape, data) = (
            &self.shapes[row * rank..][..rank],
            &self.data[start..self.ends[row]],
        );
        Field::new(&layout.name, layout.dtype, shape, data)
    }
}

/// A file's rows in order: for each chunk, the cells of each field.
pub type Chunks<'a> = Box<dyn Iterator<Item = Result<Vec<Cells>>> + 'a>;
