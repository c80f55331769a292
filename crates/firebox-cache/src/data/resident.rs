//! Data that stays on its device, so that a batch costs one upload, of its indices.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use burn::data::dataset::{Dataset, DatasetError};
use burn::tensor::Device;
use sysinfo::System;

use super::collate::collate_or_panic;
use super::features::{lengthen, require_lengths};
use super::row_source::{RowSource, ToResident};
use super::{Collate, FeatureRow, Features, Joined, Labeled};
use crate::row_buffer::RowBuffer;
use crate::tensors::{Field, Reader};
use crate::{Error, Output, Result};

/// How much is read and uploaded at a time. It bounds the host memory that loading takes.
const CHUNK_BYTES: usize = 16 << 20;

struct Rows {
    buffer: RowBuffer,
    /// Empty if no field has lengths.
    lengths: Vec<usize>,
}

struct View {
    rows: Arc<Rows>,
    fields: Arc<[Field]>,
}

/// A Burn `Dataset` whose rows are all on one device, and whose batches have the type `B`.
///
/// Batch its items with [`RowBatcher`](crate::RowBatcher). On a GPU they are only positions, so a
/// loader needs no workers for them; in host memory `get_many` copies the rows, which a worker can
/// do during the step. A batch is a copy, and clones share the rows.
pub struct Resident<B> {
    view: Arc<View>,
    batch: PhantomData<fn() -> B>,
}

impl<B: Output> Resident<B> {
    /// Copies your own tensors to `device`: one, a tuple, a [`Batch`](crate::Batch) or any other
    /// [`Output`], with an item in each row.
    pub fn new(tensors: B, device: &Device) -> Result<Self> {
        Self::load(RowSource::of(tensors, device)?, device, u64::MAX)
    }

    /// Like `data.resident(device)`, but refuses data of more than `bytes` before it uploads any.
    ///
    /// Burn cannot tell how much of a GPU's memory is free, so this is how to keep some for training.
    pub fn within(data: &impl ToResident<Batch = B>, device: &Device, bytes: u64) -> Result<Self> {
        Self::load(data.row_source(device)?, device, bytes)
    }

    fn load(source: RowSource<'_>, device: &Device, limit: u64) -> Result<Self> {
        let mut buffer = RowBuffer::new(source.fields.len(), device);
        let needed: usize = source.bytes.iter().sum();
        let does_not_fit = |available| Error::DoesNotFit {
            needed: needed as u64,
            available,
        };
        let free = buffer.is_in_host_memory().then(free_memory).flatten();
        let available = limit.min(free.unwrap_or(u64::MAX));
        if needed as u64 > available {
            return Err(does_not_fit(available));
        }

        let chunk = source.rows.div_ceil(needed.div_ceil(CHUNK_BYTES).max(1));
        let (mut ahead, mut lengths) = (source.bytes.clone(), Vec::new());
        for start in (0..source.rows).step_by(chunk.max(1)) {
            let columns = source.read(start..source.rows.min(start + chunk))?;
            let columns = buffer.convert(&source.fields, columns)?;
            let granted = needed - ahead.iter().sum::<usize>();
            for ((field, column), ahead) in source.fields.iter().zip(&columns).zip(&mut ahead) {
                *ahead = ahead.saturating_sub(column.bytes());
                if field.has_lengths() {
                    lengths.resize(source.rows, 0);
                    (start..)
                        .zip(column.rows())
                        .for_each(|(index, row)| lengthen(&mut lengths[index], &row));
                }
            }
            if !buffer.add(columns, &ahead).has_room {
                return Err(does_not_fit(granted as u64));
            }
        }
        buffer.confirm()?;
        Ok(Self::of(Arc::new(Rows { buffer, lengths }), source.fields))
    }

    fn of(rows: Arc<Rows>, fields: Vec<Field>) -> Self {
        Self {
            view: Arc::new(View {
                rows,
                fields: fields.into(),
            }),
            batch: PhantomData,
        }
    }

    /// See [`Features::pad_to`].
    pub fn pad_to(self, lengths: &[usize]) -> Self {
        let mut fields = self.view.fields.to_vec();
        for field in &mut fields {
            field.padded_lengths = lengths.into();
        }
        Self::of(Arc::clone(&self.view.rows), fields)
    }

    /// See [`Features::lengths`].
    pub fn lengths(&self) -> Result<Vec<usize>> {
        require_lengths(&self.view.fields)?;
        Ok(self.view.rows.lengths.clone())
    }

    /// The items at `indices`, on `device` and in its autodiff context, without a loader.
    ///
    /// A batch for another device than the data's passes through host memory.
    pub fn batch(&self, indices: &[usize], device: &Device) -> Result<B> {
        Error::check_indices(indices, self.len())?;
        self.view.batch(indices, device)
    }
}

impl View {
    fn batch<B: Output>(&self, indices: &[usize], device: &Device) -> Result<B> {
        if indices.is_empty() {
            return Err(Error::invalid("batch", "it has no rows"));
        }
        let buffer = &self.rows.buffer;
        let context = if buffer.device() == device {
            device
        } else {
            buffer.device()
        };
        let sources = buffer.take(&self.fields, indices, context)?;
        Reader::output(&self.fields, sources, device)
    }
}

/// What this process can still have, where the system tells.
fn free_memory() -> Option<u64> {
    let mut system = System::new().ok()?;
    system.refresh_memory();
    // A group's use includes its page cache, which would make room.
    let group = system.cgroup_limits();
    let in_group = group.map_or(u64::MAX, |group| {
        group.total_memory.saturating_sub(group.rss)
    });
    Some(system.available_memory().min(in_group)).filter(|&bytes| bytes > 0)
}

macro_rules! resident_method {
    ($($type:ident<$($parameter:ident),+>),+) => {$(
        impl<$($parameter),+> $type<$($parameter),+> where Self: ToResident {
            /// Copies every row to `device` once, labels too. The result gives the same batches for
            /// the same indices, and no longer reads the store.
            ///
            /// Fails with [`Error::DoesNotFit`] if there is no room; see also [`Resident::within`].
            pub fn resident(&self, device: &Device) -> Result<Resident<<Self as ToResident>::Batch>> {
                Resident::within(self, device, u64::MAX)
            }
        }
    )+};
}
resident_method!(Features<O>, Labeled<D, L>, Joined<A, B>);

impl<B> Dataset<ResidentRow<B>> for Resident<B> {
    fn get(&self, index: usize) -> Result<ResidentRow<B>, DatasetError> {
        Ok(self.get_many(vec![index])?.remove(0))
    }

    fn get_many(&self, indices: Vec<usize>) -> Result<Vec<ResidentRow<B>>, DatasetError> {
        Error::check_indices(&indices, self.len()).map_err(DatasetError::new)?;
        if indices.is_empty() {
            return Ok(Vec::new());
        }
        let View { rows, fields } = &*self.view;
        let copied = rows.buffer.take_on_host(fields, &indices);
        Ok(
            match copied.map_err(|misfit| DatasetError::new(Error::from(misfit)))? {
                Some(columns) => (FeatureRow::all(fields, columns)
                    .map(Item::Copied)
                    .map(ResidentRow))
                .collect(),
                None => {
                    let item = |index| ResidentRow(Item::At(Arc::clone(&self.view), index));
                    indices.into_iter().map(item).collect()
                }
            },
        )
    }

    fn len(&self) -> usize {
        self.view.rows.buffer.len()
    }
}

impl<B> Clone for Resident<B> {
    fn clone(&self) -> Self {
        Self {
            view: Arc::clone(&self.view),
            batch: PhantomData,
        }
    }
}

impl<B> fmt::Debug for Resident<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Resident")
            .field("len", &self.len())
            .field("device", self.view.rows.buffer.device())
            .finish_non_exhaustive()
    }
}

/// An item of [`Resident`] data.
pub struct ResidentRow<B>(Item<B>);

enum Item<B> {
    /// Of data in host memory.
    Copied(FeatureRow<B>),
    /// A position in data on a GPU.
    At(Arc<View>, usize),
}

impl<B: Output> ResidentRow<B> {
    /// Makes one batch of `rows` on `device`: [`RowBatcher`](crate::RowBatcher) with errors.
    pub fn stack(rows: Vec<Self>, device: &Device) -> Result<B> {
        let mixed = || {
            let reason = "it has rows of two resident data sets; make one of all their keys";
            Error::invalid("batch", reason)
        };
        if let Some(Self(Item::At(first, _))) = rows.first() {
            let index = |row: &Self| match &row.0 {
                Item::At(view, index) if Arc::ptr_eq(&view.rows, &first.rows) => Ok(*index),
                _ => Err(mixed()),
            };
            return first.batch(&rows.iter().map(index).collect::<Result<Vec<_>>>()?, device);
        }
        let copied = |row: Self| match row.0 {
            Item::Copied(row) => Ok(row),
            Item::At(..) => Err(mixed()),
        };
        FeatureRow::stack(rows.into_iter().map(copied).collect::<Result<_>>()?, device)
    }
}

impl<B: Output> Collate for ResidentRow<B> {
    type Batch = B;

    collate_or_panic!();

    fn try_collate(rows: Vec<Self>, device: &Device) -> Result<B> {
        Self::stack(rows, device)
    }
}

impl<B> Clone for ResidentRow<B> {
    fn clone(&self) -> Self {
        Self(match &self.0 {
            Item::Copied(row) => Item::Copied(row.clone()),
            Item::At(view, index) => Item::At(Arc::clone(view), *index),
        })
    }
}

impl<B> fmt::Debug for ResidentRow<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Item::Copied(row) => row.fmt(f),
            Item::At(_, index) => f.debug_tuple("ResidentRow").field(index).finish(),
        }
    }
}
