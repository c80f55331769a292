//! The changes of one call, checked and ready to become a commit.

use super::Output;
use crate::bytes::{Buffer, Bytes};
use crate::field::{check_key, check_limit, check_record};
use crate::format::commit::{self, Item};
use crate::format::{Seed, frame};
use crate::{Field, MAX_BATCH_BYTES, Result};

/// A put, or a delete if there are no fields to give.
pub(crate) struct Change<'a> {
    pub key: &'a [u8],
    pub fields: Option<&'a [Field<'a>]>,
}

pub(crate) struct Batch<'a> {
    changes: &'a [Change<'a>],
    seed: Seed,
    pub items: Vec<Item>,
}

impl<'a> Batch<'a> {
    pub fn new(changes: &'a [Change<'a>], seed: Seed) -> Result<Self> {
        let mut items = Vec::with_capacity(changes.len());
        for &Change { key, fields } in changes {
            fields.map_or_else(|| check_key(key), |fields| check_record(key, fields))?;
            items.push(Item {
                digest: seed.digest(key),
                len: frame::encoded_len(key, fields.unwrap_or_default()),
                tombstone: fields.is_none(),
            });
        }
        let what = format_args!("the size in bytes of a batch");
        check_limit(what, commit::len(&items), MAX_BATCH_BYTES)?;
        Ok(Self {
            changes,
            seed,
            items,
        })
    }

    fn frames(&self) -> impl Iterator<Item = (&[u8], &[Field<'_>], u64)> {
        let pairs = self.changes.iter().zip(&self.items);
        pairs.map(|(change, item)| (change.key, change.fields.unwrap_or_default(), item.len))
    }

    pub fn write_frames(&self, output: &mut Output) -> Result<()> {
        self.frames().try_for_each(|(key, fields, len)| {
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
        for (key, fields, len) in self.frames() {
            let target = &mut buffer[offset..][..len as usize];
            frame::encode(key, fields, self.seed, target);
            offset += len as usize;
        }
        buffer.into()
    }
}
