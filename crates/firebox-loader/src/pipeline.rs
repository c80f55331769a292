//! Turns indices into a batch, and finds the item to blame when that fails.

use std::time::{Duration, Instant};

use crate::error::{BoxError, Error, Stage, guarded};
use crate::items::{Failure, Items, run};
use crate::plan::Plan;

/// Where a batch should be built.
#[derive(Clone, Default)]
pub(crate) struct Placement {
    #[cfg(feature = "burn")]
    pub device: Option<burn::tensor::Device>,
}

/// Gives the batch and its size in bytes.
pub(crate) type BuildFn<I, B> =
    dyn Fn(Vec<I>, &Placement) -> Result<(Built<B>, usize), BoxError> + Send + Sync;
type UploadFn<B> = dyn FnOnce(&Placement) -> Result<B, BoxError> + Send;

/// What a worker hands over.
pub(crate) enum Built<B> {
    Whole(B),
    /// Holds the host's part, and makes the batch of it.
    #[cfg_attr(not(feature = "burn"), expect(dead_code))]
    OnHost(Box<UploadFn<B>>),
}

/// What came of one step of a plan.
pub(crate) struct Loaded<B> {
    /// `None` when every item was skipped.
    pub batch: Result<Option<B>, Error>,
    /// The items in the batch.
    indices: Vec<usize>,
    /// An [`Error::Item`] for each item left out.
    pub skipped: Vec<Error>,
    pub cost: Cost,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Cost {
    pub bytes: usize,
    pub read: Duration,
    pub collate: Duration,
    pub upload: Duration,
    /// How long the worker had nothing to do before this batch.
    pub idle: Duration,
}

impl Cost {
    /// The time of the stages that a worker can run.
    pub fn load_time(&self) -> Duration {
        self.read + self.collate
    }
}

/// A [`Pipeline`] without its item type.
pub(crate) trait Load<B>: Send + Sync {
    /// The part that a worker can run. It does not panic.
    fn load(&self, plan: &Plan, step: usize, placement: &Placement) -> Loaded<Built<B>>;

    /// The consumer's part.
    fn finish(&self, loaded: Loaded<Built<B>>, plan: &Plan, placement: &Placement) -> Loaded<B>;
}

pub(crate) struct Pipeline<I, B> {
    pub items: Items<I>,
    pub build: Box<BuildFn<I, B>>,
    pub skips: bool,
}

impl<I, B> Load<B> for Pipeline<I, B> {
    fn load(&self, plan: &Plan, step: usize, placement: &Placement) -> Loaded<Built<B>> {
        let mut attempt = Attempt {
            pipeline: self,
            plan,
            placement,
            indices: plan.indices(step),
            cost: Cost::default(),
            skipped: Vec::new(),
        };
        if plan.passes_over(step) {
            return attempt.into_loaded(Ok(None));
        }
        let batch = check_indices(&attempt.indices, plan, step).and_then(|()| {
            // Each stage catches its own panics. This is for the `Drop` of what a retry throws away.
            let built = guarded(|| {
                let built = attempt.fetch(None).and_then(|items| attempt.collate(items));
                Ok(attempt.salvage(built, Attempt::collate))
            });
            built.map_err(|source| Error::Batch {
                indices: attempt.indices.clone(),
                stage: Stage::Collate,
                source,
            })?
        });
        attempt.into_loaded(batch)
    }

    fn finish(&self, loaded: Loaded<Built<B>>, plan: &Plan, placement: &Placement) -> Loaded<B> {
        let mut attempt = Attempt {
            pipeline: self,
            plan,
            placement,
            indices: loaded.indices,
            cost: loaded.cost,
            skipped: loaded.skipped,
        };
        let batch = loaded.batch.and_then(|built| {
            let Some(built) = built else { return Ok(None) };
            let batch = attempt.upload(built);
            attempt.salvage(batch, |attempt, items| {
                let built = attempt.collate(items)?;
                attempt.upload(built)
            })
        });
        attempt.into_loaded(batch)
    }
}

/// Only the caller's own batches can fail this.
fn check_indices(indices: &[usize], plan: &Plan, step: usize) -> Result<(), Error> {
    let len = plan.schedule.items(plan.len);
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
    plan: &'a Plan,
    placement: &'a Placement,
    indices: Vec<usize>,
    cost: Cost,
    skipped: Vec<Error>,
}

impl<I, B> Attempt<'_, I, B> {
    fn into_loaded<T>(self, batch: Result<Option<T>, Error>) -> Loaded<T> {
        Loaded {
            batch,
            indices: self.indices,
            skipped: self.skipped,
            cost: self.cost,
        }
    }

    /// If `outcome` is a failure, names the item at fault or, where that is allowed, `make`s the
    /// batch again without it.
    fn salvage<T>(
        &mut self,
        mut outcome: Result<T, Failure>,
        make: fn(&mut Self, Vec<I>) -> Result<T, Failure>,
    ) -> Result<Option<T>, Error> {
        loop {
            let mut culprits = match outcome {
                Ok(batch) => return Ok(Some(batch)),
                Err(failure) => self.culprits(failure, make)?,
            };
            if !self.pipeline.skips {
                return Err(culprits.swap_remove(0).1);
            }
            (self.indices).retain(|index| culprits.iter().all(|(culprit, _)| culprit != index));
            self.skipped
                .extend(culprits.into_iter().map(|(_, error)| error));
            if self.indices.is_empty() {
                return Ok(None);
            }
            outcome = self.fetch(None).and_then(|items| make(self, items));
        }
    }

    /// Data sets and batchers fail for a whole batch at once, so each item is tried alone.
    /// Gives at least one culprit, or the error of the batch as a whole.
    fn culprits<T>(
        &mut self,
        failure: Failure,
        make: fn(&mut Self, Vec<I>) -> Result<T, Failure>,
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
        let indices = self.indices.clone();
        if let [index] = *indices {
            return Ok(vec![blame(index, failure)]);
        }
        let in_collate = matches!(failure.stage, Stage::Collate | Stage::Upload);
        let mut culprits = Vec::new();
        for &index in &indices {
            let alone = self.fetch(Some(index)).and_then(|item| {
                if in_collate {
                    make(self, item).map(drop)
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
                indices,
                stage: failure.stage,
                source: failure.cause,
            });
        }
        Ok(culprits)
    }

    /// Reads the batch's items, or `only` one.
    fn fetch(&mut self, only: Option<usize>) -> Result<Vec<I>, Failure> {
        let indices = only.as_ref().map_or(&*self.indices, std::slice::from_ref);
        timed(&mut self.cost.read, || {
            (self.pipeline.items.fetch)(indices, self.plan)
        })
    }

    fn collate(&mut self, items: Vec<I>) -> Result<Built<B>, Failure> {
        let (built, bytes) = timed(&mut self.cost.collate, || {
            run(Stage::Collate, || {
                (self.pipeline.build)(items, self.placement)
            })
        })?;
        self.cost.bytes = bytes;
        Ok(built)
    }

    fn upload(&mut self, built: Built<B>) -> Result<B, Failure> {
        match built {
            Built::Whole(batch) => Ok(batch),
            Built::OnHost(upload) => timed(&mut self.cost.upload, || {
                run(Stage::Upload, || upload(self.placement))
            }),
        }
    }
}

fn timed<T>(total: &mut Duration, work: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let outcome = work();
    *total += start.elapsed();
    outcome
}
