//! What set the pace of a run.

use std::{
    fmt,
    time::{Duration, Instant},
};

/// A GPU works while the host does, so the host waits for it only if it is the slower one.
const TOLERATED_WAIT: f64 = 0.1;

/// Where the training thread's time went.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct TimeSpent {
    /// Waiting for batches, or loading them.
    pub data: Duration,
    /// Logs, checkpoints and the hook. With a GPU, also queueing its work.
    pub host: Duration,
    /// On a CPU, the steps. With a GPU, waiting for it.
    pub device: Duration,
    /// Validations, which are no part of the three above.
    pub validation: Duration,
    has_gpu: bool,
}

/// What set the pace of training.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LimitedBy {
    /// The loader: add workers, or make loading cheaper.
    Data,
    /// The training thread: log or save less often; with a GPU, replay or take larger batches.
    Host,
    /// The model's arithmetic.
    Device,
}

impl TimeSpent {
    /// What took the most time. A GPU also sets the pace if a tenth of the time went to waiting for it.
    pub fn bound(&self) -> LimitedBy {
        if self.device >= self.data.max(self.host)
            || self.has_gpu && self.share(self.device) > TOLERATED_WAIT
        {
            LimitedBy::Device
        } else if self.data >= self.host {
            LimitedBy::Data
        } else {
            LimitedBy::Host
        }
    }

    pub(crate) fn training(&self) -> Duration {
        self.data + self.host + self.device
    }

    fn share(&self, part: Duration) -> f64 {
        part.div_duration_f64(self.training().max(Duration::from_nanos(1)))
    }
}

impl fmt::Display for TimeSpent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bound = match self.bound() {
            LimitedBy::Data => "data",
            LimitedBy::Host => "host",
            LimitedBy::Device => "device",
        };
        let [data, host, device] =
            [self.data, self.host, self.device].map(|it| 100.0 * self.share(it));
        write!(
            f,
            "bound by the {bound} (data {data:.0}%, host {host:.0}%, device {device:.0}%)"
        )
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Activity {
    Loading,
    Stepping,
    /// Reading from the device, which leaves it idle.
    Waiting,
    Bookkeeping,
    Validating,
}

/// Gives each stretch of time to one activity.
pub(crate) struct Stopwatch {
    now: Instant,
    spent: TimeSpent,
    steps: Calls,
    /// The steps that found the device idle, so that a full queue cannot have held them up.
    unhindered: Calls,
    is_device_idle: bool,
}

#[derive(Default)]
struct Calls {
    count: u64,
    time: Duration,
}

impl Calls {
    fn add(&mut self, time: Duration) {
        (self.count, self.time) = (self.count + 1, self.time + time);
    }
}

impl Stopwatch {
    pub fn start(has_gpu: bool) -> Self {
        Self {
            now: Instant::now(),
            spent: TimeSpent {
                has_gpu,
                ..TimeSpent::default()
            },
            steps: Calls::default(),
            unhindered: Calls::default(),
            is_device_idle: false,
        }
    }

    /// The end of the last lap.
    pub fn now(&self) -> Instant {
        self.now
    }

    /// The time since the last lap went to `activity`.
    pub fn lap(&mut self, activity: Activity) {
        let start = std::mem::replace(&mut self.now, Instant::now());
        let time = self.now - start;
        match activity {
            Activity::Loading => self.spent.data += time,
            Activity::Bookkeeping => self.spent.host += time,
            Activity::Validating => self.spent.validation += time,
            Activity::Waiting => {
                self.spent.device += time;
                self.is_device_idle = true;
            }
            Activity::Stepping => {
                self.steps.add(time);
                if std::mem::take(&mut self.is_device_idle) {
                    self.unhindered.add(time);
                }
            }
        }
    }

    pub fn spent(&self) -> TimeSpent {
        let (steps, unhindered) = (&self.steps, &self.unhindered);
        let queueing = match unhindered.count {
            _ if !self.spent.has_gpu => Duration::ZERO,
            0 => steps.time,
            count => (unhindered.time.mul_f64(steps.count as f64 / count as f64)).min(steps.time),
        };
        TimeSpent {
            host: self.spent.host + queueing,
            device: self.spent.device + (steps.time - queueing),
            ..self.spent
        }
    }
}
