//! A matrix product on all cores, with a bias before it and an activation after.
//!
//! A task packs one panel of the right operand into its core's cache and streams rows of the left
//! past it. No sum is split between tasks, so the bits do not depend on the number of threads.

use firebox_backend::{Buffer, Vectors, share, threads_for, with_scratch};

use super::activation::Epilogue;
use super::copy::{copy_shared, dense, pack, packed_len};
use super::matrix::{Matrix, MatrixMut, even_size, or_none, ranges};
use super::tile::{Rows, Segment, Start, TILE_ROWS, multiply, panel_width};
use super::vector::add_product;

/// The longest stretch of the inner dimension whose panel stays in a core's second-level cache.
pub const MOST_DEPTH: usize = 1600;
/// The floats that stay in a core's second-level cache.
const CACHED: usize = 1 << 18;
/// The rows that the epilogue takes at once, while they are in the first-level cache.
const EPILOGUE_ROWS: usize = 8 * TILE_ROWS;

/// About the processor cycles of so many multiplications.
pub fn cycles(vectors: Vectors, multiplications: usize) -> usize {
    multiplications / vectors.lanes()
}

/// `left × right`, and what goes with it.
#[derive(Clone, Copy)]
pub struct Product<'a> {
    left: Matrix<'a>,
    right: Matrix<'a>,
    beside: Option<(Matrix<'a>, Matrix<'a>)>,
    start: Start<'a>,
}

impl<'a> Product<'a> {
    pub fn new(left: Matrix<'a>, right: Matrix<'a>) -> Self {
        assert_eq!(left.columns, right.rows);
        Self {
            left,
            right,
            beside: None,
            start: Start::Zero,
        }
    }

    /// Adds a product of low rank, at the cost of that rank and not of a pass over the output.
    pub fn plus(self, beside: Option<(Matrix<'a>, Matrix<'a>)>) -> Self {
        Self { beside, ..self }
    }

    pub fn onto(self, start: Start<'a>) -> Self {
        Self { start, ..self }
    }

    pub fn compute(self, vectors: Vectors) -> Buffer {
        let (rows, columns) = (self.left.rows, self.right.columns);
        let is_bare = self.beside.is_none() && matches!(self.start, Start::Zero);
        if is_bare && !self.left.is_row_major() && columns <= 2 * TILE_ROWS && columns < rows {
            // The transpose of the result fills its vectors, and takes the large operand as it lies.
            let flipped = Product::new(self.right.transposed(), self.left.transposed());
            let flipped = flipped.compute(vectors);
            return dense(vectors, Matrix::new(&flipped, columns, rows).transposed());
        }
        let mut out = Buffer::new(rows * columns);
        self.write(vectors, &mut out, None);
        out
    }

    pub fn write(self, vectors: Vectors, out: &mut [f32], mut epilogue: Option<Finish>) {
        let (rows, depth) = (self.left.rows, self.left.columns);
        if rows == 1 || self.right.columns == 1 {
            return self.write_vector(vectors, out, epilogue);
        }
        let columns = self.right.columns;
        let is_streamable = self.right.is_row_major() && columns.is_multiple_of(vectors.lanes());
        if rows <= TILE_ROWS && depth * columns > CACHED && is_streamable && self.beside.is_none() {
            return self.write_few_rows(vectors, out, epilogue);
        }
        let stretch = even_size(depth, MOST_DEPTH, 16);
        for inner in ranges(depth.max(1), stretch).map(|range| range.start..range.end.min(depth)) {
            let is_last = inner.end == depth;
            let (mut left, mut row_major) = (self.left.columns(inner.clone()), None);
            // Reading it across its rows costs a tenth for each panel, and copying it a quarter once.
            if !left.is_row_major() && self.right.columns > 2 * panel_width(vectors) {
                // An odd number of cache lines from row to row spreads them over the cache's sets.
                let stride = (left.columns.div_ceil(16) | 1) * 16;
                let copy = row_major.insert(Buffer::new(rows * stride));
                let mut padded = MatrixMut::new(copy, rows, stride);
                copy_shared(vectors, left, padded.block(0..rows, 0..left.columns));
                left = Matrix::new(copy, rows, stride).columns(0..left.columns);
            }
            let part = Product {
                left,
                right: self.right.rows(inner.clone()),
                beside: self.beside.filter(|_| is_last),
                start: if inner.start == 0 {
                    self.start
                } else {
                    Start::Output
                },
            };
            part.share_out(vectors, out, epilogue.take_if(|_| is_last));
        }
    }

    /// For an output of one row or one column.
    fn write_vector(self, vectors: Vectors, out: &mut [f32], finish: Option<Finish>) {
        let (rows, columns) = (self.left.rows, self.right.columns);
        match self.start {
            Start::Zero => out.fill(0.0),
            Start::Bias(&[bias]) => out.fill(bias),
            Start::Bias(bias) => out.copy_from_slice(bias),
            Start::Output => {}
        }
        for (left, right) in [(self.left, self.right)].into_iter().chain(self.beside) {
            let (matrix, vector) = if rows == 1 {
                (right.transposed(), left)
            } else {
                (left, right)
            };
            add_product(vectors, matrix, &dense(vectors, vector), out);
        }
        if let Some(finish) = finish {
            finish.apply(vectors, MatrixMut::new(out, rows, columns));
        }
    }

    /// Each element on the right is read once, from memory, which is faster along its rows than down
    /// a panel.
    fn write_few_rows(self, vectors: Vectors, out: &mut [f32], finish: Option<Finish>) {
        /// The rows that are streamed side by side.
        const AT_ONCE: usize = 16;

        let (rows, depth, columns) = (self.left.rows, self.left.columns, self.right.columns);
        let (threads, width) = (threads_for(depth * columns / 4), panel_width(vectors));
        let each = even_size(columns, columns.div_ceil(threads).min(4096), width);
        let tasks = MatrixMut::new(out, rows, columns).blocks(rows, each);
        share(threads, tasks, |([_, first], mut out)| {
            for inner in ranges(depth, AT_ONCE) {
                let (left, right) = (
                    self.left.columns(inner.clone()),
                    self.right.rows(inner.clone()),
                );
                for panel in ranges(out.columns(), width) {
                    let right = right.columns(first + panel.start..first + panel.end);
                    let start = match inner.start {
                        0 => self.start.skip_columns(first + panel.start),
                        _ => Start::Output,
                    };
                    let out = &mut out.block(0..rows, panel);
                    multiply(vectors, &[Segment { left, right }], Rows::All, start, out);
                }
            }
        });
        if let Some(finish) = finish {
            finish.apply(vectors, MatrixMut::new(out, rows, columns));
        }
    }

    fn share_out(self, vectors: Vectors, out: &mut [f32], finish: Option<Finish>) {
        let (rows, columns) = (self.left.rows, self.right.columns);
        let width = panel_width(vectors);
        // Few rows or columns cost as much as a tile's.
        let work = packed_len(vectors, rows.max(TILE_ROWS), columns) * self.left.columns;
        let threads = threads_for(cycles(vectors, work));
        let task_rows = task_rows(rows, [columns, width], threads);
        let blocks = |data| MatrixMut::new(data, rows, columns).blocks(task_rows, width);
        let (epilogue, slopes) = finish.map_or((None, None), |it| (Some(it.epilogue), it.slopes));
        let tasks = blocks(out).zip(or_none(slopes.map(blocks)));
        share(threads, tasks, |((corner, out), slopes)| {
            self.task(vectors, corner, out, epilogue, slopes.map(|block| block.1));
        });
    }

    fn task(
        self,
        vectors: Vectors,
        [top, left]: [usize; 2],
        mut out: MatrixMut,
        epilogue: Option<Epilogue>,
        mut slopes: Option<MatrixMut>,
    ) {
        let (rows, columns) = (out.rows(), out.columns());
        let terms = [(self.left, self.right)].into_iter().chain(self.beside);
        let depth = terms.clone().map(|term| term.1.rows).sum();
        with_scratch(packed_len(vectors, depth, columns), |mut room| {
            let panel = |(source, right): (Matrix<'a>, Matrix<'a>)| {
                let right = right.columns(left..left + columns);
                let is_usable = right.is_row_major() && columns % vectors.lanes() == 0;
                let right = match is_usable && rows <= 2 * TILE_ROWS {
                    true => right,
                    false => pack(vectors, right, &mut room),
                };
                (source, right)
            };
            let terms: Vec<_> = terms.map(panel).collect();
            let mut segments = Vec::with_capacity(terms.len());
            for strip in ranges(rows, epilogue.map_or(rows, |_| EPILOGUE_ROWS)) {
                segments.clear();
                segments.extend(terms.iter().map(|&(source, right)| Segment {
                    left: source.rows(top + strip.start..top + strip.end),
                    right,
                }));
                let mut out = out.block(strip.clone(), 0..columns);
                let start = self.start.skip_columns(left);
                multiply(vectors, &segments, Rows::All, start, &mut out);
                if let Some(epilogue) = epilogue {
                    let corner = [top + strip.start, left];
                    let slopes = slopes.as_mut().map(|it| it.block(strip, 0..columns));
                    epilogue.apply(vectors, corner, out, slopes);
                }
            }
        });
    }
}

/// What follows a product, and where its derivative goes if that is wanted.
pub struct Finish<'a> {
    pub epilogue: Epilogue,
    pub slopes: Option<&'a mut [f32]>,
}

impl Finish<'_> {
    fn apply(self, vectors: Vectors, out: MatrixMut) {
        let slopes = (self.slopes).map(|data| MatrixMut::new(data, out.rows(), out.columns()));
        self.epilogue.apply(vectors, [0, 0], out, slopes);
    }
}

/// Each task packs its panel anew, so rows are split only as far as the threads need it.
fn task_rows(rows: usize, [columns, width]: [usize; 2], threads: usize) -> usize {
    const TASKS_A_THREAD: usize = 6;
    const ROWS_WORTH_A_PACKING: usize = 480;

    let panels = columns.div_ceil(width).max(1);
    let needed = match panels < 4 * threads {
        // Each thread must get the narrow last panel as often as the others.
        true if !columns.is_multiple_of(width) => None,
        // The fewest parts that give each thread as many tasks.
        true => (1..threads).find(|parts| (parts * panels).is_multiple_of(threads)),
        false => Some(1),
    };
    let wanted = (TASKS_A_THREAD * threads).div_ceil(panels);
    let needed = needed.unwrap_or(threads);
    let parts = match threads {
        1 => 1,
        _ => (wanted.min(rows / ROWS_WORTH_A_PACKING) / needed).max(1) * needed,
    };
    rows.div_ceil(parts)
        .max(2 * TILE_ROWS)
        .next_multiple_of(TILE_ROWS)
}
