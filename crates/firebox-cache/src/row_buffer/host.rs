//! One field's rows for a backend that computes in host memory.
//!
//! They lie end to end in one buffer, and a batch is copied from there straight into its tensor's.
//! That spares the index tensor of a `select`, and ndarray's slow way of running one.

use burn::tensor::TensorData;
use firebox_backend::{Isa, Vectors, prefer_huge, vectorize};

use crate::tensors::{Column, Field, Form, Misfit, Outline, RowView};

/// While a row is copied, this much of a later one is fetched. The processor finds the rest itself.
const PREFETCHED_BYTES: usize = 4096;
const ROWS_AHEAD: usize = 2;
const CACHE_LINE: usize = 64;

/// Rows that follow each other, and have one type and shape.
struct Run {
    first_row: usize,
    first_byte: usize,
    outline: Outline,
}

impl Run {
    fn row_bytes(&self) -> usize {
        self.outline.shape.num_elements() * self.outline.dtype.size()
    }

    fn start_of(&self, row: usize) -> usize {
        self.first_byte + (row - self.first_row) * self.row_bytes()
    }
}

#[derive(Default)]
pub(super) struct HostColumn {
    bytes: Vec<u8>,
    runs: Vec<Run>,
    len: usize,
}

impl HostColumn {
    /// Returns false if there is no room for `ahead` more bytes.
    pub fn add(&mut self, column: &Column, ahead: usize) -> bool {
        let needed = column.bytes();
        let mut has_room = true;
        if self.bytes.capacity() - self.bytes.len() < needed {
            has_room = self.bytes.try_reserve_exact(needed + ahead).is_ok();
            prefer_huge(&mut self.bytes);
        }
        match column {
            Column::Stacked(data) => self.push(&column.row(0), column.len(), data.as_bytes()),
            _ => column.rows().for_each(|row| self.push(&row, 1, row.bytes)),
        }
        has_room
    }

    fn push(&mut self, like: &RowView<'_>, rows: usize, bytes: &[u8]) {
        if !self
            .runs
            .last()
            .is_some_and(|run| run.outline.is_like(like))
        {
            self.runs.push(Run {
                first_row: self.len,
                first_byte: self.bytes.len(),
                outline: like.outline(),
            });
        }
        self.bytes.extend_from_slice(bytes);
        self.len += rows;
    }

    pub fn truncate(&mut self, len: usize) {
        while self.runs.pop_if(|run| run.first_row >= len).is_some() {}
        let end = self.runs.last().map_or(0, |run| run.start_of(len));
        self.bytes.truncate(end);
        self.len = len;
    }

    pub fn take_all(
        columns: &[Self],
        fields: &[Field],
        rows: &[usize],
    ) -> Result<Vec<Column>, Misfit> {
        let pairs = columns.iter().zip(fields);
        pairs
            .map(|(column, field)| column.take(field, rows))
            .collect()
    }

    fn take(&self, field: &Field, rows: &[usize]) -> Result<Column, Misfit> {
        let ([run], Form::Stacked) = (self.runs.as_slice(), field.form) else {
            let views: Vec<_> = rows.iter().map(|&row| self.view(row)).collect();
            return Column::collect(field, &views);
        };
        let (Outline { dtype, shape, .. }, size) = (&run.outline, run.row_bytes());
        let mut bytes = (field.buffers).lend(*dtype, rows.len() * shape.num_elements());
        let values = |row: usize| &self.bytes[row * size..][..size];
        vectorize!(Vectors::current(), |isa| {
            for (position, target) in bytes.chunks_exact_mut(size.max(1)).enumerate() {
                if let Some(&later) = rows.get(position + ROWS_AHEAD) {
                    for line in values(later)[..size.min(PREFETCHED_BYTES)].chunks(CACHE_LINE) {
                        isa.prefetch(line.as_ptr().cast());
                    }
                }
                target.copy_from_slice(values(rows[position]));
            }
        });
        let shape = [&[rows.len()], shape.as_slice()].concat();
        Ok(Column::Stacked(TensorData::from_bytes(
            bytes, shape, *dtype,
        )))
    }

    fn view(&self, row: usize) -> RowView<'_> {
        let run = &self.runs[self.runs.partition_point(|run| run.first_row <= row) - 1];
        RowView {
            bytes: &self.bytes[run.start_of(row)..][..run.row_bytes()],
            ..run.outline.clone()
        }
    }
}
