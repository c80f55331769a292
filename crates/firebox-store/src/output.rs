//! Buffered appends to one file.

use std::fs::{File, OpenOptions};
use std::path::PathBuf;
use std::sync::Arc;

use crate::folder::{Disk, Folder, Name};
use crate::{Error, Result, sys};

/// Writes end on multiples of this, so that the page cache can keep the file in large pages, and
/// the disk works on one chunk while the next is prepared.
const CHUNK: u64 = 2 << 20;
/// From this size on, copying through the buffer costs more than another system call.
const DIRECT: usize = 128 << 10;

pub(crate) struct Output {
    disk: Arc<dyn Disk>,
    path: PathBuf,
    file: File,
    /// The bytes in the file.
    written: u64,
    /// The bytes that the disk has been asked to write.
    started: u64,
    /// Its first `buffered` bytes follow those in the file.
    buffer: Vec<u8>,
    buffered: usize,
}

impl Output {
    pub fn create(folder: &Folder, name: Name) -> Result<Self> {
        Ok(Self::new(
            folder,
            folder.file(name),
            folder.create(name)?,
            0,
        ))
    }

    /// Continues a file that has `len` bytes.
    pub fn resume(folder: &Folder, name: Name, len: u64) -> Result<Self> {
        let path = folder.file(name);
        let file = OpenOptions::new().append(true).open(&path);
        let file = file.map_err(Error::io("open for writing", &path))?;
        Ok(Self::new(folder, path, file, len))
    }

    fn new(folder: &Folder, path: PathBuf, file: File, len: u64) -> Self {
        Self {
            disk: folder.disk.clone(),
            path,
            file,
            written: len,
            started: len,
            buffer: Vec::new(),
            buffered: 0,
        }
    }

    /// The bytes in the file and in the buffer.
    pub fn len(&self) -> u64 {
        self.written + self.buffered as u64
    }

    /// Whether the file has `len` bytes, and no copy has taken its name.
    pub fn ends_its_file_at(&self, len: u64) -> bool {
        self.len() == len && sys::FileId::is_at(&self.file, &self.path)
    }

    pub fn write(&mut self, mut bytes: &[u8]) -> Result<()> {
        if Self::buffers(bytes.len() as u64) {
            return self.write_with(bytes.len(), |target| target.copy_from_slice(bytes));
        }
        self.drain(self.buffered)?;
        while !bytes.is_empty() {
            let to_boundary = (CHUNK - self.written % CHUNK) as usize;
            let (piece, rest) = bytes.split_at(to_boundary.min(bytes.len()));
            self.append(piece)?;
            bytes = rest;
        }
        Ok(())
    }

    /// Whether `len` bytes are few enough for [`Self::write_with`].
    pub fn buffers(len: u64) -> bool {
        len < DIRECT as u64
    }

    /// Appends the `len` bytes that `fill` writes, all of them, straight into the buffer.
    #[inline]
    pub fn write_with(&mut self, len: usize, fill: impl FnOnce(&mut [u8])) -> Result<()> {
        let end = self.buffered + len;
        if self.buffer.len() < end {
            self.buffer.resize(end.next_multiple_of(4096), 0);
        }
        fill(&mut self.buffer[self.buffered..end]);
        self.buffered = end;
        let to_boundary = (CHUNK - self.written % CHUNK) as usize;
        if end >= to_boundary {
            self.drain(to_boundary)
        } else {
            Ok(())
        }
    }

    fn drain(&mut self, len: usize) -> Result<()> {
        if len == 0 {
            return Ok(());
        }
        let mut buffer = std::mem::take(&mut self.buffer);
        let appended = self.append(&buffer[..len]);
        buffer.copy_within(len..self.buffered, 0);
        self.buffered -= len;
        self.buffer = buffer;
        appended
    }

    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        let appended = self.disk.append(&self.path, &self.file, bytes);
        appended.map_err(Error::io("write to", &self.path))?;
        self.written += bytes.len() as u64;
        if self.written.is_multiple_of(CHUNK) {
            sys::start_writeback(&self.file, self.started, self.written - self.started);
            self.started = self.written;
        }
        Ok(())
    }

    /// Makes all of the file durable, whoever wrote it.
    pub fn sync(&mut self) -> Result<()> {
        self.drain(self.buffered)?;
        self.started = self.written;
        let synced = self.disk.sync(&self.path, &self.file);
        synced.map_err(Error::io("sync", &self.path))
    }
}
