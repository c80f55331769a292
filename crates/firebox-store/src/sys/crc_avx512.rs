//! CRC-32C by carry-less multiplication, storing each vector as it passes.
//!
//! A library checksum followed by a copy reads every byte twice and cannot overlap the two, which
//! makes a verified gather much slower than a plain one. `Crc::Portable` is this kernel's twin.
#![allow(unsafe_code)]

use std::arch::x86_64::{
    __m512i, _MM_HINT_T0, _mm_crc32_u8, _mm_crc32_u32, _mm_crc32_u64, _mm_cvtsi32_si128,
    _mm_prefetch, _mm_set_epi64x, _mm512_broadcast_i32x4, _mm512_clmulepi64_epi128,
    _mm512_loadu_si512, _mm512_storeu_si512, _mm512_ternarylogic_epi64, _mm512_xor_si512,
    _mm512_zextsi128_si512,
};
use std::sync::LazyLock;

const VECTOR: usize = 64;
const LANES: usize = 4;
/// The CRC-32C polynomial, bit-reflected.
const POLYNOMIAL: u32 = 0x82f6_3b78;

/// Proof that the processor has the kernel's instructions.
#[derive(Clone, Copy)]
pub(crate) struct Avx512(());

impl Avx512 {
    #[inline]
    pub fn detect() -> Option<Self> {
        static DETECTED: LazyLock<bool> = LazyLock::new(|| {
            is_x86_feature_detected!("avx512f")
                && is_x86_feature_detected!("vpclmulqdq")
                && is_x86_feature_detected!("sse4.2")
        });
        DETECTED.then_some(Self(()))
    }

    #[inline]
    pub fn update(self, state: u32, bytes: &[u8]) -> u32 {
        // SAFETY: `self` proves the instructions, and without `COPY` the target is not used.
        unsafe { kernel::<false>(state, bytes, &mut [], &[]) }
    }

    #[inline]
    pub fn copy(self, state: u32, source: &[u8], target: &mut [u8], ahead: &[u8]) -> u32 {
        assert_eq!(source.len(), target.len());
        // SAFETY: `self` proves the instructions, and the lengths are equal.
        unsafe { kernel::<true>(state, source, target, ahead) }
    }
}

/// x to the power `n`, modulo the polynomial.
const fn power(mut n: usize) -> i64 {
    let mut value = 1u32 << 31;
    while n > 0 {
        value = (value >> 1) ^ ((value & 1) * POLYNOMIAL);
        n -= 1;
    }
    value as i64
}

/// Carries `sum` forward over `BYTES` bytes, and adds the vector that lies there.
#[target_feature(enable = "avx512f,vpclmulqdq")]
#[inline]
fn fold<const BYTES: usize>(sum: __m512i, next: __m512i) -> __m512i {
    let (low, high) = const { (power(8 * BYTES + 31), power(8 * BYTES - 33)) };
    let factors = _mm512_broadcast_i32x4(_mm_set_epi64x(high, low));
    const XOR3: i32 = 0x96;
    _mm512_ternarylogic_epi64::<XOR3>(
        _mm512_clmulepi64_epi128::<0x00>(sum, factors),
        _mm512_clmulepi64_epi128::<0x11>(sum, factors),
        next,
    )
}

#[target_feature(enable = "sse4.2")]
#[inline]
fn scalar(state: u32, bytes: &[u8]) -> u32 {
    let (words, rest) = bytes.as_chunks();
    let mut state = u64::from(state);
    for word in words {
        state = _mm_crc32_u64(state, u64::from_le_bytes(*word));
    }
    let (halves, rest) = rest.as_chunks();
    let mut state = state as u32;
    for half in halves {
        state = _mm_crc32_u32(state, u32::from_le_bytes(*half));
    }
    for &byte in rest {
        state = _mm_crc32_u8(state, byte);
    }
    state
}

/// # Safety
///
/// With `COPY`, `target` must be as long as `source`.
#[target_feature(enable = "avx512f,vpclmulqdq,sse4.2")]
unsafe fn kernel<const COPY: bool>(
    mut state: u32,
    source: &[u8],
    target: &mut [u8],
    ahead: &[u8],
) -> u32 {
    let vectors = source.len() / VECTOR;
    let mut done = 0;
    if vectors >= LANES {
        let mut pass = |vector: usize| {
            let offset = vector * VECTOR;
            if let Some(line) = ahead.get(offset).filter(|_| COPY) {
                _mm_prefetch::<_MM_HINT_T0>(std::ptr::from_ref(line).cast());
            }
            // SAFETY: every call below has `vector < vectors`, so the 64 bytes lie in `source`,
            // and with `COPY` in `target`.
            unsafe {
                let value = _mm512_loadu_si512(source.as_ptr().add(offset).cast());
                if COPY {
                    _mm512_storeu_si512(target.as_mut_ptr().add(offset).cast(), value);
                }
                value
            }
        };
        let seed = _mm512_zextsi128_si512(_mm_cvtsi32_si128(state as i32));
        let mut sums = [_mm512_xor_si512(pass(0), seed), pass(1), pass(2), pass(3)];
        let mut next = LANES;
        while next + LANES <= vectors {
            for (lane, sum) in sums.iter_mut().enumerate() {
                *sum = fold::<{ LANES * VECTOR }>(*sum, pass(next + lane));
            }
            next += LANES;
        }
        let [a, b, c, d] = sums;
        let mut sum = fold::<{ 2 * VECTOR }>(fold::<VECTOR>(a, b), fold::<VECTOR>(c, d));
        for vector in next..vectors {
            sum = fold::<VECTOR>(sum, pass(vector));
        }
        state = scalar(0, &to_bytes(sum));
        done = vectors * VECTOR;
    }
    if COPY && done < source.len() {
        target[done..].copy_from_slice(&source[done..]);
    }
    scalar(state, &source[done..])
}

#[inline]
fn to_bytes(vector: __m512i) -> [u8; VECTOR] {
    // SAFETY: both types are 64 bytes in which every bit pattern is valid.
    unsafe { std::mem::transmute(vector) }
}
