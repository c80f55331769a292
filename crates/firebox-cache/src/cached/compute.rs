//! The steps that `forward` and `precompute` share: run the module, check hits, store misses.

use burn::tensor::Device;
use firebox_cache_policy::Miss;
use firebox_store as store;

use super::Cached;
use super::backing::Backing;
use crate::key::KeyRef;
use crate::tensors::{Column, Download, digests_of};
use crate::{Error, Input, Output, Result};

/// A row to compute.
#[derive(Clone, Copy)]
pub(super) struct Job<'a> {
    pub key: KeyRef<'a>,
    /// Of its key in the batch.
    pub position: usize,
    /// `None` for a hit that is to be checked.
    pub miss: Option<Miss>,
}

/// Gives the misses of trusted keys the digests of their rows in `input`, so that their records
/// also serve a run that compares them.
pub(super) fn add_digests(jobs: &mut [Job<'_>], input: &mut impl Input) -> Result<()> {
    let lacks_digest = |job: &Job<'_>| job.miss.is_some() && job.key.digest.is_none();
    if jobs.iter().any(lacks_digest) {
        let digests = digests_of(input, jobs.len())?;
        for (job, &digest) in jobs.iter_mut().zip(digests.values()) {
            if lacks_digest(job) {
                job.key.digest = Some(digest);
            }
        }
    }
    Ok(())
}

/// What to do with a row that cannot be stored: it is not finite, or the store takes no more.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum WhenRefused {
    Count,
    Fail,
}

impl<I: Input, O: Output> Cached<I, O> {
    /// Runs the module on `rows` rows, without waiting for a GPU.
    pub(super) fn compute(&self, input: I, rows: usize, device: &Device) -> Result<Download> {
        let output = self.shared.module.run(input, rows, device)?;
        self.count(|counters| counters.module_calls += 1);
        Download::start(output)
    }

    /// Checks or stores each job's row of `output`, and returns the rows as they are stored.
    pub(super) fn store(
        &self,
        backing: &Backing,
        jobs: &[Job<'_>],
        output: Download,
        device: &Device,
        when_refused: WhenRefused,
    ) -> Result<Vec<Column>> {
        let is_reduced = output.is_reduced();
        let columns = backing.round(output.finish()?)?;

        // Checks come first: if the code has changed, its outputs must not mix with the old ones.
        let (misses, checks): (Vec<_>, Vec<_>) =
            (jobs.iter().enumerate()).partition(|(_, job)| job.miss.is_some());
        for (row, job) in checks {
            self.count(|counters| counters.checks += 1);
            let tolerance = backing.tolerance(device, is_reduced);
            backing.check(job.key, &columns, row, tolerance)?;
        }

        let (mut rows, mut non_finite, mut left_out) = (Vec::new(), 0, None);
        for &(row, job) in &misses {
            let is_non_finite = columns.iter().any(|column| column.row(row).is_non_finite());
            non_finite += u64::from(is_non_finite);
            if is_non_finite && !backing.keep_non_finite {
                left_out.get_or_insert(job.key);
            } else {
                rows.push((job.key, row));
            }
        }
        let (stored, bytes) = match backing.put(&columns, &rows) {
            Err(Error::Store(store::Error::DiskCap { .. } | store::Error::ReadOnly { .. }))
                if when_refused == WhenRefused::Count =>
            {
                (0, 0)
            }
            written => (rows.len(), written?),
        };
        self.count(|counters| {
            (jobs.iter().filter_map(|job| job.miss)).for_each(|miss| counters.miss(miss));
            counters.non_finite += non_finite;
            counters.unstored += (misses.len() - stored) as u64;
            counters.bytes_written += bytes;
        });
        match (left_out, when_refused) {
            (Some(key), WhenRefused::Fail) => return Err(Error::NonFinite { key: key.text() }),
            (Some(key), WhenRefused::Count) => backing.warn_of_non_finite(key),
            (None, _) => {}
        }
        Ok(columns)
    }
}
