//! Any number of keys, kept in a temporary file.

use std::fs::File;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};

use anyhow::{Result, ensure};
use firebox_store::MAX_KEY_LEN;

/// Two places in a list, counted from zero, that hold one key.
pub struct Repeat {
    pub key: Vec<u8>,
    pub places: [u64; 2],
}

pub struct KeyList {
    /// Each key after its length.
    file: BufWriter<File>,
    /// All that is kept in memory, in no order.
    hashes: Vec<u64>,
}

fn hash(key: &[u8]) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(key)
}

impl KeyList {
    pub fn new(temporary: File) -> Self {
        Self {
            file: BufWriter::new(temporary),
            hashes: Vec::new(),
        }
    }

    pub fn len(&self) -> u64 {
        self.hashes.len() as u64
    }

    /// Adds a key. All of them are pushed before any is read.
    pub fn push(&mut self, key: &[u8]) -> Result<()> {
        let len = key.len();
        ensure!(
            (1..=MAX_KEY_LEN).contains(&len),
            "it has {len} bytes, and a key takes 1 to {MAX_KEY_LEN}"
        );
        self.file.write_all(&(len as u32).to_le_bytes())?;
        self.file.write_all(key)?;
        self.hashes.push(hash(key));
        Ok(())
    }

    pub fn keys(&mut self) -> io::Result<impl Iterator<Item = io::Result<Vec<u8>>>> {
        self.file.rewind()?;
        let mut file = BufReader::new(self.file.get_ref());
        Ok(self.hashes.iter().map(move |_| {
            let mut len = [0; 4];
            file.read_exact(&mut len)?;
            let mut key = vec![0; u32::from_le_bytes(len) as usize];
            file.read_exact(&mut key).map(|()| key)
        }))
    }

    /// One of the keys that stand twice, if any does.
    pub fn repeat(&mut self) -> io::Result<Option<Repeat>> {
        self.hashes.sort_unstable();
        for position in 1..self.hashes.len() {
            let shared = self.hashes[position];
            if self.hashes[position - 1] != shared {
                continue;
            }
            // Different keys can share a hash, so the keys themselves decide.
            let mut seen: Vec<(Vec<u8>, u64)> = Vec::new();
            for (key, place) in self.keys()?.zip(0..) {
                let key = key?;
                if let Some(&(_, first)) = seen.iter().find(|(other, _)| *other == key) {
                    let places = [first, place];
                    return Ok(Some(Repeat { key, places }));
                } else if hash(&key) == shared {
                    seen.push((key, place));
                }
            }
        }
        Ok(None)
    }
}

/// The keys, some thousands at a time.
pub fn batches(
    keys: impl Iterator<Item = io::Result<Vec<u8>>>,
) -> impl Iterator<Item = io::Result<Vec<Vec<u8>>>> {
    let mut keys = keys.peekable();
    std::iter::from_fn(move || {
        keys.peek()?;
        Some(keys.by_ref().take(16_384).collect())
    })
}
