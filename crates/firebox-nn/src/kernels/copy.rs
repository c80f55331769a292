//! Copies that change a layout: transposing, packing a panel, and making any tensor dense.

use firebox_backend::{Buffer, Isa, Vectors, share, threads_for, vectorize};

use super::lanes::{Lanes, for_lanes};
use super::matrix::{Matrix, MatrixMut, even_size};

/// Copies `source` into `out`, of the same size.
pub fn copy(vectors: Vectors, source: Matrix, out: &mut MatrixMut) {
    if source.rows == 0 || source.columns == 0 {
        return;
    }
    if source.is_row_major() {
        vectorize!(vectors, |isa| copy_rows(isa, source, out));
    } else if source.row_stride == 1 {
        vectorize!(vectors, |isa| transpose(isa, source.transposed(), out));
    } else {
        copy_elements(source, out);
    }
}

/// The same on all cores.
pub fn copy_shared(vectors: Vectors, source: Matrix, out: MatrixMut) {
    let threads = threads_for(source.rows * source.columns / 2);
    let columns = even_size(source.columns, 256, 16);
    let rows = even_size(source.rows, (1 << 15) / columns, 16);
    share(threads, out.blocks(rows, columns), |(corner, mut out)| {
        copy(vectors, part(source, corner, &out), &mut out);
    });
}

fn part<'a>(source: Matrix<'a>, [top, left]: [usize; 2], like: &MatrixMut) -> Matrix<'a> {
    let rows = source.rows(top..top + like.rows());
    rows.columns(left..left + like.columns())
}

#[inline(always)]
fn copy_rows<S: Isa>(isa: S, source: Matrix, out: &mut MatrixMut) {
    /// Short pieces of rows that lie far apart are not prefetched by the processor.
    const AHEAD: usize = 8;

    for row in 0..source.rows {
        let (from, to) = (source.row(row), out.row(row));
        let ahead = from.as_ptr().wrapping_add(AHEAD * source.row_stride);
        for_lanes!(isa, from.len(), |at| {
            isa.prefetch(ahead.wrapping_add(at.start));
            at.store(to, at.load(from));
        });
    }
}

fn copy_elements(source: Matrix, out: &mut MatrixMut) {
    for row in 0..out.rows() {
        for (column, value) in out.row(row).iter_mut().enumerate() {
            *value = source.data[row * source.row_stride + column * source.column_stride];
        }
    }
}

/// `source` is row-major.
#[inline(always)]
fn transpose<S: Isa>(isa: S, source: Matrix, out: &mut MatrixMut) {
    let lanes = S::F32_LANES;
    let (rows, columns) = (source.rows / lanes * lanes, source.columns / lanes * lanes);
    for top in (0..rows).step_by(lanes) {
        for left in (0..columns).step_by(lanes) {
            let (from, to) = (Lanes::new(isa, left, lanes), Lanes::new(isa, top, lanes));
            let mut square = [from.load(source.row(top)); 16];
            for (row, vector) in square[..lanes].iter_mut().enumerate() {
                *vector = from.load(source.row(top + row));
            }
            // Each round moves one bit of the row's number into the lane's.
            for _ in 0..lanes.ilog2() {
                let before = square;
                for pair in 0..lanes / 2 {
                    let [low, high] = isa.zip(before[pair].raw, before[pair + lanes / 2].raw);
                    (square[2 * pair].raw, square[2 * pair + 1].raw) = (low, high);
                }
            }
            for (row, &vector) in square[..lanes].iter().enumerate() {
                to.store(out.row(left + row), vector);
            }
        }
    }
    let source = source.transposed();
    for (rows, columns) in [
        (0..columns, rows..source.columns),
        (columns..source.rows, 0..source.columns),
    ] {
        if !columns.is_empty() {
            let edge = source.rows(rows.clone()).columns(columns.clone());
            copy_elements(edge, &mut out.block(rows, columns));
        }
    }
}

/// The floats that [`pack`] needs for a matrix of this size.
pub fn packed_len(vectors: Vectors, rows: usize, columns: usize) -> usize {
    rows * columns.next_multiple_of(vectors.lanes())
}

/// The matrix that [`pack`] left in `panel`.
pub fn packed(vectors: Vectors, panel: &[f32], rows: usize, columns: usize) -> Matrix<'_> {
    Matrix::new(panel, rows, packed_len(vectors, 1, columns)).columns(0..columns)
}

/// Copies `source` into the front of `room`, with rows of whole vectors, and leaves `room` the rest.
pub fn pack<'a>(vectors: Vectors, source: Matrix, room: &mut &'a mut [f32]) -> Matrix<'a> {
    let (rows, columns) = (source.rows, source.columns);
    let padded = packed_len(vectors, 1, columns);
    let panel = room.split_off_mut(..rows * padded).expect("there is room");
    if padded > columns {
        // The spare lanes are multiplied too, and subnormal leftovers would be slow.
        panel.fill(0.0);
    }
    let mut out = MatrixMut::new(panel, rows, padded);
    copy(vectors, source, &mut out.block(0..rows, 0..columns));
    packed(vectors, panel, rows, columns)
}

/// The elements at `axes`, each a length and a stride, in row-major order.
pub fn gather(vectors: Vectors, memory: &[f32], axes: &[(usize, usize)]) -> Buffer {
    let mut merged = vec![(1, 0); 2];
    for &(len, stride) in axes.iter().filter(|axis| axis.0 != 1) {
        match merged.last_mut() {
            Some(outer) if outer.0 > 1 && outer.1 == len * stride => {
                *outer = (outer.0 * len, stride)
            }
            _ => merged.push((len, stride)),
        }
    }
    let mut out = Buffer::new(merged.iter().map(|axis| axis.0).product());
    let [ref outer @ .., (rows, row_stride), (columns, column_stride)] = merged[..] else {
        unreachable!("it starts with two axes");
    };
    let matrix = |mut index: usize| {
        let mut offset = 0;
        for &(len, stride) in outer.iter().rev() {
            offset += index % len * stride;
            index /= len;
        }
        Matrix {
            data: &memory[offset..],
            rows,
            columns,
            row_stride,
            column_stride,
        }
    };
    let threads = threads_for(out.len() / 2);
    if out.len() > rows * columns {
        let matrices = out.chunks_mut(rows * columns).enumerate();
        share(threads, matrices, |(index, out)| {
            copy(
                vectors,
                matrix(index),
                &mut MatrixMut::new(out, rows, columns),
            );
        });
    } else if !out.is_empty() {
        copy_shared(vectors, matrix(0), MatrixMut::new(&mut out, rows, columns));
    }
    out
}

/// `source` in row-major order.
pub fn dense(vectors: Vectors, source: Matrix) -> Buffer {
    let axes = [
        (source.rows, source.row_stride),
        (source.columns, source.column_stride),
    ];
    gather(vectors, source.data, &axes)
}
