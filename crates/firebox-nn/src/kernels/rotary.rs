//! Rotary positions on `[batch, position, head, depth]`.

use firebox_backend::{Buffer, Vectors, vectorize};

use super::lanes::for_lanes;
use super::rows::Chunks;

pub struct Rotation {
    pub vectors: Vectors,
    /// Whether a pair is one element of each half of a head, and not two neighbours.
    pub halves: bool,
    pub heads: usize,
    pub depth: usize,
    /// For each position, the cosine of each pair's angle and then the sines.
    pub table: Vec<f32>,
}

impl Rotation {
    /// `direction` is 1, or -1 for the rotation back, which is the backward pass.
    pub fn apply(&self, x: &[f32], direction: f32) -> Buffer {
        let (depth, pairs) = (self.depth, self.depth / 2);
        let (mut out, chunks) = (
            Buffer::new(x.len()),
            Chunks::new(x.len(), self.heads * depth),
        );
        chunks.share(chunks.of(&mut out), |rows, out| {
            let mut heads = (x[rows.start * self.heads * depth..].chunks_exact(depth))
                .zip(out.chunks_exact_mut(depth));
            vectorize!(self.vectors, |isa| {
                for row in rows {
                    let angles = &self.table[row * depth % self.table.len()..][..depth];
                    let (cosines, sines) = angles.split_at(pairs);
                    for (x, out) in heads.by_ref().take(self.heads) {
                        if !self.halves {
                            rotate_neighbours(x, cosines, sines, direction, out);
                            continue;
                        }
                        for_lanes!(isa, pairs, |at| {
                            let (first, second) = (at.load(x), at.load(&x[pairs..]));
                            let (cosine, sine) = (at.load(cosines), at.load(sines) * direction);
                            at.store(out, first * cosine - second * sine);
                            at.store(&mut out[pairs..], second * cosine + first * sine);
                        });
                    }
                }
            });
        });
        out
    }
}

#[inline(always)]
fn rotate_neighbours(x: &[f32], cosines: &[f32], sines: &[f32], direction: f32, out: &mut [f32]) {
    let pairs = x.as_chunks().0.iter().zip(out.as_chunks_mut().0);
    for (([first, second], out), (cosine, sine)) in pairs.zip(cosines.iter().zip(sines)) {
        let sine = sine * direction;
        *out = [
            first * cosine - second * sine,
            second * cosine + first * sine,
        ];
    }
}
