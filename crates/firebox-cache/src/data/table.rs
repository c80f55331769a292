//! Reads batches for a fixed list of keys, whatever type they are to become.

use firebox_cache_policy::{InUse, Miss};
use firebox_store::Store;

use crate::fetch::Fetcher;
use crate::key::{KeyList, KeyRef};
use crate::records;
use crate::tensors::{Column, Field, Outline};
use crate::{Error, Result};

/// Keys that are checked in one call. Small, because a positioned read copies each record.
const CHUNK: usize = 256;
const MISSING_EXAMPLES: usize = 5;

pub(super) struct Table {
    fetcher: Fetcher,
    keys: KeyList,
    /// Each field's stored name and outline in the first record. Every other record must agree.
    first: Vec<(String, Outline)>,
    _in_use: InUse,
}

impl Table {
    pub fn new(store: Store, keys: KeyList, fields: &[Field], in_use: InUse) -> Result<Self> {
        let mut table = Self {
            fetcher: Fetcher::new(store),
            keys,
            first: Vec::new(),
            _in_use: in_use,
        };
        table.check_keys()?;
        if table.len() > 0 {
            let key = table.keys.get(0);
            let record = records::look_up(table.fetcher.store(), &[key])?.remove(0);
            let record = record.map_err(|miss| records::unusable(miss, key))?;
            for field in fields {
                let name = records::find(&record, field)?.name().to_owned();
                let outline = records::view(&record, field)?.outline();
                table.first.push((name, outline));
            }
        }
        Ok(table)
    }

    pub fn len(&self) -> usize {
        self.keys.len()
    }

    /// Reads at least one row, into a column for each field.
    pub fn read(&self, fields: &[Field], indices: &[usize]) -> Result<Vec<Column>> {
        Error::check_indices(indices, self.len())?;
        let keys = self.keys.select(indices.iter().copied());
        let fetched = self.fetcher.fetch(fields, &keys)?;
        // The other rows are compared with this one.
        for ((field, (_, first)), row) in fields.iter().zip(&self.first).zip(fetched.views(0)) {
            let fit = field.check_pair(first, &row?);
            fit.map_err(|reason| records::misfit(keys[0].bytes, reason))?;
        }
        fetched.into_columns(&Vec::from_iter(0..keys.len()))
    }

    /// Shows `visit` the index and outline of each row of the field at `position`, and reads no values.
    pub fn outlines(
        &self,
        position: usize,
        field: &Field,
        mut visit: impl FnMut(usize, &Outline),
    ) -> Result<()> {
        let Some((name, first)) = self.first.get(position) else {
            return Ok(());
        };
        if !field.has_lengths() {
            (0..self.len()).for_each(|index| visit(index, first));
            return Ok(());
        }
        for (keys, start) in self.chunks().zip((0..).step_by(CHUNK)) {
            let shapes = self.fetcher.store().shapes(&keys, name)?;
            for (index, (key, found)) in (start..).zip(keys.into_iter().zip(shapes)) {
                let (dtype, shape) = found.ok_or_else(|| records::unusable(Miss::Absent, key))?;
                visit(
                    index,
                    &records::outline_of(key.bytes, field, dtype, &shape)?,
                );
            }
        }
        Ok(())
    }

    fn chunks(&self) -> impl Iterator<Item = Vec<KeyRef<'_>>> {
        let chunk = |start| self.keys.select(start..self.len().min(start + CHUNK));
        (0..self.len()).step_by(CHUNK).map(chunk)
    }

    fn check_keys(&self) -> Result<()> {
        let store = self.fetcher.store();
        let (mut count, mut examples) = (0, Vec::new());
        for keys in self.chunks() {
            let present = if self.keys.has_versions() {
                records::look_up(store, &keys)?
                    .iter()
                    .map(Result::is_ok)
                    .collect()
            } else {
                store.contains_many(&keys)?
            };
            for (key, _) in keys.iter().zip(present).filter(|(_, present)| !present) {
                count += 1;
                if examples.len() < MISSING_EXAMPLES {
                    examples.push(key.text());
                }
            }
        }
        match count {
            0 => Ok(()),
            _ => Err(Error::Missing {
                count,
                total: self.len(),
                examples,
            }),
        }
    }
}
