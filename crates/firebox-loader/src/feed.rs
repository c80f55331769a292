//! Keeps a bounded run of batches on the way to one consumer, in order.
//!
//! Whichever thread is free starts the next batch of the plan: a worker that was woken, or the
//! consumer if it would otherwise wait. They finish in any order, each into the slot of its batch.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::heap::HeapReserve;
use crate::pacing::{Backlog, Pacing};
use crate::pipeline::{Built, Load, Loaded, Placement};
use crate::plan::Plan;
use crate::pool::{Pool, Work};

pub(crate) struct Feed<B>(Arc<Shared<B>>);

/// What the consumer shares with the workers.
struct Shared<B> {
    pipeline: Arc<dyn Load<B>>,
    placement: Placement,
    pacing: Arc<Pacing>,
    window: Mutex<Window<B>>,
    oldest_is_ready: Condvar,
}

/// The batches that were started and not yet taken.
struct Window<B> {
    /// Oldest first, and `None` while the batch is being built.
    slots: VecDeque<Option<Loaded<Built<B>>>>,
    taken: usize,
    backlog: Backlog,
    /// The next batch to start.
    plan: Arc<Plan>,
    step: usize,
    /// Those that were called, and have not yet found the window full.
    workers: usize,
    /// Workers' idle time before this is a pause between epochs, and not a wait for the consumer.
    epoch_start: Instant,
}

impl<B> Window<B> {
    fn room(&self, pacing: &Pacing) -> usize {
        let unstarted = self.plan.steps().saturating_sub(self.step);
        pacing.room(&self.backlog).min(unstarted)
    }

    fn pop_if_ready(&mut self) -> Option<Loaded<Built<B>>> {
        let loaded = self.slots.pop_front_if(|slot| slot.is_some())??;
        self.taken += 1;
        let backlog = &mut self.backlog;
        backlog.ready -= 1;
        backlog.ready_time -= loaded.cost.load_time();
        backlog.ready_bytes = backlog.ready_bytes.saturating_sub(loaded.cost.bytes);
        Some(loaded)
    }
}

impl<B> Shared<B> {
    /// Builds the next batch on this thread. There must be room for it.
    fn build_next(
        &self,
        window: &mut MutexGuard<'_, Window<B>>,
        idle: Duration,
        reserve: Option<&mut HeapReserve>,
    ) {
        let (plan, step) = (window.plan.clone(), window.step);
        let number = window.taken + window.slots.len();
        window.step += 1;
        window.slots.push_back(None);
        window.backlog.building += 1;

        let load = || self.pipeline.load(&plan, step, &self.placement);
        let mut loaded = MutexGuard::unlocked(window, || match reserve {
            Some(reserve) if self.pacing.may_be_faulting() => reserve.watch(load),
            _ => load(),
        });
        loaded.cost.idle = idle;

        self.pacing.load_time.add(loaded.cost.load_time());
        let backlog = &mut window.backlog;
        backlog.building -= 1;
        backlog.ready += 1;
        backlog.ready_time += loaded.cost.load_time();
        backlog.ready_bytes = backlog.ready_bytes.saturating_add(loaded.cost.bytes);
        if matches!(loaded.batch, Ok(Some(_))) {
            backlog.expected_bytes = Some(loaded.cost.bytes);
        }
        let slot = number - window.taken;
        window.slots[slot] = Some(loaded);
        if slot == 0 {
            self.oldest_is_ready.notify_one();
        }
    }
}

impl<B: Send> Work for Shared<B> {
    fn run(&self, idle_since: Instant, reserve: &mut HeapReserve) -> bool {
        let mut window = self.window.lock();
        if window.room(&self.pacing) > 0 {
            let idle = idle_since.max(window.epoch_start).elapsed();
            self.build_next(&mut window, idle, Some(reserve));
        }
        let goes_on = window.room(&self.pacing) > 0 && self.pacing.wants_workers();
        window.workers -= usize::from(!goes_on);
        goes_on
    }
}

impl<B: Send + 'static> Feed<B> {
    pub fn new(
        pipeline: Arc<dyn Load<B>>,
        placement: Placement,
        pacing: Arc<Pacing>,
        plan: Arc<Plan>,
        step: usize,
    ) -> Self {
        let window = Window {
            slots: VecDeque::new(),
            taken: 0,
            backlog: Backlog::default(),
            plan,
            step,
            workers: 0,
            epoch_start: Instant::now(),
        };
        Self(Arc::new(Shared {
            pipeline,
            placement,
            pacing,
            window: Mutex::new(window),
            oldest_is_ready: Condvar::new(),
        }))
    }

    /// The epoch from which batches are being started.
    pub fn plan(&self) -> Arc<Plan> {
        self.0.window.lock().plan.clone()
    }

    pub fn has_started_all_of(&self, plan: &Arc<Plan>) -> bool {
        let window = self.0.window.lock();
        Arc::ptr_eq(&window.plan, plan) && window.step >= plan.steps()
    }

    /// Goes on from the start of `plan`, behind what is on the way.
    pub fn continue_with(&self, plan: Arc<Plan>) {
        let mut window = self.0.window.lock();
        (window.plan, window.step) = (plan, 0);
    }

    pub fn mark_epoch_start(&self) {
        self.0.window.lock().epoch_start = Instant::now();
    }

    /// Wakes as many workers as are worth it. Each goes on until the window is full.
    pub fn call_workers(&self, pool: &Pool) {
        let pacing = &self.0.pacing;
        let mut window = self.0.window.lock();
        let wanted = pacing.wake_ups(&window.backlog, window.room(pacing));
        // A worker that is not building has yet to take its share of the room.
        let on_their_way = window.workers.saturating_sub(window.backlog.building);
        let calls = (wanted.saturating_sub(on_their_way)).min(pool.workers() - window.workers);
        window.workers += calls;
        drop(window);
        for _ in 0..calls {
            pool.call(Arc::downgrade(&self.0) as Weak<dyn Work>);
        }
    }

    /// The oldest batch, or `None` if `timeout` passes first. Until it is ready, this thread builds
    /// batches too where that is allowed.
    pub fn take(&self, pool: &Pool, timeout: Option<Duration>) -> Option<Loaded<Built<B>>> {
        let shared = &*self.0;
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let mut window = shared.window.lock();
        loop {
            if let Some(loaded) = window.pop_if_ready() {
                return Some(loaded);
            }
            if shared.pacing.consumer_loads && window.room(&shared.pacing) > 0 {
                pool.with_consumers_reserve(|reserve| {
                    shared.build_next(&mut window, Duration::ZERO, reserve)
                });
                if window.slots[0].is_none() {
                    MutexGuard::unlocked(&mut window, || self.call_workers(pool));
                }
            } else if let Some(deadline) = deadline {
                let wait = shared.oldest_is_ready.wait_until(&mut window, deadline);
                if wait.timed_out() {
                    return window.pop_if_ready();
                }
            } else {
                shared.oldest_is_ready.wait(&mut window);
            }
        }
    }
}

impl<B> Drop for Feed<B> {
    /// A busy worker keeps the window alive, and must not start on what is left of the plan.
    fn drop(&mut self) {
        self.0.window.lock().step = usize::MAX;
    }
}
