//! A tensor in a file, and reading its rows as the store wants them.

use std::fs::File;
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::{Context, Result};
use firebox_store::DType;
use tempfile::TempPath;

/// The file that holds a tensor's bytes.
#[derive(Clone)]
pub enum Origin {
    Given(PathBuf),
    /// The inflated members of a compressed archive.
    Inflated(Rc<TempPath>),
}

pub struct Tensor {
    /// Its name in the file, or the file's stem.
    pub name: String,
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub origin: Origin,
    pub offset: u64,
    /// Known to agree with `dtype` and `shape`, and to lie within the file.
    pub len: usize,
    pub big_endian: bool,
    pub column_major: bool,
}

/// A record that a file asks for: its key, and each field's name and tensor.
pub struct Planned {
    pub key: Vec<u8>,
    pub fields: Vec<(String, Tensor)>,
}

impl Tensor {
    /// A scalar has one.
    pub fn rows(&self) -> usize {
        self.shape.first().copied().unwrap_or(1)
    }

    pub fn row_len(&self) -> usize {
        self.len.checked_div(self.rows()).unwrap_or(0)
    }

    /// Some rows, little-endian and row-major.
    pub fn read(&self, rows: Range<usize>) -> Result<Vec<u8>> {
        let path = match &self.origin {
            Origin::Given(path) => path.as_path(),
            Origin::Inflated(path) => path,
        };
        let read = File::open(path).and_then(|file| self.read_from(file, rows));
        let mut bytes = read.with_context(|| format!("cannot read {}", path.display()))?;
        if self.big_endian {
            let parts = if matches!(self.dtype, DType::C64 | DType::C128) {
                2
            } else {
                1
            };
            bytes
                .chunks_mut(self.dtype.size() / parts)
                .for_each(<[u8]>::reverse);
        }
        Ok(bytes)
    }

    fn read_from(&self, mut file: File, rows: Range<usize>) -> std::io::Result<Vec<u8>> {
        let mut bytes = vec![0; rows.len() * self.row_len()];
        if !self.column_major || self.shape.len() < 2 || bytes.is_empty() {
            file.seek(SeekFrom::Start(
                self.offset + (rows.start * self.row_len()) as u64,
            ))?;
            file.read_exact(&mut bytes)?;
            return Ok(bytes);
        }
        // Each element of a row is a column of the file, of which these rows are one stretch.
        let size = self.dtype.size();
        let mut file = BufReader::new(file);
        file.seek(SeekFrom::Start(self.offset + (rows.start * size) as u64))?;
        let mut stretch = vec![0; rows.len() * size];
        let row_len = self.row_len();
        for column in 0..row_len / size {
            file.read_exact(&mut stretch)?;
            file.seek_relative(((self.rows() - rows.len()) * size) as i64)?;
            let place = row_major_position(column, &self.shape[1..]) * size;
            for (row, element) in bytes.chunks_mut(row_len).zip(stretch.chunks(size)) {
                row[place..][..size].copy_from_slice(element);
            }
        }
        Ok(bytes)
    }
}

fn row_major_position(mut column_major_position: usize, shape: &[usize]) -> usize {
    shape.iter().fold(0, |position, &dim| {
        let index = column_major_position % dim;
        column_major_position /= dim;
        position * dim + index
    })
}
