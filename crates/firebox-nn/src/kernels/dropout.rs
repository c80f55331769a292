//! Dropout whose draw is a hash of a key, the row and the column. So the backward pass draws the
//! mask again instead of keeping it, and no split into tasks changes it.

use firebox_backend::{Buffer, Isa, Vectors, vectorize};

use super::lanes::{Floats, Lanes, for_lanes};
use super::rows::Chunks;

/// Multipliers of a two-round 32-bit mixer with low bias.
const MIXERS: [u32; 2] = [0x21f0_aaad, 0x735a_2d97];
/// 2³² ÷ the golden ratio, which spreads neighbouring columns.
const SPREAD: u32 = 0x9e37_79b9;
const LANE_OFFSETS: [u32; 16] = {
    let (mut offsets, mut lane) = ([0; 16], 0);
    while lane < 16 {
        offsets[lane] = SPREAD.wrapping_mul(lane as u32);
        lane += 1;
    }
    offsets
};

#[derive(Clone, Copy, Debug)]
pub struct Mask {
    key: [u32; 2],
    /// An element whose draw is below this is dropped.
    threshold: u32,
    scale: f32,
}

#[inline(always)]
fn mix(mut x: u32) -> u32 {
    x = (x ^ x >> 16).wrapping_mul(MIXERS[0]);
    x = (x ^ x >> 15).wrapping_mul(MIXERS[1]);
    x ^ x >> 15
}

impl Mask {
    pub fn new(key: [u32; 2], rate: f64) -> Self {
        Self {
            key,
            threshold: (rate * 2f64.powi(32)) as u32,
            scale: (1.0 / (1.0 - rate)) as f32,
        }
    }

    #[inline(always)]
    pub fn row(self, row: usize) -> RowMask {
        let (low, high) = (row as u32, (row as u64 >> 32) as u32);
        let first = mix(low ^ self.key[0]);
        let second = mix(first.wrapping_add(self.key[1]).wrapping_add(high));
        RowMask(Self {
            key: [second, mix(second ^ low).wrapping_add(first)],
            ..self
        })
    }
}

/// A mask with a key of one row's own.
#[derive(Clone, Copy)]
pub struct RowMask(Mask);

impl RowMask {
    /// The same mask, with `column` as its first.
    #[inline(always)]
    pub fn skip(mut self, column: usize) -> Self {
        self.0.key[0] = self.0.key[0].wrapping_add(SPREAD.wrapping_mul(column as u32));
        self
    }

    /// Zero where an element is dropped, and elsewhere what keeps the mean.
    #[inline(always)]
    pub fn factors<S: Isa>(self, isa: S, at: Lanes<S>) -> Floats<S> {
        let Mask {
            key,
            threshold,
            scale,
        } = self.skip(at.start).0;
        let mut x = isa.add_u32s(isa.splat_u32s(key[0]), S::as_simd_u32s(&LANE_OFFSETS).0[0]);
        x = isa.xor_u32s(x, isa.wrapping_dyn_shr_u32s(x, isa.splat_u32s(16)));
        x = isa.mul_u32s(x, isa.splat_u32s(MIXERS[0]));
        x = isa.xor_u32s(x, isa.splat_u32s(key[1]));
        x = isa.xor_u32s(x, isa.wrapping_dyn_shr_u32s(x, isa.splat_u32s(15)));
        x = isa.mul_u32s(x, isa.splat_u32s(MIXERS[1]));
        let is_dropped = isa.less_than_u32s(x, isa.splat_u32s(threshold));
        Floats::of(isa, 0.0).select(is_dropped, Floats::of(isa, scale))
    }
}

/// `x`, dropped out if there is a mask.
#[inline(always)]
pub fn dropped<S: Isa>(isa: S, mask: Option<RowMask>, at: Lanes<S>, x: Floats<S>) -> Floats<S> {
    match mask {
        Some(mask) => x * mask.factors(isa, at),
        None => x,
    }
}

/// `residual + dropout(x)`, for rows of `columns`.
pub fn drop_and_add(
    vectors: Vectors,
    mask: Option<Mask>,
    x: &[f32],
    residual: Option<&[f32]>,
    columns: usize,
) -> Buffer {
    let mut out = Buffer::new(x.len());
    let chunks = Chunks::new(x.len(), columns);
    chunks.share(chunks.of(&mut out), |rows, out| {
        vectorize!(vectors, |isa| {
            for (row, out) in rows.zip(out.chunks_exact_mut(columns)) {
                let (mask, x) = (mask.map(|mask| mask.row(row)), &x[row * columns..]);
                for_lanes!(isa, columns, |at| {
                    let x = dropped(isa, mask, at, at.load(x));
                    match residual {
                        Some(residual) => at.store(out, x + at.load(&residual[row * columns..])),
                        None => at.store(out, x),
                    }
                });
            }
        });
    });
    out
}
