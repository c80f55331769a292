//! Finds out whether workers pay, by timing the consumer's loop with them and without.
//!
//! A batch's load time gives only a guess. A worker may take a core that the step would have used, and
//! what it costs to read a batch from another core's cache changes when a virtual machine is moved.

use std::mem::take;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

/// A batch that loads faster than this is guessed to cost more to hand over than to load.
const HAND_OVER: Duration = Duration::from_micros(5);
/// A span is timed over at least this much, which takes in several of a worker's wake-ups.
const SPAN: (u32, Duration) = (32, Duration::from_millis(2));
/// The fewest and the most spans from one trial to the next. It doubles while nothing changes.
const GAPS: (u32, u32) = (8, 64);
/// The guess is given up only for a way that beats it by this much, twice in a row.
const MARGIN: f64 = 0.97;

#[derive(Default)]
pub(crate) struct Trials {
    is_alone: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The load time that the guess was made from.
    load_time: Duration,
    /// Whether the guess has lost.
    is_overruled: bool,
    /// Whether the way that is not in use is being timed.
    is_in_trial: bool,
    has_just_lost: bool,
    /// The batches that still belong to the way before.
    unsettled: usize,
    batches: u32,
    time: Duration,
    /// The usual way's time for a batch, in its latest span.
    period: Duration,
    spans: u32,
    gap: u32,
}

impl Trials {
    /// Whether the consumer is to load every batch itself.
    pub fn is_alone(&self) -> bool {
        self.is_alone.load(Relaxed)
    }

    /// Takes the time from one batch's hand-over to the next. Workers load at most `depth()` ahead.
    pub fn add(&self, period: Duration, load_time: Duration, depth: impl FnOnce() -> usize) {
        let state = &mut *self.state.lock();
        if !(state.load_time / 3..state.load_time * 3).contains(&load_time) {
            *state = State {
                load_time,
                ..State::default()
            };
        }
        state.add(period);
        let is_alone = (state.load_time < HAND_OVER) ^ state.is_overruled ^ state.is_in_trial;
        if self.is_alone() != is_alone {
            self.is_alone.store(is_alone, Relaxed);
            state.unsettled = depth();
        }
    }
}

impl State {
    fn add(&mut self, period: Duration) {
        if self.unsettled > 0 {
            self.unsettled -= 1;
            return;
        }
        self.batches += 1;
        self.time += period;
        if self.batches < SPAN.0 || self.time < SPAN.1 {
            return;
        }
        let period = take(&mut self.time) / take(&mut self.batches);
        if take(&mut self.is_in_trial) {
            self.judge(period);
        } else {
            (self.period, self.spans) = (period, self.spans + 1);
            // The very first span has the loop's own start in it.
            self.is_in_trial = self.spans >= self.gap.max(2);
        }
    }

    fn judge(&mut self, period: Duration) {
        let margin = if self.is_overruled { 1.0 } else { MARGIN };
        let is_repeat = take(&mut self.has_just_lost);
        self.spans = 0;
        self.gap = if period >= self.period.mul_f64(margin) {
            (2 * self.gap).clamp(GAPS.0, GAPS.1)
        } else if self.is_overruled || is_repeat {
            self.is_overruled = !self.is_overruled;
            GAPS.0
        } else {
            self.has_just_lost = true;
            0
        };
    }
}
