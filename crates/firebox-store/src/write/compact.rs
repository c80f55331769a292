//! Copying the live records into new segments, to free the space of all the others.

use super::{Output, Session};
use crate::error::split_damage;
use crate::format::commit::{self, Item};
use crate::format::manifest::Manifest;
use crate::format::{Position, Seed, segment};
use crate::read::Live;
use crate::{Damage, Progress, Record, Result};

/// What a compaction did.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Compacted {
    /// The records that were kept.
    pub records: u64,
    /// The size of the store's files before.
    pub bytes_before: u64,
    /// The size of the store's files after.
    pub bytes_after: u64,
    /// The damaged records, which could not be copied and are now missing.
    pub dropped: Vec<Damage>,
}

/// Records that are gathered into one commit.
#[derive(Default)]
pub(super) struct Bundle {
    pub records: Vec<Record>,
    bytes: u64,
}

impl Bundle {
    /// Adds a record, and returns whether the bundle has reached `enough` bytes.
    pub fn push(&mut self, record: Record, enough: u64) -> bool {
        const MOST_BYTES: u64 = 16 << 20;
        const MOST_RECORDS: usize = 16_384;
        self.bytes += record.frame().bytes.len() as u64;
        self.records.push(record);
        self.bytes >= enough.min(MOST_BYTES) || self.records.len() >= MOST_RECORDS
    }

    fn items(&self, seed: Seed) -> Vec<Item> {
        let item = |record: &Record| Item {
            digest: seed.digest(record.key()),
            len: record.frame().bytes.len() as u64,
            tombstone: false,
        };
        self.records.iter().map(item).collect()
    }
}

/// The segments that a compaction writes. No one reads them before the manifest names them.
struct NewLog {
    manifest: Manifest,
    output: Option<(u32, Output)>,
}

impl NewLog {
    fn append(&mut self, session: &Session<'_>, bundle: Bundle) -> Result<()> {
        if bundle.records.is_empty() {
            return Ok(());
        }
        let items = bundle.items(self.manifest.seed);
        let room = session.engine.settings.segment_bytes;
        let is_full = |(_, output): &mut (u32, Output)| output.len() + commit::len(&items) > room;
        if let Some((_, mut full)) = self.output.take_if(is_full) {
            full.sync()?;
            if let Some(last) = self.manifest.segments.last_mut() {
                last.sealed_at = Some(full.len());
            }
        }
        let (segment, mut output) = match self.output.take() {
            Some(open) => open,
            None => session.add_segment(&mut self.manifest)?,
        };
        let offset = output.len();
        let at = Position { segment, offset };
        output.write(&commit::encode_preamble(&items, self.manifest.seed, at))?;
        for record in &bundle.records {
            output.write(record.frame().bytes)?;
        }
        self.output = Some((segment, output));
        Ok(())
    }

    fn finish(mut self) -> Result<Manifest> {
        self.manifest.indexed = match self.output {
            Some((segment, mut output)) => {
                output.sync()?;
                let offset = output.len();
                Position { segment, offset }
            }
            None => Position {
                segment: self.manifest.next_segment - 1,
                offset: segment::HEADER_LEN,
            },
        };
        Ok(self.manifest)
    }
}

impl Session<'_> {
    pub fn compact(&mut self, mut progress: impl FnMut(Progress)) -> Result<Compacted> {
        let engine = self.engine;
        let mut outcome = Compacted {
            bytes_before: engine.folder().total_size()?,
            ..Compacted::default()
        };
        let (state, count) = self.with_index(|state| Ok((state.clone(), state.count()?)))?;
        let mut log = NewLog {
            manifest: Manifest {
                segments: Vec::new(),
                ..state.layout.manifest.clone()
            },
            output: None,
        };
        let mut live = Live::new(state, count);
        let mut bundle = Bundle::default();
        while let Some(record) = live.next_record() {
            match split_damage(record)? {
                Err(damage) => outcome.dropped.push(damage),
                Ok(record) => {
                    outcome.records += 1;
                    if bundle.push(record, engine.settings.segment_bytes / 4) {
                        log.append(self, std::mem::take(&mut bundle))?;
                        progress(live.progress());
                    }
                }
            }
        }
        log.append(self, bundle)?;
        progress(live.progress());
        drop(live);
        self.publish_reindexed(log.finish()?)?;
        outcome.bytes_after = engine.folder().total_size()?;
        Ok(outcome)
    }
}
