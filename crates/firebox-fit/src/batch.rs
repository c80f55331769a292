//! A loader's batches on their way to the closure.

use std::sync::Arc;

use firebox_loader::Epoch;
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

/// The next batch, and what its loss counts for: its items, unless `weigh` says otherwise.
pub(crate) fn next_weighed<B: Send + 'static>(
    batches: &mut Epoch<B>,
    weigh: Option<&Weigh<'_, B>>,
) -> Result<Option<(B, f64)>> {
    let (done, skipped) = (batches.items_done(), batches.skipped().len());
    let Some(batch) = batches.next().transpose()? else {
        return Ok(None);
    };
    let items = (batches.items_done() - done) - (batches.skipped().len() - skipped);
    let weight = weigh.map_or(items as f64, |weigh| weigh(&batch));
    if !(weight.is_finite() && weight >= 0.0) {
        let reason = format!("expected a finite number of at least 0, found {weight}");
        return Err(Error::setting("weight", reason));
    }
    Ok(Some((batch, weight)))
}
