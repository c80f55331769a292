use std::fmt;
use std::iter::FusedIterator;
use std::sync::Arc;
use std::time::Instant;

use crate::engine::View;
use crate::error::Error;
use crate::feed::Feed;
use crate::pipeline::{Built, Loaded};
use crate::plan::Plan;
use crate::planning::Planning;
use crate::state::State;

/// The batches of one epoch, in order.
///
/// A batch that fails gives an error in its place, and the epoch goes on. Dropping the iterator
/// cancels what was not started, and does not wait for the workers.
pub struct Epoch<B> {
    /// `None` without workers, and after the last batch. Declared before `view`, so that it is
    /// cancelled before the workers are waited for.
    feed: Option<Feed<B>>,
    /// Set while `plan` is an empty stand-in.
    unplanned: Option<Unplanned>,
    view: Arc<View<B>>,
    plan: Arc<Plan>,
    step: usize,
    items_done: usize,
    items_total: usize,
    skipped_before_resume: usize,
    skipped: Vec<Error>,
    handed_over_at: Option<Instant>,
    ended: bool,
    /// Whether the first `next` moves the loader's cursor. A resume that is only a check must not.
    moves_cursor: bool,
}

/// An epoch that could not begin, or whose `len` or `batches` has not answered in time.
struct Unplanned {
    planning: Planning<Arc<Plan>>,
    unreported: Option<Error>,
}

impl<B: Send + 'static> Epoch<B> {
    pub(crate) fn planned_by(
        view: Arc<View<B>>,
        epoch: usize,
        planning: Planning<Arc<Plan>>,
    ) -> Self {
        match planning.wait() {
            Ok(plan) => Self::starting_at(view, plan, 0, 0),
            Err(error) => {
                let stand_in = Arc::new(Plan::empty(&view.engine.schedule, epoch));
                let mut epoch = Self::new(view, stand_in, None, 0, 0);
                epoch.unplanned = Some(Unplanned {
                    planning,
                    unreported: Some(error),
                });
                epoch
            }
        }
    }

    pub(crate) fn starting_at(
        view: Arc<View<B>>,
        plan: Arc<Plan>,
        step: usize,
        skipped: usize,
    ) -> Self {
        let engine = &view.engine;
        let head_start = view.head_start.lock().take();
        if let Some(feed) = head_start {
            let begun = feed.plan();
            if (begun.epoch, begun.len, 0) == (plan.epoch, plan.len, step) {
                feed.mark_epoch_start();
                return Self::new(view, begun, Some(feed), step, skipped);
            }
        }
        let feed = engine.pool.is_some().then(|| {
            Feed::new(
                engine.pipeline.clone(),
                view.placement.clone(),
                engine.pacing.clone(),
                plan.clone(),
                step,
            )
        });
        Self::new(view, plan, feed, step, skipped)
    }

    pub(crate) fn resumed(mut self) -> Self {
        self.moves_cursor = true;
        self
    }

    fn new(
        view: Arc<View<B>>,
        plan: Arc<Plan>,
        feed: Option<Feed<B>>,
        step: usize,
        skipped: usize,
    ) -> Self {
        let mut epoch = Self {
            feed,
            unplanned: None,
            view,
            step,
            items_done: plan.items(0..step.min(plan.steps())),
            items_total: plan.items(0..plan.steps()),
            plan,
            skipped_before_resume: skipped,
            skipped: Vec::new(),
            handed_over_at: None,
            ended: false,
            moves_cursor: false,
        };
        epoch.keep_workers_ahead();
        epoch
    }

    /// The place of the batch that [`next`](Iterator::next) gives next, for [`Loader::resume`].
    ///
    /// After the last batch that is the end of this epoch, so a resumed run still does what
    /// follows the loop. Once `next` has returned `None`, it is the start of the next epoch.
    ///
    /// [`Loader::resume`]: crate::Loader::resume
    pub fn state(&self) -> State {
        let Plan {
            schedule,
            epoch,
            len,
            ..
        } = &*self.plan;
        if self.ended {
            State::new(schedule, self.plan.next_len(), epoch.wrapping_add(1))
        } else {
            State::new(schedule, *len, *epoch).after(self.step, self.skipped_count())
        }
    }

    /// Like [`next`](Iterator::next), for ranks that must take the same number of steps. It gives
    /// `Ok(None)` for a step at which this rank has no batch, or has skipped all of it.
    pub fn next_step(&mut self) -> Option<Result<Option<B>, Error>> {
        if let Err(error) = self.begin() {
            return Some(Err(error));
        }
        if self.steps_left() > 0 {
            return Some(self.advance());
        }
        self.ended = !self.has_next_step();
        self.step += usize::from(!self.ended);
        (!self.ended).then_some(Ok(None))
    }

    /// Whether any rank has a batch left.
    pub fn has_next_step(&self) -> bool {
        self.step < self.plan.global_steps
    }

    /// How many of this rank's items are behind, the failed and the skipped included.
    pub fn items_done(&self) -> usize {
        self.items_done
    }

    /// How many items this rank gets in the whole epoch.
    pub fn items_total(&self) -> usize {
        self.items_total
    }

    /// An [`Error::Item`] for each bad item that this iterator has skipped.
    pub fn skipped(&self) -> &[Error] {
        &self.skipped
    }

    fn skipped_count(&self) -> usize {
        self.skipped_before_resume
            .saturating_add(self.skipped.len())
    }

    fn steps_left(&self) -> usize {
        self.plan.steps().saturating_sub(self.step)
    }

    fn keep_workers_ahead(&mut self) {
        let engine = &self.view.engine;
        let (Some(feed), Some(pool)) = (&self.feed, &engine.pool) else {
            return;
        };
        if engine.prefetch_next_epoch && feed.has_started_all_of(&self.plan) {
            let (epoch, len) = (self.plan.epoch.wrapping_add(1), self.plan.next_len());
            let next = Plan::new(&engine.schedule, &self.view.slice, epoch, len);
            feed.continue_with(Arc::new(next));
        }
        feed.call_workers(pool);
        if self.steps_left() == 0 {
            *self.view.head_start.lock() = self.feed.take().filter(|_| engine.prefetch_next_epoch);
        }
    }

    /// Gives the reason why there is no plan, and after a timeout waits for it again.
    fn begin(&mut self) -> Result<(), Error> {
        if std::mem::take(&mut self.moves_cursor) {
            self.view.cursor.lock().next = self.plan.epoch.wrapping_add(1);
        }
        let Some(Unplanned {
            planning,
            unreported,
        }) = self.unplanned.take()
        else {
            return Ok(());
        };
        match unreported.map_or_else(|| planning.wait(), Err) {
            Ok(plan) => *self = Self::starting_at(self.view.clone(), plan, 0, 0),
            Err(error) => {
                if matches!(error, Error::Timeout { .. }) {
                    self.unplanned = Some(Unplanned {
                        planning,
                        unreported: None,
                    });
                }
                return Err(error);
            }
        }
        Ok(())
    }

    fn load_next(&mut self) -> Result<Loaded<Built<B>>, Error> {
        let engine = &self.view.engine;
        let (Some(feed), Some(pool)) = (&self.feed, &engine.pool) else {
            return Ok(engine
                .pipeline
                .load(&self.plan, self.step, &self.view.placement));
        };
        feed.take(pool, engine.timeout)
            .ok_or_else(|| Error::Timeout {
                epoch: self.plan.epoch,
                batch: self.step,
                indices: self.plan.indices(self.step),
                timeout: engine.timeout.unwrap_or_default(),
            })
    }

    /// The limit is applied here and not by the workers, so that timing cannot move it.
    fn admit_skips(&mut self, mut skipped: Vec<Error>) -> Result<usize, Error> {
        let limit = self.view.engine.skip_limit;
        let room = limit.saturating_sub(self.skipped_count());
        let count = skipped.len();
        if count > room {
            return Err(Error::TooManyBadItems {
                limit,
                source: Box::new(skipped.swap_remove(room)),
            });
        }
        self.skipped.append(&mut skipped);
        Ok(count)
    }

    /// Moves on by one step, unless that times out.
    fn advance(&mut self) -> Result<Option<B>, Error> {
        let asked_at = Instant::now();
        let busy = self.handed_over_at.take().map(|since| asked_at - since);
        let loaded = self.load_next()?;
        self.items_done += self.plan.items(self.step..self.step + 1);
        self.step += 1;
        self.keep_workers_ahead();
        let pipeline = &self.view.engine.pipeline;
        let Loaded {
            batch,
            skipped,
            cost,
            ..
        } = pipeline.finish(loaded, &self.plan, &self.view.placement);

        let admitted = batch.and_then(|batch| Ok((batch, self.admit_skips(skipped)?)));
        let skipped = admitted.as_ref().map_or(0, |(_, skipped)| *skipped);
        let now = *self.handed_over_at.insert(Instant::now());
        if let Some(busy) = busy.filter(|_| self.feed.is_some()) {
            self.view.engine.pacing.add_period(busy + (now - asked_at));
        }
        self.view
            .engine
            .recorders
            .lock()
            .record(cost, now - asked_at, busy, skipped);
        admitted.map(|(batch, _)| batch)
    }
}

impl<B: Send + 'static> Iterator for Epoch<B> {
    type Item = Result<B, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        if let Err(error) = self.begin() {
            return Some(Err(error));
        }
        while self.steps_left() > 0 {
            if let Some(batch) = self.advance().transpose() {
                return Some(batch);
            }
        }
        self.ended = true;
        None
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        // Skipping can drop a whole batch, and each timeout adds an error.
        let engine = &self.view.engine;
        let left = self.steps_left();
        (
            if engine.skip_limit > 0 { 0 } else { left },
            (engine.timeout.is_none() && self.unplanned.is_none()).then_some(left),
        )
    }
}

impl<B: Send + 'static> FusedIterator for Epoch<B> {}

impl<B> fmt::Debug for Epoch<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Epoch")
            .field("epoch", &self.plan.epoch)
            .field("step", &self.step)
            .finish_non_exhaustive()
    }
}
