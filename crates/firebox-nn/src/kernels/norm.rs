//! Layer norm and RMS norm of `residual + dropout(x)`, a row at a time.

use firebox_backend::{Buffer, Isa, Vectors, vectorize};

use super::dropout::{Mask, dropped};
use super::lanes::{Floats, for_lanes};
use super::matrix::or_none;
use super::rows::Chunks;

#[derive(Clone, Copy)]
pub struct Norm {
    pub vectors: Vectors,
    /// Layer norm subtracts a row's mean; RMS norm does not.
    pub centers: bool,
    pub epsilon: f32,
    pub dropout: Option<Mask>,
}

pub struct Saved {
    /// The output before the gain and the bias.
    normalized: Buffer,
    /// One over each row's deviation.
    factors: Buffer,
}

pub struct Gradients {
    pub sum: Buffer,
    /// With dropout, the gradient of `x`. Without, that is the sum's.
    pub dropped: Option<Buffer>,
    /// The gain's, and then the bias's.
    pub parameters: Buffer,
}

impl Norm {
    pub fn forward(
        self,
        x: &[f32],
        residual: Option<&[f32]>,
        gain: &[f32],
        bias: Option<&[f32]>,
        trains: bool,
    ) -> (Buffer, Option<Saved>) {
        let (width, chunks) = (gain.len().max(1), Chunks::new(x.len(), gain.len()));
        let (mut out, mut factors) = (Buffer::new(x.len()), Buffer::new(x.len() / width));
        let mut normalized = trains.then(|| Buffer::new(x.len()));
        let parts = (chunks.of(&mut out).zip(chunks.of_column(&mut factors)))
            .zip(or_none(normalized.as_mut().map(|all| chunks.of(all))));
        chunks.share(parts, |rows, ((out, factors), mut normalized)| {
            vectorize!(self.vectors, |isa| {
                for (index, row) in rows.enumerate() {
                    let (out, x) = (&mut out[index * width..][..width], &x[row * width..]);
                    let residual = residual.map(|all| &all[row * width..]);
                    let [mean, factor] = self.measure(isa, row, x, residual, out);
                    factors[index] = factor;
                    let mut kept = normalized.as_mut().map(|all| &mut all[index * width..]);
                    for_lanes!(isa, width, |at| {
                        let value = (at.load(out) - mean) * factor;
                        if let Some(kept) = &mut kept {
                            at.store(kept, value);
                        }
                        match bias {
                            Some(bias) => {
                                at.store(out, value.mul_add(at.load(gain), at.load(bias)))
                            }
                            None => at.store(out, value * at.load(gain)),
                        }
                    });
                }
            });
        });
        let saved = normalized.map(|normalized| Saved {
            normalized,
            factors,
        });
        (out, saved)
    }

    /// Writes the row's sum to `out`, and returns its mean and one over its deviation.
    #[inline(always)]
    fn measure<S: Isa>(
        self,
        isa: S,
        row: usize,
        x: &[f32],
        residual: Option<&[f32]>,
        out: &mut [f32],
    ) -> [f32; 2] {
        let (mask, width) = (self.dropout.map(|mask| mask.row(row)), out.len());
        let (mut sum, mut squares) = (Floats::of(isa, 0.0), Floats::of(isa, 0.0));
        for_lanes!(isa, width, |at| {
            let mut value = dropped(isa, mask, at, at.load(x));
            if let Some(residual) = residual {
                value = value + at.load(residual);
            }
            at.store(out, value);
            sum = sum + value;
        });
        let mean = f32::from(self.centers) * sum.sum() / width as f32;
        for_lanes!(isa, width, |at| {
            let deviation = at.or(at.load(out) - mean, 0.0);
            squares = deviation.mul_add(deviation, squares);
        });
        let variance = squares.sum() / width as f32;
        [mean, (variance + self.epsilon).sqrt().recip()]
    }

    pub fn backward(self, saved: Saved, gain: &[f32], gradient: &[f32]) -> Gradients {
        let (mut sum, factors) = (saved.normalized, saved.factors);
        let (width, chunks) = (gain.len(), Chunks::new(sum.len(), gain.len()));
        let mut dropped = self.dropout.map(|_| Buffer::new(sum.len()));
        let parts = (chunks.of(&mut sum)).zip(or_none(dropped.as_mut().map(|all| chunks.of(all))));
        let parameters = chunks.sum(self.vectors, 2 * width, parts, |rows, parts, sums| {
            let ((normalized, mut dropped), (of_gain, of_bias)) = (parts, sums.split_at_mut(width));
            vectorize!(self.vectors, |isa| {
                for (index, row) in rows.enumerate() {
                    let values = &mut normalized[index * width..][..width];
                    let gradient = &gradient[row * width..];
                    let (mut plain, mut weighted) = (Floats::of(isa, 0.0), Floats::of(isa, 0.0));
                    for_lanes!(isa, width, |at| {
                        let (gradient, value) = (at.load(gradient), at.load(values));
                        at.add_to(of_gain, gradient * value);
                        at.add_to(of_bias, gradient);
                        let gradient = gradient * at.load(gain);
                        (plain, weighted) = (plain + gradient, gradient.mul_add(value, weighted));
                    });
                    let plain = f32::from(self.centers) * plain.sum() / width as f32;
                    let weighted = weighted.sum() / width as f32;
                    let mask = self.dropout.map(|mask| mask.row(row));
                    for_lanes!(isa, width, |at| {
                        let own = at.load(gradient) * at.load(gain) - plain;
                        let value = (own - at.load(values) * weighted) * factors[row];
                        at.store(values, value);
                        if let (Some(mask), Some(dropped)) = (mask, &mut dropped) {
                            at.store(&mut dropped[index * width..], value * mask.factors(isa, at));
                        }
                    });
                }
            });
        });
        Gradients {
            sum,
            dropped,
            parameters,
        }
    }
}
