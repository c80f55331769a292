//! Outputs that stay on the device.
//!
//! The tier takes rows until it is full, and then keeps them. In a shuffled epoch every row is used
//! once, so a row that was just used is the least likely to come next. Keeping any fixed share of the
//! data hits exactly that share, where LRU with room for half of it hits about 15%.

use std::sync::Arc;

use burn::tensor::{Device, StreamId};
use parking_lot::Mutex;

use super::entries::{Entries, Entry};
use crate::key::KeyRef;
use crate::row_buffer::RowBuffer;
use crate::tensors::{Column, Field, Source};
use crate::{Result, records};

/// What a field reserves at first, if the budget allows. From there on it doubles.
const FIRST_BYTES: usize = 64 << 20;
/// Replaced rows keep their room. Once they have one part in this many of the budget, the tier
/// starts again.
const DEAD_SHARE: usize = 4;

pub(super) struct Tier {
    /// For each device.
    budget: usize,
    fields: usize,
    devices: Mutex<Vec<(Device, Arc<Mutex<DeviceTier>>)>>,
}

impl Tier {
    pub fn new(budget: usize, fields: usize) -> Self {
        Self {
            budget,
            fields,
            devices: Mutex::default(),
        }
    }

    /// The tier of `device`, unless there is to be none. Its rows keep their numbers for as long as
    /// it is held, even if it is cleared meanwhile.
    pub fn on(&self, device: &Device) -> Option<Arc<Mutex<DeviceTier>>> {
        if self.budget == 0 {
            return None;
        }
        let mut devices = self.devices.lock();
        if let Some((_, tier)) = devices.iter().find(|(known, _)| known == device) {
            return Some(Arc::clone(tier));
        }
        let tier = Arc::new(Mutex::new(DeviceTier {
            buffer: RowBuffer::new(self.fields, device),
            stream: StreamId::current(),
            entries: Entries::new(),
            budget: self.budget,
            bytes: 0,
            dead_bytes: 0,
        }));
        devices.push((device.clone(), Arc::clone(&tier)));
        Some(tier)
    }

    pub fn bytes(&self) -> usize {
        let devices = self.devices.lock();
        devices.iter().map(|(_, tier)| tier.lock().bytes).sum()
    }

    pub fn clear(&self) {
        self.devices.lock().clear();
    }

    /// Drops keys whose records are being replaced.
    pub fn forget<'a>(&self, keys: impl Iterator<Item = KeyRef<'a>> + Clone) {
        self.devices.lock().retain(|(_, tier)| {
            let tier = &mut *tier.lock();
            let dead = keys.clone().filter_map(|key| tier.entries.remove(key));
            tier.dead_bytes += dead.map(|entry| entry.bytes).sum::<usize>();
            tier.dead_bytes <= tier.budget / DEAD_SHARE
        });
    }
}

/// Where a row of a batch is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pick {
    /// In the tier, under this number.
    Kept(usize),
    /// In this row of [`Fresh::columns`].
    Fresh(usize),
}

/// The rows of a batch that the tier lacks.
pub(super) struct Fresh<'a> {
    /// None if it lacks no row.
    pub columns: Vec<Column>,
    /// The keys of the first rows, which it may keep.
    pub offered: &'a [KeyRef<'a>],
}

pub(super) struct DeviceTier {
    buffer: RowBuffer,
    /// A GPU orders work only within a stream, so every thread writes and selects on this one.
    stream: StreamId,
    entries: Entries,
    budget: usize,
    bytes: usize,
    dead_bytes: usize,
}

impl DeviceTier {
    /// The number of each key's row.
    pub fn find(&self, keys: &[KeyRef<'_>]) -> Vec<Option<usize>> {
        self.entries.rows(keys)
    }

    /// Makes a batch, and keeps as many of the fresh rows as fit. `batch` has a key for each row.
    ///
    /// The fresh rows are written behind the kept ones, so that one `select` takes them all. Those
    /// that do not fit are overwritten by the next batch.
    pub fn serve(
        &mut self,
        fields: &[Field],
        fresh: Fresh<'_>,
        batch: &[(KeyRef<'_>, Pick)],
    ) -> Result<Vec<Source>> {
        let columns = self.buffer.convert(fields, fresh.columns)?;
        let mut sizes = self.fitting(&columns, fresh.offered.len());
        let picks = || batch.iter().map(|&(_, pick)| pick);
        let is_all_fresh = picks().eq((0..batch.len()).map(Pick::Fresh));
        if is_all_fresh && sizes.is_empty() {
            return Ok(columns.into_iter().map(Source::Host).collect());
        }

        let (first, ahead) = (self.buffer.len(), self.ahead(&columns, &sizes));
        let sources = self.stream.executes(|| {
            let added = (!columns.is_empty()).then(|| self.buffer.add(columns, &ahead));
            if added.as_ref().is_some_and(|added| !added.has_room) {
                sizes.clear();
                self.stop_growing();
            }
            let at_hand = added.and_then(|added| added.batch).filter(|_| is_all_fresh);
            let sources = at_hand.map(Ok).unwrap_or_else(|| {
                let rows = Vec::from_iter(picks().map(|pick| match pick {
                    Pick::Kept(row) => row,
                    Pick::Fresh(row) => first + row,
                }));
                self.buffer.take(fields, &rows, self.buffer.device())
            });
            self.buffer.truncate(first + sizes.len());
            sources
        });
        for ((key, bytes), row) in fresh.offered.iter().zip(sizes).zip(first..) {
            let stamp = key.stamp();
            let entry = Entry { row, stamp, bytes };
            let replaced = self.entries.insert(*key, entry);
            self.dead_bytes += replaced.map_or(0, |entry| entry.bytes);
            self.bytes += bytes;
        }
        sources.map_err(|misfit| records::misfit(batch[misfit.row].0.bytes, misfit.reason))
    }

    /// The size of each of the first `offered` rows, as far as they fit.
    fn fitting(&self, columns: &[Column], offered: usize) -> Vec<usize> {
        let mut room = self.budget - self.bytes;
        let fit = |row| {
            let bytes: usize = columns
                .iter()
                .map(|column| column.row(row).bytes.len())
                .sum();
            // Even an empty row takes room, so that their number is bounded.
            let bytes = bytes.max(1);
            room = room.checked_sub(bytes)?;
            Some(bytes)
        };
        (0..offered).map_while(fit).collect()
    }

    /// The bytes that each field reserves if it has to grow for rows of these `sizes`: its share of
    /// what is to come, and room for one more batch.
    fn ahead(&self, columns: &[Column], sizes: &[usize]) -> Vec<usize> {
        if sizes.is_empty() {
            return vec![0; columns.len()];
        }
        let left = self.budget - self.bytes - sizes.iter().sum::<usize>();
        let growth = left.min(self.bytes.max(FIRST_BYTES)) as u128;
        let bytes: Vec<_> = columns.iter().map(Column::bytes).collect();
        let total = bytes.iter().sum::<usize>().max(1) as u128;
        let ahead = |&bytes: &usize| (growth * bytes as u128 / total) as usize + bytes;
        bytes.iter().map(ahead).collect()
    }

    fn stop_growing(&mut self) {
        log::warn!(
            "the memory tier stays at {} of its {} bytes, because the device has no more room",
            self.bytes,
            self.budget
        );
        self.budget = self.bytes;
    }
}
