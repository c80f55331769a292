//! Activations, each computed together with its derivative.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use firebox_backend::{Buffer, Isa, Vectors, vectorize};

use super::dropout::Mask;
use super::lanes::{Floats, for_lanes};
use super::matrix::MatrixMut;
use super::rows::Chunks;

/// An activation that a linear layer applies to its output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Activation {
    /// `max(x, 0)`.
    Relu,
    /// GELU with the error function, as Burn's `gelu`.
    Gelu,
    /// GELU with tanh, as Burn's `gelu_approximate` and GPT-2.
    GeluTanh,
    /// `x × sigmoid(x)`.
    Silu,
}

impl Activation {
    /// The value and the slope at `x`.
    #[inline(always)]
    fn at<S: Isa>(self, x: Floats<S>) -> [Floats<S>; 2] {
        match self {
            Self::Relu => [x.relu(), x.splat(1.0).where_positive(x)],
            Self::Gelu => {
                let [cumulative, density] = normal(x);
                [x * cumulative, x.mul_add(density, cumulative)]
            }
            Self::GeluTanh => {
                // (1 + tanh u) ÷ 2 is the sigmoid of 2u.
                const LINEAR: f32 = 2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
                const CUBIC: f32 = LINEAR * 0.044_715;
                let square = x * x;
                let [gate, slope] = sigmoid(x * square.polynomial([CUBIC, LINEAR]));
                let inner_slope = square.polynomial([3.0 * CUBIC, LINEAR]);
                [x * gate, (x * slope).mul_add(inner_slope, gate)]
            }
            Self::Silu => {
                let [gate, slope] = sigmoid(x);
                [x * gate, x.mul_add(slope, gate)]
            }
        }
    }
}

/// The value and the slope.
#[inline(always)]
fn sigmoid<S: Isa>(x: Floats<S>) -> [Floats<S>; 2] {
    let small = (x.abs() * -1.0).exp();
    let upper = x.splat(1.0) / (small + 1.0);
    let lower = small * upper;
    [lower.select(x.is_below(x.splat(0.0)), upper), lower * upper]
}

/// The normal distribution and its density, within 1e-7: Abramowitz and Stegun, formula 26.2.17.
#[inline(always)]
fn normal<S: Isa>(x: Floats<S>) -> [Floats<S>; 2] {
    const SERIES: [f32; 5] = [
        1.330_274_5,
        -1.821_255_9,
        1.781_477_9,
        -0.356_563_78,
        0.319_381_53,
    ];
    let density = (x * x * -0.5).exp() * (0.5 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2);
    let t = x.splat(1.0) / x.abs().polynomial([0.231_641_9, 1.0]);
    let tail = t.polynomial(SERIES) * t * density;
    let is_negative = x.is_below(x.splat(0.0));
    [tail.select(is_negative, x.splat(1.0) - tail), density]
}

/// An activation, and the dropout after it.
#[derive(Clone, Copy, Debug)]
pub struct Epilogue {
    pub activation: Activation,
    pub dropout: Option<Mask>,
}

impl Epilogue {
    /// Changes the block at `corner` in place, and writes the derivative of that change to `slopes`.
    /// Keeping the slopes in place of the inputs leaves the backward pass one multiplication.
    pub fn apply(
        self,
        vectors: Vectors,
        [top, left]: [usize; 2],
        mut block: MatrixMut,
        mut slopes: Option<MatrixMut>,
    ) {
        vectorize!(vectors, |isa| {
            for row in 0..block.rows() {
                let mask = self.dropout.map(|mask| mask.row(top + row).skip(left));
                let (values, mut slopes) = (block.row(row), slopes.as_mut().map(|it| it.row(row)));
                for_lanes!(isa, values.len(), |at| {
                    let [mut value, mut slope] = self.activation.at(at.load(values));
                    if let Some(mask) = mask {
                        let factors = mask.factors(isa, at);
                        (value, slope) = (value * factors, slope * factors);
                    }
                    at.store(values, value);
                    if let Some(slopes) = &mut slopes {
                        at.store(slopes, slope);
                    }
                });
            }
        });
    }
}

/// Turns `slopes` into the gradient before the epilogue, and returns the sums of its columns.
pub fn chain(vectors: Vectors, slopes: &mut [f32], gradient: &[f32], columns: usize) -> Buffer {
    let chunks = Chunks::new(slopes.len(), columns);
    chunks.sum(vectors, columns, chunks.of(slopes), |rows, slopes, sums| {
        vectorize!(vectors, |isa| {
            for (row, slopes) in rows.zip(slopes.chunks_exact_mut(columns)) {
                let gradient = &gradient[row * columns..];
                for_lanes!(isa, columns, |at| {
                    let value = at.load(slopes) * at.load(gradient);
                    at.store(slopes, value);
                    at.add_to(sums, value);
                });
            }
        });
    })
}

/// `silu(gate) × value`.
pub fn swiglu(vectors: Vectors, gate: &[f32], value: &[f32]) -> Buffer {
    let (mut out, chunks) = (Buffer::new(gate.len()), Chunks::new(gate.len(), 1));
    chunks.share(chunks.of(&mut out), |range, out| {
        let (gate, value) = (&gate[range.clone()], &value[range]);
        vectorize!(vectors, |isa| {
            for_lanes!(isa, out.len(), |at| {
                at.store(out, Activation::Silu.at(at.load(gate))[0] * at.load(value));
            });
        });
    });
    out
}

/// The gradients of the gate and the value.
pub fn swiglu_backward(vectors: Vectors, [gate, value, gradient]: [&[f32]; 3]) -> [Buffer; 2] {
    let [mut of_gate, mut of_value] = [(); 2].map(|()| Buffer::new(gate.len()));
    let chunks = Chunks::new(gate.len(), 1);
    let parts = chunks.of(&mut of_gate).zip(chunks.of(&mut of_value));
    chunks.share(parts, |range, (of_gate, of_value)| {
        let [gate, value, gradient] = [gate, value, gradient].map(|all| &all[range.clone()]);
        vectorize!(vectors, |isa| {
            for_lanes!(isa, gate.len(), |at| {
                let [opened, slope] = Activation::Silu.at(at.load(gate));
                let gradient = at.load(gradient);
                at.store(of_gate, gradient * slope * at.load(value));
                at.store(of_value, gradient * opened);
            });
        });
    });
    [of_gate, of_value]
}

/// Adds `residual` to a row and applies ReLU, as far as each is asked for.
#[inline(always)]
pub fn add_and_rectify<S: Isa>(isa: S, row: &mut [f32], residual: Option<&[f32]>, relu: bool) {
    for_lanes!(isa, row.len(), |at| {
        let mut value = at.load(row);
        if let Some(residual) = residual {
            value = value + at.load(residual);
        }
        at.store(row, if relu { value.relu() } else { value });
    });
}

/// The gradient before a ReLU that gave `output`.
pub fn relu_backward(vectors: Vectors, output: &[f32], gradient: &[f32]) -> Buffer {
    let (mut out, chunks) = (Buffer::new(output.len()), Chunks::new(output.len(), 1));
    chunks.share(chunks.of(&mut out), |range, out| {
        let (output, gradient) = (&output[range.clone()], &gradient[range]);
        vectorize!(vectors, |isa| {
            for_lanes!(isa, out.len(), |at| {
                at.store(out, at.load(gradient).where_positive(at.load(output)));
            });
        });
    });
    out
}
