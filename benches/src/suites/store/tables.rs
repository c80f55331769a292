//! The store and its peers, behind one interface. Every write is durable when it returns.
#![allow(unsafe_code)]

use std::fs::{self, File};
use std::io::Write;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use firebox_store::{Column, DType, Field, Store};
use heed::types::Bytes;
use heed::{CommitOrAbort, Database, Env, EnvFlags, EnvOpenOptions};
use memmap2::Mmap;

use super::data::{Batch, Data};

const FIELD: &str = "features";

pub trait Table {
    fn write(&mut self, batch: &Batch) -> Result<()>;

    /// Copies the records of the batch's keys into its rows, and returns the misses.
    fn read(&mut self, batch: &mut Batch) -> Result<usize>;

    fn fill(&mut self, data: &Data, ids: Range<usize>) -> Result<()> {
        data.pieces(ids)
            .try_for_each(|ids| self.write(&data.batch(ids)))
    }

    /// Reads records back, which also brings their pages into the process.
    fn check(&mut self, data: &Data, ids: Range<usize>) -> Result<()> {
        let mut batch = data.batch(0..0);
        data.pieces(ids).try_for_each(|ids| {
            data.aim(&mut batch, ids);
            let misses = self.read(&mut batch)?;
            ensure!(misses == 0, "{misses} records are missing");
            data.check(&batch)
        })
    }
}

fn row_len(batch: &Batch) -> usize {
    batch.rows.len() / batch.ids.len()
}

impl Table for Store {
    fn write(&mut self, batch: &Batch) -> Result<()> {
        let shape = [batch.keys.len(), row_len(batch) / DType::F32.size()];
        self.put_rows(
            &batch.keys,
            &[Field::new(FIELD, DType::F32, &shape, &batch.rows)],
        )?;
        Ok(self.flush()?)
    }

    fn read(&mut self, batch: &mut Batch) -> Result<usize> {
        let shape = [row_len(batch) / DType::F32.size()];
        let column = Column::new(FIELD, DType::F32, &shape, &mut batch.rows);
        let gathered = self.gather(&batch.keys, &mut [column])?;
        Ok(gathered.missing.len() + gathered.damaged.len())
    }
}

pub struct Lmdb {
    env: Env,
    database: Database<'static, Bytes, Bytes>,
}

impl Lmdb {
    /// Opens with room for `payload` bytes, and with `flags` beside those that only speed it up.
    pub fn open(path: &Path, payload: usize, flags: EnvFlags) -> Result<Self> {
        let mut options = EnvOpenOptions::new();
        options.map_size((4 * payload + (256 << 20)).next_multiple_of(1 << 20));
        // SAFETY: the folder is this suite's own, and no flag given here switches off locks or syncs.
        let env = unsafe { options.flags(EnvFlags::NO_MEM_INIT | flags).open(path) }?;
        let created = env.create_databases_and_commit(env.write_txn()?, |opener, transaction| {
            let database = opener.create_database(transaction, None);
            database.map(CommitOrAbort::<_, ()>::Commit)
        });
        let database = created?.unwrap_commit();
        Ok(Self { env, database })
    }

    /// The bytes in use, which are fewer than the file's with a writable map.
    pub fn bytes(&self) -> u64 {
        let page = u64::from(self.env.unnamed_database_stat().page_size);
        (self.env.info().last_page_number as u64 + 1) * page
    }
}

impl Table for Lmdb {
    fn write(&mut self, batch: &Batch) -> Result<()> {
        let mut transaction = self.env.write_txn()?;
        for (key, row) in batch.keys.iter().zip(batch.rows.chunks(row_len(batch))) {
            self.database.put(&mut transaction, key, row)?;
        }
        Ok(transaction.commit()?)
    }

    fn read(&mut self, batch: &mut Batch) -> Result<usize> {
        let (transaction, len) = (self.env.read_txn()?, row_len(batch));
        let mut misses = 0;
        for (key, row) in batch.keys.iter().zip(batch.rows.chunks_mut(len)) {
            match self.database.get(&transaction, key)? {
                Some(value) => row.copy_from_slice(value),
                None => misses += 1,
            }
        }
        Ok(misses)
    }
}

/// Rows one after another in one file, found by number: no keys, index or checksums.
pub struct Plain {
    file: File,
    mapping: Option<Mmap>,
}

impl Plain {
    pub fn open(folder: &Path) -> Result<Self> {
        let mut options = File::options();
        let file = options
            .read(true)
            .append(true)
            .create(true)
            .open(folder.join("rows"))?;
        Ok(Self {
            file,
            mapping: None,
        })
    }
}

impl Table for Plain {
    fn write(&mut self, batch: &Batch) -> Result<()> {
        self.file.write_all(&batch.rows)?;
        Ok(self.file.sync_data()?)
    }

    fn read(&mut self, batch: &mut Batch) -> Result<usize> {
        let len = row_len(batch);
        let end = batch.ids.iter().max().map_or(0, |last| (last + 1) * len);
        if self
            .mapping
            .as_ref()
            .is_none_or(|mapping| mapping.len() < end)
        {
            // SAFETY: the file is this suite's own, and is only appended to.
            self.mapping = Some(unsafe { Mmap::map(&self.file) }?);
        }
        let rows = self.mapping.as_deref().context("the file is not mapped")?;
        for (id, row) in batch.ids.iter().zip(batch.rows.chunks_mut(len)) {
            row.copy_from_slice(&rows[id * len..][..len]);
        }
        Ok(0)
    }
}

pub fn folder_bytes(folder: &Path) -> Result<u64> {
    fs::read_dir(folder)?
        .map(|entry| Ok(entry?.metadata()?.len()))
        .sum()
}
