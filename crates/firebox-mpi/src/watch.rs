//! Decides when a job must end because a rank is lost. A launcher may let the others wait when
//! one dies, and none sees a rank hang or a cable fail.
//!
//! Each rank sends a heartbeat to the next, from a thread of its own, so one that is only slow is
//! still heard. Time is counted in this process's own ticks: a job that is suspended whole loses none.

use std::{
    sync::atomic::{AtomicBool, AtomicI32, AtomicU32, Ordering::Relaxed},
    time::Duration,
};

pub(crate) const TICK: Duration = Duration::from_millis(250);
/// How long a rank that exits with an error waits for the others to do the same, and to print theirs.
const GRACE: Duration = Duration::from_secs(3);

/// When a rank gives up on the others, and ends the job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// How long a rank may send no heartbeat. Raise it to stop one in a debugger. Default: 15 seconds.
    pub silence: Duration,
    /// How long a rank waits, at the start or in a collective, for one that is alive and does not come. Default: 30 minutes.
    pub wait: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            silence: Duration::from_secs(15),
            wait: Duration::from_secs(30 * 60),
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Watch {
    limits: Limits,
    silent: AtomicU32,
    is_waiting: AtomicBool,
    waited: AtomicU32,
    is_exiting: AtomicBool,
    status: AtomicI32,
    exited: AtomicU32,
}

impl Watch {
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            ..Self::default()
        }
    }

    pub fn note_heartbeat(&self) {
        self.silent.store(0, Relaxed);
    }

    pub fn note_waiting(&self, is_waiting: bool) {
        self.is_waiting.store(is_waiting, Relaxed);
        self.waited.store(0, Relaxed);
    }

    pub fn note_exit(&self, status: i32) {
        self.status.store(status, Relaxed);
        self.is_exiting.store(true, Relaxed);
    }

    /// Counts one tick. If the job must end, it returns the exit status and the cause.
    pub fn tick(&self, previous_rank: usize) -> Option<(i32, String)> {
        let is_past = |ticks: &AtomicU32, limit| TICK * ticks.fetch_add(1, Relaxed) > limit;
        let (Limits { silence, wait }, status) = (self.limits, self.status.load(Relaxed));
        if status != 0 && is_past(&self.exited, GRACE) {
            return Some((status, format!("it has exited with status {status}")));
        }
        if is_past(&self.silent, silence.max(4 * TICK)) {
            let cause = "it was killed or stopped, or its machine cannot be reached";
            return Some((
                1,
                format!("rank {previous_rank} has been silent for {silence:?}: {cause}"),
            ));
        }
        // A rank that is done waits for as long as the others have work.
        let is_kept_waiting = self.is_waiting.load(Relaxed) && !self.is_exiting.load(Relaxed);
        (is_kept_waiting && is_past(&self.waited, wait)).then(|| {
            (
                1,
                format!(
                    "it has waited {wait:?} for another rank, which is alive but does not come"
                ),
            )
        })
    }
}
