//! A loader's batches on their way to the closure.

use std::sync::Arc;

use firebox_loader::{Epoch, State};
use firebox_ranks::Ranks;
use firebox_train::{Tensors, Walker};

use crate::{
    error::{BoxError, Error, Result},
    metric::Scored,
};

pub(crate) type Closure<M, B> = Arc<dyn Fn(&M, B) -> Result<Scored, BoxError> + Send + Sync>;
pub(crate) type Weigh<'a, B> = Box<dyn Fn(&B) -> f64 + 'a>;
pub(crate) type Walk<B> = fn(B, &mut Walker<'_>) -> B;

/// Takes a batch of any type through a `Step`, which needs to see its tensors only for a replay.
#[derive(Clone)]
pub(crate) struct Walkable<B> {
    pub batch: B,
    pub walk: Option<Walk<B>>,
}

impl<B: Clone> Tensors for Walkable<B> {
    fn walk(mut self, walker: &mut Walker<'_>) -> Self {
        if let Some(walk) = self.walk {
            self.batch = walk(self.batch, walker);
        }
        self
    }
}

/// This rank's part of a batch, if it has one, and what its loss counts for.
pub(crate) type Part<B> = Option<(B, f64)>;

/// An epoch's batches. Several ranks each take every step, also one that has nothing for them.
pub(crate) struct Batches<B> {
    epoch: Epoch<B>,
    is_split: bool,
}

impl<B: Send + 'static> Batches<B> {
    pub fn new(epoch: Epoch<B>, ranks: &Ranks) -> Self {
        let is_split = ranks.size() > 1;
        Self { epoch, is_split }
    }

    /// A batch counts for its items, unless `weigh` says otherwise.
    pub fn next(&mut self, weigh: Option<&Weigh<'_, B>>) -> Result<Option<Part<B>>> {
        let epoch = &mut self.epoch;
        let (done, skipped) = (epoch.items_done(), epoch.skipped().len());
        let next = match self.is_split {
            true => epoch.next_step().transpose()?,
            false => epoch.next().transpose()?.map(Some),
        };
        let Some(Some(batch)) = next else {
            return Ok(next.map(|_| None));
        };
        let items = (epoch.items_done() - done) - (epoch.skipped().len() - skipped);
        let weight = weigh.map_or(items as f64, |weigh| weigh(&batch));
        if !(weight.is_finite() && weight >= 0.0) {
            let reason = format!("expected a finite number of at least 0, found {weight}");
            return Err(Error::setting("weight", reason));
        }
        Ok(Some(Some((batch, weight))))
    }

    /// After the last batch, this moves the state on to the next epoch.
    pub fn is_over(&mut self) -> Result<bool> {
        let is_last = match self.is_split {
            true => !self.epoch.has_next_step(),
            false => self.epoch.items_done() == self.epoch.items_total(),
        };
        Ok(is_last && self.epoch.next().transpose()?.is_none())
    }

    pub fn state(&self) -> State {
        self.epoch.state()
    }
}
