//! Hashes each row of a batch of inputs, so that a record can say which input made it.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::path::Path;

use firebox_store::DType;
use xxhash_rust::xxh3::xxh3_64;

/// How much of a file is hashed at a time. It is part of the format.
const FILE_CHUNK: u64 = 1 << 20;

/// The digests of a batch's rows, to which each part of the input is added in turn.
///
/// A row's digest must not depend on the batch that it is in: add no padding, and no positions.
/// It is only ever compared with the one other digest of the same key, so 64 bits are plenty.
#[derive(Clone, Debug)]
pub struct Digests(Vec<u64>);

impl Digests {
    /// Starts the digests of so many rows.
    pub fn new(rows: usize) -> Self {
        Self(vec![0; rows])
    }

    /// The digest of each row.
    pub fn values(&self) -> &[u64] {
        &self.0
    }

    /// Adds bytes to one row.
    ///
    /// # Panics
    ///
    /// Like the other methods, if the batch has no such row.
    pub fn add_bytes(&mut self, row: usize, bytes: &[u8]) {
        add_word(&mut self.0[row], xxh3_64(bytes));
    }

    /// Adds bytes to every row: an argument that holds for the whole batch.
    pub fn add_to_all(&mut self, bytes: &[u8]) {
        let hash = xxh3_64(bytes);
        self.0.iter_mut().for_each(|digest| add_word(digest, hash));
    }

    /// Adds a path to one row and, if it names a file, what the file holds.
    pub fn add_path(&mut self, row: usize, path: &Path) -> io::Result<()> {
        self.add_bytes(row, path.as_os_str().as_encoded_bytes());
        if !path.is_file() {
            return Ok(());
        }
        let named =
            |error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", path.display()));
        let (file, mut chunk) = (File::open(path).map_err(named)?, Vec::new());
        while ((&file).take(FILE_CHUNK).read_to_end(&mut chunk)).map_err(named)? > 0 {
            self.add_bytes(row, &chunk);
            chunk.clear();
        }
        Ok(())
    }

    /// Adds a whole tensor to one row.
    pub fn add_tensor(&mut self, row: usize, dtype: DType, shape: &[usize], values: &[u8]) {
        add_tensor(&mut self.0[row], dtype, shape.iter().copied(), values);
    }

    /// One task for each row, which adds the row's slice of a batch along dimension 0. They may run
    /// on any threads, and all must run.
    ///
    /// `steps` has, for each row of a padded batch, the part of dimension 1 that is no padding.
    ///
    /// # Panics
    ///
    /// If `values` or `steps` do not fit `shape`, or that has another number of rows.
    #[must_use = "a row is added when its task is called"]
    pub fn row_tasks<'a>(
        &'a mut self,
        dtype: DType,
        shape: &'a [usize],
        values: &'a [u8],
        steps: Option<&'a [Range<usize>]>,
    ) -> impl Iterator<Item = impl FnOnce()> + Send {
        assert_eq!(shape[0], self.0.len(), "the rows of a batch");
        let bytes_from = |dim| dtype.size() * shape.iter().skip(dim).product::<usize>();
        let (row_bytes, step_bytes) = (bytes_from(1), bytes_from(2));
        self.0.iter_mut().enumerate().map(move |(row, digest)| {
            move || {
                let (mut values, mut len) = (&values[row * row_bytes..][..row_bytes], None);
                if let Some(steps) = steps.map(|steps| &steps[row]) {
                    len = Some(steps.len());
                    values = &values[steps.start * step_bytes..steps.end * step_bytes];
                }
                let row_shape = shape[1..].iter().map(|&dim| len.take().unwrap_or(dim));
                add_tensor(digest, dtype, row_shape, values);
            }
        })
    }
}

fn add_tensor(
    digest: &mut u64,
    dtype: DType,
    shape: impl ExactSizeIterator<Item = usize>,
    values: &[u8],
) {
    add_word(digest, dtype as u64 | (shape.len() as u64) << 8);
    shape.for_each(|dim| add_word(digest, dim as u64));
    add_word(digest, xxh3_64(values));
}

fn add_word(digest: &mut u64, word: u64) {
    let pair = [*digest, word].map(u64::to_le_bytes);
    *digest = xxh3_64(pair.as_flattened());
}
