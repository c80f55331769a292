//! The fused loop. Where weights and moments live is a type, so each combination is compiled
//! without a branch in it. It has no fused multiply-add, so every width of vector gives the same bits.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use firebox_backend::{Vectors, vectorize};
use num_traits::Float;

use super::task::{Task, Weights};
use crate::{
    encoding::Moments,
    rule::{Coefficients, NOISE_STRIDE},
};

/// A type that updates are computed in.
pub(super) trait Real: Float + Pod {
    fn of(value: f64) -> Self;
    fn single(self) -> f32;
}

impl Real for f32 {
    #[inline(always)]
    fn of(value: f64) -> Self {
        value as f32
    }

    #[inline(always)]
    fn single(self) -> f32 {
        self
    }
}

impl Real for f64 {
    #[inline(always)]
    fn of(value: f64) -> Self {
        value
    }

    #[inline(always)]
    fn single(self) -> f32 {
        self as f32
    }
}

/// Two values per element that are read, and what is written back in their place.
trait Stream<F> {
    type Written;

    /// Cuts every slice to `len`, which lets the compiler drop the loop's bounds checks.
    fn trim(self, len: usize) -> Self;
    fn read(&self, i: usize) -> (F, F);
    fn write(&mut self, i: usize, value: Self::Written);
}

struct InPlace<'a, F>(&'a mut [F], &'a [F]);
struct OverGradient<'a, F>(&'a [F], &'a mut [F]);
struct Elsewhere<'a, F>(&'a [F], &'a [F], &'a mut [F]);

/// Implements [`Stream`] for a tuple of the weights, the gradients and, in field `$out`, the result.
macro_rules! weight_stream {
    ($name:ident, $out:tt, |$this:ident, $len:ident| $trimmed:expr) => {
        impl<F: Real> Stream<F> for $name<'_, F> {
            type Written = F;

            #[inline(always)]
            fn trim(self, $len: usize) -> Self {
                let $this = self;
                $trimmed
            }

            #[inline(always)]
            fn read(&self, i: usize) -> (F, F) {
                (self.0[i], self.1[i])
            }

            #[inline(always)]
            fn write(&mut self, i: usize, weight: F) {
                self.$out[i] = weight;
            }
        }
    };
}

weight_stream!(InPlace, 0, |s, len| Self(&mut s.0[..len], &s.1[..len]));
weight_stream!(OverGradient, 1, |s, len| Self(&s.0[..len], &mut s.1[..len]));
weight_stream!(Elsewhere, 2, |s, len| Self(
    &s.0[..len],
    &s.1[..len],
    &mut s.2[..len]
));

struct FullMoments<'a, F>(&'a mut [F], &'a mut [F]);

impl<F: Real> Stream<F> for FullMoments<'_, F> {
    type Written = (F, F);

    #[inline(always)]
    fn trim(self, len: usize) -> Self {
        Self(&mut self.0[..len], &mut self.1[..len])
    }

    #[inline(always)]
    fn read(&self, i: usize) -> (F, F) {
        (self.0[i], self.1[i])
    }

    #[inline(always)]
    fn write(&mut self, i: usize, (first, second): (F, F)) {
        self.0[i] = first;
        self.1[i] = second;
    }
}

struct Bf16Moments<'a> {
    words: &'a mut [u32],
    noise_start: u32,
}

impl<F: Real> Stream<F> for Bf16Moments<'_> {
    type Written = (F, F);

    #[inline(always)]
    fn trim(self, len: usize) -> Self {
        Self {
            words: &mut self.words[..len],
            noise_start: self.noise_start,
        }
    }

    #[inline(always)]
    fn read(&self, i: usize) -> (F, F) {
        let word = self.words[i];
        let first = f32::from_bits(word << 16);
        let second = f32::from_bits(word & 0xffff_0000);
        (F::of(first.into()), F::of(second.into()))
    }

    /// Adding uniform noise to the bits that are cut off rounds up as often as the value is near
    /// the upper neighbour. Rounding to nearest would freeze a moment that moves by 0.1% a step.
    #[inline(always)]
    fn write(&mut self, i: usize, (first, second): (F, F)) {
        let noise = self
            .noise_start
            .wrapping_add(i as u32)
            .wrapping_mul(NOISE_STRIDE);
        let first = first.single().to_bits().wrapping_add(noise & 0xffff);
        let second = second.single().to_bits().wrapping_add(noise >> 16);
        self.words[i] = (first >> 16) | (second & 0xffff_0000);
    }
}

/// A moment with no gradient decays into the subnormal range and sticks there, where many CPUs
/// are a hundred times slower.
#[inline(always)]
fn flush<F: Real>(value: F) -> F {
    if value.abs() < F::min_positive_value() {
        F::zero()
    } else {
        value
    }
}

/// `DECOUPLED` promises that there is neither L2 nor cautious decay, and saves their instructions.
struct Update<'a, F, W, M, const AMSGRAD: bool, const DECOUPLED: bool> {
    len: usize,
    weights: W,
    moments: M,
    max_second: &'a mut [F],
    coefficients: Coefficients<F>,
}

impl<F, W, M, const AMSGRAD: bool, const DECOUPLED: bool> Update<'_, F, W, M, AMSGRAD, DECOUPLED>
where
    F: Real,
    W: Stream<F, Written = F>,
    M: Stream<F, Written = (F, F)>,
{
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "the index serves every stream")]
    fn run(self) {
        let (len, c, zero) = (self.len, self.coefficients, F::zero());
        let mut weights = self.weights.trim(len);
        let mut moments = self.moments.trim(len);
        let max_second = &mut self.max_second[..if AMSGRAD { len } else { 0 }];
        for i in 0..len {
            let (weight, grad) = weights.read(i);
            let (first, second) = moments.read(i);

            let mut grad = grad * c.grad_scale;
            // Not multiplied by zero: an infinite weight must not turn its gradient into NaN.
            if !DECOUPLED && c.l2 != zero {
                grad = grad + weight * c.l2;
            }
            let first = flush(first * c.beta1 + grad * c.gain1);
            let second = flush(second * c.beta2 + grad * c.gain2 * grad);
            let mut variance = second;
            if AMSGRAD {
                variance = if max_second[i] > second {
                    max_second[i]
                } else {
                    second
                };
                max_second[i] = variance;
            }
            let aligned = DECOUPLED || (weight >= zero) == (first >= zero);
            let keep = if aligned {
                c.keep_aligned
            } else {
                c.keep_opposed
            };
            let change = first * c.step_size / (variance.sqrt() * c.correction2 + c.epsilon);

            moments.write(i, (first, second));
            weights.write(i, weight * keep - change);
        }
    }
}

/// Runs a task whose weights and gradients are of type `F`.
pub(super) fn update<F: Real>(task: Task<'_>) {
    let rest = Rest {
        len: task.len,
        max_second: task.planes.max_second.map(cast_slice_mut),
        coefficients: task.coefficients.map(F::of),
        vectors: task.vectors,
    };
    match task.planes.moments {
        Moments::Wide { first, second } => rest.with_moments(
            task.weights,
            FullMoments(cast_slice_mut(first), cast_slice_mut(second)),
        ),
        Moments::PackedBf16(words) => rest.with_moments(
            task.weights,
            Bf16Moments {
                words: cast_slice_mut(words),
                noise_start: task.noise_start,
            },
        ),
    }
}

/// What is left of a task while its other parts are turned into types.
struct Rest<'a, F> {
    len: usize,
    max_second: Option<&'a mut [F]>,
    coefficients: Coefficients<F>,
    vectors: Vectors,
}

impl<F: Real> Rest<'_, F> {
    fn with_moments(self, weights: Weights<'_>, moments: impl Stream<F, Written = (F, F)>) {
        match weights {
            Weights::InPlace { param, grad } => {
                self.run(InPlace(cast_slice_mut(param), cast_slice(grad)), moments)
            }
            Weights::OverGradient { param, grad } => self.run(
                OverGradient(cast_slice(param), cast_slice_mut(grad)),
                moments,
            ),
            Weights::Elsewhere { param, grad, out } => self.run(
                Elsewhere(cast_slice(param), cast_slice(grad), cast_slice_mut(out)),
                moments,
            ),
        }
    }

    fn run<W, M>(self, weights: W, moments: M)
    where
        W: Stream<F, Written = F>,
        M: Stream<F, Written = (F, F)>,
    {
        let c = &self.coefficients;
        let decoupled = c.l2 == F::zero() && c.keep_aligned == c.keep_opposed;
        match (self.max_second.is_some(), decoupled) {
            (false, true) => self.run_as::<W, M, false, true>(weights, moments),
            (false, false) => self.run_as::<W, M, false, false>(weights, moments),
            (true, _) => self.run_as::<W, M, true, false>(weights, moments),
        }
    }

    fn run_as<W, M, const AMSGRAD: bool, const DECOUPLED: bool>(self, weights: W, moments: M)
    where
        W: Stream<F, Written = F>,
        M: Stream<F, Written = (F, F)>,
    {
        let update = Update::<F, W, M, AMSGRAD, DECOUPLED> {
            len: self.len,
            weights,
            moments,
            max_second: self.max_second.unwrap_or_default(),
            coefficients: self.coefficients,
        };
        vectorize!(self.vectors, |_isa| update.run());
    }
}
