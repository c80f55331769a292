//! Vectors of floats with operators, and a loop over the lanes of a row.

use std::ops::{Add, Div, Mul, Sub};

use firebox_backend::Isa;

#[derive(Clone, Copy)]
pub struct Floats<S: Isa> {
    isa: S,
    pub raw: S::f32s,
}

/// Runs the body for each vector of a row of `len` floats, with a [`Lanes`] that loads and stores it.
macro_rules! for_lanes {
    ($isa:expr, $len:expr, |$at:ident| $body:expr) => {{
        let (isa, len) = ($isa, $len);
        let width = $crate::kernels::lanes::width(isa);
        for index in 0..len / width {
            let $at = $crate::kernels::lanes::Lanes::new(isa, index * width, width);
            $body;
        }
        if len % width > 0 {
            let $at = $crate::kernels::lanes::Lanes::new(isa, len - len % width, len % width);
            $body;
        }
    }};
}
pub(super) use for_lanes;

#[inline(always)]
pub fn width<S: Isa>(_: S) -> usize {
    S::F32_LANES
}

/// The places in a row of one vector, which at the row's end may be short.
#[derive(Clone, Copy)]
pub struct Lanes<S> {
    isa: S,
    pub start: usize,
    count: usize,
}

impl<S: Isa> Lanes<S> {
    #[inline(always)]
    pub fn new(isa: S, start: usize, count: usize) -> Self {
        Self { isa, start, count }
    }

    /// Lanes past the row's end are zero.
    #[inline(always)]
    pub fn load(self, row: &[f32]) -> Floats<S> {
        let values = &row[self.start..self.start + self.count];
        let raw = match self.count == S::F32_LANES {
            true => S::as_simd_f32s(values).0[0],
            false => self.isa.partial_load_f32s(values),
        };
        Floats::new(self.isa, raw)
    }

    #[inline(always)]
    pub fn store(self, row: &mut [f32], vector: Floats<S>) {
        let values = &mut row[self.start..self.start + self.count];
        match self.count == S::F32_LANES {
            true => S::as_mut_simd_f32s(values).0[0] = vector.raw,
            false => self.isa.partial_store_f32s(values, vector.raw),
        }
    }

    #[inline(always)]
    pub fn add_to(self, row: &mut [f32], vector: Floats<S>) {
        self.store(row, self.load(row) + vector);
    }

    /// `vector`, with `filler` in the lanes past the row's end.
    #[inline(always)]
    pub fn or(self, vector: Floats<S>, filler: f32) -> Floats<S> {
        if self.count == S::F32_LANES {
            return vector;
        }
        let inside = self.isa.mask_between_m32s(0, self.count as u32).mask();
        vector.select(inside, vector.splat(filler))
    }
}

impl<S: Isa> Floats<S> {
    #[inline(always)]
    pub fn new(isa: S, raw: S::f32s) -> Self {
        Self { isa, raw }
    }

    #[inline(always)]
    pub fn of(isa: S, value: f32) -> Self {
        Self::new(isa, isa.splat_f32s(value))
    }

    #[inline(always)]
    pub fn splat(self, value: f32) -> Self {
        Self::of(self.isa, value)
    }

    #[inline(always)]
    pub fn mul_add(self, factor: Self, term: Self) -> Self {
        let raw = self.isa.multiply_add(self.raw, factor.raw, term.raw);
        Self::new(self.isa, raw)
    }

    #[inline(always)]
    pub fn abs(self) -> Self {
        Self::new(self.isa, self.isa.abs_f32s(self.raw))
    }

    /// Either one, where one is NaN.
    #[inline(always)]
    pub fn max(self, other: Self) -> Self {
        Self::new(self.isa, self.isa.max_f32s(self.raw, other.raw))
    }

    #[inline(always)]
    pub fn is_below(self, other: Self) -> S::m32s {
        self.isa.less_than_f32s(self.raw, other.raw)
    }

    #[inline(always)]
    pub fn equals(self, other: Self) -> S::m32s {
        self.isa.equal_f32s(self.raw, other.raw)
    }

    /// This where `mask` is set, and `other` elsewhere.
    #[inline(always)]
    pub fn select(self, mask: S::m32s, other: Self) -> Self {
        Self::new(self.isa, self.isa.select_f32s(mask, self.raw, other.raw))
    }

    /// This where `test` is above zero, and zero elsewhere.
    #[inline(always)]
    pub fn where_positive(self, test: Self) -> Self {
        let zero = self.splat(0.0);
        self.select(zero.is_below(test), zero)
    }

    /// NaN stays NaN.
    #[inline(always)]
    pub fn relu(self) -> Self {
        let zero = self.splat(0.0);
        zero.select(self.is_below(zero), self)
    }

    #[inline(always)]
    pub fn sum(self) -> f32 {
        self.isa.reduce_sum_f32s(self.raw)
    }

    #[inline(always)]
    pub fn largest(self) -> f32 {
        self.isa.reduce_max_f32s(self.raw)
    }

    /// The coefficients start with the highest power's.
    #[inline(always)]
    pub fn polynomial<const N: usize>(self, coefficients: [f32; N]) -> Self {
        let mut sum = self.splat(coefficients[0]);
        for &coefficient in &coefficients[1..] {
            sum = sum.mul_add(self, self.splat(coefficient));
        }
        sum
    }

    /// The exponential of a value that is not above zero, to two units in the last place.
    #[inline(always)]
    pub fn exp(self) -> Self {
        /// Below this the result is 0: products of such values are subnormal, which is slow.
        const LEAST: f32 = -60.0;
        /// Adding this rounds to an integer, and leaves its biased exponent in the lowest bits.
        const ROUNDER: f32 = 12_582_912.0 + 127.0;
        /// ln 2 in two parts, of which the first times an exponent is exact.
        const LN_2: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
        const TAYLOR: [f32; 7] = [1. / 720., 1. / 120., 1. / 24., 1. / 6., 0.5, 1., 1.];

        let isa = self.isa;
        let rounded = self.mul_add(self.splat(std::f32::consts::LOG2_E), self.splat(ROUNDER));
        let exponent = rounded - ROUNDER;
        let rest = exponent.mul_add(self.splat(-LN_2[0]), self);
        let rest = exponent.mul_add(self.splat(-LN_2[1]), rest);
        let bits = isa.transmute_u32s_f32s(rounded.raw);
        let power = isa.transmute_f32s_u32s(isa.wrapping_dyn_shl_u32s(bits, isa.splat_u32s(23)));
        let result = rest.polynomial(TAYLOR) * Self::new(isa, power);
        self.splat(0.0)
            .select(self.is_below(self.splat(LEAST)), result)
    }
}

macro_rules! operators {
    ($($name:ident $method:ident $instruction:ident),*) => {$(
        impl<S: Isa> $name for Floats<S> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self::new(self.isa, self.isa.$instruction(self.raw, other.raw))
            }
        }

        impl<S: Isa> $name<f32> for Floats<S> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: f32) -> Self {
                self.$method(self.splat(other))
            }
        }
    )*};
}

operators!(Add add add_f32s, Sub sub sub_f32s, Mul mul mul_f32s, Div div div_f32s);

/// The largest value of a row. NaN may be passed over.
#[inline(always)]
pub fn largest<S: Isa>(isa: S, row: &[f32]) -> f32 {
    let mut largest = Floats::of(isa, f32::NEG_INFINITY);
    for_lanes!(isa, row.len(), |at| {
        largest = at.or(at.load(row), f32::NEG_INFINITY).max(largest);
    });
    largest.largest()
}

/// Turns each value into `exp(scale × (value − largest))`, and returns their sum.
#[inline(always)]
pub fn exponentiate<S: Isa>(isa: S, row: &mut [f32], largest: f32, scale: f32) -> f32 {
    let mut sum = Floats::of(isa, 0.0);
    for_lanes!(isa, row.len(), |at| {
        let value = at.or(((at.load(row) - largest) * scale).exp(), 0.0);
        at.store(row, value);
        sum = sum + value;
    });
    sum.sum()
}
