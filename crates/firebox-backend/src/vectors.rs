//! Picks the vector instructions of a kernel at run time.

use std::cell::Cell;
use std::fmt;

use bytemuck::cast;
#[cfg(target_arch = "x86_64")]
use pulp::x86::{V3, V4};
use pulp::{Scalar128b, Simd};

/// A set of vector instructions. Holding one proves that this processor has it.
#[derive(Clone, Copy)]
pub struct Vectors(Instructions);

/// What [`vectorize!`](crate::vectorize) chooses between.
#[derive(Clone, Copy, Debug)]
pub enum Instructions {
    /// Four lanes in plain Rust, which the compiler turns into SSE2 or NEON.
    Baseline(Scalar128b),
    /// AVX2 with fused multiply-add.
    #[cfg(target_arch = "x86_64")]
    Avx2(V3),
    /// AVX-512.
    #[cfg(target_arch = "x86_64")]
    Avx512(V4),
}

thread_local!(static FORCED: Cell<Option<Vectors>> = const { Cell::new(None) });

impl Vectors {
    /// What every processor has.
    pub const BASELINE: Self = Self(Instructions::Baseline(Scalar128b));

    /// AVX2 with fused multiply-add, if this processor has them.
    pub fn avx2() -> Option<Self> {
        #[cfg(target_arch = "x86_64")]
        return V3::try_new().map(Instructions::Avx2).map(Self);
        #[cfg(not(target_arch = "x86_64"))]
        None
    }

    /// AVX-512, if this processor has it.
    pub fn avx512() -> Option<Self> {
        #[cfg(target_arch = "x86_64")]
        return V4::try_new().map(Instructions::Avx512).map(Self);
        #[cfg(not(target_arch = "x86_64"))]
        None
    }

    /// The widest that this processor has.
    pub fn widest() -> Self {
        Self::avx512().or_else(Self::avx2).unwrap_or(Self::BASELINE)
    }

    /// Those of the [`scope`](Self::scope) that this thread is in, or else the widest.
    pub fn current() -> Self {
        FORCED.get().unwrap_or_else(Self::widest)
    }

    /// Makes the layers that `work` calls use these vectors, in their backward passes too.
    pub fn scope<T>(self, work: impl FnOnce() -> T) -> T {
        struct Restore(Option<Vectors>);

        impl Drop for Restore {
            fn drop(&mut self) {
                FORCED.set(self.0);
            }
        }

        let _restore = Restore(FORCED.replace(Some(self)));
        work()
    }

    /// The value that gives access to the instructions.
    pub fn instructions(self) -> Instructions {
        self.0
    }

    /// The floats in one vector.
    pub fn lanes(self) -> usize {
        match self.0 {
            Instructions::Baseline(_) => Scalar128b::F32_LANES,
            #[cfg(target_arch = "x86_64")]
            Instructions::Avx2(_) => V3::F32_LANES,
            #[cfg(target_arch = "x86_64")]
            Instructions::Avx512(_) => V4::F32_LANES,
        }
    }
}

impl fmt::Debug for Vectors {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Vectors({} lanes)", self.lanes())
    }
}

/// Compiles an expression once for each set of instructions, and runs the one for `vectors`. The
/// name between the bars is an [`Isa`]. All that the expression calls must be `#[inline(always)]`.
#[macro_export]
macro_rules! vectorize {
    ($vectors:expr, |$isa:ident| $body:expr) => {
        match $vectors.instructions() {
            $crate::Instructions::Baseline($isa) => $body,
            #[cfg(target_arch = "x86_64")]
            $crate::Instructions::Avx2($isa) => $crate::Isa::enable(
                $isa,
                #[inline(always)]
                || $body,
            ),
            #[cfg(target_arch = "x86_64")]
            $crate::Instructions::Avx512($isa) => $crate::Isa::enable(
                $isa,
                #[inline(always)]
                || $body,
            ),
        }
    };
}

/// pulp's operations on vectors, and the few that it lacks.
pub trait Isa: Simd {
    /// Calls `work` from a function that is compiled for these instructions.
    // The bound makes a closure `FnOnce`. pulp's own would call it through a shim that is not inlined.
    #[inline(always)]
    fn enable<T>(self, work: impl FnOnce() -> T) -> T {
        work()
    }

    /// `a * b + c`, in one instruction where there is one.
    #[inline(always)]
    fn multiply_add(self, a: Self::f32s, b: Self::f32s, c: Self::f32s) -> Self::f32s {
        self.mul_add_f32s(a, b, c)
    }

    /// The lanes of `a` and `b` in turn.
    fn zip(self, a: Self::f32s, b: Self::f32s) -> [Self::f32s; 2];

    /// Asks for a cache line. The address need not be valid.
    #[inline(always)]
    fn prefetch(self, _address: *const f32) {}
}

impl Isa for Scalar128b {
    /// On x86 without FMA, pulp would call the C library for each lane.
    #[cfg(not(target_arch = "aarch64"))]
    #[inline(always)]
    fn multiply_add(self, a: Self::f32s, b: Self::f32s, c: Self::f32s) -> Self::f32s {
        self.add_f32s(self.mul_f32s(a, b), c)
    }

    #[inline(always)]
    fn zip(self, a: Self::f32s, b: Self::f32s) -> [Self::f32s; 2] {
        cast([a.0, b.0, a.1, b.1, a.2, b.2, a.3, b.3])
    }
}

#[cfg(target_arch = "x86_64")]
impl Isa for V3 {
    #[inline(always)]
    fn enable<T>(self, work: impl FnOnce() -> T) -> T {
        V3::vectorize(self, work)
    }

    #[inline(always)]
    fn zip(self, a: Self::f32s, b: Self::f32s) -> [Self::f32s; 2] {
        let low = self.avx._mm256_unpacklo_ps(cast(a), cast(b));
        let high = self.avx._mm256_unpackhi_ps(cast(a), cast(b));
        [
            cast(self.avx._mm256_permute2f128_ps::<0x20>(low, high)),
            cast(self.avx._mm256_permute2f128_ps::<0x31>(low, high)),
        ]
    }

    #[inline(always)]
    fn prefetch(self, address: *const f32) {
        self.sse
            ._mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
}

#[cfg(target_arch = "x86_64")]
impl Isa for V4 {
    #[inline(always)]
    fn enable<T>(self, work: impl FnOnce() -> T) -> T {
        V4::vectorize(self, work)
    }

    #[inline(always)]
    fn zip(self, a: Self::f32s, b: Self::f32s) -> [Self::f32s; 2] {
        const LOW: [u32; 16] = [0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23];
        const HIGH: [u32; 16] = [8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31];
        let (a, b, avx) = (cast(a), cast(b), self.avx512f);
        [
            cast(avx._mm512_permutex2var_ps(a, cast(LOW), b)),
            cast(avx._mm512_permutex2var_ps(a, cast(HIGH), b)),
        ]
    }

    #[inline(always)]
    fn prefetch(self, address: *const f32) {
        Isa::prefetch(*self, address);
    }
}
