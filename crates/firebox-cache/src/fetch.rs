//! The one way from keys to a column for each field, for a cached module and for data sets alike.

use std::sync::Arc;

use burn::tensor::TensorData;
use firebox_cache_policy::{DIGEST_FIELD, Miss, Stamp, VERSION_FIELD};
use firebox_store::{self as store, Record, Store};
use parking_lot::Mutex;

use crate::Result;
use crate::key::KeyRef;
use crate::records;
use crate::tensors::{Column, Field, Outline, RowView};

/// A field as an earlier record had it.
struct Template {
    name: String,
    stored_dtype: store::DType,
    outline: Outline,
}

/// Reads rows from a store, always for the same fields.
pub(crate) struct Fetcher {
    store: Store,
    /// What the next records are expected to be. There are none for rows that vary in shape.
    templates: Mutex<Option<Arc<[Template]>>>,
}

/// Where the row of a key is.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    Stored,
    Missed(Miss),
    /// In this row of what the module gave.
    Computed(usize),
}

enum Stored {
    /// With a row for each key, which means nothing for a miss.
    Gathered(Vec<Column>),
    Records(Vec<Option<Record>>),
}

/// The rows of some keys, in host memory.
pub(crate) struct Fetched<'a> {
    fields: &'a [Field],
    keys: &'a [KeyRef<'a>],
    places: Vec<Place>,
    stored: Stored,
    computed: Vec<Column>,
}

impl Fetcher {
    pub fn new(store: Store) -> Self {
        let templates = Mutex::default();
        Self { store, templates }
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Reads and verifies the record of each key.
    pub fn fetch<'a>(&self, fields: &'a [Field], keys: &'a [KeyRef<'a>]) -> Result<Fetched<'a>> {
        let templates = self.templates.lock().clone();
        let (places, stored) = match templates {
            _ if keys.is_empty() => (Vec::new(), Stored::Records(Vec::new())),
            Some(templates) => match self.gather(fields, &templates, keys) {
                Err(store::Error::Mismatch { .. }) => self.look_up(fields, keys)?,
                gathered => gathered?,
            },
            None => self.look_up(fields, keys)?,
        };
        Ok(Fetched {
            fields,
            keys,
            places,
            stored,
            computed: Vec::new(),
        })
    }

    /// For records that are as expected: the store checksums each as it copies it into place.
    fn gather(
        &self,
        fields: &[Field],
        templates: &[Template],
        keys: &[KeyRef<'_>],
    ) -> store::Result<(Vec<Place>, Stored)> {
        let lend = |(field, Template { outline, .. }): (&Field, &Template)| {
            let elements = keys.len() * outline.shape.num_elements();
            field.buffers.lend(outline.dtype, elements)
        };
        let mut buffers: Vec<_> = fields.iter().zip(templates).map(lend).collect();
        let mut targets: Vec<_> = (templates.iter().zip(&mut buffers))
            .map(|(t, out)| store::Column::new(&t.name, t.stored_dtype, &t.outline.shape, out))
            .collect();
        // A record that lacks one of these is a mismatch, and its batch is looked up instead.
        let room = |has: fn(&KeyRef<'_>) -> bool| {
            vec![[0; 8]; if keys.iter().any(has) { keys.len() } else { 0 }]
        };
        let mut versions = room(|key| key.version.is_some());
        let mut digests = room(|key| key.digest.is_some());
        for (name, out) in [(VERSION_FIELD, &mut versions), (DIGEST_FIELD, &mut digests)] {
            if !out.is_empty() {
                let out = out.as_flattened_mut();
                targets.push(store::Column::new(name, store::DType::U64, &[], out));
            }
        }
        let gathered = self.store.gather(keys, &mut targets)?;

        let mut places = vec![Place::Stored; keys.len()];
        for (row, (place, key)) in places.iter_mut().zip(keys).enumerate() {
            let stored = Stamp {
                version: versions.get(row).copied().map(u64::from_le_bytes),
                digest: digests.get(row).copied().map(u64::from_le_bytes),
                settings: None,
            };
            if !key.stamp().accepts(stored) {
                *place = Place::Missed(Miss::Stale);
            }
        }
        for row in gathered.missing {
            places[row] = Place::Missed(Miss::Absent);
        }
        for (row, _) in gathered.damaged {
            places[row] = Place::Missed(Miss::Damaged);
        }
        let column = |(Template { outline, .. }, bytes): (&Template, _)| {
            let shape = [&[keys.len()], outline.shape.as_slice()].concat();
            Column::Stacked(TensorData::from_bytes(bytes, shape, outline.dtype))
        };
        let columns = templates.iter().zip(buffers).map(column).collect();
        Ok((places, Stored::Gathered(columns)))
    }

    /// For any records. The first one says what to expect next time.
    fn look_up(&self, fields: &[Field], keys: &[KeyRef<'_>]) -> Result<(Vec<Place>, Stored)> {
        let outcomes = records::look_up(&self.store, keys)?.into_iter();
        let (places, found): (_, Vec<_>) = outcomes
            .map(|outcome| match outcome {
                Ok(record) => (Place::Stored, Some(record)),
                Err(miss) => (Place::Missed(miss), None),
            })
            .unzip();
        if let Some(first) = found.iter().flatten().next()
            && !fields.iter().any(Field::has_lengths)
        {
            let template = |field| {
                let stored = records::find(first, field)?;
                Ok(Template {
                    name: stored.name().to_owned(),
                    stored_dtype: stored.dtype(),
                    outline: records::view(first, field)?.outline(),
                })
            };
            *self.templates.lock() = Some(fields.iter().map(template).collect::<Result<_>>()?);
        }
        Ok((places, Stored::Records(found)))
    }
}

impl Fetched<'_> {
    pub fn len(&self) -> usize {
        self.keys.len()
    }

    /// Why the key at `row` has no row, if it has none.
    pub fn miss(&self, row: usize) -> Option<Miss> {
        match self.places[row] {
            Place::Missed(miss) => Some(miss),
            _ => None,
        }
    }

    /// Takes the module's output, and for some of its rows the key whose row each becomes.
    pub fn fill_in(&mut self, computed: Vec<Column>, rows: impl Iterator<Item = (usize, usize)>) {
        self.computed = computed;
        for (computed_row, row) in rows {
            self.places[row] = Place::Computed(computed_row);
        }
    }

    /// The fields of one row.
    pub fn views(&self, row: usize) -> impl Iterator<Item = Result<RowView<'_>>> {
        (0..self.fields.len()).map(move |field| self.view(row, field))
    }

    fn view(&self, row: usize, field: usize) -> Result<RowView<'_>> {
        match (self.places[row], &self.stored) {
            (Place::Missed(miss), _) => Err(records::unusable(miss, self.keys[row])),
            (Place::Computed(row), _) => Ok(self.computed[field].row(row)),
            (Place::Stored, Stored::Gathered(columns)) => Ok(columns[field].row(row)),
            (Place::Stored, Stored::Records(found)) => {
                let record = found[row].as_ref().expect("a stored row has a record");
                records::view(record, &self.fields[field])
            }
        }
    }

    /// The given rows, at least one, as a batch. A miss among them is an error.
    ///
    /// Computed rows take the same way from host memory as stored ones, so the two cannot differ.
    pub fn into_columns(self, rows: &[usize]) -> Result<Vec<Column>> {
        let is_as_read = rows.iter().copied().eq(0..self.len())
            && self.places.iter().all(|&place| place == Place::Stored);
        if is_as_read && let Stored::Gathered(columns) = self.stored {
            return Ok(columns);
        }
        let column = |(position, field)| {
            let views = rows.iter().map(|&row| self.view(row, position));
            Column::collect(field, &views.collect::<Result<Vec<_>>>()?)
                .map_err(|misfit| records::misfit(self.keys[rows[misfit.row]].bytes, misfit.reason))
        };
        self.fields.iter().enumerate().map(column).collect()
    }
}
