//! Reads batches for a fixed list of keys, whatever type they are to become.

use burn::tensor::TensorData;
use firebox_store::{self as store, Store};

use crate::key::{KeyList, KeyRef};
use crate::records::{self, Miss};
use crate::tensors::{Column, Form, Layout, RowView, zeroed};
use crate::{Error, Result};

/// Keys that are checked in one call. Small, because a positioned read copies each record.
const CHECK_CHUNK: usize = 256;
const MISSING_EXAMPLES: usize = 5;

/// A field as the first record has it. Every other record must agree.
struct Template {
    name: String,
    stored_dtype: store::DType,
    outline: RowView<'static>,
}

pub(super) struct Table {
    store: Store,
    keys: KeyList,
    layout: Layout,
    templates: Vec<Template>,
}

impl Table {
    pub fn new(store: Store, keys: KeyList, layout: Layout) -> Result<Self> {
        let mut table = Self {
            store,
            keys,
            layout,
            templates: Vec::new(),
        };
        table.check_keys()?;
        if table.len() > 0 {
            let first = table.records(&table.keys.select([0]))?.remove(0);
            for field in &table.layout.fields {
                let stored = records::find(&first, field)?;
                let RowView { dtype, shape, .. } = records::view(&first, field)?;
                table.templates.push(Template {
                    name: stored.name().to_owned(),
                    stored_dtype: stored.dtype(),
                    outline: RowView {
                        dtype,
                        shape,
                        bytes: &[],
                    },
                });
            }
        }
        Ok(table)
    }

    pub fn len(&self) -> usize {
        self.keys.len()
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// Reads at least one row, into a column for each field.
    pub fn read(&self, indices: &[usize]) -> Result<Vec<Column>> {
        if let Some(index) = indices.iter().find(|&&index| index >= self.len()) {
            let reason = format!("{index} in a data set of {} items", self.len());
            return Err(Error::invalid("index", reason));
        }
        let keys = self.keys.select(indices.iter().copied());
        let fixed = self
            .layout
            .fields
            .iter()
            .all(|field| field.form == Form::Stacked);
        if fixed && let Some(columns) = self.gather(&keys)? {
            return Ok(columns);
        }
        self.collect(&keys)
    }

    fn check_keys(&self) -> Result<()> {
        let (mut count, mut examples) = (0, Vec::new());
        for start in (0..self.len()).step_by(CHECK_CHUNK) {
            let keys = self.keys.select(start..self.len().min(start + CHECK_CHUNK));
            let present = if self.keys.has_versions() {
                records::look_up(&self.store, &keys)?
                    .iter()
                    .map(Result::is_ok)
                    .collect()
            } else {
                self.store.contains_many(&keys)?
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

    /// The fast path: the store checksums each record as it copies it into place. `None` if some
    /// record is not as expected, which `collect` then reads in another way or explains.
    fn gather(&self, keys: &[KeyRef<'_>]) -> Result<Option<Vec<Column>>> {
        let buffer = |row: &RowView<'_>| zeroed(row.dtype, keys.len() * row.shape.num_elements());
        let mut buffers: Vec<_> = self.templates.iter().map(|t| buffer(&t.outline)).collect();
        let mut versions = vec![
            [0; 8];
            if self.keys.has_versions() {
                keys.len()
            } else {
                0
            }
        ];
        let mut targets: Vec<_> = (self.templates.iter().zip(&mut buffers))
            .map(|(t, out)| store::Column::new(&t.name, t.stored_dtype, &t.outline.shape, out))
            .collect();
        if !versions.is_empty() {
            let out = versions.as_flattened_mut();
            targets.push(store::Column::new(
                records::VERSION_FIELD,
                store::DType::U64,
                &[],
                out,
            ));
        }
        let complete = match self.store.gather(keys, &mut targets) {
            Ok(gathered) => gathered.is_complete(),
            Err(store::Error::Mismatch { .. }) => false,
            Err(error) => return Err(error.into()),
        };
        drop(targets);
        let current =
            |(key, stored): (&KeyRef<'_>, &[u8; 8])| key.accepts(Some(u64::from_le_bytes(*stored)));
        if !complete || !keys.iter().zip(&versions).all(current) {
            return Ok(None);
        }
        let columns =
            self.templates
                .iter()
                .zip(buffers)
                .map(|(Template { outline, .. }, bytes)| {
                    let shape = [&[keys.len()], outline.shape.as_slice()].concat();
                    Column::Stacked(TensorData::from_bytes(bytes, shape, outline.dtype))
                });
        Ok(Some(columns.collect()))
    }

    fn collect(&self, keys: &[KeyRef<'_>]) -> Result<Vec<Column>> {
        let found = self.records(keys)?;
        let columns = self
            .layout
            .fields
            .iter()
            .zip(&self.templates)
            .map(|(field, template)| {
                let rows = found.iter().map(|record| {
                    let row = records::view(record, field)?;
                    let fit = field.check_pair(&template.outline, &row);
                    fit.map(|()| row)
                        .map_err(|reason| records::misfit(record.key(), reason))
                });
                Ok(Column::collect(
                    field.form,
                    &rows.collect::<Result<Vec<_>>>()?,
                ))
            });
        columns.collect()
    }

    fn records(&self, keys: &[KeyRef<'_>]) -> Result<Vec<store::Record>> {
        let outcomes = records::look_up(&self.store, keys)?.into_iter().zip(keys);
        outcomes
            .map(|(outcome, &key)| outcome.map_err(|miss: Miss| miss.unusable(key)))
            .collect()
    }
}
