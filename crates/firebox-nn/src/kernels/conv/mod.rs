//! 2-D convolution on images that lie as `[image, y, x, channel]`.

mod filters;
mod sweep;

use std::ops::Range;

use firebox_backend::{Buffer, Vectors, share, threads_for, with_scratch};

use super::copy::{dense, pack, packed_len};
use super::matrix::{Matrix, MatrixMut, even_size, ranges};
use super::product::cycles;
use super::rows::add_rows;
use super::tile::{Rows, Segment, Start, TILE_ROWS, multiply, panel_width};
use super::window::Window;
pub use filters::Filters;
pub use sweep::Finish;
use sweep::{Axis, Sweep};

/// No size but the number of images is zero.
#[derive(Clone, Copy, Debug)]
pub struct Convolution {
    pub vectors: Vectors,
    pub images: usize,
    pub inputs: usize,
    pub outputs: usize,
    /// Down, and across.
    pub windows: [Window; 2],
}

impl Convolution {
    pub fn forward(&self, source: &[f32], filters: &Filters, finish: Finish) -> Buffer {
        let axes = self.windows.map(|window| {
            let sizes = [window.inputs, window.outputs, window.kernel];
            Axis::new(sizes, |output, tap| window.input(output, tap))
        });
        self.sweep(axes, source, filters, finish)
    }

    pub fn gradient_of_input(&self, gradient: &[f32], filters: &Filters) -> Buffer {
        let ([down, mut across], mut joined) = (self.windows, 1);
        if across.is_tiling() {
            // A patch's line is one pixel of more channels, which fill vectors where three would not.
            joined = across.kernel;
            across = Window {
                inputs: across.outputs,
                kernel: 1,
                stride: 1,
                ..across
            };
        }
        let axes = [down, across].map(|window| {
            let sizes = [window.outputs, window.inputs, window.kernel];
            Axis::new(sizes, |input, tap| window.output(input, tap))
        });
        self.sweep(
            axes,
            gradient,
            &filters.transposed(joined),
            Finish::default(),
        )
    }

    fn sweep(&self, axes: [Axis; 2], source: &[f32], filters: &Filters, finish: Finish) -> Buffer {
        let images = self.images;
        Sweep {
            images,
            axes,
            source,
            filters,
            finish,
        }
        .run()
    }

    /// In Burn's layout, `[outputs, inputs, taps]`.
    pub fn gradient_of_weight(&self, x: &[f32], gradient: &[f32]) -> Buffer {
        /// Small filters make few tasks, so then the images are split too, each part with its own sum.
        const TASKS: usize = 16;

        let (vectors, [down, across]) = (self.vectors, self.windows);
        let (taps, lines) = (down.kernel * across.kernel, self.images * down.outputs);
        let (rows, width) = (self.inputs * taps, panel_width(vectors));
        let channels = even_size(self.inputs, 22 * TILE_ROWS, TILE_ROWS);
        let blocks = self.inputs.div_ceil(channels) * self.outputs.div_ceil(width);
        let lines_each = even_size(lines, (lines * blocks / TASKS).max(self.lines_at_once()), 1);
        let len = rows * self.outputs;

        let mut sums = Buffer::new(lines.div_ceil(lines_each).max(1) * len);
        let threads = threads_for(cycles(
            vectors,
            lines * across.outputs * rows * self.outputs.max(width),
        ));
        if lines == 0 {
            sums.fill(0.0);
        }
        let parts = ranges(lines, lines_each).zip(sums.chunks_mut(len));
        let tasks = parts.flat_map(|(lines, sums)| {
            let blocks = MatrixMut::new(sums, rows, self.outputs).blocks(channels * taps, width);
            blocks.map(move |block| (lines.clone(), block))
        });
        share(threads, tasks, |(lines, ([top, left], sums))| {
            self.sum_lines(lines, [x, gradient], [top / taps, left], sums);
        });
        let (total, others) = sums.split_at_mut(len);
        add_rows(vectors, others, len, total);
        dense(vectors, Matrix::new(total, rows, self.outputs).transposed())
    }

    /// The lines of output whose inputs and gradients stay in a core's cache for all taps.
    fn lines_at_once(&self) -> usize {
        (400 / self.windows[1].outputs).max(1)
    }

    /// Sums over `lines` of output, for the block of `sums` that starts at these channels.
    fn sum_lines(
        &self,
        lines: Range<usize>,
        [x, gradient]: [&[f32]; 2],
        [input, output]: [usize; 2],
        mut sums: MatrixMut,
    ) {
        let (vectors, [down, across]) = (self.vectors, self.windows);
        let (taps, columns) = (down.kernel * across.kernel, sums.columns());
        let pixels = |all, channels| Matrix::new(all, <[f32]>::len(all) / channels, channels);
        let x = pixels(x, self.inputs).columns(input..input + sums.rows() / taps);
        let gradient = pixels(gradient, self.outputs).columns(output..output + columns);
        for part in ranges(lines.len(), even_size(lines.len(), self.lines_at_once(), 1)) {
            let start = if part.start == 0 {
                Start::Zero
            } else {
                Start::Output
            };
            let part = lines.start + part.start..lines.start + part.end;
            let gradient = gradient.rows(part.start * across.outputs..part.end * across.outputs);
            with_scratch(packed_len(vectors, gradient.rows, columns), |mut room| {
                let gradient = pack(vectors, gradient, &mut room);
                let places: Vec<_> =
                    (part.map(|line| [line / down.outputs, line % down.outputs])).collect();
                let (mut rows, mut segments) = (Vec::new(), Vec::with_capacity(places.len()));
                for tap in 0..taps {
                    let (tap_down, tap_across) = (tap / across.kernel, tap % across.kernel);
                    let used = across.outputs_of(tap_across);
                    let first = across
                        .input(used.start, tap_across)
                        .filter(|_| !used.is_empty());
                    segments.clear();
                    segments.extend(places.iter().enumerate().filter_map(
                        |(index, &[image, y])| {
                            let line = image * down.inputs + down.input(y, tap_down)?;
                            let left = Matrix {
                                rows: used.len(),
                                row_stride: across.stride * self.inputs,
                                ..x.rows(line * across.inputs + first?..x.rows)
                            };
                            let pixel = index * across.outputs;
                            let right = gradient.rows(pixel + used.start..pixel + used.end);
                            Some(Segment {
                                left: left.transposed(),
                                right,
                            })
                        },
                    ));
                    rows.clear();
                    rows.extend(
                        (0..x.columns).map(|input| [input as u32, (input * taps + tap) as u32]),
                    );
                    multiply(vectors, &segments, Rows::Listed(&rows), start, &mut sums);
                }
            });
        }
    }
}
