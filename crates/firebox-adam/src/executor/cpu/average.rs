//! Moves the average towards the new weights.

use bytemuck::{cast_slice, cast_slice_mut};
use firebox_backend::{Vectors, vectorize};

use super::update::Real;

pub(super) fn blend<F: Real>(average: &mut [u8], weights: &[u8], gain: f64, vectors: Vectors) {
    let (average, weights): (&mut [F], &[F]) = (cast_slice_mut(average), cast_slice(weights));
    let gain = F::of(gain);
    vectorize!(vectors, |_isa| blend_values(average, weights, gain));
}

#[inline(always)]
fn blend_values<F: Real>(average: &mut [F], weights: &[F], gain: F) {
    for (average, &weight) in average.iter_mut().zip(weights) {
        *average = *average + (weight - *average) * gain;
    }
}
