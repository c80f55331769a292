//! Passes over the rows of a dense matrix on all cores.

use std::ops::Range;
use std::slice::ChunksMut;

use firebox_backend::{Buffer, Vectors, share, threads_for, vectorize};

use super::lanes::for_lanes;
use super::matrix::{even_size, ranges};

/// A split of rows into tasks. It depends on the shape alone, so that a sum over the tasks' partial
/// sums has the same bits on any number of threads.
#[derive(Clone, Copy)]
pub struct Chunks {
    rows: usize,
    columns: usize,
    rows_each: usize,
}

impl Chunks {
    /// For `len` elements in rows of `columns`.
    pub fn new(len: usize, columns: usize) -> Self {
        const ELEMENTS: usize = 1 << 14;
        /// Keeps the partial sums a small part of the whole.
        const LEAST_ROWS: usize = 16;

        let columns = columns.max(1);
        let rows = len / columns;
        let rows_each = even_size(rows, (ELEMENTS / columns).max(LEAST_ROWS), 1);
        Self {
            rows,
            columns,
            rows_each,
        }
    }

    pub fn ranges(self) -> impl ExactSizeIterator<Item = Range<usize>> {
        ranges(self.rows, self.rows_each)
    }

    /// Each task's part of a matrix.
    pub fn of(self, matrix: &mut [f32]) -> ChunksMut<'_, f32> {
        matrix.chunks_mut(self.rows_each * self.columns)
    }

    /// Each task's part of a value for each row.
    pub fn of_column<T>(self, column: &mut [T]) -> ChunksMut<'_, T> {
        column.chunks_mut(self.rows_each)
    }

    /// Calls `work` with each task's rows and its item of `parts`.
    pub fn share<T>(
        self,
        parts: impl Iterator<Item = T> + Send,
        work: impl Fn(Range<usize>, T) + Sync,
    ) {
        let threads = threads_for(self.rows * self.columns.max(8));
        share(threads, self.ranges().zip(parts), |(rows, part)| {
            work(rows, part);
        });
    }

    /// The same, where each task also adds to `width` zeros. Returns the sum over the tasks.
    pub fn sum<T>(
        self,
        vectors: Vectors,
        width: usize,
        parts: impl Iterator<Item = T> + Send,
        work: impl Fn(Range<usize>, T, &mut [f32]) + Sync,
    ) -> Buffer {
        // Whole cache lines, so that two threads never add to one.
        let stride = width.max(1).next_multiple_of(16);
        let mut partial = Buffer::new(self.ranges().len() * stride);
        let parts = parts.zip(partial.chunks_mut(stride));
        self.share(parts, |rows, (part, sums)| {
            sums.fill(0.0);
            work(rows, part, &mut sums[..width]);
        });
        let mut total = Buffer::zeroed(width);
        add_rows(vectors, &partial, stride, &mut total);
        total
    }
}

/// Adds the front of each row of `stride` floats to `sums`.
pub fn add_rows(vectors: Vectors, rows: &[f32], stride: usize, sums: &mut [f32]) {
    vectorize!(vectors, |isa| {
        for row in rows.chunks_exact(stride) {
            for_lanes!(isa, sums.len(), |at| at.add_to(sums, at.load(row)));
        }
    });
}

pub fn column_sums(vectors: Vectors, matrix: &[f32], columns: usize) -> Buffer {
    let chunks = Chunks::new(matrix.len(), columns);
    chunks.sum(vectors, columns, std::iter::repeat(()), |rows, (), sums| {
        let rows = &matrix[rows.start * columns..rows.end * columns];
        add_rows(vectors, rows, columns, sums);
    })
}

pub fn scale(vectors: Vectors, values: &mut [f32], factor: f32) {
    if factor == 1.0 {
        return;
    }
    let threads = threads_for(values.len() / 2);
    share(threads, values.chunks_mut(1 << 14), |values| {
        vectorize!(vectors, |isa| {
            for_lanes!(isa, values.len(), |at| at
                .store(values, at.load(values) * factor));
        });
    });
}
