//! One pass over a data set: check some of its hits, then compute what the cache lacks.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use burn::tensor::Device;
use firebox_cache_policy::{SeenKeys, shuffled};

use super::Cached;
use super::backing::Backing;
use super::compute::{Job, WhenRefused, add_digests};
use super::overlap::overlap;
use crate::key::KeyList;
use crate::tensors::{Download, digests_of};
use crate::{Input, Output, Result};

/// How much work a crash may cost.
pub(super) const FLUSH_INTERVAL: Duration = Duration::from_secs(5);

pub(super) struct Fill<'a, I, O> {
    pub cached: &'a Cached<I, O>,
    pub backing: &'a Backing,
    pub keys: &'a KeyList,
    pub device: &'a Device,
    pub batch_size: usize,
}

/// Why a batch is loaded.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    /// To compute all of its hits again.
    Check,
    /// To compute its misses, and the hits that are still due to be checked.
    Fill,
}

/// Jobs, and an input with a row for each.
pub(super) type Work<'a, I> = (Vec<Job<'a>>, I);

/// What the thread that loads keeps from batch to batch.
pub(super) struct Loading<'a, L> {
    /// Gives the inputs at some positions of the data set.
    pub load: L,
    /// Of each input. Empty where keys are trusted.
    pub digests: Vec<u64>,
    /// The keys of misses that are stored, or on their way there.
    queued: HashSet<&'a [u8]>,
}

impl<'a, I: Input, O: Output> Fill<'a, I, O> {
    /// Returns the digest of each input, or none where keys are trusted.
    pub fn run(
        &self,
        load: impl FnMut(&[usize]) -> Result<I>,
        mut progress: impl FnMut(usize, usize),
    ) -> Result<Vec<u64>> {
        let Self { backing, keys, .. } = *self;
        let mut loading = self.begin(load)?;
        let wanted = backing.sampler.lock().restart();
        let (sample, to_load) = if backing.needs_inputs(keys) {
            (self.draw_stored(wanted)?, Vec::from_iter(0..keys.len()))
        } else {
            let (hits, misses) = self.survey()?;
            let drawn = shuffled(hits.len()).take(wanted).map(|at| hits[at]);
            (drawn.collect(), misses)
        };
        let checked = self.in_turn(&mut loading, sample, Purpose::Check)?;

        let mut done = keys.len() - to_load.len();
        let mut report = |batch: &[usize]| {
            done += batch.len();
            progress(done, keys.len());
        };
        report(&[]);
        let mut batches = to_load.chunks(self.batch_size);
        // Reading the data set will check nothing, and randomness should show before the long wait.
        if wanted > 0
            && checked == 0
            && let Some(first) = batches.next()
        {
            self.in_turn(&mut loading, first.to_vec(), Purpose::Fill)?;
            let again = first.iter().copied().take(wanted).collect();
            self.in_turn(&mut loading, again, Purpose::Check)?;
            report(first);
        }

        let mut flushed = Instant::now();
        overlap(
            batches,
            |batch| self.prepare(&mut loading, batch, Purpose::Fill),
            |work| self.compute(work),
            |computed| {
                self.store(computed)?;
                if flushed.elapsed() >= FLUSH_INTERVAL {
                    self.cached.flush()?;
                    flushed = Instant::now();
                }
                Ok(())
            },
            report,
        )?;
        Ok(loading.digests)
    }

    pub fn begin<L>(&self, load: L) -> Result<Loading<'a, L>> {
        let Self { backing, keys, .. } = *self;
        if keys.has_versions() {
            let all = (0..keys.len()).map(|position| keys.get(position));
            SeenKeys::check_versions(all.map(|key| (key.bytes, key.version)))?;
        }
        let digests = if backing.needs_inputs(keys) {
            keys.len()
        } else {
            0
        };
        backing.seen.lock().reserve(digests);
        Ok(Loading {
            load,
            digests: vec![0; digests],
            queued: HashSet::new(),
        })
    }

    /// So many positions by chance, among those whose keys have a record of any input.
    fn draw_stored(&self, count: usize) -> Result<Vec<usize>> {
        let (mut order, mut drawn) = (shuffled(self.keys.len()).peekable(), Vec::new());
        while drawn.len() < count && order.peek().is_some() {
            let positions = Vec::from_iter(order.by_ref().take(self.batch_size));
            let keys = self.keys.select(positions.iter().copied());
            let is_stored = self.backing.cache.store().contains_many(&keys)?;
            let stored = positions.into_iter().zip(is_stored).filter(|(_, is)| *is);
            drawn.extend(stored.map(|(position, _)| position));
        }
        drawn.truncate(count);
        Ok(drawn)
    }

    /// For trusted keys: verifies every record, and returns the positions of the hits and those of
    /// the misses, each key once.
    fn survey(&self) -> Result<(Vec<usize>, Vec<usize>)> {
        let Self { backing, keys, .. } = *self;
        let (mut hits, mut misses, mut missed) = (Vec::new(), Vec::new(), HashSet::new());
        let mut bytes_read = 0;
        for start in (0..keys.len()).step_by(self.batch_size) {
            let batch = keys.select((start..keys.len()).take(self.batch_size));
            let fetched = backing.fetcher.fetch(&backing.fields, &batch)?;
            for (row, key) in batch.iter().enumerate() {
                match backing.judge(&fetched, row)? {
                    Ok(bytes) => {
                        bytes_read += bytes as u64;
                        hits.push(start + row);
                    }
                    Err(_) if missed.insert(key.bytes) => misses.push(start + row),
                    Err(_) => {}
                }
            }
        }
        self.count_hits(keys.len() - misses.len(), bytes_read);
        Ok((hits, misses))
    }

    /// Takes `positions` through all stages on this thread, and returns how many rows it computed.
    pub fn in_turn(
        &self,
        loading: &mut Loading<'a, impl FnMut(&[usize]) -> Result<I>>,
        mut positions: Vec<usize>,
        purpose: Purpose,
    ) -> Result<usize> {
        positions.sort_unstable();
        let mut computed = 0;
        for batch in positions.chunks(self.batch_size) {
            if let Some(work) = self.prepare(loading, batch, purpose)? {
                computed += work.0.len();
                self.store(self.compute(work)?)?;
            }
        }
        Ok(computed)
    }

    /// Loads a batch, and keeps the rows that have to be computed, if there are any.
    fn prepare(
        &self,
        loading: &mut Loading<'a, impl FnMut(&[usize]) -> Result<I>>,
        positions: &[usize],
        purpose: Purpose,
    ) -> Result<Option<Work<'a, I>>> {
        let backing = self.backing;
        let mut input = (loading.load)(positions)?;
        let mut keys = self.keys.select(positions.iter().copied());
        if loading.digests.is_empty() {
            input.check_rows(keys.len())?;
        } else {
            let digests = digests_of(&mut input, keys.len())?;
            for ((key, &position), &digest) in keys.iter_mut().zip(positions).zip(digests.values())
            {
                (key.digest, loading.digests[position]) = (Some(digest), digest);
            }
            backing.note_inputs(&keys)?;
        }

        let fetched = backing.fetcher.fetch(&backing.fields, &keys)?;
        let job = |position: usize, miss| Job {
            key: keys[position],
            position,
            miss,
        };
        let (mut jobs, mut hits, mut bytes_read) = (Vec::new(), Vec::with_capacity(keys.len()), 0);
        for (row, key) in keys.iter().enumerate() {
            match backing.judge(&fetched, row)? {
                Ok(bytes) => {
                    bytes_read += bytes as u64;
                    hits.push(row);
                }
                Err(miss) if purpose == Purpose::Fill && loading.queued.insert(key.bytes) => {
                    jobs.push(job(row, Some(miss)));
                }
                Err(_) => {}
            }
        }
        if purpose == Purpose::Fill {
            self.count_hits(keys.len() - jobs.len(), bytes_read);
            let keyed = hits.iter().map(|&row| (row, keys[row].bytes));
            hits = backing.sampler.lock().pick(keyed);
        }
        jobs.extend(hits.into_iter().map(|row| job(row, None)));
        if jobs.is_empty() {
            return Ok(None);
        }
        jobs.sort_by_key(|job| job.position);
        let mut input = input.select_rows(&Vec::from_iter(jobs.iter().map(|job| job.position)));
        add_digests(&mut jobs, &mut input)?;
        Ok(Some((jobs, input)))
    }

    pub fn compute(&self, (jobs, input): Work<'a, I>) -> Result<(Vec<Job<'a>>, Download)> {
        let output = self.cached.compute(input, jobs.len(), self.device)?;
        Ok((jobs, output))
    }

    fn store(&self, (jobs, output): (Vec<Job<'a>>, Download)) -> Result<()> {
        let stored =
            (self.cached).store(self.backing, &jobs, output, self.device, WhenRefused::Fail);
        stored.map(drop)
    }

    pub fn count_hits(&self, hits: usize, bytes: u64) {
        self.cached.count(|counters| {
            counters.hits += hits as u64;
            counters.bytes_read += bytes;
        });
    }
}
