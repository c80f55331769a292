//! The timed part of one call.

use std::hint::black_box;
use std::time::Duration;

use crate::clock::{Clock, SystemClock, since};
use crate::device::Syncable;
use crate::error::{Error, Failure};
use crate::resources::{CpuMeter, CpuTime, HeapWatch, Memory, ResidentPages};

/// Times `work` once, from an idle device to an idle device, and hands back its output.
pub fn time<T>(device: impl Syncable, work: impl FnOnce() -> T) -> Result<(T, Duration), Error> {
    let clock = SystemClock::default();
    let mut span = Span::new(&device, &clock, 0, Purpose::Sample);
    let output = span.time(work)?;
    Ok((output, span.reading.elapsed))
}

/// Why a subject is being called, which decides what is read besides the clock.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Warmup,
    Sample,
    SampleWithCpu,
    Memory,
}

/// What the spans of one call add up to.
#[derive(Debug, Default)]
pub(crate) struct Reading {
    pub elapsed: Duration,
    /// Absent when the subject only reported a time of its own.
    pub enqueue: Option<Duration>,
    pub cpu: CpuTime,
    pub memory: Option<Memory>,
}

/// The stopwatch that a [staged](crate::Subject::staged) subject gets for each call.
pub struct Span<'a> {
    device: &'a dyn Syncable,
    clock: &'a dyn Clock,
    call: usize,
    purpose: Purpose,
    reading: Reading,
    used: bool,
    /// Kept here too, so that a subject that drops the error still fails.
    failure: Option<Failure>,
}

impl<'a> Span<'a> {
    pub(crate) fn new(
        device: &'a dyn Syncable,
        clock: &'a dyn Clock,
        call: usize,
        purpose: Purpose,
    ) -> Self {
        Self {
            device,
            clock,
            call,
            purpose,
            reading: Reading::default(),
            used: false,
            failure: None,
        }
    }

    /// Waits for the device, starts the clock, runs `work`, waits again, and stops the clock.
    ///
    /// The output comes back alive, so that a lazy device cannot skip the work, and so that it is
    /// dropped outside the span. Several spans in one call add up.
    pub fn time<T>(&mut self, work: impl FnOnce() -> T) -> Result<T, Error> {
        self.sync()?;
        let watch = (self.purpose == Purpose::Memory).then(HeapWatch::start);
        let meter = (self.purpose == Purpose::SampleWithCpu).then(CpuMeter::start);

        let start = self.clock.now();
        let output = black_box(black_box(work)());
        let enqueue = since(self.clock, start);
        self.sync()?;
        let elapsed = since(self.clock, start);

        if let Some(meter) = meter {
            self.reading.cpu += meter.read();
        }
        if let Some(watch) = watch {
            self.read_memory(watch.ok());
        }
        *self.reading.enqueue.get_or_insert_default() += enqueue;
        self.record(elapsed);
        Ok(output)
    }

    /// Counts a time that the subject measured itself, as a peer in another process does.
    pub fn record(&mut self, elapsed: Duration) {
        self.reading.elapsed = self.reading.elapsed.saturating_add(elapsed);
        self.used = true;
    }

    /// How many calls of this subject came before this one, those of the warm-up included.
    pub fn call(&self) -> usize {
        self.call
    }

    /// Whether this call belongs to the warm-up.
    pub fn is_warmup(&self) -> bool {
        self.purpose == Purpose::Warmup
    }

    pub(crate) fn finish(self) -> Result<Reading, Failure> {
        match self.failure {
            Some(failure) => Err(failure),
            None if self.used => Ok(self.reading),
            None => Err(Failure::new(
                "nothing was timed: call `Span::time` or `Span::record`",
            )),
        }
    }

    fn sync(&mut self) -> Result<(), Error> {
        let result = self.device.sync().map_err(Error::Device);
        result.inspect_err(|error| self.failure = Some(Failure::from_error(error)))
    }

    /// Of several spans in one call, the one with the highest peak speaks for the call.
    fn read_memory(&mut self, watch: Option<HeapWatch>) {
        let heap = watch.map(|watch| watch.read());
        let earlier = self.reading.memory.and_then(|memory| memory.heap);
        if heap.map(|heap| heap.peak) >= earlier.map(|heap| heap.peak) {
            self.reading.memory = Some(Memory {
                heap,
                resident: ResidentPages::read(),
                pool: self.device.pool(),
            });
        }
    }
}
