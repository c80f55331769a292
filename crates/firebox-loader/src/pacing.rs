//! How far to load ahead, and when a worker is worth waking. Nothing here decides what a batch holds.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::trials::Trials;

/// What it costs a consumer to wake a worker: a system call and an interrupt, which are slow on a
/// virtual machine.
const WAKE_UP: Duration = Duration::from_micros(50);

/// How much loading is done ahead if that is more than [`Pacing::depth`] batches, so that one wake-up
/// serves many. Time stands in for memory here: a worker cannot fill more than some megabytes in it.
const LOADING_AHEAD: Duration = Duration::from_millis(1);

/// A batch that takes less has next to no page faults, and would notice the calls that count them.
const FAULTING: Duration = Duration::from_micros(100);

/// What is loaded ahead for one iterator.
#[derive(Clone, Copy, Default)]
pub(crate) struct Backlog {
    pub building: usize,
    pub ready: usize,
    pub ready_bytes: usize,
    /// What the ready batches took to load.
    pub ready_time: Duration,
    /// The size of the latest batch, which stands in for those not built yet.
    pub expected_bytes: Option<usize>,
}

impl Backlog {
    pub fn batches(&self) -> usize {
        self.building + self.ready
    }
}

pub(crate) struct Pacing {
    pub depth: usize,
    /// The depth for batches that cost next to nothing.
    pub cheap_depth: usize,
    pub bytes: Option<usize>,
    /// Whether the consumer's thread may build batches too.
    pub consumer_loads: bool,
    pub load_time: RunningMean,
    pub trials: Trials,
}

impl Pacing {
    /// Takes the consumer's time from one batch's hand-over to the next.
    pub fn add_period(&self, period: Duration) {
        if let Some(each) = self.cheap_load_time() {
            (self.trials).add(period, each, || self.room(&Backlog::default()));
        }
    }

    pub fn wants_workers(&self) -> bool {
        !(self.trials.is_alone() && self.cheap_load_time().is_some())
    }

    /// A batch's load time, if it is so short that workers may cost more than they save.
    fn cheap_load_time(&self) -> Option<Duration> {
        (self.load_time.get()).filter(|&each| self.consumer_loads && each < LOADING_AHEAD)
    }

    pub fn may_be_faulting(&self) -> bool {
        self.load_time.get().is_none_or(|each| each >= FAULTING)
    }

    /// How many more batches may be started. One is always allowed, however large, or the epoch
    /// could not go on.
    pub fn room(&self, backlog: &Backlog) -> usize {
        let time_left = LOADING_AHEAD.saturating_sub(backlog.ready_time);
        let fitting = (self.load_time.get()).map_or(0, |each| times(time_left, each));
        let depth = (backlog.ready + fitting).clamp(self.depth, self.cheap_depth);
        let by_count = depth.saturating_sub(backlog.batches());
        let Some(limit) = self.bytes else {
            return by_count;
        };
        let free = limit.saturating_sub(backlog.ready_bytes);
        let fitting = backlog.expected_bytes.map_or(0, |each| free / each.max(1));
        let by_bytes = fitting.saturating_sub(backlog.building);
        (by_count.min(by_bytes)).max(usize::from(backlog.batches() == 0))
    }

    /// How many more workers are worth waking for `room` batches. With none, the consumer loads
    /// each batch when it asks for it.
    pub fn wake_ups(&self, backlog: &Backlog, room: usize) -> usize {
        let Some(each) = self.load_time.get() else {
            return room;
        };
        let work = each.saturating_mul(room as u32);
        let is_half_empty = room >= backlog.batches();
        if work < LOADING_AHEAD && !is_half_empty {
            0
        } else if !self.consumer_loads {
            room
        } else if !self.wants_workers() {
            0
        } else {
            times(work, WAKE_UP).min(room)
        }
    }
}

fn times(whole: Duration, part: Duration) -> usize {
    whole.div_duration_f32(part) as usize
}

/// The mean of roughly the last eight times. A mean, so that rare slow reads count in full.
#[derive(Default)]
pub(crate) struct RunningMean {
    /// 0 before the first. An update that another overwrites is no loss.
    nanos: AtomicU64,
}

impl RunningMean {
    pub fn add(&self, time: Duration) {
        let nanos = time.as_nanos() as u64;
        let mean = match self.nanos.load(Relaxed) {
            0 => nanos,
            mean => mean - mean / 8 + nanos / 8,
        };
        self.nanos.store(mean.max(1), Relaxed);
    }

    fn get(&self) -> Option<Duration> {
        Some(Duration::from_nanos(self.nanos.load(Relaxed))).filter(|mean| !mean.is_zero())
    }
}
