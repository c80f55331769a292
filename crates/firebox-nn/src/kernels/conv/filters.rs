//! A convolution's weights as the right operand of a product: a row for each tap and input channel.

use firebox_backend::{Buffer, Vectors, share, threads_for, with_scratch};

use crate::kernels::copy::{copy, pack, packed_len};
use crate::kernels::matrix::{Matrix, MatrixMut, ranges};
use crate::kernels::panels::Panels;
use crate::kernels::tile::panel_width;

#[derive(Debug)]
pub struct Filters {
    pub(super) vectors: Vectors,
    data: Buffer,
    taps: usize,
    pub(super) inputs: usize,
    pub(super) outputs: usize,
}

impl Filters {
    /// From Burn's layout, `[outputs, inputs, taps]`.
    pub fn pack(vectors: Vectors, weight: &[f32], [outputs, inputs, taps]: [usize; 3]) -> Self {
        let weight = Matrix::new(weight, outputs, inputs * taps);
        Self::build(vectors, [outputs, inputs, taps], |columns, mut panel| {
            let (weight, width) = (weight.rows(columns).transposed(), panel.columns());
            for channels in ranges(inputs, 16) {
                let block = weight.rows(channels.start * taps..channels.end * taps);
                with_scratch(packed_len(vectors, block.rows, width), |mut room| {
                    let block = pack(vectors, block, &mut room);
                    for (index, channel) in channels.enumerate() {
                        for tap in 0..taps {
                            let row = block.row(index * taps + tap);
                            panel.row(tap * inputs + channel).copy_from_slice(row);
                        }
                    }
                });
            }
        })
    }

    /// With inputs and outputs swapped, which carries a gradient back. Each `joined` taps count as one,
    /// with all their channels.
    pub(super) fn transposed(&self, joined: usize) -> Self {
        let (vectors, outputs) = (self.vectors, self.outputs);
        let (taps, inputs) = (self.taps / joined, self.inputs * joined);
        Self::build(vectors, [inputs, outputs, taps], |columns, mut panel| {
            for (tap, own) in (0..taps).flat_map(|tap| self.ranges().map(move |own| (tap, own))) {
                let rows = tap * inputs + columns.start..tap * inputs + columns.end;
                let block = self.panel(own.start).rows(rows).transposed();
                let rows = tap * outputs + own.start..tap * outputs + own.end;
                copy(vectors, block, &mut panel.block(rows, 0..columns.len()));
            }
        })
    }

    fn build(
        vectors: Vectors,
        [outputs, inputs, taps]: [usize; 3],
        fill: impl Fn(std::ops::Range<usize>, MatrixMut) + Sync,
    ) -> Self {
        let (rows, width) = (taps * inputs, panel_width(vectors));
        let mut data = Buffer::new(packed_len(vectors, rows, outputs));
        let threads = threads_for(data.len());
        let panels = ranges(outputs, width).zip(data.chunks_mut(rows * width));
        share(threads, panels, |(columns, panel)| {
            let (used, padded) = (columns.len(), packed_len(vectors, 1, columns.len()));
            if padded > used {
                panel.fill(0.0);
            }
            fill(
                columns,
                MatrixMut::new(panel, rows, padded).first_columns(used),
            );
        });
        Self {
            vectors,
            data,
            taps,
            inputs,
            outputs,
        }
    }

    fn ranges(&self) -> impl Iterator<Item = std::ops::Range<usize>> {
        ranges(self.outputs, panel_width(self.vectors))
    }

    /// The panel whose first output channel is `left`.
    pub(super) fn panel(&self, left: usize) -> Matrix<'_> {
        let panels = Panels {
            vectors: self.vectors,
            data: &self.data,
            rows: self.taps * self.inputs,
            columns: self.outputs,
        };
        panels.panel(left)
    }
}
