//! The steps that `forward` and `precompute` share: run the module, check hits, store misses.

use burn::tensor::Device;
use firebox_store::{self as store, Record};

use super::Cached;
use super::recheck::Recheck;
use super::tier::Tier;
use crate::key::KeyRef;
use crate::records::{self, Miss};
use crate::tensors::{Column, Writer};
use crate::{Cache, Error, Input, Layout, Output, Result};

/// Everything that a cache has only while it is switched on.
pub(super) struct Backing {
    pub cache: Cache,
    pub layout: Layout,
    pub tier: Tier,
    pub recheck: Recheck,
}

/// Why a row is computed.
#[derive(Clone)]
pub(super) enum Reason {
    Miss(Miss),
    Check(Record),
}

/// A row to compute.
#[derive(Clone)]
pub(super) struct Job<'a> {
    pub key: KeyRef<'a>,
    /// Of its key among the caller's.
    pub position: usize,
    pub reason: Reason,
}

/// What to do when the store takes no more writes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum WhenRefused {
    Count,
    Fail,
}

impl<I: Input, O: Output> Cached<I, O> {
    /// Computes the jobs' rows from `input`, and returns them as they are stored.
    pub(super) fn compute(
        &self,
        backing: &Backing,
        jobs: &[Job<'_>],
        input: I,
        device: &Device,
        when_refused: WhenRefused,
    ) -> Result<Vec<Column>> {
        let output = self.shared.module.run(input, jobs.len(), device)?;
        self.count(|counters| counters.module_calls += 1);
        let mut columns = Writer::columns(output)?;
        if let Some(dtype) = backing.cache.storage().dtype() {
            columns = columns
                .into_iter()
                .map(|column| column.round(dtype))
                .collect::<Result<_>>()?;
        }

        // Checks come first: if the code has changed, its outputs must not mix with the old ones.
        let mut misses = Vec::new();
        for (row, job) in jobs.iter().enumerate() {
            match &job.reason {
                Reason::Miss(_) => misses.push((job.key, row)),
                Reason::Check(record) => {
                    self.count(|counters| counters.checks += 1);
                    backing.check(job.key, record, &columns, row)?;
                }
            }
        }
        if misses.is_empty() {
            return Ok(columns);
        }

        let written = match backing.put(&columns, &misses) {
            Err(Error::Store(store::Error::DiskCap { .. } | store::Error::ReadOnly { .. }))
                if when_refused == WhenRefused::Count =>
            {
                None
            }
            outcome => Some(outcome?),
        };
        self.count(|counters| {
            for job in jobs {
                if let Reason::Miss(miss) = job.reason {
                    counters.miss(miss);
                }
            }
            match written {
                Some(bytes) => counters.bytes_written += bytes,
                None => counters.unstored += misses.len() as u64,
            }
        });
        Ok(columns)
    }
}

impl Backing {
    fn check(&self, key: KeyRef<'_>, record: &Record, fresh: &[Column], row: usize) -> Result<()> {
        for (field, column) in self.layout.fields.iter().zip(fresh) {
            let stored = records::view(record, field)?;
            if let Some(difference) = self.recheck.difference(&stored, &column.row(row)) {
                return Err(Error::Mismatch {
                    key: key.text(),
                    difference: format!("in field {:?}, {difference}", field.stored_name()),
                    path: self.cache.path().to_owned(),
                });
            }
        }
        self.recheck.passed(key);
        Ok(())
    }

    fn put(&self, columns: &[Column], rows: &[(KeyRef<'_>, usize)]) -> Result<u64> {
        if self.tier.is_on() {
            rows.iter().for_each(|&(key, _)| self.tier.forget(key));
        }
        let bytes = records::put(self.cache.store(), &self.layout, columns, rows)?;
        self.recheck.stored(rows.iter().map(|&(key, _)| key));
        Ok(bytes)
    }
}
