use std::collections::HashMap;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use burn::data::dataset::{Dataset, DatasetError};
use burn::tensor::{DType, Device, FloatDType};
use firebox_cache_policy::InUse;
use firebox_store::Store;

use super::table::Table;
use super::{Joined, Labeled};
use crate::key::KeyList;
use crate::tensors::{Column, Field, Layout, Reader, RowView, Source, Target, outline, rename};
use crate::{Error, Key, Output, Result};

/// A store's records for a list of keys, as a Burn `Dataset` whose batches have the type `O`.
///
/// `get_many` is one gather into one buffer for each field. Batch its items with
/// [`RowBatcher`](crate::RowBatcher). Clones share the keys and the store.
pub struct Features<O> {
    table: Arc<Table>,
    fields: Arc<[Field]>,
    cast: Option<DType>,
    output: PhantomData<fn() -> O>,
}

impl<O: Output> Features<O> {
    /// Reads any store, such as an imported one. A key may appear more than once.
    ///
    /// Fails at once if keys are missing or of another version, or if the first record does not fit
    /// `O`. A lone tensor reads a record's only field, whatever its name; a struct may read some of
    /// a record's fields.
    pub fn new(store: Store, keys: impl IntoIterator<Item = impl Key>) -> Result<Self> {
        Self::of(
            store,
            KeyList::new(keys),
            Layout::of::<O>(),
            InUse::default(),
        )
    }

    /// Like [`new`](Self::new), with the name of the stored field for each tensor of `O`, in order.
    pub fn named(
        store: Store,
        keys: impl IntoIterator<Item = impl Key>,
        names: &[&str],
    ) -> Result<Self> {
        let fields = rename(Layout::of::<O>(), names)?;
        Self::of(store, KeyList::new(keys), fields, InUse::default())
    }

    pub(crate) fn of(
        store: Store,
        keys: KeyList,
        fields: Vec<Field>,
        in_use: InUse,
    ) -> Result<Self> {
        Ok(Self {
            table: Arc::new(Table::new(store, keys, &fields, in_use)?),
            fields: fields.into(),
            cast: None,
            output: PhantomData,
        })
    }

    /// Gives floats in the device's default type, and not in the stored one.
    ///
    /// On for a cache with reduced [`Storage`](crate::Storage), and otherwise off.
    pub fn default_float(self, default_float: bool) -> Self {
        self.with_fields(|field| field.default_float = default_float)
    }

    /// Gives floats as `dtype`, whatever they are stored as. They are converted as they are read, so
    /// on a loader's workers. A finite value beyond the type's range is an error.
    pub fn cast(self, dtype: FloatDType) -> Self {
        Self {
            cast: Some(dtype.into()),
            ..self.default_float(false)
        }
    }

    /// Pads each padded batch to the least of `lengths` that holds its longest row, so that only a
    /// few shapes recur. A batch with a longer row is as long as that row.
    pub fn pad_to(self, lengths: &[usize]) -> Self {
        self.with_fields(|field| field.padded_lengths = lengths.into())
    }

    fn with_fields(mut self, change: impl Fn(&mut Field)) -> Self {
        Arc::make_mut(&mut self.fields).iter_mut().for_each(change);
        self
    }

    /// The length of each item, for batching by length: the first dimension of its padded or
    /// separate tensors, and of several the longest. It reads the records' headers, and no values.
    pub fn lengths(&self) -> Result<Vec<usize>> {
        require_lengths(&self.fields)?;
        let mut lengths = vec![0; self.rows()];
        for (position, field) in self.fields.iter().enumerate() {
            if field.has_lengths() {
                (self.table).outlines(position, field, |index, row| {
                    lengthen(&mut lengths[index], row)
                })?;
            }
        }
        Ok(lengths)
    }

    /// Adds a label to each item. Fails if their numbers differ.
    pub fn with_labels<L>(self, labels: Vec<L>) -> Result<Labeled<Self, L>> {
        Labeled::new(self, labels)
    }

    /// Pairs each item with the one at the same position of `other`. Fails if the lengths differ.
    pub fn join<T, D: Dataset<T>>(self, other: D) -> Result<Joined<Self, D>> {
        Joined::new(self, other)
    }

    pub(super) fn rows(&self) -> usize {
        self.table.len()
    }

    pub(super) fn fields(&self) -> &[Field] {
        &self.fields
    }

    /// The bytes that all rows of each field take on `device`.
    pub(super) fn bytes_on(&self, device: &Device) -> Result<Vec<usize>> {
        let size = |(position, field)| {
            let (target, mut sizes) = (Target::new(field, device), HashMap::new());
            self.table.outlines(position, field, |_, row| {
                let dtype = self.cast.filter(|_| row.dtype.is_float());
                *sizes.entry(dtype.unwrap_or(row.dtype)).or_insert(0) += row.shape.num_elements();
            })?;
            let bytes = |(dtype, elements)| target.bytes(&outline(dtype, [elements]));
            Ok(sizes.into_iter().map(bytes).sum())
        };
        self.fields.iter().enumerate().map(size).collect()
    }

    pub(super) fn read(&self, indices: &[usize]) -> Result<Vec<Column>> {
        let columns = self.table.read(&self.fields, indices)?;
        match self.cast {
            Some(dtype) => columns
                .into_iter()
                .map(|column| column.cast(dtype))
                .collect(),
            None => Ok(columns),
        }
    }
}

/// Fails unless some field has lengths.
pub(super) fn require_lengths(fields: &[Field]) -> Result<()> {
    if fields.iter().any(Field::has_lengths) {
        return Ok(());
    }
    let reason = "its rows have one shape; read them as `Padded`, `LeftPadded` or `Vec<Tensor>`";
    Err(Error::invalid("data set for `lengths`", reason))
}

/// Raises an item's `length` to that of one of its fields.
pub(super) fn lengthen(length: &mut usize, row: &RowView<'_>) {
    *length = row.shape[0].max(*length);
}

impl<O: Output> Dataset<FeatureRow<O>> for Features<O> {
    fn get(&self, index: usize) -> Result<FeatureRow<O>, DatasetError> {
        Ok(self.get_many(vec![index])?.remove(0))
    }

    fn get_many(&self, indices: Vec<usize>) -> Result<Vec<FeatureRow<O>>, DatasetError> {
        if indices.is_empty() {
            return Ok(Vec::new());
        }
        let columns = self.read(&indices).map_err(DatasetError::new)?;
        Ok(FeatureRow::all(&self.fields, columns).collect())
    }

    fn len(&self) -> usize {
        self.table.len()
    }
}

impl<O> Clone for Features<O> {
    fn clone(&self) -> Self {
        Self {
            table: Arc::clone(&self.table),
            fields: Arc::clone(&self.fields),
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
    fields: Arc<[Field]>,
    columns: Vec<Column>,
}

/// An item of [`Features`]: a position in the buffers that it was read into with its batch.
///
/// It keeps those buffers alive, so do not hold on to single rows of large batches.
pub struct FeatureRow<O> {
    block: Arc<Block>,
    index: usize,
    output: PhantomData<fn() -> O>,
}

impl<O> FeatureRow<O> {
    /// The rows of one batch.
    pub(super) fn all(
        fields: &Arc<[Field]>,
        columns: Vec<Column>,
    ) -> impl Iterator<Item = Self> + use<O> {
        let (rows, fields) = (columns[0].len(), Arc::clone(fields));
        let block = Arc::new(Block { fields, columns });
        (0..rows).map(move |index| Self {
            block: Arc::clone(&block),
            index,
            output: PhantomData,
        })
    }
}

impl<O: Output> FeatureRow<O> {
    /// Makes one batch of `rows` on `device`: [`RowBatcher`](crate::RowBatcher) with errors.
    pub fn stack(rows: Vec<Self>, device: &Device) -> Result<O> {
        let Some(first) = rows.first() else {
            return Err(Error::invalid("batch", "it has no rows"));
        };
        let block = Arc::clone(&first.block);
        let fields = Arc::clone(&block.fields);
        let in_place =
            |(index, row): (usize, &Self)| row.index == index && Arc::ptr_eq(&row.block, &block);
        let columns = if rows.len() == block.columns[0].len()
            && rows.iter().enumerate().all(in_place)
        {
            drop(rows);
            Arc::try_unwrap(block).map_or_else(|shared| shared.columns.clone(), |own| own.columns)
        } else {
            Self::copy_together(&rows, &fields)?
        };
        Reader::output(&fields, columns.into_iter().map(Source::Host), device)
    }

    fn copy_together(rows: &[Self], fields: &[Field]) -> Result<Vec<Column>> {
        let columns = fields.iter().enumerate().map(|(position, field)| {
            let views: Vec<_> = rows
                .iter()
                .map(|row| row.block.columns[position].row(row.index))
                .collect();
            Ok(Column::collect(field, &views)?)
        });
        columns.collect()
    }
}

impl<O> Clone for FeatureRow<O> {
    fn clone(&self) -> Self {
        Self {
            block: Arc::clone(&self.block),
            ..*self
        }
    }
}

impl<O> fmt::Debug for FeatureRow<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fields = self
            .block
            .columns
            .iter()
            .map(|column| column.row(self.index).to_string());
        f.debug_tuple("FeatureRow")
            .field(&fields.collect::<Vec<_>>())
            .finish()
    }
}
