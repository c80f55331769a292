use std::collections::HashSet;
use std::time::{Duration, Instant};

use burn::data::dataloader::batcher::Batcher;
use burn::data::dataset::Dataset;
use burn::tensor::Device;

use super::Cached;
use super::backing::{Backing, Job, Reason, WhenRefused};
use crate::key::KeyList;
use crate::{Error, Features, Input, Key, Labeled, Output, Result, records};

/// How much work a crash may cost.
const FLUSH_INTERVAL: Duration = Duration::from_secs(5);

impl<I: Input, O: Output> Cached<I, O> {
    /// Starts filling the cache for a whole data set. `keys` has one key for each of its items.
    pub fn precompute<'a, T>(
        &'a self,
        source: &'a dyn Dataset<T>,
        batcher: &'a dyn Batcher<T, I>,
        keys: impl IntoIterator<Item = impl Key>,
    ) -> Precompute<'a, T, I, O> {
        Precompute {
            cached: self,
            source,
            batcher,
            keys: KeyList::new(keys),
            batch_size: 32,
            device: self.shared.module.home.clone(),
            progress: Box::new(|_, _| ()),
        }
    }
}

/// The settings of [`Cached::precompute`].
#[must_use = "nothing is computed before `build`"]
pub struct Precompute<'a, T, I, O> {
    cached: &'a Cached<I, O>,
    source: &'a dyn Dataset<T>,
    batcher: &'a dyn Batcher<T, I>,
    keys: KeyList,
    batch_size: usize,
    device: Option<Device>,
    progress: Box<dyn FnMut(usize, usize) + 'a>,
}

impl<'a, T, I: Input, O: Output> Precompute<'a, T, I, O> {
    /// The number of items that the module runs on at once. Default: 32.
    pub fn batch_size(self, batch_size: usize) -> Self {
        Self { batch_size, ..self }
    }

    /// Where the module runs. Default: where its weights are.
    pub fn device(self, device: &Device) -> Self {
        Self {
            device: Some(device.clone().without_autodiff()),
            ..self
        }
    }

    /// Is told how many items are done, and how many there are: at the start, and after each batch.
    pub fn progress(self, progress: impl FnMut(usize, usize) + 'a) -> Self {
        Self {
            progress: Box::new(progress),
            ..self
        }
    }

    /// Computes what is missing, stale or damaged, and returns the outputs in the source's order.
    ///
    /// Only those items are read from the source. What was computed is durable on return, also with
    /// an error, so that the next call goes on from there.
    pub fn build(self) -> Result<Features<O>> {
        self.fill(&mut |_, _| ())
    }

    /// Like [`build`](Self::build), with a label taken from each item.
    ///
    /// This reads every item once. If the labels are at hand without that,
    /// [`Features::with_labels`] is cheaper.
    pub fn build_labeled<L>(self, label: impl Fn(&T) -> L) -> Result<Labeled<Features<O>, L>> {
        let (source, batch_size) = (self.source, self.batch_size);
        let mut labels: Vec<Option<L>> = (0..source.len()).map(|_| None).collect();
        let features = self.fill(&mut |index, item| labels[index] = Some(label(item)))?;
        let unread: Vec<_> = (0..labels.len())
            .filter(|&index| labels[index].is_none())
            .collect();
        for indices in unread.chunks(batch_size) {
            for (&index, item) in indices.iter().zip(read(source, indices)?) {
                labels[index] = Some(label(&item));
            }
        }
        features.with_labels(labels.into_iter().flatten().collect())
    }

    fn fill(mut self, on_item: &mut dyn FnMut(usize, &T)) -> Result<Features<O>> {
        let backing = self.cached.shared.backing.as_ref().ok_or(Error::Disabled)?;
        Error::check_rows("the keys of a data set", self.source.len(), self.keys.len())?;
        if self.batch_size == 0 {
            return Err(Error::invalid("batch size", "it is 0"));
        }
        let device = self.device.take().ok_or_else(|| {
            Error::invalid(
                "device",
                "the module has no tensors to take it from; set `device`",
            )
        })?;
        let keys = std::mem::take(&mut self.keys);
        let filled = self.run(backing, &keys, &device, on_item);
        let flushed = self.cached.flush();
        filled.and(flushed)?;
        backing.cache.features_of(keys)
    }

    fn run(
        &mut self,
        backing: &Backing,
        keys: &KeyList,
        device: &Device,
        on_item: &mut dyn FnMut(usize, &T),
    ) -> Result<()> {
        let Self {
            cached,
            source,
            batcher,
            batch_size,
            ..
        } = *self;
        let mut compute = |jobs: &[Job<'_>]| {
            jobs.chunks(batch_size).try_for_each(|jobs| {
                let indices: Vec<_> = jobs.iter().map(|job| job.position).collect();
                let items = read(source, &indices)?;
                indices
                    .iter()
                    .zip(&items)
                    .for_each(|(&index, item)| on_item(index, item));
                let input = batcher.batch(items, device);
                cached
                    .compute(backing, jobs, input, device, WhenRefused::Fail)
                    .map(drop)
            })
        };

        let survey = Survey::new(backing, keys, 0..keys.len(), batch_size)?;
        compute(&survey.checks)?;
        let mut done = keys.len() - survey.misses.len();
        cached.count(|counters| {
            counters.hits += done as u64;
            counters.bytes_read += survey.bytes_read;
        });
        (self.progress)(done, keys.len());

        let mut flushed = Instant::now();
        for jobs in survey.misses.chunks(batch_size) {
            compute(jobs)?;
            // Reading the data set will check nothing, and randomness should show before the long wait.
            if backing.recheck.due().is_any() {
                let positions = jobs.iter().map(|job| job.position);
                compute(&Survey::new(backing, keys, positions, batch_size)?.checks)?;
            }
            if flushed.elapsed() >= FLUSH_INTERVAL {
                cached.flush()?;
                flushed = Instant::now();
            }
            done += jobs.len();
            (self.progress)(done, keys.len());
        }
        Ok(())
    }
}

fn read<T>(source: &dyn Dataset<T>, indices: &[usize]) -> Result<Vec<T>> {
    let items = source
        .get_many(indices.to_vec())
        .map_err(|error| Error::Load(error.into()))?;
    Error::check_rows("the items of `get_many`", indices.len(), items.len())?;
    Ok(items)
}

/// What there is to compute, found by reading and verifying every record.
#[derive(Default)]
struct Survey<'a> {
    /// Each key once.
    misses: Vec<Job<'a>>,
    checks: Vec<Job<'a>>,
    bytes_read: u64,
}

impl<'a> Survey<'a> {
    fn new(
        backing: &Backing,
        keys: &'a KeyList,
        positions: impl Iterator<Item = usize>,
        chunk: usize,
    ) -> Result<Self> {
        let mut survey = Self::default();
        let mut due = backing.recheck.due();
        let mut missed = HashSet::new();
        for positions in Vec::from_iter(positions).chunks(chunk) {
            let keys = keys.select(positions.iter().copied());
            let outcomes = records::look_up(backing.cache.store(), &keys)?;
            for ((key, &position), outcome) in keys.into_iter().zip(positions).zip(outcomes) {
                match outcome {
                    Ok(record) => {
                        survey.bytes_read += records::tensor_bytes(&record);
                        if backing.recheck.pick(&mut due, key) {
                            survey.checks.push(Job {
                                key,
                                position,
                                reason: Reason::Check(record),
                            });
                        }
                    }
                    Err(miss) if missed.insert(key) => {
                        survey.misses.push(Job {
                            key,
                            position,
                            reason: Reason::Miss(miss),
                        });
                    }
                    Err(_) => {}
                }
            }
        }
        Ok(survey)
    }
}
