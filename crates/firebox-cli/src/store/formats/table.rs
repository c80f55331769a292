//! Parquet and Arrow files, read a row at a time.

use std::fs::File;
use std::io::{ErrorKind, Seek};
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail, ensure};
use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_ipc::reader::{FileReader, StreamReader};
use arrow_schema::{ArrowError, Field, Schema};
use indicatif::BinaryBytes;

use super::pandas::Pandas;
use super::partition::Partition;
use super::{arrow, parquet};

/// The name of the column of keys, unless the user gives another.
pub const KEY_COLUMN: &str = "key";
/// A small file can claim any number of rows, and each is looked at.
const MAX_ROWS: u64 = 1 << 32;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Parquet,
    /// The file format of Arrow, which is also Feather 2.
    ArrowFile,
    /// The stream format of Arrow, in which Hugging Face keeps data sets.
    ArrowStream,
}

pub struct Table {
    path: PathBuf,
    kind: Kind,
    /// The file's own columns, and then those that its path gives.
    pub schema: Schema,
    /// The one value of each of the latter.
    partitions: Vec<ArrayRef>,
    pub rows: u64,
    pub pandas: Pandas,
}

type Batches = Box<dyn Iterator<Item = Result<RecordBatch>>>;

impl Table {
    pub fn new(path: &Path, mut file: File, kind: Kind) -> Result<Self> {
        let (rows, schema) = guard(kind, || {
            Ok(match kind {
                Kind::ArrowFile => {
                    let rows = arrow::check_file(&file)?;
                    (rows, FileReader::try_new_buffered(file, None)?.schema())
                }
                Kind::ArrowStream => {
                    let rows = arrow::check_stream(&file)?;
                    file.rewind()?;
                    (rows, StreamReader::try_new_buffered(file, None)?.schema())
                }
                Kind::Parquet => {
                    let reader = parquet::Reader::new(file)?;
                    (reader.rows(), reader.schema())
                }
            })
        })?;
        ensure!(
            rows <= MAX_ROWS,
            "its {rows} rows are past the limit of {MAX_ROWS} for one table"
        );
        Ok(Self {
            path: path.to_owned(),
            kind,
            pandas: Pandas::of(&schema),
            schema: Schema::clone(&schema),
            partitions: Vec::new(),
            rows,
        })
    }

    /// Makes a column of a folder's name, unless the file has that column itself.
    pub fn add_partition(&mut self, partition: &Partition) -> Result<()> {
        let name = &partition.name;
        let declared = self.pandas.type_of(name);
        if (partition.is_column || declared.is_some()) && self.schema.index_of(name).is_err() {
            let value = partition.value(declared)?;
            let column = Field::new(name, value.data_type().clone(), true);
            let columns = self.schema.fields().iter().cloned();
            self.schema.fields = columns.chain([column.into()]).collect();
            self.partitions.push(value);
        }
        Ok(())
    }

    pub fn is_partitioned(&self) -> bool {
        !self.partitions.is_empty()
    }

    /// The names that can key its rows.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        let columns = self.schema.fields().iter();
        let index = self.pandas.range_index.as_ref().map(|index| index.name());
        columns.map(|column| column.name().as_str()).chain(index)
    }

    /// Of these ascending positions, those in the file, and the values of the others.
    fn split<'a>(&self, columns: &'a [usize]) -> (&'a [usize], Vec<ArrayRef>) {
        let own = self.schema.fields().len() - self.partitions.len();
        let (stored, others) = columns.split_at(columns.partition_point(|&at| at < own));
        let values = others.iter().map(|at| self.partitions[at - own].clone());
        (stored, values.collect())
    }

    /// Checks that there is memory to decode the columns at these ascending positions.
    pub fn check_memory(&self, columns: &[usize]) -> Result<()> {
        let missing = || {
            let reader = parquet::Reader::new(File::open(&self.path)?)?;
            reader.missing_memory(self.split(columns).0)
        };
        // Arrow's decoder reports a lack of memory by itself.
        if self.kind == Kind::Parquet
            && let Some(bytes) = guard(self.kind, missing)?
        {
            bail!(
                "its longest rows take up to {} to decode, past the limit of this process's memory",
                BinaryBytes(bytes)
            );
        }
        Ok(())
    }

    /// The columns at these ascending positions.
    pub fn read(&self, columns: &[usize]) -> Result<Rows> {
        let (stored, partitions) = self.split(columns);
        let open = || -> Result<Batches> {
            let (file, chosen) = (File::open(&self.path)?, Some(stored.to_vec()));
            Ok(match self.kind {
                Kind::ArrowFile => {
                    Box::new(FileReader::try_new_buffered(file, chosen)?.map(|it| Ok(it?)))
                }
                Kind::ArrowStream => {
                    Box::new(StreamReader::try_new_buffered(file, chosen)?.map(|it| Ok(it?)))
                }
                Kind::Parquet => Box::new(parquet::Reader::new(file)?.batches(stored)),
            })
        };
        Ok(Rows {
            kind: self.kind,
            batches: guard(self.kind, open)?,
            arrays: Vec::new(),
            partitions,
            ready: 0..0,
            unread: self.rows,
        })
    }
}

/// A place in a table, with one batch in memory.
pub struct Rows {
    kind: Kind,
    batches: Batches,
    arrays: Vec<ArrayRef>,
    partitions: Vec<ArrayRef>,
    ready: Range<usize>,
    unread: u64,
}

impl Rows {
    /// For each column of the next row, an array and the row's position in it.
    pub fn next(&mut self) -> Result<Option<impl Iterator<Item = (&dyn Array, usize)>>> {
        let row = loop {
            if let Some(row) = self.ready.next() {
                break row;
            }
            // The last batch goes before the next one comes.
            self.arrays.clear();
            let Some(batch) = guard(self.kind, || self.next_batch())? else {
                return Ok(None);
            };
            (self.ready, self.arrays) = (0..batch.num_rows(), batch.columns().to_vec());
        };
        let stored = self.arrays.iter().map(move |array| (array.as_ref(), row));
        let shared = self.partitions.iter().map(|array| (array.as_ref(), 0));
        Ok(Some(stored.chain(shared)))
    }

    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let batch = self.batches.next().transpose()?;
        let rows = batch.as_ref().map(|batch| batch.num_rows() as u64);
        ensure!(
            rows.map_or(self.unread == 0, |rows| rows <= self.unread),
            "it holds another number of rows than it claims"
        );
        self.unread -= rows.unwrap_or(0);
        Ok(batch)
    }
}

/// Runs a step of a decoder. These panic on some damaged files, which is an error like any other.
fn guard<T>(kind: Kind, step: impl FnOnce() -> Result<T>) -> Result<T> {
    const TOO_LARGE: &str = "one of its batches is past the limit of this process's memory";
    let hook = panic::take_hook();
    panic::set_hook(Box::new(|_| {}));
    let outcome = panic::catch_unwind(AssertUnwindSafe(step));
    panic::set_hook(hook);
    let format = match kind {
        Kind::Parquet => "Parquet",
        Kind::ArrowFile | Kind::ArrowStream => "Arrow",
    };
    let outcome = outcome.unwrap_or_else(|_| Err(anyhow!("its sizes do not add up")));
    outcome.map_err(|error| match error.downcast_ref() {
        Some(ArrowError::MemoryError(_)) => anyhow!(TOO_LARGE),
        Some(ArrowError::IoError(_, cause)) if cause.kind() == ErrorKind::OutOfMemory => {
            anyhow!(TOO_LARGE)
        }
        _ => error.context(format!(
            "it is a damaged, incomplete or unsupported {format} file"
        )),
    })
}
