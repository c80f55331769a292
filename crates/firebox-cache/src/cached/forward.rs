//! One batch through the cache: look up, compute what is missing, and put the rows in order.

use std::collections::HashMap;

use burn::tensor::Device;

use super::Cached;
use super::backing::Backing;
use super::compute::{Job, WhenRefused, add_digests};
use super::tier::{Fresh, Pick};
use crate::fetch::Fetched;
use crate::key::{KeyList, KeyRef};
use crate::tensors::{Column, Reader, Source, digests_of};
use crate::{Error, Input, Key, LoadError, Output, Result};

impl<I: Input, O: Output> Cached<I, O> {
    /// The module's output for `keys`, in their order, on `device` and in its autodiff context.
    ///
    /// `load` gets the positions in `keys` whose inputs are needed, ascending, and returns those rows.
    /// That is all of them, for their digests, unless the keys are [trusted](crate::CachedBuilder::trust_keys)
    /// or all [`Versioned`](crate::Versioned). Then they are the misses, each key once, and the hits
    /// that are due to be checked; with none, it is not called.
    ///
    /// The module runs on `device`, and the output is not tracked.
    pub fn forward<K: Key>(
        &self,
        keys: &[K],
        device: &Device,
        load: impl FnOnce(&[usize]) -> Result<I, LoadError>,
    ) -> Result<O> {
        let keys = batch_of(keys)?;
        match &self.shared.backing {
            Some(backing) if backing.needs_inputs(&keys) => {
                let input = load(&Vec::from_iter(0..keys.len())).map_err(Error::Load)?;
                self.answer_loaded(keys, input, device)
            }
            _ => self.answer(&keys, device, load),
        }
    }

    /// Like [`forward`](Self::forward) for an input that is already loaded, with a row for each key.
    /// The output is on the input's device and in its autodiff context.
    pub fn forward_batch<K: Key>(&self, keys: &[K], input: I) -> Result<O> {
        let device = (input.device().or_else(|| self.shared.module.home.clone()))
            .ok_or_else(|| Error::invalid("input", "it is on no device; give one to `forward`"))?;
        self.answer_loaded(batch_of(keys)?, input, &device)
    }

    /// With the input at hand, even a version is no reason not to compare it.
    fn answer_loaded(&self, mut keys: KeyList, mut input: I, device: &Device) -> Result<O> {
        match &self.shared.backing {
            Some(backing) if !backing.trust_keys => {
                keys.digests = digests_of(&mut input, keys.len())?.values().to_vec();
                backing.note_inputs(&keys.select(0..keys.len()))?;
            }
            _ => input.check_rows(keys.len())?,
        }
        self.answer(&keys, device, |rows| Ok(input.select_rows(rows)))
    }

    fn answer(
        &self,
        keys: &KeyList,
        device: &Device,
        load: impl FnOnce(&[usize]) -> Result<I, LoadError>,
    ) -> Result<O> {
        let Some(backing) = &self.shared.backing else {
            let input = load(&Vec::from_iter(0..keys.len())).map_err(Error::Load)?;
            let output = self.shared.module.run(input, keys.len(), device)?;
            self.count(|counters| {
                counters.misses += keys.len() as u64;
                counters.module_calls += 1;
            });
            return Ok(output.place(device));
        };

        let tier = backing.tier.on(device);
        let all = keys.select(0..keys.len());
        let kept = tier.as_ref().map(|tier| tier.lock().find(&all));
        let wants_check = backing.sampler.lock().wants_any();
        let mut plan = Plan::new(&all, &kept.unwrap_or_default(), wants_check);
        let wanted = keys.select(plan.wanted.iter().map(|wanted| wanted.position));
        let mut fetched = backing.fetcher.fetch(&backing.fields, &wanted)?;
        let (mut jobs, bytes_read) = plan.jobs(backing, &fetched)?;
        if !jobs.is_empty() {
            let positions = Vec::from_iter(jobs.iter().map(|job| job.position));
            let mut input = load(&positions).map_err(Error::Load)?;
            add_digests(&mut jobs, &mut input)?;
            let output = self.compute(input, jobs.len(), device)?;
            let columns = self.store(backing, &jobs, output, device, WhenRefused::Count)?;
            fetched.fill_in(columns, plan.computed_rows(&jobs));
        }

        let sources = match tier {
            Some(tier) => {
                let (offered, fresh) = plan.offer(backing, fetched)?;
                let fresh = Fresh {
                    columns: fresh,
                    offered: &offered,
                };
                tier.lock().serve(&backing.fields, fresh, &plan.batch)?
            }
            None => {
                let columns = fetched.into_columns(&Vec::from_iter(plan.fresh_rows()))?;
                columns.into_iter().map(Source::Host).collect()
            }
        };
        let output = Reader::output(&backing.fields, sources, device)?;
        let misses = jobs.iter().filter_map(|job| job.miss).count();
        self.count(|counters| {
            counters.hits += (keys.len() - misses) as u64;
            counters.tier_hits += plan.tier_hits;
            counters.bytes_read += bytes_read;
        });
        Ok(output)
    }
}

fn batch_of(keys: &[impl Key]) -> Result<KeyList> {
    match keys {
        [] => Err(Error::invalid("batch", "it has no keys")),
        _ => Ok(KeyList::new(keys)),
    }
}

/// A key that the tier does not serve.
struct Wanted {
    /// Where it first is in the batch.
    position: usize,
    /// Whether the tier should keep its row.
    is_offered: bool,
    /// Whether it has to be computed.
    is_miss: bool,
}

struct Plan<'a> {
    /// A fresh row counts among `wanted`.
    batch: Vec<(KeyRef<'a>, Pick)>,
    /// Each key once.
    wanted: Vec<Wanted>,
    tier_hits: u64,
}

impl<'a> Plan<'a> {
    /// `kept` has the tier's row for each key, if there is a tier. A check compares with the store,
    /// so while one is wanted the tier serves nothing.
    fn new(keys: &[KeyRef<'a>], kept: &[Option<usize>], wants_check: bool) -> Self {
        let (mut wanted, mut tier_hits) = (Vec::with_capacity(keys.len()), 0);
        let mut seen = HashMap::with_capacity(keys.len());
        let batch = Vec::from_iter(keys.iter().enumerate().map(|(position, &key)| {
            let kept = kept.get(position).copied().flatten();
            if let Some(row) = kept.filter(|_| !wants_check) {
                tier_hits += 1;
                return (key, Pick::Kept(row));
            }
            let row = *seen.entry(key).or_insert_with(|| {
                wanted.push(Wanted {
                    position,
                    is_offered: kept.is_none(),
                    is_miss: false,
                });
                wanted.len() - 1
            });
            (key, Pick::Fresh(row))
        }));
        Self {
            batch,
            wanted,
            tier_hits,
        }
    }

    /// What to compute, by position, and the bytes that the store serves.
    fn jobs(&mut self, backing: &Backing, fetched: &Fetched<'_>) -> Result<(Vec<Job<'a>>, u64)> {
        let job = |position: usize, miss| Job {
            key: self.batch[position].0,
            position,
            miss,
        };
        let (mut jobs, mut bytes_read) = (Vec::new(), 0);
        for (row, wanted) in self.wanted.iter_mut().enumerate() {
            match backing.judge(fetched, row)? {
                Ok(bytes) => bytes_read += bytes as u64,
                Err(miss) => {
                    wanted.is_miss = true;
                    jobs.push(job(wanted.position, Some(miss)));
                }
            }
        }
        let hits = self.wanted.iter().filter(|wanted| !wanted.is_miss);
        let hits = hits.map(|hit| (hit.position, self.batch[hit.position].0.bytes));
        let checks = backing.sampler.lock().pick(hits);
        jobs.extend(checks.into_iter().map(|position| job(position, None)));
        jobs.sort_by_key(|job| job.position);
        Ok((jobs, bytes_read))
    }

    /// For each miss among `jobs`, its row there and among `wanted`.
    fn computed_rows(&self, jobs: &[Job<'_>]) -> impl Iterator<Item = (usize, usize)> {
        let in_jobs = (0..jobs.len()).filter(|&row| jobs[row].miss.is_some());
        in_jobs.zip((0..self.wanted.len()).filter(|&row| self.wanted[row].is_miss))
    }

    /// Of each row of the batch that the tier does not serve, its row among `wanted`.
    fn fresh_rows(&self) -> impl Iterator<Item = usize> {
        self.batch.iter().filter_map(|&(_, pick)| match pick {
            Pick::Fresh(row) => Some(row),
            Pick::Kept(_) => None,
        })
    }

    /// The keys that the tier should keep, and the columns of all fresh rows with those first.
    /// Afterwards `batch` counts its fresh rows in these columns.
    fn offer(
        &mut self,
        backing: &Backing,
        fetched: Fetched<'_>,
    ) -> Result<(Vec<KeyRef<'a>>, Vec<Column>)> {
        if self.wanted.is_empty() {
            return Ok(Default::default());
        }
        for (row, wanted) in self.wanted.iter_mut().enumerate() {
            wanted.is_offered &= !wanted.is_miss || backing.judge(&fetched, row)?.is_ok();
        }
        let mut rows = Vec::from_iter(0..self.wanted.len());
        rows.sort_by_key(|&row| !self.wanted[row].is_offered);
        let mut ranks = vec![0; rows.len()];
        for (rank, &row) in rows.iter().enumerate() {
            ranks[row] = rank;
        }
        for (_, pick) in &mut self.batch {
            if let Pick::Fresh(row) = pick {
                *row = ranks[*row];
            }
        }
        let offered = self.wanted.iter().filter(|wanted| wanted.is_offered);
        let offered = offered
            .map(|wanted| self.batch[wanted.position].0)
            .collect();
        Ok((offered, fetched.into_columns(&rows)?))
    }
}
