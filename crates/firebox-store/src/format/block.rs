//! One block of an index run: a few entries in digest order, and their checksum.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Digest, Entry, Location, Reader};

pub(crate) const LEN: usize = 128;
pub(crate) const SLOTS: usize = 6;
/// Entries per home block. With a third of the slots free, most lookups read one block.
pub(crate) const LOAD: u64 = 4;
const SLOT_LEN: usize = 20;
const BODY_LEN: usize = SLOTS * SLOT_LEN;

/// The block where the search for `digest` starts. It grows with the digest.
pub(crate) fn home(digest: Digest, homes: u64) -> u64 {
    ((u128::from(digest.high) * u128::from(homes)) >> 64) as u64
}

fn checksum(block: &[u8; LEN], run: u64, number: u64) -> [u8; 8] {
    xxh3_64_with_seed(&block[..BODY_LEN], run.wrapping_add(number)).to_le_bytes()
}

pub(crate) fn set(block: &mut [u8; LEN], slot: usize, entry: Entry) {
    let slot = &mut block[slot * SLOT_LEN..][..SLOT_LEN];
    slot[..8].copy_from_slice(&entry.digest.high.to_le_bytes());
    slot[8..12].copy_from_slice(&entry.digest.low.to_le_bytes());
    slot[12..].copy_from_slice(&entry.location.0.to_le_bytes());
}

pub(crate) fn seal(block: &mut [u8; LEN], run: u64, number: u64) {
    let checksum = checksum(block, run, number);
    block[BODY_LEN..].copy_from_slice(&checksum);
}

pub(crate) fn is_sound(block: &[u8; LEN], run: u64, number: u64) -> bool {
    block[BODY_LEN..] == checksum(block, run, number)
}

/// The entry in a slot. Slots fill from the first.
#[inline]
pub(crate) fn get(block: &[u8; LEN], slot: usize) -> Option<Entry> {
    let mut slot = Reader(&block[slot * SLOT_LEN..][..SLOT_LEN]);
    let (digest, location) = (slot.digest()?, Location(slot.u64()?));
    (location.0 != 0).then_some(Entry { digest, location })
}
