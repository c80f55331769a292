//! Outputs that stay on the device.
//!
//! The tier takes rows until it is full, and then keeps them. In a shuffled epoch every row is used
//! once, so a row that was just used is the least likely to come next. Keeping any fixed share of the
//! data hits exactly that share, where LRU with room for half of it hits about 15%.

use std::collections::HashMap;
use std::sync::Arc;

use burn::tensor::Device;
use parking_lot::Mutex;

use crate::Result;
use crate::key::KeyRef;
use crate::tensors::{DeviceRow, RowView, Target};

/// One record's fields.
pub(super) struct Entry {
    pub fields: Vec<DeviceRow>,
    version: Option<u64>,
    bytes: usize,
}

struct Shelf {
    device: Device,
    entries: HashMap<Box<[u8]>, Arc<Entry>>,
    bytes: usize,
}

pub(super) struct Tier {
    /// For each device.
    budget: usize,
    shelves: Mutex<Vec<Shelf>>,
}

impl Tier {
    pub fn new(budget: usize) -> Self {
        Self {
            budget,
            shelves: Mutex::default(),
        }
    }

    pub fn is_on(&self) -> bool {
        self.budget > 0
    }

    pub fn bytes(&self) -> usize {
        self.shelves.lock().iter().map(|shelf| shelf.bytes).sum()
    }

    pub fn clear(&self) {
        self.shelves.lock().clear();
    }

    pub fn get(&self, key: KeyRef<'_>, device: &Device) -> Option<Arc<Entry>> {
        let shelves = self.shelves.lock();
        let entry = shelves
            .iter()
            .find(|shelf| shelf.device == *device)?
            .entries
            .get(key.bytes)?;
        key.accepts(entry.version).then(|| Arc::clone(entry))
    }

    /// Drops a key whose record is being replaced.
    pub fn forget(&self, key: KeyRef<'_>) {
        for shelf in self.shelves.lock().iter_mut() {
            shelf.bytes -= shelf
                .entries
                .remove(key.bytes)
                .map_or(0, |entry| entry.bytes);
        }
    }

    /// Uploads a record if there is room for it. `key` carries the version that it was stored under.
    pub fn offer(&self, key: KeyRef<'_>, fields: &[RowView<'_>], target: Target<'_>) -> Result<()> {
        let size =
            |row: &RowView<'_>| row.shape.num_elements() * target.dtype_for(row.dtype).size();
        // Even an empty row takes room, so that their number is bounded.
        let bytes = fields.iter().map(size).sum::<usize>().max(1);
        let mut shelves = self.shelves.lock();
        let index = shelves
            .iter()
            .position(|shelf| shelf.device == *target.device)
            .unwrap_or_else(|| {
                shelves.push(Shelf {
                    device: target.device.clone(),
                    entries: HashMap::new(),
                    bytes: 0,
                });
                shelves.len() - 1
            });
        let shelf = &mut shelves[index];
        let old = shelf.entries.get(key.bytes);
        if old.is_some_and(|old| old.version == key.version) {
            return Ok(());
        }
        let others = shelf.bytes - old.map_or(0, |old| old.bytes);
        if bytes <= self.budget - others {
            let fields = fields
                .iter()
                .map(|row| DeviceRow::upload(row, target))
                .collect::<Result<_>>()?;
            shelf.entries.insert(
                key.bytes.into(),
                Arc::new(Entry {
                    fields,
                    version: key.version,
                    bytes,
                }),
            );
            shelf.bytes = others + bytes;
        }
        Ok(())
    }
}
