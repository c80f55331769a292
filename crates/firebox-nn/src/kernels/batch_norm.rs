//! Batch norm, with a residual, ReLU or a max pool after it, on rows that hold a value for each channel.

use firebox_backend::{Buffer, Vectors, vectorize};

use super::lanes::for_lanes;
use super::matrix::or_none;
use super::pool::{Pool, Take};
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

        let of_shift = Buffer::copy_of(&sums[..channels]);
        let of_gain =
            Buffer::copy_of(&self.each(|channel| sums[channels + channel] * self.factors[channel]));
        let of_input = wanted[0].then(|| {
            let rows = own_statistics.then_some(x.len() / channels);
            let [offsets, slopes] = self.through_statistics(&of_gain, &of_shift, rows);
            let (offsets, slopes, mut out) = (&offsets[..], &slopes[..], Buffer::new(x.len()));
            chunks.share(chunks.of(&mut out), |rows, out| {
                vectorize!(self.vectors, |isa| {
                    for (row, out) in rows.zip(out.chunks_exact_mut(channels)) {
                        for_lanes!(isa, channels, |at| {
                            let (centered, gradient) = load!(at, row);
                            let shared = centered.mul_add(at.load(slopes), at.load(offsets));
                            at.store(out, gradient.mul_add(at.load(scales), shared));
                        });
                    }
                });
            });
            out
        });
        [of_input, Some(of_gain), Some(of_shift), of_residual]
    }

    /// What each input gets through a batch's own mean and variance, if those of so many `rows` were
    /// used: an offset, and a slope for its distance from the mean.
    fn through_statistics(
        &self,
        of_gain: &[f32],
        of_shift: &[f32],
        rows: Option<usize>,
    ) -> [Vec<f32>; 2] {
        let share = rows.map_or(0.0, |rows| -1.0 / rows as f32);
        [
            self.each(|at| share * self.scales[at] * of_shift[at]),
            self.each(|at| share * self.scales[at] * of_gain[at] * self.factors[at]),
        ]
    }

    fn each(&self, value: impl Fn(usize) -> f32) -> Vec<f32> {
        (0..self.means.len()).map(value).collect()
    }

    /// The same followed by a max pool. Norm and ReLU keep or reverse a channel's order, so the pool
    /// can pick first, and they run on its output alone.
    pub fn forward_pooled(&self, x: &[f32], pool: &Pool, trains: bool) -> (Buffer, Picks) {
        let signs =
            self.each(|at| f32::from(self.scales[at] > 0.0) - f32::from(self.scales[at] < 0.0));
        let (values, places) = pool.forward(x, Take::LargestTimes(&signs), trains);
        (self.forward(&values, None), Picks { values, places })
    }

    pub fn backward_pooled(
        &self,
        [x, gradient]: [&[f32]; 2],
        (pool, picks): (&Pool, Picks),
        own_statistics: bool,
        wanted: [bool; 4],
    ) -> Gradients {
        let mut gradients = self.backward([&picks.values, gradient], None, false, wanted);
        if let [Some(of_input), Some(of_gain), Some(of_shift), _] = &mut gradients {
            let (means, channels) = (&self.means[..], self.means.len());
            let rows = own_statistics.then_some(x.len() / channels);
            let [offsets, slopes] = self.through_statistics(of_gain, of_shift, rows);
            let (offsets, slopes) = (&offsets[..], &slopes[..]);
            *of_input = pool.backward(of_input, picks.places.as_deref(), &|first, image| {
                vectorize!(self.vectors, |isa| {
                    for (x, out) in x[first..]
                        .chunks_exact(channels)
                        .zip(image.chunks_exact_mut(channels))
                    {
                        for_lanes!(isa, channels, |at| {
                            let centered = at.load(x) - at.load(means);
                            at.store(out, centered.mul_add(at.load(slopes), at.load(offsets)));
                        });
                    }
                });
            });
        }
        gradients
    }
}

/// The inputs that a pool picked, and their places in their windows.
pub struct Picks {
    values: Buffer,
    places: Option<Buffer>,
}
