use std::fmt;
use std::sync::Arc;

use firebox_ranks::Ranks;
use parking_lot::Mutex;

use crate::engine::{Cursor, Engine, View};
use crate::epoch::Epoch;
use crate::error::Error;
use crate::pipeline::Placement;
use crate::plan::{Plan, Slice};
use crate::shard::Shard;
use crate::state::State;
use crate::stats::{Recorders, Stats};

/// Loads batches of type `B` ahead of their use, in an order that only seed and epoch decide.
///
/// A clone is another handle to the same loader. The workers stop when the last handle and the
/// last [`Epoch`] are dropped.
pub struct Loader<B> {
    pub(crate) view: Arc<View<B>>,
}

impl<B: Send + 'static> Loader<B> {
    pub(crate) fn new(
        engine: Arc<Engine<B>>,
        slice: Slice,
        placement: Placement,
        next_epoch: usize,
    ) -> Self {
        let view = View {
            head_start: Mutex::new(None),
            engine,
            slice,
            placement,
            cursor: Mutex::new(Cursor::at(next_epoch)),
        };
        Self {
            view: Arc::new(view),
        }
    }

    /// This rank's part of each batch, for ranks that train one model. The parts of a step are that
    /// batch, however many ranks there are, so a state moves between them. Read it with
    /// [`Epoch::next_step`], because a rank may get no part of a small batch.
    ///
    /// A loader that has this rank's [shard](crate::Builder::shard) keeps its batches, and repeats no item.
    pub fn split(&self, ranks: &Ranks) -> Result<Self, Error> {
        let (own, shard) = (
            Shard::new(ranks.rank(), ranks.size())?,
            self.view.engine.schedule.shard,
        );
        let (rank, size) = (shard.rank(), shard.world_size());
        if size > 1 && (rank, size) != (own.rank(), own.world_size()) {
            let reason =
                format!("it is that of rank {rank} of {size}, and this is {ranks:?}; leave it out");
            return Err(Error::invalid("shard", reason));
        }
        let slice = Slice {
            split: Some(own),
            ..self.view.slice.clone()
        };
        let (engine, placement) = (self.view.engine.clone(), self.view.placement.clone());
        Ok(Self::new(
            engine,
            slice,
            placement,
            self.view.cursor.lock().initial,
        ))
    }

    /// The batches of `epoch`, over the data set as it is now. Loading starts with this call.
    pub fn epoch(&self, epoch: usize) -> Epoch<B> {
        let planning = self.view.start_planning(epoch, None);
        Epoch::planned_by(self.view.clone(), epoch, planning)
    }

    /// The batches of the start epoch, and at each later call those of the following one.
    /// Once a [resumed](Self::resume) epoch has been read from, it goes on behind that. Burn's
    /// `DataLoader::iter` is this.
    pub fn next_epoch(&self) -> Epoch<B> {
        let epoch = self.view.cursor.lock().advance();
        self.epoch(epoch)
    }

    /// The state of a run that has not begun.
    pub fn initial_state(&self) -> State {
        let schedule = &self.view.engine.schedule;
        let epoch = self.view.cursor.lock().initial;
        State::new(schedule, schedule.expected_len(), epoch)
    }

    /// The rest of the epoch in which `state` was taken. The batches before it are not read.
    ///
    /// Workers and depth may differ from the saved run's, and so may the world size if batch size
    /// times world size is the same. Anything else that would change the batches is refused.
    pub fn resume(&self, state: &State) -> Result<Epoch<B>, Error> {
        let len = self.len_to_resume(state)?;
        let rest = match state.step() {
            0 => self.epoch(state.epoch()),
            _ => self.rest_of_epoch(state, len)?,
        };
        Ok(rest.resumed())
    }

    /// Refuses a state of another data set or order, as [`resume`](Self::resume) does, but starts nothing.
    pub fn check(&self, state: &State) -> Result<(), Error> {
        self.len_to_resume(state).map(drop)
    }

    fn len_to_resume(&self, state: &State) -> Result<usize, Error> {
        let engine = &self.view.engine;
        let len = engine.start_planning(state.epoch(), |schedule| schedule.current_len());
        state.check(&engine.schedule, len.wait()?)
    }

    fn rest_of_epoch(&self, state: &State, len: usize) -> Result<Epoch<B>, Error> {
        let plan = self.view.start_planning(state.epoch(), Some(len)).wait()?;
        if state.step() > plan.global_steps {
            return Err(Error::StateMismatch {
                what: "step",
                saved: state.step().to_string(),
                current: format!("at most {}", plan.global_steps),
            });
        }
        Ok(Epoch::starting_at(
            self.view.clone(),
            plan,
            state.step(),
            state.skipped(),
        ))
    }

    /// How many batches this rank gets in an epoch, before any are skipped.
    pub fn num_batches(&self) -> usize {
        self.upcoming_plan().steps()
    }

    /// As [`num_batches`](Self::num_batches), for a schedule over epochs that differ, as they do
    /// under a token budget.
    pub fn num_batches_in(&self, epoch: usize) -> usize {
        self.view.plan(epoch).steps()
    }

    /// How many steps the ranks of a [split](Self::split) loader take together in `epoch`.
    pub fn num_steps_in(&self, epoch: usize) -> usize {
        self.view.plan(epoch).global_steps
    }

    /// How many items this rank gets in an epoch, before any are skipped.
    pub fn num_items(&self) -> usize {
        let plan = self.upcoming_plan();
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

    pub(crate) fn upcoming_plan(&self) -> Plan {
        let epoch = self.view.cursor.lock().initial;
        self.view.plan(epoch)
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
            .field(
                "order",
                &schedule.order_name(schedule.described_len.unwrap_or(0)),
            )
            .field("seed", &schedule.seed)
            .field("batch_size", &schedule.batch_size)
            .field("shard", &schedule.shard)
            .finish_non_exhaustive()
    }
}
