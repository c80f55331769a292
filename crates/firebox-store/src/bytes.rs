//! Shared bytes, in a mapping or on the heap, that keep the alignment they have in a file.

use std::ops::{Deref, DerefMut, Range};
use std::sync::Arc;

use crate::sys::Mapping;

/// Zeroed heap bytes, aligned for every dtype.
pub(crate) struct Buffer {
    words: Vec<u128>,
    len: usize,
}

impl Buffer {
    pub fn zeroed(len: usize) -> Self {
        let words = vec![0; len.div_ceil(size_of::<u128>())];
        Self { words, len }
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.words)[..self.len]
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut bytemuck::cast_slice_mut(&mut self.words)[..self.len]
    }
}

#[derive(Clone)]
enum Owner {
    Mapped(Arc<Mapping>),
    Heap(Arc<Buffer>),
}

/// A range of bytes that keeps its owner alive.
#[derive(Clone)]
pub(crate) struct Bytes {
    owner: Owner,
    range: Range<usize>,
}

impl Bytes {
    pub fn mapped(mapping: Arc<Mapping>, range: Range<usize>) -> Self {
        let owner = Owner::Mapped(mapping);
        Self { owner, range }
    }

    /// A part of these bytes; `range` counts from their start.
    pub fn slice(&self, range: Range<usize>) -> Self {
        assert!(range.end <= self.range.len());
        Self {
            owner: self.owner.clone(),
            range: self.range.start + range.start..self.range.start + range.end,
        }
    }
}

impl From<Buffer> for Bytes {
    fn from(buffer: Buffer) -> Self {
        Self {
            range: 0..buffer.len(),
            owner: Owner::Heap(Arc::new(buffer)),
        }
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &self.owner {
            Owner::Mapped(mapping) => &mapping.bytes()[self.range.clone()],
            Owner::Heap(buffer) => &buffer[self.range.clone()],
        }
    }
}
