//! The changes of one call, checked and ready to become a commit.

use crate::bytes::{Buffer, Bytes};
use crate::field::MAX_BATCH_BYTES;
use crate::field::{check_key, check_limit, check_record};
use crate::format::commit::{self, Item};
use crate::format::{DigestMap, Seed, frame};
use crate::output::Output;
use crate::{Error, Field, Result, display_key};

/// What one call writes.
#[derive(Clone, Copy)]
pub(crate) enum Changes<'a> {
    Puts(&'a [(&'a [u8], &'a [Field<'a>])]),
    /// A record for each key, from its row of every field. Rows are cut only as they are needed.
    Rows(&'a [&'a [u8]], &'a [Field<'a>]),
    Deletes(&'a [&'a [u8]]),
}

impl Changes<'_> {
    fn check(self) -> Result<()> {
        match self {
            Self::Puts(records) => records
                .iter()
                .try_for_each(|(key, fields)| check_record(key, fields)),
            Self::Deletes(keys) => keys.iter().try_for_each(|key| check_key(key)),
            Self::Rows(keys, batch) => {
                batch
                    .iter()
                    .try_for_each(|field| field.check_rows(keys.len()))?;
                // The rows differ in nothing but their keys and contents.
                if let Some(key) = keys.first() {
                    check_record(key, &Vec::from_iter(batch.iter().map(|field| field.row(0))))?;
                }
                keys.iter().try_for_each(|key| check_key(key))
            }
        }
    }

    /// Visits each key with its fields, of which a delete has none.
    fn try_for_each<E>(
        self,
        mut visit: impl FnMut(&[u8], &[Field<'_>]) -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        match self {
            Self::Puts(records) => records
                .iter()
                .try_for_each(|(key, fields)| visit(key, fields)),
            Self::Deletes(keys) => keys.iter().try_for_each(|key| visit(key, &[])),
            Self::Rows(keys, batch) => {
                let mut fields = Vec::with_capacity(batch.len());
                keys.iter().enumerate().try_for_each(|(row, key)| {
                    fields.clear();
                    fields.extend(batch.iter().map(|field| field.row(row)));
                    visit(key, &fields)
                })
            }
        }
    }
}

/// Refuses a key that names two different rows, of which a commit would keep only the last.
fn check_repeats(keys: &[&[u8]], batch: &[Field<'_>], items: &[Item]) -> Result<()> {
    let mut rows = DigestMap::with_capacity_and_hasher(items.len(), Default::default());
    for (row, item) in items.iter().enumerate() {
        if let Some(earlier) = rows.insert(item.digest, row)
            && batch
                .iter()
                .any(|field| field.row(earlier) != field.row(row))
        {
            return Err(Error::invalid(format!(
                "rows {earlier} and {row} differ, and both have the key `{}`",
                display_key(keys[row])
            )));
        }
    }
    Ok(())
}

pub(crate) struct Batch<'a> {
    changes: Changes<'a>,
    seed: Seed,
    pub items: Vec<Item>,
}

impl<'a> Batch<'a> {
    pub fn new(changes: Changes<'a>, seed: Seed) -> Result<Self> {
        changes.check()?;
        let mut items = Vec::new();
        let mut add = |key: &[u8], len, tombstone| {
            let digest = seed.digest(key);
            items.push(Item {
                digest,
                len,
                tombstone,
            });
        };
        match changes {
            Changes::Puts(records) => {
                for (key, fields) in records {
                    add(key, frame::encoded_len(key, fields), false);
                }
            }
            Changes::Deletes(keys) => {
                for key in keys {
                    add(key, frame::encoded_len(key, &[]), true);
                }
            }
            Changes::Rows([], _) => {}
            Changes::Rows(keys, batch) => {
                let row = Vec::from_iter(batch.iter().map(|field| field.row(0)));
                let len = frame::encoded_len_by_key(&row);
                keys.iter().for_each(|key| add(key, len(key), false));
            }
        }
        let what = format_args!("the size in bytes of a batch");
        check_limit(what, commit::len(&items), MAX_BATCH_BYTES)?;
        if let Changes::Rows(keys, batch) = changes {
            check_repeats(keys, batch, &items)?;
        }
        Ok(Self {
            changes,
            seed,
            items,
        })
    }

    pub fn write_frames(&self, output: &mut Output) -> Result<()> {
        self.changes.try_for_each(|key, fields| {
            let len = frame::encoded_len(key, fields);
            if Output::buffers(len) {
                let encode = |target: &mut [u8]| frame::encode(key, fields, self.seed, target);
                output.write_with(len as usize, encode)
            } else {
                frame::encode_in_pieces(key, fields, self.seed, |piece| output.write(piece))
            }
        })
    }

    /// The frames, one after another.
    pub fn encode(&self) -> Bytes {
        let mut buffer = Buffer::zeroed(self.items.iter().map(|item| item.len as usize).sum());
        let mut offset = 0;
        let Ok(()) = self.changes.try_for_each(|key, fields| {
            let len = frame::encoded_len(key, fields) as usize;
            frame::encode(key, fields, self.seed, &mut buffer[offset..][..len]);
            offset += len;
            Ok::<(), std::convert::Infallible>(())
        });
        buffer.into()
    }
}
