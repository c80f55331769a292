//! Listing a store in the order it was written.

use std::fmt;

use crate::bytes::Bytes;
use crate::error::split_damage;
use crate::format::frame::{self, Frame, PREFIX_LEN};
use crate::format::{Entry, Seed};
use crate::layout::Layout;
use crate::source::Source;
use crate::state::{State, Walk};
use crate::{Damage, Error, MAX_KEY_LEN, Record, Result};

/// How far a long operation has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// The units that are done: bytes for a verification, and records otherwise.
    pub done: u64,
    /// The units in all.
    pub total: u64,
}

/// The key in the frame at an entry's location, if it is the entry's key.
fn read_key(layout: &Layout, entry: Entry) -> Result<Vec<u8>> {
    const USUAL_KEY_LEN: usize = 256;
    let (source, offset) = (layout.segment_of(entry.location)?, entry.location.offset());
    for key_len in [USUAL_KEY_LEN, MAX_KEY_LEN] {
        let start = source.read_some(offset, (PREFIX_LEN + key_len) as u64)?;
        let is_right = |key: &&[u8]| layout.manifest.seed.digest(key) == entry.digest;
        if let Some(key) = Frame::new(&start).key().filter(is_right) {
            return Ok(key.to_vec());
        }
    }
    Err(source.damage(offset, "a record's key is unreadable").into())
}

/// The verified frame at an entry's offset in `source`.
pub(crate) fn read_frame(source: &Source, seed: Seed, entry: Entry) -> Result<Bytes> {
    let offset = entry.location.offset();
    let bytes = source.read_frame(offset)?;
    let reason = match Frame::new(&bytes).verify(seed) {
        Ok(key) if seed.digest(key) == entry.digest => return Ok(bytes),
        Ok(_) => frame::WRONG_KEY,
        Err(reason) => reason,
    };
    Err(source.damage(offset, reason).into())
}

/// The verified frame at an entry's location, in doubt or not. Damage names the key, if it can.
pub(crate) fn read_entry(layout: &Layout, entry: Entry) -> Result<Bytes> {
    let source = layout.segment_of(entry.location);
    let read = source.and_then(|source| read_frame(source, layout.manifest.seed, entry));
    split_damage(read)?.map_err(|mut damage| {
        damage.key = read_key(layout, entry).ok();
        Error::Damaged(damage)
    })
}

/// Walks the log of a snapshot, and yields the entries that its index still points to.
#[derive(Clone)]
pub(crate) struct Live {
    state: State,
    /// The records in the index that the walk has not met.
    unseen: u64,
    walk: Walk,
    entries: std::vec::IntoIter<Entry>,
    /// The last stretch of the log that could not be read.
    gap: Option<Damage>,
    total: u64,
}

impl Live {
    /// Walks a state whose index is sound and holds `count` records.
    pub fn new(state: State, count: u64) -> Self {
        Self {
            state,
            unseen: count,
            walk: Walk::default(),
            entries: Vec::new().into_iter(),
            gap: None,
            total: count,
        }
    }

    pub fn progress(&self) -> Progress {
        Progress {
            done: self.total - self.unseen,
            total: self.total,
        }
    }

    /// Reads the next commit; false at the end of the log.
    fn read_commit(&mut self) -> Result<bool> {
        let Some(mut span) = self.walk.next(&self.state)? else {
            return Ok(false);
        };
        self.gap = span.damage.or(self.gap.take());
        let mut newest = self.state.newest_of(&span.entries)?.into_iter();
        span.entries.retain(|entry| {
            newest.next() == Some(Some(entry.location)) && !entry.location.is_tombstone()
        });
        self.entries = span.entries.into_iter();
        Ok(true)
    }

    pub fn next_entry(&mut self) -> Option<Result<Entry>> {
        while self.unseen > 0 {
            if let Some(entry) = self.entries.next() {
                self.unseen -= 1;
                return Some(Ok(entry));
            }
            match self.read_commit() {
                Ok(true) => {}
                Ok(false) => {
                    self.unseen -= 1;
                    let reason = "an indexed record is not in the log";
                    let unknown = || Damage::new("the store's log".as_ref(), 0, reason);
                    return Some(Err(self.gap.clone().unwrap_or_else(unknown).into()));
                }
                Err(error) => {
                    self.unseen = 0;
                    return Some(Err(ends_the_walk(error)));
                }
            }
        }
        None
    }

    /// Reads the next entry. Each damaged one is an [`Error::Damaged`]; other errors end the walk.
    fn next_with<T>(&mut self, read: impl Fn(&Layout, Entry) -> Result<T>) -> Option<Result<T>> {
        let entry = self.next_entry()?;
        let read = entry.and_then(|entry| read(&self.state.layout, entry));
        if !matches!(read, Ok(_) | Err(Error::Damaged(_))) {
            self.unseen = 0;
        }
        Some(read)
    }

    pub fn next_record(&mut self) -> Option<Result<Record>> {
        self.next_with(|layout, entry| {
            let record = Record::new(read_entry(layout, entry)?);
            match layout.doubt(entry.location) {
                Some(gap) => Err(gap.with_key(record.key()).into()),
                None => Ok(record),
            }
        })
    }
}

/// Keeps an index that fails in mid-walk from passing for the damage of one record.
fn ends_the_walk(error: Error) -> Error {
    match error {
        Error::Damaged(damage) => {
            let cause = format!("{} while the store was being listed", damage.reason);
            Error::io("read", &damage.path)(std::io::Error::other(cause))
        }
        error => error,
    }
}

/// The keys of a store, from [`Store::keys`](crate::Store::keys).
#[derive(Clone)]
pub struct Keys(pub(crate) Live);

impl Iterator for Keys {
    type Item = Result<Vec<u8>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.next_with(read_key)
    }
}

/// The records of a store, from [`Store::records`](crate::Store::records).
/// A clone goes over the same records again, whatever has been written since.
#[derive(Clone)]
pub struct Records(pub(crate) Live);

impl Records {
    /// How many of the records have been yielded.
    pub fn progress(&self) -> Progress {
        self.0.progress()
    }
}

impl Iterator for Records {
    type Item = Result<Record>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.next_record()
    }
}

impl fmt::Debug for Keys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Keys").field(&self.0.progress()).finish()
    }
}

impl fmt::Debug for Records {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Records").field(&self.progress()).finish()
    }
}
