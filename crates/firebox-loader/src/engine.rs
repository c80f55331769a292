//! What loaders and their iterators share.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::error::Error;
use crate::feed::Feed;
use crate::pacing::Pacing;
use crate::pipeline::{Load, Placement};
use crate::plan::{Plan, Slice};
use crate::planning::{Planning, plan_epoch};
use crate::pool::Pool;
use crate::schedule::Schedule;
use crate::stats::Recorders;

/// What a loader shares with its slices and with its copies on other devices.
pub(crate) struct Engine<B> {
    pub schedule: Arc<Schedule>,
    pub pipeline: Arc<dyn Load<B>>,
    pub pacing: Arc<Pacing>,
    pub prefetch_next_epoch: bool,
    pub skip_limit: usize,
    pub timeout: Option<Duration>,
    pub recorders: Mutex<Recorders>,
    /// `None` without workers.
    pub pool: Option<Pool>,
}

impl<B> Engine<B> {
    /// Runs `work`, which calls the user's code before `epoch` has a batch. With a timeout it goes to
    /// a worker, because a thread cannot interrupt its own call.
    pub fn start_planning<T: Send + 'static>(
        &self,
        epoch: usize,
        work: impl Fn(&Arc<Schedule>) -> Result<T, Error> + Send + Sync + 'static,
    ) -> Planning<T> {
        let schedule = self.schedule.clone();
        let workers = self.pool.as_ref().zip(self.timeout);
        Planning::start(epoch, move || work(&schedule), workers)
    }
}

/// A slice of every epoch, on one device.
pub(crate) struct View<B> {
    /// The first batches of the next epoch. Declared before `engine`, so that they are cancelled
    /// before the workers are waited for.
    pub head_start: Mutex<Option<Feed<B>>>,
    pub engine: Arc<Engine<B>>,
    pub slice: Slice,
    pub placement: Placement,
    pub cursor: Mutex<Cursor>,
}

impl<B> View<B> {
    /// The plan that `epoch` would have if it began now, for counting.
    pub fn plan(&self, epoch: usize) -> Plan {
        let schedule = &self.engine.schedule;
        Plan::new(schedule, &self.slice, epoch, schedule.expected_len())
    }

    /// Plans an epoch that is about to run, over `len` items or else over all that there are now.
    pub fn start_planning(&self, epoch: usize, len: Option<usize>) -> Planning<Arc<Plan>> {
        let slice = self.slice.clone();
        self.engine.start_planning(epoch, move |schedule| {
            let len = len.map_or_else(|| schedule.current_len(), Ok)?;
            plan_epoch(schedule, &slice, epoch, len)
        })
    }
}

/// Where a loader stands for those who do not name an epoch.
pub(crate) struct Cursor {
    /// What `next_epoch` gives.
    pub next: usize,
    /// What `initial_state` names and `num_items` counts. A resume leaves it, so that a second run
    /// starts afresh, and no epoch behind the last is listed only to be counted.
    pub initial: usize,
}

impl Cursor {
    pub fn at(epoch: usize) -> Self {
        Self {
            next: epoch,
            initial: epoch,
        }
    }

    pub fn advance(&mut self) -> usize {
        let epoch = self.next;
        *self = Self::at(epoch.wrapping_add(1));
        epoch
    }
}
