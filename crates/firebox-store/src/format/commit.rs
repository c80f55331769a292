//! A commit: a head, a directory of its frames, and then the frames.
//!
//! The directory lets the index be rebuilt without reading a tensor, and still names the key of a
//! frame that is damaged.

use super::{Digest, Entry, Location, Position, Reader, Seed, frame};
use crate::sys::checksum;

pub(crate) const MAGIC: &[u8; 4] = b"FBXC";
pub(crate) const HEAD_LEN: usize = 32;
const ITEM_LEN: u64 = 16;

/// One frame, as the directory lists it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Item {
    pub digest: Digest,
    pub len: u64,
    pub tombstone: bool,
}

/// The bytes before the first frame of a commit of `count` frames.
pub(crate) fn preamble_len(count: usize) -> u64 {
    HEAD_LEN as u64 + count as u64 * ITEM_LEN
}

pub(crate) fn len(items: &[Item]) -> u64 {
    preamble_len(items.len()) + items.iter().map(|item| item.len).sum::<u64>()
}

/// Binds a head to its store and place, so that no copy of one inside a tensor can pass for it.
fn head_checksum(head: &[u8], seed: Seed, at: Position) -> u64 {
    let salt = seed.0 ^ Location::new(at, false).0;
    xxhash_rust::xxh3::xxh3_64_with_seed(&head[..HEAD_LEN - 8], salt)
}

/// The head and the directory.
pub(crate) fn encode_preamble(items: &[Item], seed: Seed, at: Position) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(preamble_len(items.len()) as usize);
    bytes.resize(HEAD_LEN, 0);
    for item in items {
        let units = (item.len / frame::ALIGN as u64) as u32;
        bytes.extend(item.digest.high.to_le_bytes());
        bytes.extend(item.digest.low.to_le_bytes());
        bytes.extend((units << 1 | u32::from(item.tombstone)).to_le_bytes());
    }
    let (head, directory) = bytes.split_at_mut(HEAD_LEN);
    head[..4].copy_from_slice(MAGIC);
    head[4..8].copy_from_slice(&(items.len() as u32).to_le_bytes());
    head[8..16].copy_from_slice(&len(items).to_le_bytes());
    head[16..20].copy_from_slice(&checksum(directory).to_le_bytes());
    let checksum = head_checksum(head, seed, at);
    head[24..].copy_from_slice(&checksum.to_le_bytes());
    bytes
}

/// The index entries of a commit that starts at `at`.
pub(crate) fn entries(items: &[Item], mut at: Position) -> impl Iterator<Item = Entry> {
    at.offset += preamble_len(items.len());
    items.iter().map(move |item| {
        let location = Location::new(at, item.tombstone);
        at.offset += item.len;
        let digest = item.digest;
        Entry { digest, location }
    })
}

pub(crate) struct Head {
    count: u32,
    /// The whole commit's bytes.
    pub len: u64,
    directory_checksum: u32,
}

impl Head {
    /// `None` unless a commit was begun at `at`.
    pub fn decode(bytes: &[u8], seed: Seed, at: Position) -> Option<Self> {
        let mut reader = Reader(bytes);
        reader.take(MAGIC.len()).filter(|magic| magic == MAGIC)?;
        let head = Self {
            count: reader.u32()?,
            len: reader.u64()?,
            directory_checksum: reader.u32()?,
        };
        reader.u32()?;
        let possible = preamble_len(head.count as usize)..=crate::field::MAX_BATCH_BYTES;
        (reader.u64()? == head_checksum(bytes, seed, at) && possible.contains(&head.len))
            .then_some(head)
    }

    pub fn directory_len(&self) -> u64 {
        u64::from(self.count) * ITEM_LEN
    }

    /// `None` if the directory is damaged.
    pub fn decode_directory(&self, bytes: &[u8]) -> Option<Vec<Item>> {
        if checksum(bytes) != self.directory_checksum {
            return None;
        }
        let mut reader = Reader(bytes);
        let items = (0..self.count).map(|_| {
            let (digest, packed) = (reader.digest()?, reader.u32()?);
            Some(Item {
                digest,
                len: u64::from(packed >> 1) * frame::ALIGN as u64,
                tombstone: packed & 1 == 1,
            })
        });
        items.collect()
    }
}
