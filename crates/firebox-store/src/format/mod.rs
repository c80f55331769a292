//! The bytes on disk, as `docs/store-format.md` gives them. Nothing here touches a file.

pub(crate) mod block;
pub(crate) mod commit;
pub(crate) mod frame;
pub(crate) mod manifest;
pub(crate) mod segment;

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasherDefault, Hash, Hasher};
use std::path::Path;

use crate::{Error, Result};

/// The version of the file format that this release writes, and the newest that it reads.
pub(crate) const FORMAT_VERSION: u32 = 1;
/// No format will have a higher number, so one is damage.
const LAST_VERSION: u32 = 255;
/// A file's signature and version.
const VERSIONED_LEN: usize = 12;

/// A store's random identity. It salts every hash and checksum, so that bytes from another store
/// are never taken for this one's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Seed(pub u64);

impl Seed {
    pub fn digest(self, key: &[u8]) -> Digest {
        let hash = xxhash_rust::xxh3::xxh3_128_with_seed(key, self.0);
        Digest {
            high: (hash >> 64) as u64,
            low: hash as u32,
        }
    }
}

/// The 96-bit hash that stands for a key in the index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Digest {
    pub high: u64,
    pub low: u32,
}

impl Hash for Digest {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.high);
    }
}

/// A digest is a hash already, so it is not hashed again.
#[derive(Default)]
pub(crate) struct DigestHasher(u64);

impl Hasher for DigestHasher {
    fn write(&mut self, bytes: &[u8]) {
        self.0 = xxhash_rust::xxh3::xxh3_64_with_seed(bytes, self.0);
    }

    fn write_u64(&mut self, value: u64) {
        self.0 = value;
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

pub(crate) type DigestMap<V> = HashMap<Digest, V, BuildHasherDefault<DigestHasher>>;
pub(crate) type DigestSet = HashSet<Digest, BuildHasherDefault<DigestHasher>>;

/// A place in the log. Later places compare greater.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Position {
    pub segment: u32,
    pub offset: u64,
}

/// The position of a frame and whether it is a tombstone, packed. Never zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Location(pub u64);

impl Location {
    const OFFSET_BITS: u32 = 36;
    pub const MAX_SEGMENT: u32 = (1 << (64 - Self::OFFSET_BITS)) - 1;

    pub fn new(at: Position, tombstone: bool) -> Self {
        Self(u64::from(at.segment) << Self::OFFSET_BITS | at.offset | u64::from(tombstone))
    }

    pub fn segment(self) -> u32 {
        (self.0 >> Self::OFFSET_BITS) as u32
    }

    pub fn offset(self) -> u64 {
        self.0 & ((1 << Self::OFFSET_BITS) - 2)
    }

    pub fn position(self) -> Position {
        let (segment, offset) = (self.segment(), self.offset());
        Position { segment, offset }
    }

    pub fn is_tombstone(self) -> bool {
        self.0 & 1 == 1
    }
}

/// What the index knows of a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Entry {
    pub digest: Digest,
    pub location: Location,
}

/// Takes little-endian values off the front of bytes that may end too soon.
pub(crate) struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        self.0.split_off(..len)
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N)?.try_into().ok()
    }

    pub fn u8(&mut self) -> Option<u8> {
        self.array().map(u8::from_le_bytes)
    }

    pub fn u16(&mut self) -> Option<u16> {
        self.array().map(u16::from_le_bytes)
    }

    pub fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_le_bytes)
    }

    pub fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_le_bytes)
    }

    pub fn digest(&mut self) -> Option<Digest> {
        let (high, low) = (self.u64()?, self.u32()?);
        Some(Digest { high, low })
    }
}

/// The bytes between a file's signature and its trailing checksum, or `None` if either is wrong.
///
/// The version is read first, because a later format may check itself in another way.
fn unseal<'a>(bytes: &'a [u8], magic: &[u8; 8], path: &Path) -> Result<Option<Reader<'a>>> {
    let mut reader = Reader(bytes);
    if reader.take(magic.len()) != Some(magic) {
        return Ok(None);
    }
    let version = reader.u32().unwrap_or_default();
    let body = reader.0.split_last_chunk::<4>().map(|(body, _)| body);
    // With this release's version in place of the stored one.
    let body = body.filter(|body| seal(magic, body)[VERSIONED_LEN..] == bytes[VERSIONED_LEN..]);
    let is_flipped_bit = body.is_some() && (version ^ FORMAT_VERSION).is_power_of_two();
    if (FORMAT_VERSION + 1..=LAST_VERSION).contains(&version) && !is_flipped_bit {
        return Err(Error::NewerFormat {
            path: path.to_owned(),
            found: version,
            supported: FORMAT_VERSION,
        });
    }
    Ok(body.filter(|_| version == FORMAT_VERSION).map(Reader))
}

/// Puts the signature and version before `body`, and a checksum after it.
fn seal(magic: &[u8; 8], body: &[u8]) -> Vec<u8> {
    let mut bytes = [magic, &FORMAT_VERSION.to_le_bytes()[..], body].concat();
    bytes.extend(crate::sys::checksum(&bytes).to_le_bytes());
    bytes
}
