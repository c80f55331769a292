//! The sum of squares, and the decision that follows from it. Additions have a fixed order, where
//! Burn's own sum may use atomics: a resumed run must repeat the bits of the unbroken one.
#![allow(unsafe_code, reason = "CubeCL generates an unsafe launch function")]

use burn::cubecl::{self, prelude::*};

use crate::scaling::verdict::{FACTOR, NORM, SKIP, SKIPPED, STREAK};

/// Each workgroup writes one sum, from `first_sum` on. The gradients are multiplied by `scale`, or
/// divided by `loss_scale` where the device keeps that.
#[cube(launch_unchecked, address_type = "dynamic")]
pub fn squares<P: Float, F: Float, N: Size>(
    grads: &Sequence<Box<[Vector<P, N>]>>,
    sums: &mut [F],
    loss_scale: ComptimeOption<&[f32]>,
    vectors: &Sequence<usize>,
    span: usize,
    first_sum: usize,
    scale: InputScalar,
    #[comptime] units: usize,
    #[define(P, F)] _types: [ElemType; 2],
) {
    let mut factor = scale.get::<F>();
    #[comptime]
    if let ComptimeOption::Some(loss_scale) = loss_scale {
        factor = F::cast_from(1.0f32 / loss_scale[0]);
    }
    let mut lanes = Vector::<F, N>::new(F::new(0.0_f32));
    let from = CUBE_POS_X as usize * span;
    #[unroll]
    for k in 0..vectors.len() {
        if CUBE_POS_Y as usize == k {
            let end = *vectors.index(k);
            let to = select(from + span < end, from + span, end);
            let mut i = from + UNIT_POS as usize;
            while i < to {
                let value = Vector::<F, N>::cast_from(grads.index(k)[i]) * Vector::new(factor);
                lanes += value * value;
                i += units;
            }
        }
    }
    let mut own = F::new(0.0_f32);
    #[unroll]
    for lane in 0..N::value() {
        own += lanes.extract(lane);
    }
    let total = total_in_first_unit::<F>(own, units);
    if UNIT_POS == 0 {
        sums[first_sum + (CUBE_POS_Y * CUBE_COUNT_X + CUBE_POS_X) as usize] = total;
    }
}

/// `scaling::DynamicLossScale`, with this step's scale and the buffer for the next one's.
#[derive(CubeLaunch, CubeType)]
pub struct Dynamic {
    scale: Box<[f32]>,
    next_scale: Box<[f32]>,
    growth: f32,
    backoff: f32,
    interval: f32,
}

/// Follows `Policy::clip_factor` and `ScaleState::count`, in one workgroup. A `max_norm` of 0 clips nothing.
#[cube(launch_unchecked)]
pub fn decide(
    sums: &[f32],
    verdict: &mut [f32],
    dynamic: &mut ComptimeOption<Dynamic>,
    fixed_scale: f32,
    max_norm: f32,
    clip_epsilon: f32,
    #[comptime] units: usize,
) {
    let mut own = 0.0f32;
    let mut i = UNIT_POS as usize;
    while i < sums.len() {
        own += sums[i];
        i += units;
    }
    let squares = total_in_first_unit::<f32>(own, units);
    if UNIT_POS == 0 {
        let sound = exponent(squares) != 255;
        let norm = select(sound, squares.sqrt(), squares);
        let mut scale = fixed_scale;
        #[comptime]
        if let ComptimeOption::Some(rule) = dynamic {
            scale = rule.scale[0];
            let streak = verdict[STREAK] + 1.0;
            let changes = !sound || streak >= rule.interval;
            let next = scale * select(sound, rule.growth, rule.backoff);
            let is_normal = exponent(next) != 0 && exponent(next) != 255;
            rule.next_scale[0] = select(changes && is_normal, next, scale);
            verdict[STREAK] = select(changes, 0.0f32, streak);
        }
        let clip = max_norm / (norm + clip_epsilon);
        let skip = select(sound, 0.0f32, 1.0f32);
        verdict[NORM] = norm;
        verdict[FACTOR] = select(max_norm > 0.0 && clip < 1.0, clip, 1.0f32) / scale;
        verdict[SKIP] = skip;
        verdict[SKIPPED] += skip;
    }
}

/// A shader compiler may assume that no float is NaN, so those are told by their bits.
#[cube]
fn exponent(value: f32) -> u32 {
    (u32::reinterpret(value) >> 23) & 255
}

#[cube]
fn total_in_first_unit<F: Float>(own: F, #[comptime] units: usize) -> F {
    let mut shared = Shared::<[F]>::new_slice(units);
    shared[UNIT_POS as usize] = own;
    sync_cube();
    let mut total = F::new(0.0_f32);
    if UNIT_POS == 0 {
        for unit in 0..units {
            total += shared[unit];
        }
    }
    total
}
