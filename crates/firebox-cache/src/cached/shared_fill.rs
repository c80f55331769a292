//! One pass over a data set by several ranks, after which each rank's cache holds all of it.
//!
//! The ranks deal out the items that any of them lacks, and send one another what they compute. Of the
//! ranks that see the same folder only one writes, because NFS allows no more.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs::{self, File};
use std::hash::{BuildHasher, Hash, RandomState};
use std::time::Instant;

use burn::tensor::TensorData;
use firebox_cache_policy::{Miss, shuffled};
use firebox_ranks::Ranks;
use xxhash_rust::xxh3::Xxh3;

use super::compute::{Job, add_digests};
use super::fill::{FLUSH_INTERVAL, Fill, Loading, Purpose};
use super::overlap::overlap;
use crate::key::KeyRef;
use crate::tensors::{Column, Download, digests_of};
use crate::{Error, Input, Output, Result};

/// The digest of each input of a batch, and for each field its rows.
type Message = (Vec<Option<u64>>, Vec<Vec<TensorData>>);

pub(super) struct SharedFill<'a, I, O> {
    pub fill: Fill<'a, I, O>,
    pub ranks: &'a Ranks,
}

/// Positions in the data set, each key once.
struct Misses {
    /// What this rank's cache lacks, and why.
    own: BTreeMap<usize, Miss>,
    /// What any rank's does.
    all: Vec<usize>,
}

impl<'a, I: Input, O: Output> SharedFill<'a, I, O> {
    /// Like [`Fill::run`].
    pub fn run(
        &self,
        load: impl FnMut(&[usize]) -> Result<I>,
        mut progress: impl FnMut(usize, usize),
    ) -> Result<Vec<u64>> {
        let (fill, Fill { backing, keys, .. }) = (&self.fill, &self.fill);
        self.ranks.agree(&self.described())?;
        let mut loading = fill.begin(load)?;
        let misses = self.survey(&mut loading)?;
        let wanted = backing.sampler.lock().restart();
        let hits = shuffled(keys.len()).filter(|at| misses.all.binary_search(at).is_err());
        let checked = fill.in_turn(&mut loading, hits.take(wanted).collect(), Purpose::Check)?;

        let mut done = keys.len() - misses.all.len();
        let mut report = |items: usize| {
            done += items;
            progress(done, keys.len());
        };
        report(0);
        if !misses.all.is_empty() {
            let (writes, size) = (self.is_writer()?, self.ranks.size());
            let batch_size = fill.batch_size.min(misses.all.len().div_ceil(size));
            let batches = Vec::from_iter(misses.all.chunks(batch_size));
            // Randomness should show before the long wait.
            let (first, rest) = batches.split_at(size.min(batches.len()));
            self.compute(&mut loading, first, &misses, writes, &mut report)?;
            if checked == 0 {
                let own = first.get(self.ranks.rank()).copied().unwrap_or_default();
                let again = own.iter().copied().take(wanted).collect();
                fill.in_turn(&mut loading, again, Purpose::Check)?;
            }
            self.compute(&mut loading, rest, &misses, writes, &mut report)?;
        }
        if !loading.digests.is_empty() {
            backing.note_inputs(&self.keys_at(0..keys.len(), &loading.digests))?;
        }
        Ok(loading.digests)
    }

    fn described(&self) -> BTreeMap<String, String> {
        let Fill {
            backing,
            keys,
            batch_size,
            ..
        } = self.fill;
        let mut hash = Xxh3::new();
        let all = (0..keys.len()).map(|at| keys.get(at));
        all.for_each(|key| (key.bytes, key.version).hash(&mut hash));
        // The folder is named after the tag, the weights and the storage.
        let name = backing.cache.path().file_name().unwrap_or_default();
        let settings = [
            ("cache", name.to_string_lossy().into_owned()),
            (
                "keys",
                format!("{} with the hash {:016x}", keys.len(), hash.digest()),
            ),
            ("batch_size", batch_size.to_string()),
            ("trust_keys", backing.trust_keys.to_string()),
        ];
        settings
            .map(|(name, value)| (name.to_owned(), value))
            .into()
    }

    /// Finds the misses, and the digests of all other inputs. An absent key's input is not loaded yet.
    fn survey(
        &self,
        loading: &mut Loading<'a, impl FnMut(&[usize]) -> Result<I>>,
    ) -> Result<Misses> {
        let Fill {
            backing,
            keys,
            batch_size,
            ..
        } = self.fill;
        let (mut own, mut seen) = (BTreeMap::new(), HashSet::new());
        let firsts = Vec::from_iter((0..keys.len()).filter(|&at| seen.insert(keys.get(at).bytes)));
        let mut absent = BTreeSet::new();
        if !loading.digests.is_empty() {
            for batch in firsts.chunks(batch_size) {
                let stored = backing
                    .cache
                    .store()
                    .contains_many(&keys.select(batch.to_vec()))?;
                let lacking = batch.iter().zip(stored).filter(|(_, is_stored)| !is_stored);
                own.extend(lacking.map(|(&at, _)| (at, Miss::Absent)));
            }
            absent = self.union(&own)?;
            let others = Vec::from_iter((0..keys.len()).filter(|at| !absent.contains(at)));
            self.digest(loading, &others)?;
        }
        let mut bytes_read = 0;
        let others = Vec::from_iter(firsts.into_iter().filter(|at| !absent.contains(at)));
        for batch in others.chunks(batch_size) {
            let batch_keys = self.keys_at(batch.to_vec(), &loading.digests);
            let fetched = backing.fetcher.fetch(&backing.fields, &batch_keys)?;
            for (row, &at) in batch.iter().enumerate() {
                match backing.judge(&fetched, row)? {
                    Ok(bytes) => bytes_read += bytes as u64,
                    Err(miss) => drop(own.insert(at, miss)),
                }
            }
        }
        // Without its digest, a record that only this rank has may be of another input.
        own.extend(absent.into_iter().map(|at| (at, Miss::Absent)));
        let all = Vec::from_iter(self.union(&own)?);
        self.fill.count_hits(keys.len() - all.len(), bytes_read);
        Ok(Misses { own, all })
    }

    fn union(&self, own: &BTreeMap<usize, Miss>) -> Result<BTreeSet<usize>> {
        let all = self.ranks.gather(&Vec::from_iter(own.keys().copied()))?;
        Ok(all.into_iter().flatten().collect())
    }

    fn digest(
        &self,
        loading: &mut Loading<'a, impl FnMut(&[usize]) -> Result<I>>,
        positions: &[usize],
    ) -> Result<()> {
        let batch_size = self.fill.batch_size;
        for round in positions.chunks(batch_size.saturating_mul(self.ranks.size())) {
            let mut own = Vec::new();
            if let Some(batch) = round.chunks(batch_size).nth(self.ranks.rank()) {
                own.extend(digests_of(&mut (loading.load)(batch)?, batch.len())?.values());
            }
            for (&at, digest) in round.iter().zip(self.ranks.gather(&own)?.concat()) {
                loading.digests[at] = digest;
            }
        }
        Ok(())
    }

    /// Each rank takes one batch of every round. On return all can read the outputs.
    fn compute(
        &self,
        loading: &mut Loading<'a, impl FnMut(&[usize]) -> Result<I>>,
        batches: &[&[usize]],
        misses: &Misses,
        writes: bool,
        report: &mut impl FnMut(usize),
    ) -> Result<()> {
        let Fill {
            cached,
            backing,
            keys,
            ..
        } = self.fill;
        let (rank, mut rounds) = (self.ranks.rank(), batches.chunks(self.ranks.size()));
        // The last round may have no batch for this rank.
        let short = rounds.clone().next_back().filter(|last| last.len() <= rank);
        if short.is_some() {
            rounds.next_back();
        }
        let (digests, mut flushed) = (&mut loading.digests, Instant::now());
        let mut exchange = |round: &[&[usize]], own: Message| -> Result<()> {
            for (batch, message) in round.iter().zip(self.ranks.gather(&own)?) {
                for (&at, digest) in batch.iter().zip(&message.0) {
                    if let Some((known, digest)) = digests.get_mut(at).zip(*digest) {
                        *known = digest;
                    }
                }
                match writes {
                    true => self.store(batch, message, misses)?,
                    false => backing.tier.forget(batch.iter().map(|&at| keys.get(at))),
                }
            }
            if flushed.elapsed() >= FLUSH_INTERVAL {
                cached.flush()?;
                flushed = Instant::now();
            }
            Ok(())
        };
        let items = |round: &[&[usize]]| round.iter().map(|batch| batch.len()).sum();
        overlap(
            rounds,
            |round| {
                let mut input = (loading.load)(round[rank])?;
                input.check_rows(round[rank].len())?;
                let job = |(position, at): (usize, &usize)| Job {
                    key: keys.get(*at),
                    position,
                    miss: Some(misses.own.get(at).copied().unwrap_or(Miss::Absent)),
                };
                let mut jobs = Vec::from_iter(round[rank].iter().enumerate().map(job));
                add_digests(&mut jobs, &mut input)?;
                Ok(Some((round, (jobs, input))))
            },
            |(round, work)| Ok((round, self.fill.compute(work)?)),
            |(round, (jobs, output))| exchange(round, self.message(&jobs, output)?),
            |round| report(items(round)),
        )?;
        if let Some(round) = short {
            exchange(round, Message::default())?;
            report(items(round));
        }
        cached.flush()?;
        self.ranks.barrier()?;
        Ok(backing.cache.store().refresh()?)
    }

    fn message(&self, jobs: &[Job<'_>], output: Download) -> Result<Message> {
        let Fill {
            cached, backing, ..
        } = self.fill;
        let columns = backing.round(output.finish()?)?;
        for (row, job) in jobs.iter().enumerate() {
            let is_non_finite = columns.iter().any(|column| column.row(row).is_non_finite());
            cached.count(|counters| {
                job.miss.into_iter().for_each(|miss| counters.miss(miss));
                counters.non_finite += u64::from(is_non_finite);
            });
            if is_non_finite && !backing.keep_non_finite {
                return Err(Error::NonFinite {
                    key: job.key.text(),
                });
            }
        }
        let rows = |column: &Column| column.rows().map(|row| row.to_data()).collect();
        let digests = jobs.iter().map(|job| job.key.digest);
        Ok((digests.collect(), columns.iter().map(rows).collect()))
    }

    fn store(&self, batch: &[usize], (digests, fields): Message, misses: &Misses) -> Result<()> {
        let Fill {
            cached,
            backing,
            keys,
            ..
        } = self.fill;
        let rows = batch.iter().zip(digests).enumerate();
        let lacking = rows.filter(|(_, (at, _))| misses.own.contains_key(at));
        let rows = lacking.map(|(row, (&at, digest))| {
            (
                KeyRef {
                    digest,
                    ..keys.get(at)
                },
                row,
            )
        });
        let columns = Vec::from_iter(fields.into_iter().map(Column::Separate));
        let bytes = backing.put(&columns, &Vec::from_iter(rows))?;
        cached.count(|counters| counters.bytes_written += bytes);
        Ok(())
    }

    /// Whether no lower rank has the same folder. Paths cannot tell, so each leaves a mark in its own.
    fn is_writer(&self) -> Result<bool> {
        let beside = |mark: u64| {
            let name = format!(".firebox-rank-{mark:016x}");
            self.fill.backing.cache.path().with_file_name(name)
        };
        let own = RandomState::new().hash_one(self.ranks.rank());
        // Where that fails, several ranks write, which only NFS minds.
        let _ = File::create(beside(own));
        let found = self.ranks.gather(&own).and_then(|marks| {
            let is_first = !marks[..self.ranks.rank()]
                .iter()
                .any(|&mark| beside(mark).exists());
            self.ranks.barrier().map(|()| is_first)
        });
        let _ = fs::remove_file(beside(own));
        Ok(found?)
    }

    fn keys_at(
        &self,
        positions: impl IntoIterator<Item = usize>,
        digests: &[u64],
    ) -> Vec<KeyRef<'a>> {
        let key = |at| KeyRef {
            digest: digests.get(at).copied(),
            ..self.fill.keys.get(at)
        };
        positions.into_iter().map(key).collect()
    }
}
