//! The sum of squares behind the global norm.

use bytemuck::{Pod, cast_slice};
use firebox_backend::{Isa, Vectors, vectorize};
use half::{bf16, f16, slice::HalfFloatSliceExt};

use super::{
    blocks::BLOCK,
    threads::{share, threads_for},
};
use crate::precision::Precision;

/// The pieces and the lanes are fixed, and so is the order of additions: the sum has the same bits
/// for any thread count and vector width.
const PIECE: usize = 16 * 1024;
const LANES: usize = 32;
/// The bytes that are fetched ahead, since the processor's own prefetching stops at each page.
const AHEAD: usize = 4096;

/// Adds in f64, where no f32's square overflows.
pub(crate) fn sum_squares(tensors: &[(&[u8], Precision)]) -> f64 {
    let mut pieces: Vec<_> = tensors
        .iter()
        .flat_map(|&(bytes, precision)| {
            bytes
                .chunks(PIECE * precision.size())
                .map(move |piece| (piece, precision, 0.0))
        })
        .collect();
    let values = tensors
        .iter()
        .map(|(bytes, precision)| bytes.len() / precision.size())
        .sum();
    let vectors = Vectors::widest();
    share(
        threads_for(values),
        pieces.iter_mut(),
        |(bytes, precision, sum)| {
            *sum = match precision {
                Precision::F64 => squares::<f64>(cast_slice(bytes), vectors),
                Precision::F32 => squares::<f32>(cast_slice(bytes), vectors),
                Precision::F16 => half_squares::<f16>(cast_slice(bytes), vectors),
                Precision::Bf16 => half_squares::<bf16>(cast_slice(bytes), vectors),
            }
        },
    );
    pieces.iter().map(|&(_, _, sum)| sum).sum()
}

fn half_squares<H: Pod>(values: &[H], vectors: Vectors) -> f64
where
    [H]: HalfFloatSliceExt,
{
    let mut wide = [0.0_f32; BLOCK];
    let block_sums = values.chunks(BLOCK).map(|block| {
        let wide = &mut wide[..block.len()];
        block.convert_to_f32_slice(wide);
        squares(wide, vectors)
    });
    block_sums.sum()
}

fn squares<F: Copy + Into<f64>>(values: &[F], vectors: Vectors) -> f64 {
    vectorize!(vectors, |isa| squares_in_lanes(isa, values))
}

#[inline(always)]
fn squares_in_lanes<F: Copy + Into<f64>>(isa: impl Isa, values: &[F]) -> f64 {
    let (rows, tail) = values.as_chunks::<LANES>();
    let mut lanes = [0.0_f64; LANES];
    for row in rows {
        for line in (0..size_of_val(row)).step_by(64) {
            isa.prefetch(row.as_ptr().wrapping_byte_add(AHEAD + line).cast());
        }
        for (lane, &value) in lanes.iter_mut().zip(row) {
            *lane += value.into() * value.into();
        }
    }
    let tail: f64 = tail.iter().map(|&value| value.into() * value.into()).sum();
    lanes.iter().sum::<f64>() + tail
}
