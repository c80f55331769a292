use crate::random::{GOLDEN_GAMMA, mix};

const ROUND_PAIRS: usize = 4;
/// A Feistel network over fewer bits favours some permutations visibly.
const MIN_BITS: u32 = 8;

/// The element at `position` of the permutation of `0..len` that `key` selects.
///
/// A Feistel network permutes the next power of two. Applying it again until the value falls below
/// `len` (cycle walking) restricts it to `0..len`, in under two tries on average for a large `len`.
pub(super) fn permute(key: u64, len: usize, position: usize) -> usize {
    debug_assert!(position < len);
    let bits = (usize::BITS - (len - 1).leading_zeros()).max(MIN_BITS);
    let low_bits = bits / 2;
    let low_mask = (1u64 << low_bits) - 1;
    let high_mask = (1u64 << (bits - low_bits)) - 1;

    let (mut high, mut low) = (position as u64 >> low_bits, position as u64 & low_mask);
    loop {
        let mut round_key = key;
        for _ in 0..ROUND_PAIRS {
            round_key = round_key.wrapping_add(GOLDEN_GAMMA);
            high ^= mix(round_key ^ low) & high_mask;
            round_key = round_key.wrapping_add(GOLDEN_GAMMA);
            low ^= mix(round_key ^ high) & low_mask;
        }
        let value = high << low_bits | low;
        if value < len as u64 {
            return value as usize;
        }
    }
}
