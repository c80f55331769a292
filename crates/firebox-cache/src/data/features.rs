use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use burn::data::dataset::{Dataset, DatasetError};
use burn::tensor::Device;
use firebox_store::Store;

use super::table::Table;
use super::{Joined, Labeled};
use crate::key::KeyList;
use crate::tensors::{Column, Layout, Reader, Source, Target};
use crate::{Error, Key, Output, Result};

/// A store's records for a list of keys, as a Burn `Dataset` whose batches have the type `O`.
///
/// `get_many` is one gather into one buffer for each field. Batch its items with
/// [`RowBatcher`](crate::RowBatcher). Clones share the keys and the store.
pub struct Features<O> {
    table: Arc<Table>,
    default_float: bool,
    output: PhantomData<fn() -> O>,
}

impl<O: Output> Features<O> {
    /// Reads any store, such as an imported one. A key may appear more than once.
    ///
    /// Fails at once if keys are missing or of another version, or if the first record does not fit
    /// `O`. A lone tensor reads a record's only field, whatever its name; a struct may read some of
    /// a record's fields.
    pub fn new(store: Store, keys: impl IntoIterator<Item = impl Key>) -> Result<Self> {
        Self::of(store, KeyList::new(keys))
    }

    pub(crate) fn of(store: Store, keys: KeyList) -> Result<Self> {
        let table = Arc::new(Table::new(store, keys, Layout::of::<O>())?);
        Ok(Self {
            table,
            default_float: false,
            output: PhantomData,
        })
    }

    /// Gives floats in the device's default type, and not in the stored one.
    ///
    /// On for a cache with reduced [`Storage`](crate::Storage), and otherwise off.
    pub fn default_float(self, default_float: bool) -> Self {
        Self {
            default_float,
            ..self
        }
    }

    /// Adds a label to each item. Fails if their numbers differ.
    pub fn with_labels<L>(self, labels: Vec<L>) -> Result<Labeled<Self, L>> {
        Labeled::new(self, labels)
    }

    /// Pairs each item with the one at the same position of `other`. Fails if the lengths differ.
    pub fn join<T, D: Dataset<T>>(self, other: D) -> Result<Joined<Self, D>> {
        Joined::new(self, other)
    }

    fn block(&self, indices: &[usize]) -> Result<Arc<Block>, DatasetError> {
        let columns = self.table.read(indices).map_err(DatasetError::new)?;
        let table = Arc::clone(&self.table);
        Ok(Arc::new(Block {
            table,
            columns,
            default_float: self.default_float,
        }))
    }
}

impl<O: Output> Dataset<Row<O>> for Features<O> {
    fn get(&self, index: usize) -> Result<Row<O>, DatasetError> {
        Ok(Row {
            block: self.block(&[index])?,
            index: 0,
            output: PhantomData,
        })
    }

    fn get_many(&self, indices: Vec<usize>) -> Result<Vec<Row<O>>, DatasetError> {
        if indices.is_empty() {
            return Ok(Vec::new());
        }
        let block = self.block(&indices)?;
        let row = |index| Row {
            block: Arc::clone(&block),
            index,
            output: PhantomData,
        };
        Ok((0..indices.len()).map(row).collect())
    }

    fn len(&self) -> usize {
        self.table.len()
    }
}

impl<O> Clone for Features<O> {
    fn clone(&self) -> Self {
        Self {
            table: Arc::clone(&self.table),
            ..*self
        }
    }
}

impl<O> fmt::Debug for Features<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Features")
            .field("len", &self.table.len())
            .finish_non_exhaustive()
    }
}

/// What one `get_many` read.
struct Block {
    table: Arc<Table>,
    columns: Vec<Column>,
    default_float: bool,
}

/// An item of [`Features`]: a position in the buffers that it was read into with its batch.
///
/// It keeps those buffers alive, so do not hold on to single rows of large batches.
pub struct Row<O> {
    block: Arc<Block>,
    index: usize,
    output: PhantomData<fn() -> O>,
}

impl<O: Output> Row<O> {
    /// Makes one batch of `rows` on `device`: [`RowBatcher`](crate::RowBatcher) with errors.
    pub fn stack(rows: Vec<Self>, device: &Device) -> Result<O> {
        let Some(first) = rows.first() else {
            return Err(Error::invalid("batch", "it has no rows"));
        };
        let block = Arc::clone(&first.block);
        let target = Target {
            device,
            default_float: block.default_float,
        };
        let in_place =
            |(index, row): (usize, &Self)| row.index == index && Arc::ptr_eq(&row.block, &block);
        let columns = if rows.len() == block.columns[0].len()
            && rows.iter().enumerate().all(in_place)
        {
            drop(rows);
            Arc::try_unwrap(block).map_or_else(|shared| shared.columns.clone(), |own| own.columns)
        } else {
            Self::copy_together(&rows, block.table.layout())?
        };
        Reader::output(columns.into_iter().map(Source::Host), target)
    }

    fn copy_together(rows: &[Self], layout: &Layout) -> Result<Vec<Column>> {
        let columns = layout.fields.iter().enumerate().map(|(position, field)| {
            let views: Vec<_> = rows
                .iter()
                .map(|row| row.block.columns[position].row(row.index))
                .collect();
            for view in &views {
                field
                    .check_pair(&views[0], view)
                    .map_err(|reason| Error::invalid("batch", reason))?;
            }
            Ok(Column::collect(field.form, &views))
        });
        columns.collect()
    }
}

impl<O> Clone for Row<O> {
    fn clone(&self) -> Self {
        Self {
            block: Arc::clone(&self.block),
            ..*self
        }
    }
}

impl<O> fmt::Debug for Row<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fields = self
            .block
            .columns
            .iter()
            .map(|column| column.row(self.index).to_string());
        f.debug_tuple("Row")
            .field(&fields.collect::<Vec<_>>())
            .finish()
    }
}
