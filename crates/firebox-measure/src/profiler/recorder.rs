//! Timing the phases of a running loop.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::mem::take;
use std::time::Duration;

use super::profile::{Phase, PhaseTime, Profile, Trace};
use crate::clock::{Clock, SystemClock, since};
use crate::device::Syncable;
use crate::error::Error;

/// These steps compile, tune and record, so they show in the trace alone.
const WARMUP: u32 = 5;
/// So many probes come at once, in every other step, so that a short loop has some.
const EARLY_PROBES: u32 = 3;
/// Between later probes the loop runs this many times as long as the last one waited.
const RUN_PER_WAIT: u32 = 100;
/// After that, one step in so many is drawn.
const STEPS_PER_DRAW: u64 = 8;
const ELSEWHERE: Phase = Phase::Named("elsewhere");

/// Finds where the steps of a loop spend their time.
///
/// Most steps only read the clock. Now and then one is a probe, which waits for the device after
/// each phase and so tells host time from device time.
///
/// ```
/// use firebox_measure::{Host, Phase, Profiler};
///
/// let mut profiler = Profiler::new(Host);
/// for step in 0..20 {
///     let batch = profiler.phase(Phase::Data, || vec![step; 1000]);
///     profiler.phase(Phase::Forward, || batch.iter().sum::<u64>());
///     profiler.end_step()?;
/// }
/// println!("{}", profiler.finish()?);
/// # Ok::<(), firebox_measure::Error>(())
/// ```
pub struct Profiler<D, C = SystemClock> {
    device: D,
    clock: C,
    /// The time of each phase, summed over the steps.
    sums: Vec<PhaseTime>,
    steps: u32,
    probes: u32,
    step_began: Duration,
    /// What the phases of this step and their waits have taken.
    in_phases: Duration,
    /// The time of the steps that were no probes, and of the work they left on the device.
    free_running: Duration,
    probe: Option<Probe>,
    next_probe: Duration,
    failure: Option<Error>,
    trace: Trace,
}

#[derive(Clone, Copy)]
struct Probe {
    empty_sync: Duration,
    waited: Duration,
}

impl<D: Syncable> Profiler<D> {
    /// Starts the first step.
    pub fn new(device: D) -> Self {
        Self::with_clock(device, SystemClock::default())
    }
}

impl<D: Syncable, C: Clock> Profiler<D, C> {
    /// Reads the time from `clock` instead of the system's.
    pub fn with_clock(device: D, clock: C) -> Self {
        Self {
            step_began: clock.now(),
            device,
            clock,
            sums: Vec::new(),
            steps: 0,
            probes: 0,
            in_phases: Duration::ZERO,
            free_running: Duration::ZERO,
            probe: None,
            next_probe: Duration::ZERO,
            failure: None,
            trace: Trace::default(),
        }
    }

    /// Runs `work` as a phase of this step. A phase that comes twice in a step adds up.
    pub fn phase<T>(&mut self, phase: Phase, work: impl FnOnce() -> T) -> T {
        let start = self.clock.now();
        let output = work();
        let host = since(&self.clock, start);
        self.trace.add(phase.name(), start, host);
        self.count(phase, host);
        self.in_phases += since(&self.clock, start);
        output
    }

    /// Ends this step and starts the next. It gives any error that a wait for the device met.
    pub fn end_step(&mut self) -> Result<(), Error> {
        let unnamed = since(&self.clock, self.step_began).saturating_sub(take(&mut self.in_phases));
        self.count(ELSEWHERE, unnamed);
        let length = since(&self.clock, self.step_began);
        let name = if self.probe.is_some() {
            "probe"
        } else {
            "step"
        };
        self.trace.add(name, self.step_began, length);
        self.steps = self.steps.saturating_add(1);

        if let Some(probe) = self.probe.take() {
            self.probes += 1;
            self.next_probe = self.clock.now() + RUN_PER_WAIT * probe.waited;
        } else if self.steps == WARMUP {
            self.wait();
            self.sums.clear();
        } else if self.steps > WARMUP {
            self.free_running += length;
            if self.is_probe_due() {
                let owed = self.wait();
                let empty_sync = self.wait();
                self.free_running += owed.saturating_sub(empty_sync);
                let waited = 2 * empty_sync;
                self.probe = Some(Probe { empty_sync, waited });
            }
        }
        self.step_began = self.clock.now();
        self.failure.take().map_or(Ok(()), Err)
    }

    /// Waits for the device, and sums up. It needs seven steps, of which five warm up.
    pub fn finish(mut self) -> Result<Profile, Error> {
        let owed = self.wait();
        self.failure.take().map_or(Ok(()), Err)?;
        if self.probes == 0 {
            let (found, needed) = (self.steps, WARMUP + 2);
            return Err(Error::TooFewSteps { found, needed });
        }
        let steps = self.steps - WARMUP;
        let free = steps - self.probes;
        self.sums.sort_by_key(|sum| sum.phase == ELSEWHERE);
        let phases = self.sums.iter().map(|sum| PhaseTime {
            phase: sum.phase,
            in_loop: sum.in_loop / free,
            host: sum.host / self.probes,
            device: sum.device / self.probes,
        });
        Ok(Profile {
            steps,
            probes: self.probes,
            step: (self.free_running + owed) / free,
            phases: phases.collect(),
            device_queues_work: self.device.pool().is_some(),
            trace: self.trace,
        })
    }

    /// Probes at a fixed period would always hit, or always miss, work that comes every few steps.
    fn is_probe_due(&self) -> bool {
        let draw = BuildHasherDefault::<DefaultHasher>::default().hash_one(self.steps);
        self.probes < EARLY_PROBES
            || (self.clock.now() >= self.next_probe && draw.is_multiple_of(STEPS_PER_DRAW))
    }

    fn count(&mut self, phase: Phase, host: Duration) {
        let known = self.sums.iter().position(|sum| sum.phase == phase);
        let index = known.unwrap_or_else(|| {
            let [in_loop, host, device] = [Duration::ZERO; 3];
            self.sums.push(PhaseTime {
                phase,
                in_loop,
                host,
                device,
            });
            self.sums.len() - 1
        });
        let Some(probe) = self.probe else {
            self.sums[index].in_loop += host;
            return;
        };
        let wait = self.wait();
        self.sums[index].host += host;
        self.sums[index].device += wait.saturating_sub(probe.empty_sync);
        let waited = probe.waited + wait;
        self.probe = Some(Probe { waited, ..probe });
    }

    fn wait(&mut self) -> Duration {
        let start = self.clock.now();
        if let Err(error) = self.device.sync() {
            self.failure.get_or_insert(Error::Device(error));
        }
        let length = since(&self.clock, start);
        self.trace.add("waiting for the device", start, length);
        length
    }
}
