//! Numbered rows that stay where a device computes, for the memory tier and for resident data.

mod device;
mod host;
mod indices;

use burn::tensor::Device;

use crate::Result;
use crate::tensors::{Column, Field, Misfit, Source, Target, is_host};
use device::DeviceColumn;
use host::HostColumn;
use indices::Indices;

/// One for each field.
enum Columns {
    Host(Vec<HostColumn>),
    Device(Vec<DeviceColumn>),
}

pub(crate) struct RowBuffer {
    /// Without autodiff.
    device: Device,
    columns: Columns,
    len: usize,
}

/// What came of [`RowBuffer::add`].
pub(crate) struct Added {
    /// False if the room that was asked for was refused. The rows were added all the same.
    pub has_room: bool,
    /// The rows as one batch, where that took no work.
    pub batch: Option<Vec<Source>>,
}

impl RowBuffer {
    pub fn new(fields: usize, device: &Device) -> Self {
        let columns = match is_host(device) {
            true => Columns::Host((0..fields).map(|_| HostColumn::default()).collect()),
            false => Columns::Device((0..fields).map(|_| DeviceColumn::default()).collect()),
        };
        Self {
            device: device.clone().without_autodiff(),
            columns,
            len: 0,
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    pub fn is_in_host_memory(&self) -> bool {
        matches!(self.columns, Columns::Host(_))
    }

    /// Gives columns the types that they have on the device, as [`Self::add`] needs them.
    pub fn convert(&self, fields: &[Field], columns: Vec<Column>) -> Result<Vec<Column>> {
        let convert = |(field, column): (&Field, Column)| {
            column.map(|data| Target::new(field, &self.device).convert(data))
        };
        fields.iter().zip(columns).map(convert).collect()
    }

    /// Appends rows, with one upload and one write for each field. A field that has to grow for
    /// them makes room for its bytes of `ahead` as well.
    pub fn add(&mut self, columns: Vec<Column>, ahead: &[usize]) -> Added {
        self.len += columns.first().map_or(0, Column::len);
        let columns = columns.into_iter().zip(ahead);
        let added: Vec<(bool, Option<Source>)> = match &mut self.columns {
            Columns::Host(kept) => (kept.iter_mut().zip(columns))
                .map(|(one, (column, &ahead))| {
                    (one.add(&column, ahead), Some(Source::Host(column)))
                })
                .collect(),
            Columns::Device(kept) => (kept.iter_mut().zip(columns))
                .map(|(one, (column, &ahead))| one.add(column, ahead, &self.device))
                .collect(),
        };
        Added {
            has_room: added.iter().all(|(has_room, _)| *has_room),
            batch: added.into_iter().map(|(_, source)| source).collect(),
        }
    }

    /// Drops the rows from `len` on, and keeps their room.
    pub fn truncate(&mut self, len: usize) {
        self.len = len;
        match &mut self.columns {
            Columns::Host(kept) => kept.iter_mut().for_each(|one| one.truncate(len)),
            Columns::Device(kept) => kept.iter_mut().for_each(|one| one.truncate(len)),
        }
    }

    /// Fails if the device could not take some of the rows.
    pub fn confirm(&self) -> Result<()> {
        match &self.columns {
            Columns::Host(_) => Ok(()),
            Columns::Device(kept) => kept.iter().try_for_each(DeviceColumn::confirm),
        }
    }

    /// A copy of the given rows, at least one, if that is work for the host alone.
    pub fn take_on_host(
        &self,
        fields: &[Field],
        rows: &[usize],
    ) -> Result<Option<Vec<Column>>, Misfit> {
        match &self.columns {
            Columns::Host(kept) => HostColumn::take_all(kept, fields, rows).map(Some),
            Columns::Device(_) => Ok(None),
        }
    }

    /// A copy of the given rows, at least one. All fields share one upload, of their indices, which
    /// is made on `context`: this device, in the autodiff context that the copy is to have.
    pub fn take(
        &self,
        fields: &[Field],
        rows: &[usize],
        context: &Device,
    ) -> Result<Vec<Source>, Misfit> {
        match &self.columns {
            Columns::Host(kept) => {
                let columns = HostColumn::take_all(kept, fields, rows)?;
                Ok(columns.into_iter().map(Source::Host).collect())
            }
            Columns::Device(kept) => {
                let mut indices = Indices::default();
                let plans = (kept.iter().zip(fields))
                    .map(|(one, field)| one.plan(field, rows, &mut indices))
                    .collect::<Result<Vec<_>, _>>()?;
                let lists = indices.upload(context);
                Ok(plans.into_iter().map(|plan| plan.run(&lists)).collect())
            }
        }
    }
}
