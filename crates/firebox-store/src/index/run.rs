//! Reading one run.
//!
//! An entry lies in its home block or, when that is full, in the first later block with room. So a
//! run is both a sorted list and a hash table whose lookups cost about one cache miss.

use std::sync::Arc;

use crate::format::block::{self, LEN, SLOTS};
use crate::format::manifest::RunInfo;
use crate::format::{Digest, Entry, Location};
use crate::source::Source;
use crate::{Result, sys};

#[derive(Clone)]
pub(crate) struct Run {
    pub info: RunInfo,
    pub source: Arc<Source>,
}

impl Run {
    fn check(&self, bytes: &[u8; LEN], number: u64) -> Result<()> {
        if block::is_sound(bytes, self.info.id, number) {
            return Ok(());
        }
        let reason = "an index block's checksum does not match";
        Err(self.source.damage(number * LEN as u64, reason).into())
    }

    /// The mapped blocks; none if reads are positioned.
    fn mapped_blocks(&self) -> Result<&[[u8; LEN]]> {
        let bytes = self.source.mapping()?.map(|mapping| mapping.bytes());
        Ok(bytes.unwrap_or_default().as_chunks().0)
    }

    /// Looks up each digest whose place in `found` is still empty.
    pub fn fill(&self, digests: &[Digest], found: &mut [Option<Location>]) -> Result<()> {
        /// Enough lookups in flight to hide the latency of memory.
        const AHEAD: usize = 16;

        let open: Vec<usize> = (0..found.len()).filter(|&i| found[i].is_none()).collect();
        if open.is_empty() {
            return Ok(());
        }
        let blocks = self.mapped_blocks()?;
        let prefetch = |&key: &usize| {
            if let Some(home) = blocks.get(block::home(digests[key], self.info.homes) as usize) {
                sys::prefetch(home);
            }
        };
        open.iter().take(AHEAD).for_each(prefetch);
        for (step, &key) in open.iter().enumerate() {
            open.get(step + AHEAD).map(prefetch);
            found[key] = self.find(blocks, digests[key])?;
        }
        Ok(())
    }

    fn find(&self, mapped: &[[u8; LEN]], digest: Digest) -> Result<Option<Location>> {
        for number in block::home(digest, self.info.homes)..self.info.blocks {
            let read;
            let bytes = match mapped.get(number as usize) {
                Some(bytes) => bytes,
                None => {
                    read = self.source.read(number * LEN as u64, LEN as u64)?;
                    &read.as_chunks().0[0]
                }
            };
            self.check(bytes, number)?;
            let mut slots = (0..SLOTS).filter_map(|slot| block::get(bytes, slot));
            if let Some(entry) = slots.find(|entry| entry.digest == digest) {
                return Ok(Some(entry.location));
            }
            if block::get(bytes, SLOTS - 1).is_none_or(|last| last.digest > digest) {
                break;
            }
        }
        Ok(None)
    }

    /// Adds the entries of some blocks from `first` on to `out`, and returns the next block.
    pub fn read_entries(&self, first: u64, out: &mut Vec<Entry>) -> Result<u64> {
        const BLOCKS_AT_ONCE: u64 = 256;

        let count = BLOCKS_AT_ONCE.min(self.info.blocks - first);
        let bytes = self.source.read(first * LEN as u64, count * LEN as u64)?;
        for (bytes, number) in bytes.as_chunks().0.iter().zip(first..) {
            self.check(bytes, number)?;
            out.extend((0..SLOTS).map_while(|slot| block::get(bytes, slot)));
        }
        Ok(first + count)
    }
}
