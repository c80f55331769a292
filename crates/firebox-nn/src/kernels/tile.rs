//! The innermost loop of every product: a few rows by one panel, summed in registers.
//!
//! It is not a library's because none takes what the layers need: rows from anywhere and a sum in
//! several segments (a convolution's taps, an adapter beside its weight), on an operand that was
//! packed beforehand. The suite `train-step` times it beside the `gemm` crate.
#![allow(unsafe_code)]
// Indices into fixed arrays are what the compiler unrolls into registers.
#![allow(clippy::needless_range_loop)]

use firebox_backend::{Isa, Vectors, vectorize};

use super::lanes::{Floats, Lanes};
use super::matrix::{Matrix, MatrixMut};

/// The rows of a whole tile.
pub const TILE_ROWS: usize = 6;

/// The floats in a cache line.
const LINE: usize = 16;

/// The columns of a panel: as many vectors as leave a register for each of a tile's sums.
pub fn panel_width(vectors: Vectors) -> usize {
    match vectors.lanes() {
        16 => 64,
        lanes => 2 * lanes,
    }
}

/// A stretch of the inner dimension: `left`'s columns by `right`'s rows.
#[derive(Clone, Copy, Debug)]
pub struct Segment<'a> {
    pub left: Matrix<'a>,
    /// Row-major, and readable up to a whole vector at the end of each row.
    pub right: Matrix<'a>,
}

/// Which rows are multiplied.
#[derive(Clone, Copy)]
pub enum Rows<'a> {
    /// Each row of the output, from the same row on the left.
    All,
    /// Pairs of a row on the left and its row of the output.
    Listed(&'a [[u32; 2]]),
}

/// What a product is added to.
#[derive(Clone, Copy)]
pub enum Start<'a> {
    Zero,
    /// A value for each column.
    Bias(&'a [f32]),
    /// What the output holds.
    Output,
}

impl<'a> Start<'a> {
    pub fn from_bias(bias: Option<&'a [f32]>) -> Self {
        bias.map_or(Self::Zero, Self::Bias)
    }

    pub fn skip_columns(self, columns: usize) -> Self {
        match self {
            Self::Bias(bias) => Self::Bias(&bias[columns..]),
            other => other,
        }
    }
}

/// Writes `start` plus the sum of the segments' products into `out`, which is at most a panel wide.
pub fn multiply(
    vectors: Vectors,
    segments: &[Segment],
    rows: Rows,
    start: Start,
    out: &mut MatrixMut,
) {
    let (count, last_row) = match rows {
        Rows::All => (out.rows(), out.rows().checked_sub(1)),
        Rows::Listed(rows) => (rows.len(), rows.iter().map(|row| row[0] as usize).max()),
    };
    let Some(last_row) = last_row.filter(|_| out.columns() > 0) else {
        return;
    };
    let across = out.columns().div_ceil(vectors.lanes());
    assert!(out.columns() <= panel_width(vectors));
    for Segment { left, right } in segments {
        if let Some(last) = left.columns.checked_sub(1) {
            assert!(last_row * left.row_stride + last * left.column_stride < left.data.len());
            assert!(last * right.row_stride + across * vectors.lanes() <= right.data.len());
        }
    }
    let work = Checked {
        segments,
        rows,
        count,
        start,
    };
    match across {
        1 => vectorize!(vectors, |isa| work.strips::<_, 1>(isa, out)),
        2 => vectorize!(vectors, |isa| work.strips::<_, 2>(isa, out)),
        3 => vectorize!(vectors, |isa| work.strips::<_, 3>(isa, out)),
        _ => vectorize!(vectors, |isa| work.strips::<_, 4>(isa, out)),
    }
}

/// A product whose every read `multiply` has found to lie within its operand.
#[derive(Clone, Copy)]
struct Checked<'a> {
    segments: &'a [Segment<'a>],
    rows: Rows<'a>,
    count: usize,
    start: Start<'a>,
}

impl Checked<'_> {
    #[inline(always)]
    fn strips<S: Isa, const ACROSS: usize>(self, isa: S, out: &mut MatrixMut) {
        if ACROSS > 2 && S::F32_LANES < 16 {
            unreachable!("wider than a panel");
        }
        let mut done = 0;
        while done < self.count {
            done += match self.count - done {
                1 => self.tile::<S, 1, ACROSS>(isa, done, out),
                2 => self.tile::<S, 2, ACROSS>(isa, done, out),
                // Two tiles of four keep the multipliers busier than one of six and one of two.
                3 | 4 | 7 | 8 => self.tile::<S, 4, ACROSS>(isa, done, out),
                _ => self.tile::<S, TILE_ROWS, ACROSS>(isa, done, out),
            };
        }
    }

    /// Returns the number of rows done. Past the last, that row is computed again and not stored.
    #[inline(always)]
    fn tile<S: Isa, const DOWN: usize, const ACROSS: usize>(
        self,
        isa: S,
        first: usize,
        out: &mut MatrixMut,
    ) -> usize {
        let mut rows = [[0; 2]; DOWN];
        for i in 0..DOWN {
            let index = (first + i).min(self.count - 1);
            rows[i] = match self.rows {
                Rows::All => [index; 2],
                Rows::Listed(rows) => [rows[index][0] as usize, rows[index][1] as usize],
            };
            let target = out.row(rows[i][1]).as_ptr();
            for column in (0..ACROSS * S::F32_LANES).step_by(LINE) {
                isa.prefetch(target.wrapping_add(column));
            }
        }

        let mut sums = [[isa.splat_f32s(0.0); ACROSS]; DOWN];
        for Segment { left, right } in self.segments {
            let mut sources = [left.data.as_ptr(); DOWN];
            for i in 0..DOWN {
                sources[i] = sources[i].wrapping_add(rows[i][0] * left.row_stride);
            }
            let (mut offset, mut panel) = (0, right.data.as_ptr());
            let mut remaining = left.columns;
            while remaining > 0 {
                // The next tile's rows are too short for the processor to fetch ahead in time.
                for source in sources {
                    isa.prefetch(source.wrapping_add(offset + DOWN * left.row_stride));
                }
                let line = remaining.min(LINE);
                remaining -= line;
                for _ in 0..line {
                    // SAFETY: `multiply` checked the last vector of the segment's last row on the right.
                    let factors = unsafe { panel.cast::<[S::f32s; ACROSS]>().read_unaligned() };
                    for i in 0..DOWN {
                        // SAFETY: `multiply` checked the last column of the highest row on the left.
                        let value = isa.splat_f32s(unsafe { *sources[i].add(offset) });
                        for j in 0..ACROSS {
                            sums[i][j] = isa.multiply_add(value, factors[j], sums[i][j]);
                        }
                    }
                    offset += left.column_stride;
                    panel = panel.wrapping_add(right.row_stride);
                }
            }
        }

        let done = DOWN.min(self.count - first);
        let last = out.columns() - (ACROSS - 1) * S::F32_LANES;
        if done == DOWN && last == S::F32_LANES {
            for i in 0..DOWN {
                self.store(isa, sums[i], S::F32_LANES, out.row(rows[i][1]));
            }
        } else {
            // A copy, or indexing it by a variable would keep the sums above out of registers.
            let sums = std::hint::black_box(sums);
            for i in 0..done {
                self.store(isa, sums[i], last, out.row(rows[i][1]));
            }
        }
        done
    }

    /// `last` is the number of lanes to store of the last vector.
    #[inline(always)]
    fn store<S: Isa, const ACROSS: usize>(
        self,
        isa: S,
        sums: [S::f32s; ACROSS],
        last: usize,
        row: &mut [f32],
    ) {
        for j in 0..ACROSS {
            let count = if j + 1 < ACROSS { S::F32_LANES } else { last };
            let at = Lanes::new(isa, j * S::F32_LANES, count);
            let sum = Floats::new(isa, sums[j]);
            let value = match self.start {
                Start::Zero => sum,
                Start::Bias(bias) => sum + at.load(bias),
                Start::Output => sum + at.load(row),
            };
            at.store(row, value);
        }
    }
}
