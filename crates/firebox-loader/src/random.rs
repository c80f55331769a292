//! All the randomness of the loader. It is written out here because saved states depend on every
//! bit of it, and `rand` does not promise the same shuffle from one release to the next.

use std::convert::Infallible;

pub(crate) const GOLDEN_GAMMA: u64 = 0x9e37_79b9_7f4a_7c15;

/// SplitMix64's output function: a bijection in which each input bit reaches every output bit.
pub(crate) fn mix(mut z: u64) -> u64 {
    z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ (z >> 31)
}

/// A key for one `branch` of `key`, unrelated to those of its other branches.
pub(crate) fn derive(key: u64, branch: u64) -> u64 {
    mix(mix(key.wrapping_add(GOLDEN_GAMMA)).wrapping_add(branch.wrapping_mul(GOLDEN_GAMMA)))
}

/// Lets a saved state notice other lengths.
pub(crate) fn fingerprint<'a>(values: impl IntoIterator<Item = &'a usize>) -> u64 {
    (values.into_iter()).fold(0, |hash, &value| derive(hash, value as u64))
}

/// Keeps the order and the augmentation independent, although they share a seed.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    Order = 0,
    Items = 1,
    Documents = 2,
}

pub(crate) fn epoch_key(seed: u64, epoch: usize, purpose: Purpose) -> u64 {
    derive(derive(seed, purpose as u64), epoch as u64)
}

/// The generator that a `map` stage gets: SplitMix64, started from seed, epoch and item index.
///
/// Its raw output is the same in every release. Bring [`rand::RngExt`] into scope for ranges,
/// floats and distributions. It is not cryptographic.
#[derive(Clone, Debug)]
pub struct ItemRng {
    state: u64,
}

impl ItemRng {
    pub(crate) fn new(key: u64, index: usize) -> Self {
        Self {
            state: derive(key, index as u64),
        }
    }

    fn advance(&mut self) -> u64 {
        self.state = self.state.wrapping_add(GOLDEN_GAMMA);
        mix(self.state)
    }
}

impl rand::TryRng for ItemRng {
    type Error = Infallible;

    fn try_next_u32(&mut self) -> Result<u32, Infallible> {
        Ok((self.advance() >> 32) as u32)
    }

    fn try_next_u64(&mut self) -> Result<u64, Infallible> {
        Ok(self.advance())
    }

    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), Infallible> {
        for chunk in bytes.chunks_mut(8) {
            chunk.copy_from_slice(&self.advance().to_le_bytes()[..chunk.len()]);
        }
        Ok(())
    }
}
