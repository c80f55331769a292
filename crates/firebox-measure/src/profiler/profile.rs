//! What a profiler found, and what would help.

use std::path::Path;
use std::time::Duration;
use std::{fmt, fs, io};

use firebox_report::{Unit, printable_line};

use serde_json::{Value, json};

use crate::clock::nanos;

/// A part of a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Phase {
    /// Waiting for the next batch.
    Data,
    /// The forward pass and the loss.
    Forward,
    /// The backward pass.
    Backward,
    /// The update of the weights.
    Optimizer,
    /// Anything else, such as logging.
    Named(&'static str),
}

impl Phase {
    /// Its name in the table and the trace.
    pub fn name(self) -> &'static str {
        match self {
            Self::Data => "data",
            Self::Forward => "forward",
            Self::Backward => "backward",
            Self::Optimizer => "optimizer",
            Self::Named(name) => name,
        }
    }
}

/// The mean times of one phase in a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PhaseTime {
    /// The phase.
    pub phase: Phase,
    /// How long it takes as the loop runs, with any wait for earlier work on the device.
    pub in_loop: Duration,
    /// How long it takes when it starts on an idle device.
    pub host: Duration,
    /// How long the device then works on.
    pub device: Duration,
}

/// What a loop is bound by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BoundBy {
    /// Waiting for batches.
    Data,
    /// The loop's own thread. On a CPU backend that includes the arithmetic.
    Host,
    /// The work that the device was given.
    Device,
}

/// The result of a [`Profiler`](crate::Profiler). It displays as a table with advice.
#[derive(Clone, Debug)]
pub struct Profile {
    /// The steps after the warm-up.
    pub steps: u32,
    /// How many of them were probes, which give the host and device times.
    pub probes: u32,
    /// The mean time of a step that is no probe, with the work that it leaves on the device.
    pub step: Duration,
    /// The phases in the order of their first use, then `elsewhere` for the rest of a step.
    pub phases: Vec<PhaseTime>,
    pub(super) device_queues_work: bool,
    pub(super) trace: Trace,
}

impl Profile {
    /// What bounds the loop.
    pub fn bottleneck(&self) -> BoundBy {
        let data = self.phases.iter().find(|time| time.phase == Phase::Data);
        let data = data.map_or(Duration::ZERO, |time| time.in_loop);
        let host: Duration = self.work().map(|time| time.host).sum();
        let device: Duration = self.phases.iter().map(|time| time.device).sum();
        // Device time that hides behind the host's next step holds nothing up.
        let stalled = self.step.saturating_sub(data + host).min(device);
        if 4 * stalled > self.step && device > data {
            BoundBy::Device
        } else if data > host {
            BoundBy::Data
        } else {
            BoundBy::Host
        }
    }

    /// The part of Firebox that would help most, in a sentence.
    pub fn advice(&self) -> &'static str {
        let bottleneck = self.bottleneck();
        let longest = self.work().max_by_key(|time| match bottleneck {
            BoundBy::Device => time.device,
            _ => time.host,
        });
        match (bottleneck, longest.map(|time| time.phase)) {
            (BoundBy::Data, _) => {
                "Prefetch with firebox-loader, or keep what fits on the device as firebox-cache's resident data."
            }
            (_, Some(Phase::Optimizer)) => "Update with firebox-adam's fused Adam.",
            (_, Some(Phase::Named(_)) | None) => {
                "The longest part is the loop's own code, which no part of Firebox shortens."
            }
            (BoundBy::Host, _) if self.device_queues_work => {
                "Replay the forward and backward pass with firebox-train's Step."
            }
            _ => "If a part of the model is frozen, keep its outputs with firebox-cache.",
        }
    }

    /// Writes the timeline as a Chrome trace, which Perfetto opens.
    pub fn write_chrome_trace(&self, path: impl AsRef<Path>) -> io::Result<()> {
        fs::write(path, self.trace.to_json().to_string())
    }

    fn work(&self) -> impl Iterator<Item = &PhaseTime> {
        self.phases.iter().filter(|time| time.phase != Phase::Data)
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = |time| Unit::Nanoseconds.format(nanos(time));
        let mut line = |name: &str, [in_loop, host, device]: [String; 3]| {
            let name = printable_line(name).to_string();
            writeln!(f, "{name:<12} {in_loop:>10} {host:>10} {device:>10}")
        };
        line("phase", ["in loop", "host", "device"].map(String::from))?;
        for time in &self.phases {
            line(
                time.phase.name(),
                [time.in_loop, time.host, time.device].map(shown),
            )?;
        }
        let bound = match self.bottleneck() {
            BoundBy::Data => "data",
            BoundBy::Host => "the host",
            BoundBy::Device => "the device",
        };
        let (step, steps, probes) = (shown(self.step), self.steps, self.probes);
        writeln!(
            f,
            "A step takes {step} ({steps} steps, {probes} of them probed), bound by {bound}."
        )?;
        f.write_str(self.advice())
    }
}

/// About 5 MB in memory. A longer loop's trace shows its beginning.
const MOST_SLICES: usize = 100_000;

/// A timeline in Chrome's trace event format.
#[derive(Clone, Debug, Default)]
pub(super) struct Trace(Vec<(&'static str, Duration, Duration)>);

impl Trace {
    pub fn add(&mut self, name: &'static str, start: Duration, length: Duration) {
        if self.0.len() < MOST_SLICES {
            self.0.push((name, start, length));
        }
    }

    pub fn to_json(&self) -> Value {
        let micros = |time: &Duration| time.as_nanos() as f64 / 1e3;
        let events = self.0.iter().map(|(name, start, length)| {
            json!({"name": name, "ph": "X", "pid": 1, "tid": 1, "ts": micros(start), "dur": micros(length)})
        });
        json!({"traceEvents": Value::from_iter(events)})
    }
}
