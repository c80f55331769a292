//! Where the harness reads the time.

use std::time::{Duration, Instant};

/// A source of time. Tests supply a fake one.
pub trait Clock {
    /// The time since some fixed moment.
    fn now(&self) -> Duration;
}

impl<C: Clock + ?Sized> Clock for &C {
    fn now(&self) -> Duration {
        (**self).now()
    }
}

/// The operating system's monotonic clock.
#[derive(Debug, Clone, Copy)]
pub struct SystemClock(Instant);

impl Default for SystemClock {
    fn default() -> Self {
        Self(Instant::now())
    }
}

impl Clock for SystemClock {
    fn now(&self) -> Duration {
        self.0.elapsed()
    }
}

pub(crate) fn since(clock: &dyn Clock, start: Duration) -> Duration {
    clock.now().saturating_sub(start)
}

pub(crate) fn nanos(duration: Duration) -> f64 {
    duration.as_nanos() as f64
}

/// The median of some times in nanoseconds, if there are any.
pub(crate) fn median_duration(nanos: &[f64]) -> Option<Duration> {
    firebox_stats::median(nanos)
        .ok()
        .map(|median| Duration::from_nanos(median as u64))
}
