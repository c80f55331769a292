//! Strided views of a matrix. One that can be written splits into blocks for several threads.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;
use std::{iter, slice};

#[derive(Clone, Copy, Debug)]
pub struct Matrix<'a> {
    /// From the first element on.
    pub data: &'a [f32],
    pub rows: usize,
    pub columns: usize,
    pub row_stride: usize,
    pub column_stride: usize,
}

impl<'a> Matrix<'a> {
    /// Row-major, without gaps.
    pub fn new(data: &'a [f32], rows: usize, columns: usize) -> Self {
        Self {
            data: &data[..rows * columns],
            rows,
            columns,
            row_stride: columns,
            column_stride: 1,
        }
    }

    pub fn transposed(self) -> Self {
        Self {
            rows: self.columns,
            columns: self.rows,
            row_stride: self.column_stride,
            column_stride: self.row_stride,
            ..self
        }
    }

    pub fn rows(self, range: Range<usize>) -> Self {
        assert!(range.end <= self.rows);
        // An empty matrix may have no memory to point into.
        let data = self.data.get(range.start * self.row_stride..);
        Self {
            data: data.unwrap_or_default(),
            rows: range.len(),
            ..self
        }
    }

    pub fn columns(self, range: Range<usize>) -> Self {
        self.transposed().rows(range).transposed()
    }

    pub fn is_row_major(&self) -> bool {
        self.column_stride == 1 || self.columns <= 1
    }

    /// Only for a matrix that is row-major.
    #[inline(always)]
    pub fn row(&self, row: usize) -> &'a [f32] {
        &self.data[row * self.row_stride..][..self.columns]
    }
}

/// A row-major block that has its elements to itself, though not the gaps between its rows.
pub struct MatrixMut<'a> {
    first: *mut f32,
    rows: usize,
    columns: usize,
    stride: usize,
    borrow: PhantomData<&'a mut [f32]>,
}

// SAFETY: it is an exclusive borrow of floats, like `&mut [f32]`.
unsafe impl Send for MatrixMut<'_> {}

impl<'a> MatrixMut<'a> {
    pub fn new(data: &'a mut [f32], rows: usize, columns: usize) -> Self {
        assert!(
            rows.checked_mul(columns)
                .is_some_and(|len| len <= data.len())
        );
        Self {
            first: data.as_mut_ptr(),
            rows,
            columns,
            stride: columns,
            borrow: PhantomData,
        }
    }

    #[inline(always)]
    pub fn rows(&self) -> usize {
        self.rows
    }

    #[inline(always)]
    pub fn columns(&self) -> usize {
        self.columns
    }

    #[inline(always)]
    pub fn row(&mut self, row: usize) -> &mut [f32] {
        assert!(row < self.rows);
        if self.columns == 0 {
            return &mut [];
        }
        // SAFETY: the row lies in the slice that `new` took, and no other block has its elements.
        unsafe { slice::from_raw_parts_mut(self.first.add(row * self.stride), self.columns) }
    }

    /// A part, for as long as this is borrowed.
    pub fn block(&mut self, rows: Range<usize>, columns: Range<usize>) -> MatrixMut<'_> {
        // SAFETY: this block cannot be used while the part lives.
        unsafe { self.part(rows, columns) }
    }

    pub fn first_columns(self, columns: usize) -> Self {
        assert!(columns <= self.columns);
        Self { columns, ..self }
    }

    /// Blocks of at most this size, row by row, each with its first row and column.
    pub fn blocks(
        self,
        rows: usize,
        columns: usize,
    ) -> impl ExactSizeIterator<Item = ([usize; 2], Self)> + Send {
        let (rows, columns) = (rows.max(1), columns.max(1));
        let across = self.columns.div_ceil(columns);
        (0..self.rows.div_ceil(rows) * across).map(move |index| {
            let (top, left) = (index / across * rows, index % across * columns);
            let (bottom, right) = (self.rows.min(top + rows), self.columns.min(left + columns));
            // SAFETY: each index comes once, the blocks do not overlap, and the whole is consumed.
            ([top, left], unsafe { self.part(top..bottom, left..right) })
        })
    }

    /// # Safety
    /// Nothing else may use the part's elements while it lives.
    unsafe fn part<'b>(&self, rows: Range<usize>, columns: Range<usize>) -> MatrixMut<'b> {
        assert!(rows.end <= self.rows && columns.end <= self.columns);
        MatrixMut {
            first: (self.first).wrapping_add(rows.start * self.stride + columns.start),
            rows: rows.len(),
            columns: columns.len(),
            stride: self.stride,
            borrow: PhantomData,
        }
    }
}

/// Ranges of at most `size` that cover `0..len`.
pub fn ranges(len: usize, size: usize) -> impl ExactSizeIterator<Item = Range<usize>> + Clone {
    let size = size.max(1);
    (0..len).step_by(size).map(move |at| at..len.min(at + size))
}

/// The size of the fewest equal parts of at most about `most`, as a multiple of `unit`.
pub fn even_size(len: usize, most: usize, unit: usize) -> usize {
    let parts = len.div_ceil(most.max(1)).max(1);
    len.div_ceil(parts).max(1).next_multiple_of(unit)
}

/// The items if there are any, and else `None` for ever: for zipping an optional output's parts.
pub fn or_none<I: Iterator>(items: Option<I>) -> impl Iterator<Item = Option<I::Item>> {
    let items = items.into_iter().flatten().map(Some);
    items.chain(iter::repeat_with(|| None))
}
