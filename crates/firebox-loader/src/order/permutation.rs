use crate::random::{GOLDEN_GAMMA, mix};

const ROUND_PAIRS: usize = 4;
/// A Feistel network over fewer bits favours some permutations visibly.
const MIN_BITS: u32 = 8;

/// The permutation of `0..len` that `key` selects.
///
/// A Feistel network permutes the next power of two. Applying it again until the value falls below
/// `len` (cycle walking) restricts it to `0..len`, in under two tries on average for a large `len`.
pub(super) struct Permutation {
    key: u64,
    len: u64,
    bits: u32,
}

impl Permutation {
    pub fn new(key: u64, len: usize) -> Self {
        Self {
            key,
            len: len as u64,
            bits: (usize::BITS - len.saturating_sub(1).leading_zeros()).max(MIN_BITS),
        }
    }

    pub fn at(&self, position: usize) -> usize {
        let mut value = self.feistel(position as u64);
        while value >= self.len {
            value = self.feistel(value);
        }
        value as usize
    }

    pub fn all(&self) -> Vec<usize> {
        let mut elements = Vec::from_iter(0..self.len as usize);
        self.apply(&mut elements);
        elements
    }

    /// Replaces each position by its element. Each pass takes one step of every walk that has not
    /// ended, without a branch, so the processor overlaps the positions' rounds.
    pub fn apply(&self, positions: &mut [usize]) {
        let mut walking = Vec::from_iter(0..positions.len());
        while !walking.is_empty() {
            for &at in &walking {
                positions[at] = self.feistel(positions[at] as u64) as usize;
            }
            let mut left = 0;
            for from in 0..walking.len() {
                walking[left] = walking[from];
                left += usize::from(positions[walking[from]] as u64 >= self.len);
            }
            walking.truncate(left);
        }
    }

    #[inline]
    fn feistel(&self, value: u64) -> u64 {
        let low_bits = self.bits / 2;
        let low_mask = (1u64 << low_bits) - 1;
        let high_mask = (1u64 << (self.bits - low_bits)) - 1;
        let (mut high, mut low) = (value >> low_bits, value & low_mask);
        let mut round_key = self.key;
        for _ in 0..ROUND_PAIRS {
            round_key = round_key.wrapping_add(GOLDEN_GAMMA);
            high ^= mix(round_key ^ low) & high_mask;
            round_key = round_key.wrapping_add(GOLDEN_GAMMA);
            low ^= mix(round_key ^ high) & low_mask;
        }
        high << low_bits | low
    }
}
