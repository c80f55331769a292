//! Batch norm, with a residual and ReLU after it, on rows that hold a value for each channel.

use firebox_backend::{Buffer, Vectors, vectorize};

use super::lanes::for_lanes;
use super::matrix::or_none;
use super::rows::{Chunks, add_rows};

/// The mean and the biased variance of each channel. There must be a row.
pub fn statistics(vectors: Vectors, x: &[f32], channels: usize) -> [Vec<f32>; 2] {
    let (chunks, stride) = (
        Chunks::new(x.len(), channels),
        channels.next_multiple_of(16),
    );
    let mut partial = Buffer::zeroed(chunks.ranges().len() * 2 * stride);
    // Each chunk's squares are about its own mean, so a large mean costs no precision.
    chunks.share(partial.chunks_mut(2 * stride), |rows, partial| {
        let x = &x[rows.start * channels..rows.end * channels];
        let (means, squares) = partial.split_at_mut(stride);
        add_rows(vectors, x, channels, &mut means[..channels]);
        means.iter_mut().for_each(|sum| *sum /= rows.len() as f32);
        vectorize!(vectors, |isa| {
            for row in x.chunks_exact(channels) {
                for_lanes!(isa, channels, |at| {
                    let deviation = at.load(row) - at.load(means);
                    at.add_to(squares, deviation * deviation);
                });
            }
        });
    });
    let (mut means, mut squares) = (vec![0f64; channels], vec![0f64; channels]);
    for (rows, partial) in chunks.ranges().zip(partial.chunks(2 * stride)) {
        let share = rows.len() as f64 / rows.end as f64;
        for (channel, (mean, squares)) in means.iter_mut().zip(&mut squares).enumerate() {
            let step = f64::from(partial[channel]) - *mean;
            *mean += step * share;
            *squares +=
                f64::from(partial[stride + channel]) + step * step * rows.start as f64 * share;
        }
    }
    let rows = (x.len() / channels) as f64;
    [
        means.iter().map(|&mean| mean as f32).collect(),
        squares.iter().map(|sum| (sum / rows) as f32).collect(),
    ]
}

/// One value for each channel.
pub struct BatchNorm {
    vectors: Vectors,
    means: Vec<f32>,
    /// One over the deviation.
    factors: Vec<f32>,
    /// That times the gain.
    scales: Vec<f32>,
    shifts: Vec<f32>,
    relu: bool,
}

/// Of the input, the gain, the shift and the residual.
pub type Gradients = [Option<Buffer>; 4];

impl BatchNorm {
    pub fn new(
        vectors: Vectors,
        [means, variances, gains, shifts]: [&[f32]; 4],
        epsilon: f32,
        relu: bool,
    ) -> Self {
        let factors: Vec<_> = variances
            .iter()
            .map(|it| (it + epsilon).sqrt().recip())
            .collect();
        Self {
            vectors,
            means: means.to_vec(),
            scales: factors.iter().zip(gains).map(|(a, b)| a * b).collect(),
            factors,
            shifts: shifts.to_vec(),
            relu,
        }
    }

    pub fn forward(&self, x: &[f32], residual: Option<&[f32]>) -> Buffer {
        let (channels, mut out) = (self.means.len(), Buffer::new(x.len()));
        let (means, scales, shifts) = (&self.means[..], &self.scales[..], &self.shifts[..]);
        let chunks = Chunks::new(x.len(), channels);
        chunks.share(chunks.of(&mut out), |rows, out| {
            vectorize!(self.vectors, |isa| {
                for (row, out) in rows.zip(out.chunks_exact_mut(channels)) {
                    let x = &x[row * channels..];
                    for_lanes!(isa, channels, |at| {
                        let centered = at.load(x) - at.load(means);
                        let mut value = centered.mul_add(at.load(scales), at.load(shifts));
                        if let Some(residual) = residual {
                            value = value + at.load(&residual[row * channels..]);
                        }
                        at.store(out, if self.relu { value.relu() } else { value });
                    });
                }
            });
        });
        out
    }

    /// The `wanted` gradients. ReLU's gates are those of `output` if it is given, which it must be
    /// after a residual; else they are computed again, which spares reading it.
    pub fn backward(
        &self,
        [x, gradient]: [&[f32]; 2],
        output: Option<&[f32]>,
        own_statistics: bool,
        wanted: [bool; 4],
    ) -> Gradients {
        let (channels, chunks) = (self.means.len(), Chunks::new(x.len(), self.means.len()));
        let (means, scales, shifts) = (&self.means[..], &self.scales[..], &self.shifts[..]);
        // The centred input, and the gradient before the ReLU.
        macro_rules! load {
            ($at:ident, $row:ident) => {{
                let centered = $at.load(&x[$row * channels..]) - $at.load(means);
                let gradient = $at.load(&gradient[$row * channels..]);
                let gated = match output {
                    _ if !self.relu => gradient,
                    Some(output) => gradient.where_positive($at.load(&output[$row * channels..])),
                    None => gradient
                        .where_positive(centered.mul_add($at.load(scales), $at.load(shifts))),
                };
                (centered, gated)
            }};
        }

        let mut of_residual = wanted[3].then(|| Buffer::new(x.len()));
        let parts = or_none(of_residual.as_mut().map(|all| chunks.of(all)));
        let sums = chunks.sum(self.vectors, 2 * channels, parts, |rows, mut kept, sums| {
            let (plain, weighted) = sums.split_at_mut(channels);
            vectorize!(self.vectors, |isa| {
                for (index, row) in rows.enumerate() {
                    for_lanes!(isa, channels, |at| {
                        let (centered, gradient) = load!(at, row);
                        at.add_to(plain, gradient);
                        at.add_to(weighted, gradient * centered);
                        if let Some(kept) = &mut kept {
                            at.store(&mut kept[index * channels..], gradient);
                        }
                    });
                }
            });
        });

        let each = |value: &dyn Fn(usize) -> f32| {
            Buffer::copy_of(&Vec::from_iter((0..channels).map(value)))
        };
        let of_gain = each(&|channel| sums[channels + channel] * self.factors[channel]);
        let of_input = wanted[0].then(|| {
            // The batch's own statistics depend on the input too.
            let share = f32::from(own_statistics) * channels as f32 / x.len().max(1) as f32;
            let offsets = each(&|channel| sums[channel] * share);
            let slopes = each(&|channel| of_gain[channel] * self.factors[channel] * share);
            let (offsets, slopes, mut out) = (&offsets[..], &slopes[..], Buffer::new(x.len()));
            chunks.share(chunks.of(&mut out), |rows, out| {
                vectorize!(self.vectors, |isa| {
                    for (row, out) in rows.zip(out.chunks_exact_mut(channels)) {
                        for_lanes!(isa, channels, |at| {
                            let (centered, gradient) = load!(at, row);
                            let shared = centered.mul_add(at.load(slopes), at.load(offsets));
                            at.store(out, (gradient - shared) * at.load(scales));
                        });
                    }
                });
            });
            out
        });
        let of_shift = wanted[2].then(|| each(&|channel| sums[channel]));
        [
            of_input,
            wanted[1].then_some(of_gain),
            of_shift,
            of_residual,
        ]
    }
}
