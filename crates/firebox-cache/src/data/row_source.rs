//! What resident data is made from: the fields of any data sets and labels, side by side.

use std::ops::Range;

use burn::tensor::Device;

use super::{Batch, Collate, Features, Joined, Labeled};
use crate::tensors::{Column, Download, Field, Layout, Target};
use crate::{Error, Output, Result};

type Read<'a> = Box<dyn Fn(Range<usize>) -> Result<Vec<Column>> + 'a>;

/// Fields with their sizes, and the means to read their rows.
#[derive(Default)]
pub struct RowSource<'a> {
    pub(super) rows: usize,
    pub(super) fields: Vec<Field>,
    /// Of each field, on the device.
    pub(super) bytes: Vec<usize>,
    readers: Vec<Read<'a>>,
}

impl RowSource<'_> {
    /// The rows of a batch that is in memory.
    pub(super) fn of<B: Output>(batch: B, device: &Device) -> Result<Self> {
        let (fields, columns) = (Layout::of::<B>(), Download::start(batch)?.finish()?);
        let rows = columns.first().map_or(0, Column::len);
        let size = |(field, column): (&Field, &Column)| {
            Error::check_rows("the tensors of resident data", rows, column.len())?;
            let target = Target::new(field, device);
            Ok(column.rows().map(|row| target.bytes(&row)).sum())
        };
        let bytes = fields
            .iter()
            .zip(&columns)
            .map(size)
            .collect::<Result<_>>()?;
        let own = fields.clone();
        let read = move |rows: Range<usize>| {
            let pairs = own.iter().zip(&columns);
            pairs
                .map(|(field, column)| column.select(field, rows.clone()))
                .collect()
        };
        Ok(Self {
            rows,
            fields,
            bytes,
            readers: vec![Box::new(read)],
        })
    }

    /// `other` has as many rows.
    fn and(mut self, other: Self) -> Self {
        self.fields.extend(other.fields);
        self.bytes.extend(other.bytes);
        self.readers.extend(other.readers);
        self
    }

    pub(super) fn read(&self, rows: Range<usize>) -> Result<Vec<Column>> {
        let mut columns = Vec::with_capacity(self.fields.len());
        for read in &self.readers {
            columns.extend(read(rows.clone())?);
        }
        Ok(columns)
    }
}

/// A data set that can be made [`Resident`](crate::Resident): [`Features`], and what [`Labeled`] and
/// [`Joined`] make of those. It cannot be implemented elsewhere.
pub trait ToResident: Rows {
    /// What [`RowBatcher`](crate::RowBatcher) makes of its items, resident or not.
    type Batch: Output;
}

/// Seals [`ToResident`], since no other crate can name it.
pub trait Rows {
    fn row_source(&self, device: &Device) -> Result<RowSource<'_>>;
}

impl<O: Output> ToResident for Features<O> {
    type Batch = O;
}

impl<O: Output> Rows for Features<O> {
    fn row_source(&self, device: &Device) -> Result<RowSource<'_>> {
        Ok(RowSource {
            rows: self.rows(),
            fields: self.fields().to_vec(),
            bytes: self.bytes_on(device)?,
            readers: vec![Box::new(|rows| self.read(&Vec::from_iter(rows)))],
        })
    }
}

impl<D: ToResident, L: Collate<Batch: Output> + Clone> ToResident for Labeled<D, L> {
    type Batch = Batch<D::Batch, L::Batch>;
}

impl<D: ToResident, L: Collate<Batch: Output> + Clone> Rows for Labeled<D, L> {
    fn row_source(&self, device: &Device) -> Result<RowSource<'_>> {
        let features = self.features().row_source(device)?;
        if features.rows == 0 {
            return Ok(features);
        }
        // Only `collate` knows what tensors a label becomes.
        let labels = RowSource::of(L::try_collate(self.labels().to_vec(), device)?, device)?;
        Error::check_rows("the collated labels", features.rows, labels.rows)?;
        Ok(features.and(labels))
    }
}

impl<A: ToResident, B: ToResident> ToResident for Joined<A, B> {
    type Batch = (A::Batch, B::Batch);
}

impl<A: ToResident, B: ToResident> Rows for Joined<A, B> {
    fn row_source(&self, device: &Device) -> Result<RowSource<'_>> {
        Ok(self
            .left
            .row_source(device)?
            .and(self.right.row_source(device)?))
    }
}
