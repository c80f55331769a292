//! Which keys the memory tier has.
//!
//! A look-up must cost less than the store's, so it waits for memory only once: keys are known by a
//! 128-bit hash under a random seed, which lies in the table itself.

use std::hash::{BuildHasher, RandomState};

use firebox_cache_policy::{ByKeyHash, Stamp};
use xxhash_rust::xxh3::xxh3_128_with_seed;

use crate::key::KeyRef;

pub(super) struct Entry {
    pub row: usize,
    pub stamp: Stamp,
    pub bytes: usize,
}

pub(super) struct Entries {
    seed: u64,
    by_hash: ByKeyHash<Entry>,
}

impl Entries {
    pub fn new() -> Self {
        Self {
            seed: RandomState::new().hash_one(0),
            by_hash: ByKeyHash::default(),
        }
    }

    fn hash(&self, key: KeyRef<'_>) -> [u8; 16] {
        xxh3_128_with_seed(key.bytes, self.seed).to_le_bytes()
    }

    /// The row of each key that is here with its stamp.
    pub fn rows(&self, keys: &[KeyRef<'_>]) -> Vec<Option<usize>> {
        // With the hashing out of the way, the processor waits for many entries at once.
        let hashes = Vec::from_iter(keys.iter().map(|&key| self.hash(key)));
        let row = |(key, hash): (&KeyRef<'_>, &[u8; 16])| {
            let entry = self.by_hash.get(hash)?;
            key.stamp().accepts(entry.stamp).then_some(entry.row)
        };
        keys.iter().zip(&hashes).map(row).collect()
    }

    /// Returns the entry that this replaces.
    pub fn insert(&mut self, key: KeyRef<'_>, entry: Entry) -> Option<Entry> {
        self.by_hash.insert(self.hash(key), entry)
    }

    pub fn remove(&mut self, key: KeyRef<'_>) -> Option<Entry> {
        self.by_hash.remove(&self.hash(key))
    }
}
