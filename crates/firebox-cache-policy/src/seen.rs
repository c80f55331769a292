//! Notices one key for two inputs in one run.
//!
//! Computing the second input again would give the right row, but would replace the record that a
//! data set of the first still reads, and the cache would never hit.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::{BuildHasherDefault, Hasher};

use firebox_store::display_key;
use xxhash_rust::xxh3::xxh3_128_with_seed;

/// A key has named two inputs since its cache was opened.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "the key {key:?} names two inputs in this run. Two data sets, or two values of another \
     argument, need keys of their own, such as \"train/0\" and \"valid/0\". Random augmentation \
     must come after the cache. Rows that are padded to their batch's length must come as \
     `Padded`. If the input was edited, give the key a new version or open the cache again. If the \
     two inputs give the same output, set `trust_keys`"
)]
#[non_exhaustive]
pub struct KeyConflict {
    /// The key, as messages show it.
    pub key: String,
}

/// Takes a key that is a hash already for its own hash.
#[derive(Debug, Default)]
pub struct Prehashed(u64);

impl Hasher for Prehashed {
    fn write(&mut self, bytes: &[u8]) {
        self.0 = (bytes.last_chunk()).map_or(0, |last| u64::from_le_bytes(*last));
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

/// A map from the 128-bit hashes of keys, which lie in the table itself: a look-up waits for memory
/// only once.
pub type ByKeyHash<V> = HashMap<[u8; 16], V, BuildHasherDefault<Prehashed>>;

/// The digest of the input that each key, in each of its versions, has named so far.
#[derive(Debug, Default)]
pub struct SeenKeys(ByKeyHash<u64>);

impl SeenKeys {
    /// Makes room for so many keys in all.
    pub fn reserve(&mut self, keys: usize) {
        self.0.reserve(keys.saturating_sub(self.0.len()));
    }

    /// Notes that `key` names the input with `digest`, and returns whether that is news.
    pub fn insert(
        &mut self,
        key: &[u8],
        version: Option<u64>,
        digest: u64,
    ) -> Result<bool, KeyConflict> {
        match self.0.entry(hash(key, version)) {
            Entry::Vacant(entry) => {
                entry.insert(digest);
                Ok(true)
            }
            Entry::Occupied(entry) if *entry.get() == digest => Ok(false),
            Entry::Occupied(_) => Err(KeyConflict {
                key: display_key(key).to_string(),
            }),
        }
    }

    /// Forgets a key whose input the module refused, so that a corrected one may follow.
    pub fn remove(&mut self, key: &[u8], version: Option<u64>) {
        self.0.remove(&hash(key, version));
    }

    /// Fails if a key of one data set has two versions, of which a cache holds only one.
    pub fn check_versions<'a>(
        keys: impl Iterator<Item = (&'a [u8], Option<u64>)>,
    ) -> Result<(), KeyConflict> {
        let mut seen = Self::default();
        let mut versioned = keys.filter_map(|(key, version)| Some((key, version?)));
        versioned.try_for_each(|(key, version)| seen.insert(key, None, version).map(drop))
    }
}

fn hash(key: &[u8], version: Option<u64>) -> [u8; 16] {
    // Small seeds and short keys can cancel each other, so the version is spread first.
    let seed = version.map_or(0, |version| xxh3_128_with_seed(&version.to_le_bytes(), 0));
    xxh3_128_with_seed(key, seed as u64).to_le_bytes()
}
