//! A matrix times one vector. Each element is read once, so it is read as it lies, and not packed.

use firebox_backend::{Isa, Vectors, share, threads_for, vectorize};

use super::copy::dense;
use super::lanes::{Floats, for_lanes};
use super::matrix::{Matrix, even_size};

/// The rows or columns that are streamed side by side.
const AT_ONCE: usize = 4;

/// Adds `matrix × vector` to `out`.
pub fn add_product(vectors: Vectors, matrix: Matrix, vector: &[f32], out: &mut [f32]) {
    if matrix.columns == 0 {
        return;
    }
    if !matrix.is_row_major() && matrix.row_stride != 1 {
        let copy = dense(vectors, matrix);
        return add_product(
            vectors,
            Matrix::new(&copy, matrix.rows, matrix.columns),
            vector,
            out,
        );
    }
    let threads = threads_for(matrix.rows * matrix.columns / 4);
    let each = even_size(out.len(), out.len().div_ceil(threads).min(4096), 16);
    share(threads, out.chunks_mut(each).enumerate(), |(task, out)| {
        let part = matrix.rows(task * each..task * each + out.len());
        match matrix.is_row_major() {
            true => vectorize!(vectors, |isa| add_dots(isa, part, vector, out)),
            false => vectorize!(vectors, |isa| add_multiples(
                isa,
                part.transposed(),
                vector,
                out
            )),
        }
    });
}

/// Past the last row, that one again.
#[inline(always)]
fn rows_from<'a>(matrix: Matrix<'a>, first: usize) -> [&'a [f32]; AT_ONCE] {
    std::array::from_fn(|index| matrix.row((first + index).min(matrix.rows - 1)))
}

#[inline(always)]
fn add_dots<S: Isa>(isa: S, matrix: Matrix, vector: &[f32], out: &mut [f32]) {
    for (index, out) in out.chunks_mut(AT_ONCE).enumerate() {
        let (rows, mut sums) = (
            rows_from(matrix, index * AT_ONCE),
            [Floats::of(isa, 0.0); AT_ONCE],
        );
        for_lanes!(isa, matrix.columns, |at| {
            let factors = at.load(vector);
            for (sum, row) in sums.iter_mut().zip(rows) {
                *sum = at.load(row).mul_add(factors, *sum);
            }
        });
        for (out, sum) in out.iter_mut().zip(sums) {
            *out += sum.sum();
        }
    }
}

#[inline(always)]
fn add_multiples<S: Isa>(isa: S, matrix: Matrix, factors: &[f32], out: &mut [f32]) {
    let (groups, rest) = factors.as_chunks::<AT_ONCE>();
    for (index, factors) in groups.iter().enumerate() {
        add_rows(isa, rows_from(matrix, index * AT_ONCE), *factors, out);
    }
    for (index, &factor) in rest.iter().enumerate() {
        add_rows(
            isa,
            [matrix.row(groups.len() * AT_ONCE + index)],
            [factor],
            out,
        );
    }
}

#[inline(always)]
fn add_rows<S: Isa, const N: usize>(isa: S, rows: [&[f32]; N], factors: [f32; N], out: &mut [f32]) {
    for_lanes!(isa, out.len(), |at| {
        let mut sum = at.load(out);
        for index in 0..N {
            sum = at.load(rows[index]).mul_add(sum.splat(factors[index]), sum);
        }
        at.store(out, sum);
    });
}
