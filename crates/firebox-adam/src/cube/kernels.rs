//! The device code. It follows `cpu::update`, with `P` the parameter's type and `F` the one computed in.
#![allow(unsafe_code, reason = "CubeCL generates an unsafe launch function")]

use burn::cubecl::{self, prelude::*};

use crate::rule::NOISE_STRIDE;

/// `rule::Coefficients`, and the counter of stochastic rounding.
#[derive(CubeLaunch, CubeType)]
pub(super) struct Scalars {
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
    noise_start: u32,
}

/// Takes either `first` and `second`, or `packed`. That makes at most seven buffers, and CubeCL's
/// own for scalars is the eighth, which is all that WebGPU promises.
#[cube(launch_unchecked, address_type = "dynamic")]
pub(super) fn update<P: Float, F: Float, N: Size>(
    param: &[Vector<P, N>],
    grad: &[Vector<P, N>],
    out: &mut [Vector<P, N>],
    first: ComptimeOption<&mut [Vector<F, N>]>,
    second: ComptimeOption<&mut [Vector<F, N>]>,
    packed: ComptimeOption<&mut [Vector<u32, N>]>,
    max_second: ComptimeOption<&mut [Vector<F, N>]>,
    master: ComptimeOption<&mut [Vector<F, N>]>,
    c: &Scalars,
    #[comptime] has_l2: bool,
    #[define(P, F)] _types: [ElemType; 2],
) {
    let i = ABSOLUTE_POS;
    if i >= param.len() {
        terminate!();
    }
    let zero = Vector::<F, N>::new(F::new(0.0_f32));
    let stored = param[i];
    let mut weight = Vector::<F, N>::cast_from(stored);
    #[comptime]
    if let ComptimeOption::Some(master) = &master {
        let wide = master[i];
        weight = select_many(Vector::<P, N>::cast_from(wide).equal(&stored), wide, weight);
    }

    let mut g = Vector::<F, N>::cast_from(grad[i]) * splat::<F, N>(&c.grad_scale);
    if has_l2 {
        g += weight * splat::<F, N>(&c.l2);
    }
    let mut m = g * splat::<F, N>(&c.gain1);
    let mut v = g * splat::<F, N>(&c.gain2) * g;
    #[comptime]
    if let ComptimeOption::Some(first) = first {
        m += first[i] * splat::<F, N>(&c.beta1);
        first[i] = m;
    }
    #[comptime]
    if let ComptimeOption::Some(second) = second {
        v += second[i] * splat::<F, N>(&c.beta2);
        second[i] = v;
    }
    #[comptime]
    if let ComptimeOption::Some(packed) = packed {
        let word = packed[i];
        m += from_bits::<F, N>(word << Vector::new(16u32)) * splat::<F, N>(&c.beta1);
        v += from_bits::<F, N>(word & Vector::new(0xffff_0000u32)) * splat::<F, N>(&c.beta2);
        let noise = noise::<N>(c.noise_start + u32::cast_from(i * N::value()));
        let low = to_bits::<F, N>(m) + (noise & Vector::new(0xffffu32));
        let high = to_bits::<F, N>(v) + (noise >> Vector::new(16u32));
        packed[i] = (low >> Vector::new(16u32)) | (high & Vector::new(0xffff_0000u32));
    }
    #[comptime]
    if let ComptimeOption::Some(max_second) = max_second {
        let largest = max_second[i];
        v = select_many(largest.greater_than(&v), largest, v);
        max_second[i] = v;
    }

    let aligned = splat::<F, N>(&c.keep_aligned);
    let opposed = splat::<F, N>(&c.keep_opposed);
    let rising = m.greater_equal(&zero);
    let keep = select_many(
        weight.greater_equal(&zero),
        select_many(rising, aligned, opposed),
        select_many(rising, opposed, aligned),
    );
    let divisor = v.sqrt() * splat::<F, N>(&c.correction2) + splat::<F, N>(&c.epsilon);
    weight = weight * keep - m * splat::<F, N>(&c.step_size) / divisor;

    #[comptime]
    if let ComptimeOption::Some(master) = master {
        master[i] = weight;
    }
    out[i] = Vector::cast_from(weight);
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

/// Each unit adds up every `sums.len()`-th square.
#[cube(launch, address_type = "dynamic")]
pub(super) fn squares<P: Float, F: Float>(
    grad: &[P],
    sums: &mut [F],
    scale: InputScalar,
    #[define(P, F)] _types: [ElemType; 2],
) {
    if ABSOLUTE_POS >= sums.len() {
        terminate!();
    }
    let mut sum = F::new(0.0_f32);
    let mut i = ABSOLUTE_POS;
    while i < grad.len() {
        let value = F::cast_from(grad[i]) * scale.get::<F>();
        sum += value * value;
        i += sums.len();
    }
    sums[ABSOLUTE_POS] = sum;
}
