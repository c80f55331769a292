//! Multiplies each pixel's neighbours by the filters, without copying them out and without
//! multiplying padding: pixels that have the same taps inside the image form one product.

use std::ops::Range;

use firebox_backend::{Buffer, share, threads_for, vectorize};

use super::filters::Filters;
use crate::kernels::activation::add_and_rectify;
use crate::kernels::matrix::{Matrix, MatrixMut, even_size};
use crate::kernels::product::{MOST_DEPTH, cycles};
use crate::kernels::tile::{Rows, Segment, Start, TILE_ROWS, multiply, panel_width};

/// Which sources each target reads, along one axis.
pub(super) struct Axis {
    sources: usize,
    targets: usize,
    kernel: usize,
    classes: Vec<Class>,
}

/// Targets that read the same pattern.
struct Class {
    /// Each tap, and its source's distance from the lowest.
    taps: Vec<[usize; 2]>,
    /// Each target, in order, and its lowest source.
    members: Vec<[usize; 2]>,
}

impl Axis {
    /// `source` is given a target and a tap.
    pub fn new(
        [sources, targets, kernel]: [usize; 3],
        source: impl Fn(usize, usize) -> Option<usize>,
    ) -> Self {
        let mut classes = Vec::<Class>::new();
        for target in 0..targets {
            let read = (0..kernel).filter_map(|tap| Some([tap, source(target, tap)?]));
            let lowest = read.clone().map(|[_, source]| source).min().unwrap_or(0);
            let taps = read.map(|[tap, source]| [tap, source - lowest]);
            let is_same = |class: &&mut Class| class.taps.iter().copied().eq(taps.clone());
            match classes.iter_mut().find(is_same) {
                Some(class) => class.members.push([target, lowest]),
                None => classes.push(Class {
                    taps: taps.collect(),
                    members: vec![[target, lowest]],
                }),
            }
        }
        Self {
            sources,
            targets,
            kernel,
            classes,
        }
    }
}

/// What is done to each sum.
#[derive(Clone, Copy, Default)]
pub struct Finish<'a> {
    pub bias: Option<&'a [f32]>,
    /// Laid out like the output.
    pub residual: Option<&'a [f32]>,
    pub relu: bool,
}

pub(super) struct Sweep<'a> {
    pub images: usize,
    /// Down, and across.
    pub axes: [Axis; 2],
    pub source: &'a [f32],
    pub filters: &'a Filters,
    pub finish: Finish<'a>,
}

impl Sweep<'_> {
    pub fn run(&self) -> Buffer {
        let (
            Filters {
                vectors,
                inputs,
                outputs,
                ..
            },
            [down, across],
        ) = (self.filters, &self.axes);
        let (pixels, width) = (
            self.images * down.targets * across.targets,
            panel_width(*vectors),
        );
        let depth = down.kernel * across.kernel * inputs;
        let threads = threads_for(cycles(
            *vectors,
            pixels * depth.max(32) * outputs.max(&width),
        ));
        let lines = self.lines_a_task(outputs.div_ceil(width), threads);
        let mut out = Buffer::new(pixels * outputs);
        let tasks =
            MatrixMut::new(&mut out, pixels, *outputs).blocks(lines * across.targets, width);
        share(threads, tasks, |(corner, out)| self.task(corner, out));
        out
    }

    /// A task is some lines of pixels by one panel. Six whole images fill the tiles of every class.
    fn lines_a_task(&self, panels: usize, threads: usize) -> usize {
        const PIXELS: usize = 1200;

        let [down, across] = &self.axes;
        let parts = (4 * threads).div_ceil(panels);
        let lines = (PIXELS / across.targets).min((self.images * down.targets).div_ceil(parts));
        match lines / down.targets {
            0 => even_size(self.images * down.targets, lines.max(TILE_ROWS), 1),
            images if images < TILE_ROWS => images * down.targets,
            images => even_size(self.images, images, TILE_ROWS) * down.targets,
        }
    }

    fn task(&self, [top, left]: [usize; 2], mut out: MatrixMut) {
        let (vectors, [down, across]) = (self.filters.vectors, &self.axes);
        let lines = top / across.targets..(top + out.rows()) / across.targets;
        // Counting from the task's first image keeps the numbers of rows small.
        let skipped = lines.start / down.targets * down.sources * across.sources;
        let source = &self.source[skipped * self.filters.inputs..];
        let (mut rows, mut segments) = (Vec::with_capacity(out.rows()), Vec::new());
        for vertical in &down.classes {
            for horizontal in &across.classes {
                self.list_rows(&lines, [vertical, horizontal], &mut rows);
                if rows.is_empty() {
                    continue;
                }
                let panel = self.filters.panel(left);
                self.list_segments(source, panel, [vertical, horizontal], &mut segments);
                let depth: usize = segments.iter().map(|segment| segment.left.columns).sum();
                let at_once = segments.len().div_ceil(depth.div_ceil(MOST_DEPTH).max(1));
                let mut passes = segments.chunks(at_once.max(1));
                let (rows, bias) = (Rows::Listed(&rows), Start::from_bias(self.finish.bias));
                let first = passes.next().unwrap_or_default();
                multiply(vectors, first, rows, bias.skip_columns(left), &mut out);
                passes.for_each(|pass| multiply(vectors, pass, rows, Start::Output, &mut out));
            }
        }
        let Finish { residual, relu, .. } = self.finish;
        if relu || residual.is_some() {
            vectorize!(vectors, |isa| {
                for row in 0..out.rows() {
                    let residual =
                        residual.map(|all| &all[(top + row) * self.filters.outputs + left..]);
                    add_and_rectify(isa, out.row(row), residual, relu);
                }
            });
        }
    }

    fn list_rows(
        &self,
        lines: &Range<usize>,
        [vertical, horizontal]: [&Class; 2],
        rows: &mut Vec<[u32; 2]>,
    ) {
        let [down, across] = &self.axes;
        let first = lines.start / down.targets;
        rows.clear();
        for image in first..lines.end.div_ceil(down.targets) {
            for &[target, source] in &vertical.members {
                let line = image * down.targets + target;
                if lines.contains(&line) {
                    let source = ((image - first) * down.sources + source) * across.sources;
                    let target = (line - lines.start) * across.targets;
                    let pixel =
                        |&[x, from]: &[usize; 2]| [(source + from) as u32, (target + x) as u32];
                    rows.extend(horizontal.members.iter().map(pixel));
                }
            }
        }
    }

    fn list_segments<'s>(
        &self,
        source: &'s [f32],
        panel: Matrix<'s>,
        [vertical, horizontal]: [&Class; 2],
        segments: &mut Vec<Segment<'s>>,
    ) {
        let (channels, across) = (self.filters.inputs, &self.axes[1]);
        let pixels = Matrix::new(source, source.len() / channels, channels);
        // Neighbouring taps of neighbouring pixels are one stretch on both sides.
        let follows = |a: &[usize; 2], b: &[usize; 2]| *b == [a[0] + 1, a[1] + 1];
        segments.clear();
        for [tap_down, distance_down] in &vertical.taps {
            for run in horizontal.taps.chunk_by(follows) {
                let (tap, len) = (tap_down * across.kernel + run[0][0], run.len() * channels);
                let pixels = pixels.rows(distance_down * across.sources + run[0][1]..pixels.rows);
                segments.push(Segment {
                    left: Matrix {
                        columns: len,
                        ..pixels
                    },
                    right: panel.rows(tap * channels..tap * channels + len),
                });
            }
        }
    }
}
