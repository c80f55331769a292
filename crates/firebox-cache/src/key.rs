use std::borrow::Cow;
use std::hash::{Hash, Hasher};

use firebox_cache_policy::{Stamp, content_version};

/// Names one input. Strings and byte strings are stored as they are, integers as decimal text.
///
/// The empty key and very long ones are stored as [`spell_key`](firebox_store::spell_key) spells them.
pub trait Key {
    /// The key's bytes, of any number.
    fn to_bytes(&self) -> Cow<'_, [u8]>;

    /// The input's version. A record that was stored under another one, or under none, is stale.
    fn version(&self) -> Option<u64> {
        None
    }
}

/// A key with the version of its input, which stands in for the input: a hit need not load it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Versioned<K> {
    key: K,
    version: u64,
}

impl<K: Key> Versioned<K> {
    /// Takes any number that changes with the input, such as its modification time.
    pub fn new(key: K, version: u64) -> Self {
        Self { key, version }
    }

    /// Takes the version from a hash of `content`: a caption, a file's bytes, an ETag.
    pub fn by_content(key: K, content: impl AsRef<[u8]>) -> Self {
        Self::new(key, content_version(content.as_ref()))
    }
}

impl<K: Key> Key for Versioned<K> {
    fn to_bytes(&self) -> Cow<'_, [u8]> {
        self.key.to_bytes()
    }

    fn version(&self) -> Option<u64> {
        Some(self.version)
    }
}

impl<K: Key + ?Sized> Key for &K {
    fn to_bytes(&self) -> Cow<'_, [u8]> {
        K::to_bytes(self)
    }

    fn version(&self) -> Option<u64> {
        K::version(self)
    }
}

impl<const N: usize> Key for [u8; N] {
    fn to_bytes(&self) -> Cow<'_, [u8]> {
        Cow::Borrowed(self)
    }
}

macro_rules! byte_keys {
    ($($type:ty),*) => {$(
        impl Key for $type {
            fn to_bytes(&self) -> Cow<'_, [u8]> {
                Cow::Borrowed(self.as_ref())
            }
        }
    )*};
}
byte_keys!(str, String, [u8], Vec<u8>);

macro_rules! integer_keys {
    ($($type:ty),*) => {$(
        impl Key for $type {
            fn to_bytes(&self) -> Cow<'_, [u8]> {
                Cow::Owned(self.to_string().into_bytes())
            }
        }
    )*};
}
integer_keys!(i32, i64, u32, u64, usize);

/// One entry of a [`KeyList`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct KeyRef<'a> {
    pub bytes: &'a [u8],
    pub version: Option<u64>,
    /// Of its input, where that is known.
    pub digest: Option<u64>,
}

impl Hash for KeyRef<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write(self.bytes);
    }
}

impl KeyRef<'_> {
    /// What a record needs in order to answer for this key, and what a new one gets.
    pub fn stamp(&self) -> Stamp {
        Stamp {
            version: self.version,
            digest: self.digest,
            settings: None,
        }
    }

    /// The key as an error shows it.
    pub fn text(&self) -> String {
        firebox_store::display_key(self.bytes).to_string()
    }
}

impl AsRef<[u8]> for KeyRef<'_> {
    fn as_ref(&self) -> &[u8] {
        self.bytes
    }
}

/// Keys packed end to end, because a data set may have millions.
#[derive(Default)]
pub(crate) struct KeyList {
    bytes: Vec<u8>,
    ends: Vec<usize>,
    /// Stops at the last key that has a version.
    versions: Vec<Option<u64>>,
    /// One for each key, or none.
    pub digests: Vec<u64>,
}

impl KeyList {
    pub fn new(keys: impl IntoIterator<Item = impl Key>) -> Self {
        let mut list = Self::default();
        for key in keys {
            if let Some(version) = key.version() {
                list.versions.resize(list.ends.len(), None);
                list.versions.push(Some(version));
            }
            list.bytes
                .extend_from_slice(&firebox_store::spell_key(&key.to_bytes()));
            list.ends.push(list.bytes.len());
        }
        list
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn has_versions(&self) -> bool {
        !self.versions.is_empty()
    }

    pub fn all_have_versions(&self) -> bool {
        self.versions.len() == self.len() && self.versions.iter().all(Option::is_some)
    }

    #[inline]
    pub fn get(&self, index: usize) -> KeyRef<'_> {
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before]);
        KeyRef {
            bytes: &self.bytes[start..self.ends[index]],
            version: self.versions.get(index).copied().flatten(),
            digest: self.digests.get(index).copied(),
        }
    }

    pub fn select(&self, indices: impl IntoIterator<Item = usize>) -> Vec<KeyRef<'_>> {
        indices.into_iter().map(|index| self.get(index)).collect()
    }
}
