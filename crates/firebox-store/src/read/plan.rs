//! A gather's columns, and where they lie in a frame, worked out once for all frames with the same fields.

use std::ops::Range;

use crate::error::display_name;
use crate::format::Seed;
use crate::format::frame::{self, ALIGN, CHECKSUM_LEN, Frame, PREFIX_LEN};
use crate::sys::{self, Crc};
use crate::{DType, Error, Result};

/// Where a gather puts one field of every record.
#[derive(Debug)]
pub struct Column<'a> {
    pub(super) name: &'a str,
    pub(super) dtype: DType,
    pub(super) row_shape: &'a [usize],
    pub(super) out: &'a mut [u8],
}

impl<'a> Column<'a> {
    /// The field `name`, which must have this dtype and shape in every record. `out` takes one
    /// row for each key, and may have any alignment.
    pub fn new(name: &'a str, dtype: DType, row_shape: &'a [usize], out: &'a mut [u8]) -> Self {
        Self {
            name,
            dtype,
            row_shape,
            out,
        }
    }

    pub(super) fn check(&self, rows: usize) -> Result<()> {
        let row_len = self.dtype.tensor_size(self.row_shape);
        let fits = row_len.filter(|len| len.checked_mul(rows) == Some(self.out.len()));
        fits.map(drop).ok_or_else(|| {
            Error::invalid(format!(
                "the buffer for field `{}` has {} bytes, which is not {rows} rows of {} {:?}",
                display_name(self.name),
                self.out.len(),
                self.dtype,
                self.row_shape
            ))
        })
    }
}

/// One row of a gather.
#[derive(Clone, Copy)]
pub(super) struct Row<'a> {
    pub number: usize,
    pub key: &'a [u8],
    /// Bytes that start with the row's frame.
    pub bytes: &'a [u8],
    /// Bytes to prefetch meanwhile.
    pub ahead: &'a [u8],
}

/// The default plan fits no frame.
#[derive(Default)]
pub(super) struct Plan {
    field_count: u16,
    descriptors: Vec<u8>,
    /// The bytes after the header.
    tensors_len: usize,
    /// Each column's number and its range in those bytes, in the order they are stored.
    copies: Vec<(usize, Range<usize>)>,
}

impl Plan {
    /// The plan of an unverified frame, or how its fields differ from the columns.
    pub fn new(frame: Frame<'_>, key: &[u8], columns: &[Column<'_>]) -> Result<Self> {
        let fields = frame.fields().unwrap_or_default();
        let start = fields.first().map_or(0, |(offset, _)| *offset);
        let mut copies = Vec::new();
        for (number, column) in columns.iter().enumerate() {
            let found = match fields.iter().find(|(_, field)| field.name() == column.name) {
                Some((offset, field))
                    if (field.dtype(), field.shape()) == (column.dtype, column.row_shape) =>
                {
                    let from = offset - start;
                    copies.push((number, from..from + field.data().len()));
                    continue;
                }
                Some((_, field)) => format!("{} {:?}", field.dtype(), field.shape()),
                None => {
                    let names = fields.iter().map(|(_, field)| display_name(field.name()));
                    let names = Vec::from_iter(names.map(|name| name.to_string()));
                    format!("absent (the record has `{}`)", names.join("`, `"))
                }
            };
            return Err(Error::Mismatch {
                key: key.to_vec(),
                field: column.name.to_owned(),
                expected: format!("{} {:?}", column.dtype, column.row_shape),
                found,
            });
        }
        copies.sort_by_key(|(_, range)| (range.start, range.end));
        Ok(Self {
            field_count: fields.len() as u16,
            descriptors: frame.descriptors().unwrap_or_default().to_vec(),
            tensors_len: frame.bytes.len() - start,
            copies,
        })
    }

    #[inline]
    pub fn frame_len(&self, key: &[u8]) -> usize {
        let header_len = PREFIX_LEN + key.len() + self.descriptors.len();
        header_len.next_multiple_of(ALIGN) + self.tensors_len
    }

    /// Copies a row. False, with any bytes in the row, unless its frame is sound and of this plan.
    #[inline]
    pub fn copy(&self, row: Row<'_>, seed: Seed, columns: &mut [Column<'_>]) -> bool {
        /// The copy prefetches only in step with its own vector loop, which leaves out both ends.
        const EDGE: usize = 128;

        let len = self.frame_len(row.key);
        let ahead = &row.ahead[..len.min(row.ahead.len())];
        sys::prefetch(&ahead[..EDGE.min(ahead.len())]);
        sys::prefetch(&ahead[ahead.len().saturating_sub(EDGE / 2 + 1)..]);

        let Some(frame) = row.bytes.get(..len).map(Frame::new) else {
            return false;
        };
        let is_expected = self.field_count > 0
            && frame::declared_len(frame.bytes) == Some(len as u64)
            && frame.field_count() == Some(self.field_count)
            && frame.key() == Some(row.key)
            && frame.bytes[PREFIX_LEN + row.key.len()..].starts_with(&self.descriptors);
        if !is_expected {
            return false;
        }
        let start = len - self.tensors_len;
        let mut crc = Crc::new();
        let mut done = CHECKSUM_LEN;
        for (column, range) in &self.copies {
            let (from, to) = (start + range.start, start + range.end);
            let target = &mut columns[*column].out[row.number * range.len()..][..range.len()];
            let ahead = ahead.get(from..).unwrap_or_default();
            crc.update(&frame.bytes[done..from]);
            crc.copy(&frame.bytes[from..to], target, ahead);
            done = to;
        }
        crc.update(&frame.bytes[done..]);
        frame.has_checksum(crc.finish(), seed)
    }
}
