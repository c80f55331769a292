//! Turns indices into a batch, and finds the item to blame when that fails.

use std::time::{Duration, Instant};

use crate::error::{BoxError, Error, Stage, guarded};
use crate::plan::Plan;
use crate::random::{ItemRng, Purpose, derive, epoch_key};

/// Where a batch should be built.
#[derive(Clone, Default)]
pub(crate) struct Placement {
    #[cfg(feature = "burn")]
    pub device: Option<burn::tensor::Device>,
}

pub(crate) struct Failure {
    stage: Stage,
    cause: BoxError,
}

fn run<T>(stage: Stage, work: impl FnOnce() -> Result<T, BoxError>) -> Result<T, Failure> {
    guarded(work).map_err(|cause| Failure { stage, cause })
}

type FetchFn<I> = dyn Fn(&[usize], u64) -> Result<Vec<I>, Failure> + Send + Sync;
pub(crate) type CollateFn<I, B> = dyn Fn(Vec<I>, &Placement) -> Result<B, BoxError> + Send + Sync;
pub(crate) type SizeFn<B> = dyn Fn(&B) -> usize + Send + Sync;

/// A source followed by its `map` stages.
pub(crate) struct Items<I> {
    /// Takes the indices and the epoch's key for item generators.
    fetch: Box<FetchFn<I>>,
    maps: u64,
}

impl<I: 'static> Items<I> {
    pub fn new(
        read: impl Fn(&[usize]) -> Result<Vec<I>, BoxError> + Send + Sync + 'static,
    ) -> Self {
        let fetch = move |indices: &[usize], _| {
            run(Stage::Read, || match read(indices)? {
                items if items.len() == indices.len() => Ok(items),
                items => {
                    Err(format!("asked for {} items and got {}", indices.len(), items.len()).into())
                }
            })
        };
        Self {
            fetch: Box::new(fetch),
            maps: 0,
        }
    }

    pub fn map<J>(
        self,
        map: impl Fn(I, usize, &mut ItemRng) -> Result<J, BoxError> + Send + Sync + 'static,
    ) -> Items<J> {
        let Self {
            fetch: earlier,
            maps,
        } = self;
        let fetch = move |indices: &[usize], key| {
            let items = earlier(indices, key)?.into_iter().zip(indices);
            // Or two stages would draw the same numbers, and flip exactly the images that they crop.
            let key = derive(key, maps);
            run(Stage::Map, || {
                items
                    .map(|(item, &index)| map(item, index, &mut ItemRng::new(key, index)))
                    .collect()
            })
        };
        Items {
            fetch: Box::new(fetch),
            maps: maps + 1,
        }
    }
}

/// What came of one step of a plan.
pub(crate) struct Loaded<B> {
    /// `None` when every item was skipped.
    pub batch: Result<Option<B>, Error>,
    /// An [`Error::Item`] for each item left out.
    pub skipped: Vec<Error>,
    pub cost: Cost,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Cost {
    pub bytes: usize,
    pub read: Duration,
    pub collate: Duration,
    /// How long the worker had nothing to do before this batch.
    pub idle: Duration,
}

/// A [`Pipeline`] without its item type.
pub(crate) trait Load<B>: Send + Sync {
    fn load(&self, plan: &Plan, step: usize, placement: &Placement) -> Loaded<B>;
}

pub(crate) struct Pipeline<I, B> {
    pub items: Items<I>,
    pub collate: Box<CollateFn<I, B>>,
    pub size_of: Option<Box<SizeFn<B>>>,
    pub skips: bool,
}

impl<I, B> Load<B> for Pipeline<I, B> {
    fn load(&self, plan: &Plan, step: usize, placement: &Placement) -> Loaded<B> {
        let mut attempt = Attempt {
            pipeline: self,
            placement,
            key: epoch_key(plan.schedule.seed, plan.epoch, Purpose::Items),
            cost: Cost::default(),
            skipped: Vec::new(),
        };
        let indices = plan.indices(step);
        let batch = check_indices(&indices, plan, step).and_then(|()| attempt.load(indices));
        Loaded {
            batch,
            skipped: attempt.skipped,
            cost: attempt.cost,
        }
    }
}

/// Only the caller's own batches can fail this.
fn check_indices(indices: &[usize], plan: &Plan, step: usize) -> Result<(), Error> {
    let len = plan.schedule.len;
    let problem = match indices.iter().find(|&&index| index >= len) {
        Some(index) => format!("holds index {index}, but the data set has {len} items"),
        None if indices.is_empty() => "is empty".into(),
        None => return Ok(()),
    };
    Err(Error::invalid(
        "batches",
        format!("batch {step} of epoch {} {problem}", plan.epoch),
    ))
}

struct Attempt<'a, I, B> {
    pipeline: &'a Pipeline<I, B>,
    placement: &'a Placement,
    key: u64,
    cost: Cost,
    skipped: Vec<Error>,
}

impl<I, B> Attempt<'_, I, B> {
    fn load(&mut self, mut indices: Vec<usize>) -> Result<Option<B>, Error> {
        while !indices.is_empty() {
            let failure = match self.fetch(&indices).and_then(|items| self.collate(items)) {
                Ok(batch) => return Ok(Some(batch)),
                Err(failure) => failure,
            };
            let mut culprits = self.culprits(&indices, failure)?;
            if !self.pipeline.skips {
                return Err(culprits.swap_remove(0).1);
            }
            indices.retain(|index| culprits.iter().all(|(culprit, _)| culprit != index));
            self.skipped
                .extend(culprits.into_iter().map(|(_, error)| error));
        }
        Ok(None)
    }

    /// Data sets and batchers fail for a whole batch at once, so each item is tried alone.
    /// Gives at least one culprit, or the error of the batch as a whole.
    fn culprits(
        &mut self,
        indices: &[usize],
        failure: Failure,
    ) -> Result<Vec<(usize, Error)>, Error> {
        let blame = |index, Failure { stage, cause }| {
            (
                index,
                Error::Item {
                    index,
                    stage,
                    source: cause,
                },
            )
        };
        if let [index] = *indices {
            return Ok(vec![blame(index, failure)]);
        }
        let in_collate = failure.stage == Stage::Collate;
        let mut culprits = Vec::new();
        for &index in indices {
            let alone = self.fetch(&[index]).and_then(|item| {
                if in_collate {
                    self.collate(item).map(drop)
                } else {
                    Ok(())
                }
            });
            if let Err(failure) = alone {
                culprits.push(blame(index, failure));
                if !self.pipeline.skips && !in_collate {
                    break;
                }
            }
        }
        // A batcher that refuses every item alone is broken, or needs more than one item.
        if culprits.is_empty() || (in_collate && culprits.len() == indices.len()) {
            return Err(Error::Batch {
                indices: indices.to_vec(),
                stage: failure.stage,
                source: failure.cause,
            });
        }
        Ok(culprits)
    }

    fn fetch(&mut self, indices: &[usize]) -> Result<Vec<I>, Failure> {
        let start = Instant::now();
        let items = (self.pipeline.items.fetch)(indices, self.key);
        self.cost.read += start.elapsed();
        items
    }

    fn collate(&mut self, items: Vec<I>) -> Result<B, Failure> {
        let start = Instant::now();
        let batch = run(Stage::Collate, || {
            let batch = (self.pipeline.collate)(items, self.placement)?;
            self.cost.bytes = self
                .pipeline
                .size_of
                .as_ref()
                .map_or(0, |size_of| size_of(&batch));
            Ok(batch)
        });
        self.cost.collate += start.elapsed();
        batch
    }
}
