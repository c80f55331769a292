//! One subject on its way through warm-up and rounds.

use std::time::Duration;

use firebox_stats::Summary;

use crate::clock::{Clock, median_duration, nanos, since};
use crate::error::{Error, Failure};
use crate::resources::{CpuTime, Memory};
use crate::span::{Purpose, Reading, Span};
use crate::subject::Subject;
use crate::timing::Timing;
use crate::timings::SubjectResult;

/// Three windows span 300 ms, so a slow start that is shorter cannot pass for the steady state.
const STEADY_WINDOW: Duration = Duration::from_millis(100);
const STEADY_WINDOWS: usize = 3;
const STEADY_SPREAD: f64 = 1.1;
/// Ends a window whose calls the clock does not see.
const MAX_CALLS_IN_A_WINDOW: usize = 1_000_000;
const EMPTY_SYNCS: usize = 5;

#[derive(Debug, Clone, Copy)]
pub(crate) enum Warmup {
    Calls(usize),
    UntilSteady(Duration),
}

/// A subject's share of one round: this many samples, or as many as fit, and at least one.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Turn {
    pub samples: usize,
    pub time_limit: Option<Duration>,
    pub purpose: Purpose,
}

#[derive(Default)]
struct Log {
    calls: usize,
    first_call: Duration,
    warmup_calls: usize,
    warmup_time: Duration,
    steady: Option<bool>,
    empty_sync: Duration,
    samples: Vec<f64>,
    enqueues: Vec<f64>,
    round_lengths: Vec<usize>,
    spent: Duration,
    cpu: CpuTime,
    memory: Option<Memory>,
}

pub(crate) struct Sampler<'c, 's> {
    subject: Subject<'s>,
    clock: &'c dyn Clock,
    log: Log,
    failure: Option<Failure>,
}

impl<'c, 's> Sampler<'c, 's> {
    pub fn new(subject: Subject<'s>, clock: &'c dyn Clock) -> Self {
        Self {
            subject,
            clock,
            log: Log::default(),
            failure: None,
        }
    }

    pub fn name(&self) -> &str {
        &self.subject.name
    }

    pub fn fail(&mut self, failure: Failure) {
        self.failure = Some(failure);
    }

    pub fn has_spent(&self, budget: Duration) -> bool {
        self.failure.is_none() && self.log.spent >= budget
    }

    /// The median of each round so far, unless the subject has failed.
    pub fn rounds(&self) -> Option<Vec<f64>> {
        let rounds = self.log.round_medians().ok();
        rounds.filter(|_| self.failure.is_none())
    }

    /// Reserves the room that keeps so many more samples and rounds from allocating.
    pub fn reserve(&mut self, samples: usize, rounds: usize) {
        self.log.samples.reserve(samples);
        self.log.enqueues.reserve(samples);
        self.log.round_lengths.reserve(rounds);
    }

    pub fn warm_up(&mut self, warmup: Warmup) {
        self.attempt(|this| {
            match warmup {
                Warmup::Calls(calls) => {
                    (0..calls).try_for_each(|_| this.warmup_call().map(drop))?
                }
                Warmup::UntilSteady(limit) => {
                    this.log.steady = Some(this.wait_until_steady(limit)?)
                }
            }
            this.log.empty_sync = this.time_empty_sync()?;
            Ok(())
        });
    }

    pub fn take_turn(&mut self, turn: Turn) {
        self.attempt(|this| {
            let (start, before) = (this.clock.now(), this.log.samples.len());
            for _ in 0..turn.samples {
                let reading = this.call(turn.purpose)?;
                this.log.samples.push(nanos(reading.elapsed));
                this.log.enqueues.extend(reading.enqueue.map(nanos));
                this.log.cpu += reading.cpu;
                if turn
                    .time_limit
                    .is_some_and(|limit| since(this.clock, start) >= limit)
                {
                    break;
                }
            }
            this.log.round_lengths.push(this.log.samples.len() - before);
            this.log.spent += since(this.clock, start);
            Ok(())
        });
    }

    pub fn read_memory(&mut self) {
        self.attempt(|this| {
            this.log.memory = this.call(Purpose::Memory)?.memory;
            Ok(())
        });
    }

    /// What has been measured so far.
    pub fn result(&self) -> SubjectResult {
        let backend = Failure::catch(|| Ok(self.subject.device.backend())).unwrap_or_default();
        let result = match &self.failure {
            Some(failure) => Err(failure.clone()),
            None => self.log.timing(&self.subject).map_err(Failure::from),
        };
        SubjectResult {
            name: self.subject.name.clone(),
            backend,
            result,
        }
    }

    /// Runs a step of a subject that has not failed yet, and leaves its device idle: queued work,
    /// and its errors, must not fall to the next subject.
    fn attempt(&mut self, step: impl FnOnce(&mut Self) -> Result<(), Failure>) {
        if self.failure.is_none() {
            let stepped = Failure::catch(|| step(self));
            let synced = Failure::catch(|| self.sync());
            self.failure = stepped.and(synced).err();
        }
    }

    fn call(&mut self, purpose: Purpose) -> Result<Reading, Failure> {
        let mut span = Span::new(&*self.subject.device, self.clock, self.log.calls, purpose);
        (self.subject.call)(&mut span).map_err(|error| Failure::from_error(&*error))?;
        let reading = span.finish()?;
        if self.log.calls == 0 {
            self.log.first_call = reading.elapsed;
        }
        self.log.calls += 1;
        Ok(reading)
    }

    fn warmup_call(&mut self) -> Result<f64, Failure> {
        let elapsed = self.call(Purpose::Warmup)?.elapsed;
        self.log.warmup_calls += 1;
        self.log.warmup_time = self.log.warmup_time.saturating_add(elapsed);
        Ok(nanos(elapsed))
    }

    fn wait_until_steady(&mut self, limit: Duration) -> Result<bool, Failure> {
        // The first call may compile for longer than any sensible limit.
        self.warmup_call()?;
        let start = self.clock.now();
        let (mut window, mut medians) = (Vec::new(), Vec::new());
        let mut window_start = start;
        while since(self.clock, start) < limit {
            window.push(self.warmup_call()?);
            if since(self.clock, window_start) < STEADY_WINDOW
                && window.len() < MAX_CALLS_IN_A_WINDOW
            {
                continue;
            }
            medians.push(firebox_stats::median(&window).map_err(Error::from)?);
            if let Some(last) = medians.last_chunk::<STEADY_WINDOWS>()
                && last
                    .iter()
                    .all(|a| last.iter().all(|b| *a <= b * STEADY_SPREAD))
            {
                return Ok(true);
            }
            window.clear();
            window_start = self.clock.now();
        }
        Ok(false)
    }

    fn time_empty_sync(&self) -> Result<Duration, Failure> {
        self.sync()?;
        let mut times = [0.0; EMPTY_SYNCS];
        for time in &mut times {
            let start = self.clock.now();
            self.sync()?;
            *time = nanos(since(self.clock, start));
        }
        Ok(median_duration(&times).unwrap_or_default())
    }

    fn sync(&self) -> Result<(), Failure> {
        Ok(self.subject.device.sync().map_err(Error::Device)?)
    }
}

impl Log {
    fn round_medians(&self) -> firebox_stats::Result<Vec<f64>> {
        let mut start = 0;
        let rounds = self.round_lengths.iter().map(|length| {
            start += length;
            firebox_stats::median(&self.samples[start - length..start])
        });
        rounds.collect()
    }

    fn timing(&self, subject: &Subject<'_>) -> Result<Timing, Error> {
        Ok(Timing {
            rounds: self.round_medians()?,
            summary: Summary::of(&self.samples)?,
            samples: self.samples.clone(),
            first_call: self.first_call,
            enqueue: median_duration(&self.enqueues),
            empty_sync: self.empty_sync,
            warmup_calls: self.warmup_calls,
            warmup_time: self.warmup_time,
            steady: self.steady,
            cpu_use: self.cpu.busy_cores(),
            memory: self.memory,
            parameters: subject.parameters,
        })
    }
}
