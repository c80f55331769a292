use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

use crate::builder::Builder;
use crate::epoch::Epoch;
use crate::error::Error;
use crate::feed::{Bounds, Feed};
use crate::pipeline::{Items, Load, Placement};
use crate::plan::{Plan, Schedule};
use crate::pool::Pool;
use crate::source::Source;
use crate::state::State;
use crate::stats::{Recorders, Stats};

/// Loads batches of type `B` ahead of their use, in an order that only seed and epoch decide.
///
/// A clone is another handle to the same loader. The workers stop when the last handle and the
/// last [`Epoch`] are dropped.
pub struct Loader<B> {
    pub(crate) view: Arc<View<B>>,
}

/// What a loader shares with its slices and with its copies on other devices.
pub(crate) struct Engine<B> {
    pub schedule: Arc<Schedule>,
    pub pipeline: Arc<dyn Load<B>>,
    pub bounds: Bounds,
    pub prefetch_next_epoch: bool,
    pub skip_limit: usize,
    pub timeout: Option<Duration>,
    pub recorders: Mutex<Recorders>,
    /// `None` when the consumer's own thread loads.
    pub pool: Option<Pool>,
}

/// A slice of every epoch, on one device.
pub(crate) struct View<B> {
    /// The first batches of the next epoch. Declared before `engine`, so that they are cancelled
    /// before the workers are waited for.
    pub head_start: Mutex<Option<Feed<B>>>,
    pub engine: Arc<Engine<B>>,
    pub slice: Range<usize>,
    pub placement: Placement,
    pub next_epoch: AtomicUsize,
}

impl<B> View<B> {
    pub fn plan(&self, epoch: usize) -> Arc<Plan> {
        Arc::new(Plan::new(&self.engine.schedule, &self.slice, epoch))
    }
}

impl Loader<()> {
    /// Starts a loader over any indexed source.
    pub fn builder<S: Source>(source: S) -> Builder<S::Item> {
        Builder::new(
            source.len(),
            Items::new(move |indices| source.read(indices)),
        )
    }
}

impl<B: Send + 'static> Loader<B> {
    pub(crate) fn new(
        engine: Arc<Engine<B>>,
        slice: Range<usize>,
        placement: Placement,
        next_epoch: usize,
    ) -> Self {
        let view = View {
            head_start: Mutex::new(None),
            engine,
            slice,
            placement,
            next_epoch: AtomicUsize::new(next_epoch),
        };
        Self {
            view: Arc::new(view),
        }
    }

    /// The batches of `epoch`. Loading starts now, if the previous epoch has not started it.
    pub fn epoch(&self, epoch: usize) -> Epoch<B> {
        let head_start = self
            .view
            .head_start
            .lock()
            .take()
            .filter(|feed| feed.plan().epoch == epoch);
        match head_start {
            Some(feed) => Epoch::from_head_start(self.view.clone(), feed),
            None => Epoch::starting_at(self.view.clone(), self.view.plan(epoch), 0, 0),
        }
    }

    /// The batches of the start epoch, and at each later call those of the following one.
    /// Burn's `DataLoader::iter` is this.
    pub fn next_epoch(&self) -> Epoch<B> {
        self.epoch(self.view.next_epoch.fetch_add(1, Ordering::Relaxed))
    }

    /// The state of a run that has not begun.
    pub fn initial_state(&self) -> State {
        State::new(&self.view.engine.schedule, self.upcoming_epoch(), 0, 0)
    }

    /// The rest of the epoch in which `state` was taken. The batches before it are not read.
    ///
    /// Workers and depth may differ from the saved run's, and so may the world size if batch size
    /// times world size is the same. Anything else that would change the batches is refused.
    pub fn resume(&self, state: &State) -> Result<Epoch<B>, Error> {
        state.check(&self.view.engine.schedule)?;
        if state.step() == 0 {
            return Ok(self.epoch(state.epoch()));
        }
        let plan = self.view.plan(state.epoch());
        if state.step() > plan.global_steps {
            return Err(Error::StateMismatch {
                what: "step",
                saved: state.step().to_string(),
                current: format!("at most {}", plan.global_steps),
            });
        }
        self.view.head_start.lock().take();
        Ok(Epoch::starting_at(
            self.view.clone(),
            plan,
            state.step(),
            state.skipped(),
        ))
    }

    /// How many batches this rank gets in an epoch, before any are skipped.
    pub fn num_batches(&self) -> usize {
        self.view.plan(self.upcoming_epoch()).steps()
    }

    /// How many items this rank gets in an epoch, before any are skipped.
    pub fn num_items(&self) -> usize {
        let plan = self.view.plan(self.upcoming_epoch());
        plan.items(0..plan.steps())
    }

    /// Where the time went, over all batches since the loader was built or its stats were reset.
    pub fn stats(&self) -> Stats {
        self.view.engine.recorders.lock().stats()
    }

    /// Forgets the batches so far, such as those of a warm-up.
    pub fn reset_stats(&self) {
        *self.view.engine.recorders.lock() = Recorders::default();
    }

    pub(crate) fn upcoming_epoch(&self) -> usize {
        self.view.next_epoch.load(Ordering::Relaxed)
    }
}

impl<B> Clone for Loader<B> {
    fn clone(&self) -> Self {
        Self {
            view: self.view.clone(),
        }
    }
}

impl<B> fmt::Debug for Loader<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let schedule = &self.view.engine.schedule;
        f.debug_struct("Loader")
            .field("len", &schedule.len)
            .field("order", &schedule.order_name())
            .field("seed", &schedule.seed)
            .field("batch_size", &schedule.batch_size)
            .field("shard", &schedule.shard)
            .finish_non_exhaustive()
    }
}
