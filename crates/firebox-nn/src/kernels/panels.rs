//! A right operand that is packed whole, for several products on one core.

use std::mem;

use firebox_backend::Vectors;

use super::copy::{pack, packed, packed_len};
use super::matrix::{Matrix, MatrixMut, ranges};
use super::tile::{Rows, Segment, Start, multiply, panel_width};

#[derive(Clone, Copy)]
pub struct Panels<'a> {
    pub vectors: Vectors,
    /// One panel after another.
    pub data: &'a [f32],
    pub rows: usize,
    pub columns: usize,
}

impl<'a> Panels<'a> {
    /// Takes the front of `room`, and leaves it the rest.
    pub fn pack(vectors: Vectors, source: Matrix, room: &mut &'a mut [f32]) -> Self {
        let (rows, columns) = (source.rows, source.columns);
        let data;
        (data, *room) = mem::take(room).split_at_mut(packed_len(vectors, rows, columns));
        let mut rest = &mut *data;
        for range in ranges(columns, panel_width(vectors)) {
            pack(vectors, source.columns(range), &mut rest);
        }
        Self {
            vectors,
            data,
            rows,
            columns,
        }
    }

    /// The panel whose first column is `left`.
    pub fn panel(&self, left: usize) -> Matrix<'a> {
        let columns = panel_width(self.vectors).min(self.columns - left);
        packed(
            self.vectors,
            &self.data[left * self.rows..],
            self.rows,
            columns,
        )
    }

    /// `left` times as many of the first rows and columns as it and `out` have columns.
    pub fn multiply(&self, left: Matrix, start: Start, out: MatrixMut) {
        let rows = out.rows();
        for ([_, column], mut out) in out.blocks(rows, panel_width(self.vectors)) {
            let right = self.panel(column).rows(0..left.columns);
            let start = start.skip_columns(column);
            multiply(
                self.vectors,
                &[Segment { left, right }],
                Rows::All,
                start,
                &mut out,
            );
        }
    }
}
