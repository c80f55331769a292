//! Follows `cpu::update`, with `P` the parameter's type and `F` the one computed in.
#![allow(unsafe_code, reason = "CubeCL generates an unsafe launch function")]

use burn::cubecl::{self, prelude::*};

use crate::{
    rule::NOISE_STRIDE,
    scaling::verdict::{FACTOR, SKIP},
};

/// `rule::Coefficients`.
#[derive(CubeLaunch, CubeType)]
pub struct Scalars {
    grad_scale: InputScalar,
    l2: InputScalar,
    beta1: InputScalar,
    gain1: InputScalar,
    beta2: InputScalar,
    gain2: InputScalar,
    correction2: InputScalar,
    epsilon: InputScalar,
    step_size: InputScalar,
    keep_aligned: InputScalar,
    keep_opposed: InputScalar,
    average_gain: InputScalar,
}

/// Where the device decides, only it knows a parameter's step count, and so what follows from that.
#[derive(CubeLaunch, CubeType)]
pub struct Decided {
    verdict: Box<[f32]>,
    skips: Box<[f32]>,
    /// The skipped ones included.
    steps: u32,
    rate: f32,
    least_gain: f32,
    head_start: f32,
    /// Where the verdict has this dispatch's `Schedule`, to use in place of the arguments, which a
    /// recording would freeze.
    schedule: ComptimeOption<usize>,
}

/// One tensor of a dispatch.
#[derive(CubeLaunch, CubeType)]
pub struct Member {
    vectors: usize,
    /// Its first vector in the bucket.
    start: usize,
    position: u32,
    noise: u32,
}

/// Has either `first` and `second`, or `packed`.
#[derive(CubeLaunch, CubeType)]
pub struct Bucket<F: Float, N: Size> {
    first: ComptimeOption<Box<[Vector<F, N>]>>,
    second: ComptimeOption<Box<[Vector<F, N>]>>,
    packed: ComptimeOption<Box<[Vector<u32, N>]>>,
    max_second: ComptimeOption<Box<[Vector<F, N>]>>,
    master: ComptimeOption<Box<[Vector<F, N>]>>,
    average: ComptimeOption<Box<[Vector<F, N>]>>,
}

/// The coefficients that depend on the rate, the step count or the norm.
#[derive(CubeType)]
struct Step<F: Float> {
    grad_scale: F,
    correction2: F,
    step_size: F,
    average_gain: F,
    keep_aligned: F,
    keep_opposed: F,
}

#[cube(launch_unchecked, address_type = "dynamic")]
pub fn update<P: Float, F: Float, N: Size>(
    params: &Sequence<Box<[Vector<P, N>]>>,
    grads: &Sequence<Box<[Vector<P, N>]>>,
    outs: &mut Sequence<Box<[Vector<P, N>]>>,
    bucket: &mut Bucket<F, N>,
    decided: &mut ComptimeOption<Decided>,
    members: &Sequence<Member>,
    span: usize,
    c: &Scalars,
    #[comptime] has_l2: bool,
    #[define(P, F)] _types: [ElemType; 2],
) {
    let mut position = 0usize;
    let mut noise_start = 0u32;
    #[unroll]
    for k in 0..members.len() {
        let is_mine = CUBE_POS_Y as usize == k;
        position = select(is_mine, members.index(k).position as usize, position);
        noise_start = select(is_mine, members.index(k).noise, noise_start);
    }

    let mut grad_scale = c.grad_scale.get::<F>();
    let mut correction2 = c.correction2.get::<F>();
    let mut step_size = c.step_size.get::<F>();
    let mut average_gain = c.average_gain.get::<F>();
    let mut keep_aligned = c.keep_aligned.get::<F>();
    let mut keep_opposed = c.keep_opposed.get::<F>();
    let mut taken = true;
    #[comptime]
    if let ComptimeOption::Some(decided) = decided {
        taken = decided.verdict[SKIP] == 0.0;
        let mut steps = decided.steps;
        let mut rate = decided.rate;
        #[comptime]
        if let ComptimeOption::Some(at) = &decided.schedule {
            let at = *at;
            steps = (u32::cast_from(decided.verdict[at]) << 16)
                | u32::cast_from(decided.verdict[at + 1]);
            rate = decided.verdict[at + 2];
            keep_aligned = F::cast_from(decided.verdict[at + 3]);
            keep_opposed = F::cast_from(decided.verdict[at + 4]);
        }
        // The count is read only in a step that is taken and written only in one that is skipped,
        // so no unit races another.
        if taken {
            let count = steps - u32::cast_from(decided.skips[position]);
            grad_scale = F::cast_from(decided.verdict[FACTOR]);
            correction2 = F::new(1.0_f32) / bias::<F>(c.gain2.get::<F>(), count).sqrt();
            step_size = F::cast_from(rate) / bias::<F>(c.gain1.get::<F>(), count);
            let early = decided.head_start / (decided.head_start + f32::cast_from(count));
            let gain = select(early > decided.least_gain, early, decided.least_gain);
            average_gain = F::cast_from(select(count == 1, 1.0f32, gain));
            noise_start = scramble(noise_start + count * NOISE_STRIDE);
        } else if CUBE_POS_X == 0 && UNIT_POS == 0 {
            decided.skips[position] += 1.0f32;
        }
    }
    let step = Step::<F> {
        grad_scale,
        correction2,
        step_size,
        average_gain,
        keep_aligned,
        keep_opposed,
    };

    let from = CUBE_POS_X as usize * span;
    #[unroll]
    for k in 0..members.len() {
        if CUBE_POS_Y as usize == k {
            let member = members.index(k);
            let to = select(from + span < member.vectors, from + span, member.vectors);
            let mut i = from + UNIT_POS as usize;
            while i < to {
                let mut weight = params.index(k)[i];
                if taken {
                    weight = advance::<P, F, N>(
                        weight,
                        grads.index(k)[i],
                        bucket,
                        member.start + i,
                        noise_start + u32::cast_from(i * N::value()),
                        c,
                        &step,
                        has_l2,
                    );
                }
                outs.index_mut(k)[i] = weight;
                i += CUBE_DIM as usize;
            }
        }
    }
}

#[cube]
#[expect(clippy::too_many_arguments, reason = "device code has no closures")]
fn advance<P: Float, F: Float, N: Size>(
    stored: Vector<P, N>,
    grad: Vector<P, N>,
    bucket: &mut Bucket<F, N>,
    at: usize,
    noise_at: u32,
    c: &Scalars,
    step: &Step<F>,
    #[comptime] has_l2: bool,
) -> Vector<P, N> {
    let zero = Vector::<F, N>::new(F::new(0.0_f32));
    let mut weight = Vector::<F, N>::cast_from(stored);
    #[comptime]
    if let ComptimeOption::Some(master) = &bucket.master {
        let wide = master[at];
        weight = select_many(Vector::<P, N>::cast_from(wide).equal(&stored), wide, weight);
    }

    let mut g = Vector::<F, N>::cast_from(grad) * Vector::new(step.grad_scale);
    if has_l2 {
        g += weight * splat::<F, N>(&c.l2);
    }
    let mut m = g * splat::<F, N>(&c.gain1);
    let mut v = g * splat::<F, N>(&c.gain2) * g;
    #[comptime]
    if let ComptimeOption::Some(first) = &mut bucket.first {
        m += first[at] * splat::<F, N>(&c.beta1);
        first[at] = m;
    }
    #[comptime]
    if let ComptimeOption::Some(second) = &mut bucket.second {
        v += second[at] * splat::<F, N>(&c.beta2);
        second[at] = v;
    }
    #[comptime]
    if let ComptimeOption::Some(packed) = &mut bucket.packed {
        let word = packed[at];
        m += from_bits::<F, N>(word << Vector::new(16u32)) * splat::<F, N>(&c.beta1);
        v += from_bits::<F, N>(word & Vector::new(0xffff_0000u32)) * splat::<F, N>(&c.beta2);
        let noise = noise::<N>(noise_at);
        let low = to_bits::<F, N>(m) + (noise & Vector::new(0xffffu32));
        let high = to_bits::<F, N>(v) + (noise >> Vector::new(16u32));
        packed[at] = (low >> Vector::new(16u32)) | (high & Vector::new(0xffff_0000u32));
    }
    #[comptime]
    if let ComptimeOption::Some(max_second) = &mut bucket.max_second {
        let largest = max_second[at];
        v = select_many(largest.greater_than(&v), largest, v);
        max_second[at] = v;
    }

    let aligned = Vector::<F, N>::new(step.keep_aligned);
    let opposed = Vector::<F, N>::new(step.keep_opposed);
    let rising = m.greater_equal(&zero);
    let keep = select_many(
        weight.greater_equal(&zero),
        select_many(rising, aligned, opposed),
        select_many(rising, opposed, aligned),
    );
    let divisor = v.sqrt() * Vector::new(step.correction2) + splat::<F, N>(&c.epsilon);
    weight = weight * keep - m * Vector::new(step.step_size) / divisor;

    #[comptime]
    if let ComptimeOption::Some(master) = &mut bucket.master {
        master[at] = weight;
    }
    #[comptime]
    if let ComptimeOption::Some(average) = &mut bucket.average {
        let old = average[at];
        average[at] = old + (weight - old) * Vector::new(step.average_gain);
    }
    Vector::cast_from(weight)
}

/// `1 − βⁿ` from `1 − β`, by squaring. Subtracting a power from 1 would lose half of an f32's digits.
#[cube]
fn bias<F: Float>(gain: F, n: u32) -> F {
    let mut total = F::new(0.0_f32);
    let mut squared = gain;
    let mut rest = n;
    while rest > 0 {
        total = select(rest % 2 == 1, total + squared - total * squared, total);
        squared = squared + squared - squared * squared;
        rest /= 2;
    }
    total
}

/// Makes the noise of consecutive steps independent.
#[cube]
fn scramble(word: u32) -> u32 {
    let once = (word ^ (word >> 16)) * 0x7feb_352du32;
    let twice = (once ^ (once >> 15)) * 0x846c_a68bu32;
    twice ^ (twice >> 16)
}

#[cube]
fn splat<F: Float, N: Size>(scalar: &InputScalar) -> Vector<F, N> {
    Vector::new(scalar.get::<F>())
}

#[cube]
fn from_bits<F: Float, N: Size>(bits: Vector<u32, N>) -> Vector<F, N> {
    Vector::cast_from(Vector::<f32, N>::reinterpret(bits))
}

#[cube]
fn to_bits<F: Float, N: Size>(value: Vector<F, N>) -> Vector<u32, N> {
    Vector::<u32, N>::reinterpret(Vector::<f32, N>::cast_from(value))
}

#[cube]
fn noise<N: Size>(start: u32) -> Vector<u32, N> {
    let mut counter = Vector::<u32, N>::new(start);
    #[unroll]
    for lane in 0..N::value() {
        counter.insert(lane, start + u32::cast_from(lane));
    }
    counter * Vector::new(NOISE_STRIDE)
}
