//! Files whose rows follow one another.

use anyhow::{Context, Result, ensure};
use firebox_store::Field;

use super::inputs::is_sorted_as_text;
use super::part::Part;
use crate::store::formats::evidence::Evidence;
use crate::store::formats::rows::{Cells, Chunks};

/// The files without a field's name before them, or those with one name.
pub struct Series<'a> {
    pub name: Option<&'a str>,
    /// Those that have rows.
    pub parts: Vec<Part<'a>>,
    /// What all of them show.
    pub fields: Vec<Evidence>,
}

impl<'a> Series<'a> {
    pub fn new(name: Option<&'a str>) -> Self {
        Self {
            name,
            parts: Vec::new(),
            fields: Vec::new(),
        }
    }

    /// The name of one of its fields.
    pub fn label(&self) -> &str {
        let first = self.fields.first().map(|field| &*field.layout.name);
        first.or(self.name).unwrap_or("the file without a name")
    }

    pub fn rows(&self) -> u64 {
        let each = self.parts.iter().map(|part| part.rows);
        each.fold(0, u64::saturating_add)
    }

    pub fn push(&mut self, part: Part<'a>) -> Result<()> {
        if part.rows == 0 {
            return Ok(());
        }
        if self.parts.is_empty() {
            self.fields.clone_from(&part.fields);
        }
        let (known, this) = (&self.fields, &part.fields);
        let agrees = |field: &Evidence| known.iter().any(|other| other.agrees_with(field));
        let shown = |fields: &[Evidence]| {
            Vec::from_iter(fields.iter().map(|field| field.layout.to_string())).join(", ")
        };
        ensure!(
            known.len() == this.len() && this.iter().all(agrees),
            "its rows are ({}) and those of {} are ({}), but --rows puts files one after another; \
             to make each a field, name them, as in `emb=a.npy label=b.npy`",
            shown(this),
            self.parts[0].path.display(),
            shown(known)
        );
        self.fields
            .iter_mut()
            .for_each(|field| field.learn_from(this));
        self.parts.push(part);
        Ok(())
    }

    /// Tells each part what the others show and, where they do not, what a stored record does.
    pub fn complete(&mut self, stored: &[Evidence]) {
        let open = self.fields.iter_mut().filter(|field| !field.is_complete());
        open.for_each(|field| field.learn_from(stored));
        let fields = self.parts.iter_mut().flat_map(|part| &mut part.fields);
        fields.for_each(|field| field.learn_from(&self.fields));
    }

    /// Names a row of the series by its file.
    pub fn describe_row(&self, mut row: u64) -> String {
        let mut parts = &self.parts[..];
        while parts.len() > 1 && row >= parts[0].rows {
            row -= parts[0].rows;
            parts = &parts[1..];
        }
        format!("row {row} of {}", parts[0].path.display())
    }

    /// Refuses an order of files that a shell has made of their numbers.
    pub fn check_order(&self) -> Result<()> {
        for [a, b] in self.parts.array_windows() {
            ensure!(
                !is_sorted_as_text(a.path, b.path),
                "{} comes before {}, as a shell sorts them, and the order decides which row gets which key; \
                 list the files in their order, or add --order numeric or --order given",
                a.path.display(),
                b.path.display()
            );
        }
        Ok(())
    }

    /// It must have a row.
    pub fn cursor(&self) -> Cursor<'_> {
        Cursor {
            parts: self.parts.iter(),
            part: &self.parts[0],
            chunks: Box::new(std::iter::empty()),
            cells: vec![Cells::default()],
            row: 0,
        }
    }
}

/// A place in a series, with one chunk in memory.
pub struct Cursor<'a> {
    parts: std::slice::Iter<'a, Part<'a>>,
    part: &'a Part<'a>,
    chunks: Chunks<'a>,
    cells: Vec<Cells>,
    row: usize,
}

impl Cursor<'_> {
    /// The rows that are ready, after reading a chunk if none is. Zero at the end.
    pub fn fill(&mut self) -> Result<usize> {
        while self.row == self.cells[0].rows() {
            // The last chunk goes before the next one comes.
            (self.cells, self.row) = (vec![Cells::default()], 0);
            let failed = |part: &Part| format!("cannot read {}", part.path.display());
            if let Some(cells) = self.chunks.next() {
                self.cells = cells.with_context(|| failed(self.part))?;
            } else if let Some(part) = self.parts.next() {
                (self.part, self.chunks) = (part, part.chunks().with_context(|| failed(part))?);
            } else {
                break;
            }
        }
        Ok(self.cells[0].rows() - self.row)
    }

    /// The fields of one of the rows that are ready.
    pub fn fields(&self, ahead: usize) -> impl Iterator<Item = Field<'_>> {
        let columns = self.cells.iter().zip(&self.part.fields);
        columns.map(move |(cells, field)| cells.field(&field.layout, self.row + ahead))
    }

    pub fn advance(&mut self, rows: usize) {
        self.row += rows;
    }
}
