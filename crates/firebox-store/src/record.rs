use std::fmt;

use crate::bytes::Bytes;
use crate::format::frame::Frame;
use crate::{Field, display_key};

/// A verified view of one record.
///
/// With mapped reads it points into the store's file and copies nothing. It stays valid after the
/// record is overwritten or deleted, and after the store is compacted or closed.
#[derive(Clone)]
pub struct Record {
    bytes: Bytes,
}

impl Record {
    /// Wraps a frame that has passed [`Frame::verify`].
    pub(crate) fn new(bytes: Bytes) -> Self {
        Self { bytes }
    }

    pub(crate) fn frame(&self) -> Frame<'_> {
        Frame::new(&self.bytes)
    }

    /// The key that the record is stored under.
    pub fn key(&self) -> &[u8] {
        self.frame().key().unwrap_or_default()
    }

    /// The fields, in the order they were put.
    pub fn fields(&self) -> impl Iterator<Item = Field<'_>> {
        let fields = self.frame().fields().unwrap_or_default();
        fields.into_iter().map(|(_, field)| field)
    }

    /// The field with this name.
    pub fn field(&self, name: &str) -> Option<Field<'_>> {
        self.fields().find(|field| field.name() == name)
    }

    /// The bytes in all the tensors together.
    pub fn payload_len(&self) -> usize {
        self.fields().map(|field| field.data().len()).sum()
    }
}

impl fmt::Debug for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Record `{}` ", display_key(self.key()))?;
        f.debug_list().entries(self.fields()).finish()
    }
}
