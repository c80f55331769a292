//! How subjects are measured, and in which order.

use std::rc::Rc;
use std::time::Duration;

use firebox_stats::MIN_SAMPLES_FOR_INTERVAL;

use crate::clock::{Clock, SystemClock};
use crate::comparison::Comparison;
use crate::error::{Error, Failure};
use crate::sampler::{Sampler, Turn, Warmup};
use crate::span::Purpose;
use crate::subject::Subject;
use crate::sweep::{Sweep, SweepPoint};
use crate::timing::Timing;

const DEFAULT_SAMPLES: usize = 100;
const DEFAULT_SAMPLES_IN_A_BUDGET: usize = 10_000;
/// Room for the samples is reserved at the start. Longer streams belong in a `Recorder`.
const MAX_SAMPLES: usize = 10_000_000;

/// How far a measurement has come. Each subject's warm-up and each of its turns is a step.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress<'a> {
    /// The subject that took the last step.
    pub subject: &'a str,
    /// The steps taken, or left out because a subject failed or the budget is spent.
    pub done: usize,
    /// The steps planned.
    pub total: usize,
}

type ProgressHook<'a> = dyn Fn(Progress<'_>) + 'a;

/// Measures subjects. By default each gets 10 calls to warm up, then 100 samples in 20 rounds.
#[derive(Clone)]
pub struct Bench<'a> {
    warmup: Warmup,
    samples: Option<usize>,
    time_budget: Option<Duration>,
    rounds: usize,
    memory: bool,
    cpu_use: bool,
    progress: Rc<ProgressHook<'a>>,
    clock: Rc<dyn Clock + 'a>,
}

impl Default for Bench<'_> {
    fn default() -> Self {
        Self {
            warmup: Warmup::Calls(10),
            samples: None,
            time_budget: None,
            rounds: 20,
            memory: false,
            cpu_use: false,
            progress: Rc::new(|_| {}),
            clock: Rc::new(SystemClock::default()),
        }
    }
}

impl<'a> Bench<'a> {
    /// Starts from the default settings.
    pub fn builder() -> BenchBuilder<'a> {
        BenchBuilder(Self::default())
    }

    /// Measures one subject.
    pub fn run(&self, subject: Subject<'_>) -> Result<Timing, Failure> {
        let mut samplers = [Sampler::new(subject, &*self.clock)];
        self.alternate(&mut samplers);
        let [sampler] = samplers;
        sampler.finish().result
    }

    /// Measures the subjects in rounds, in each of which every subject has a turn. One that
    /// returns an error or panics has failed, and the others go on.
    pub fn compare<'s>(&self, subjects: impl IntoIterator<Item = Subject<'s>>) -> Comparison {
        let mut samplers: Vec<Sampler<'_, 's>> = Vec::new();
        for subject in subjects {
            let taken = samplers
                .iter()
                .any(|earlier| earlier.name() == subject.name);
            let mut sampler = Sampler::new(subject, &*self.clock);
            if taken {
                sampler.fail(Failure::new("an earlier subject has the same name"));
            }
            samplers.push(sampler);
        }
        self.alternate(&mut samplers);
        Comparison::new(samplers.into_iter().map(Sampler::finish).collect())
    }

    /// Measures the subject that `subject` makes for each batch size. A size that fails, even while
    /// its subject is being made, does not stop the sweep.
    ///
    /// The sizes run one after another, in the order given, so that only one holds memory.
    pub fn sweep<'s>(
        &self,
        batch_sizes: impl IntoIterator<Item = usize>,
        mut subject: impl FnMut(usize) -> Subject<'s>,
    ) -> Sweep {
        let mut backend = None;
        let points = batch_sizes.into_iter().map(|batch_size| {
            let result = Failure::catch(|| {
                if batch_size == 0 {
                    return Err(Failure::new("the batch size is 0, expected at least 1"));
                }
                let subject = subject(batch_size);
                backend = subject.device.backend();
                self.run(subject)
            });
            SweepPoint { batch_size, result }
        });
        Sweep::new(points.collect(), backend)
    }

    fn alternate(&self, samplers: &mut [Sampler<'_, '_>]) {
        let samples = self.sample_count();
        let rounds = self.rounds.min(samples);
        let count = samplers.len();
        let total = count * (rounds + 1);
        let report = |subject: &str, done| {
            (self.progress)(Progress {
                subject,
                done,
                total,
            })
        };

        for (index, sampler) in samplers.iter_mut().enumerate() {
            sampler.warm_up(self.warmup, samples, rounds);
            report(sampler.name(), index + 1);
        }
        for round in 0..rounds {
            let turn = Turn {
                samples: samples / rounds + usize::from(round < samples % rounds),
                time_limit: self.time_budget.map(|budget| budget / rounds as u32),
                purpose: if self.cpu_use {
                    Purpose::SampleWithCpu
                } else {
                    Purpose::Sample
                },
            };
            // Who goes first rotates, so that no subject always inherits the same one's caches.
            for place in 0..count {
                let sampler = &mut samplers[(round + place) % count];
                sampler.take_turn(turn);
                report(sampler.name(), (round + 1) * count + place + 1);
            }
            let over_budget = |sampler: &&Sampler| {
                self.time_budget
                    .is_some_and(|budget| sampler.has_spent(budget))
            };
            if (MIN_SAMPLES_FOR_INTERVAL..rounds).contains(&(round + 1))
                && let Some(sampler) = samplers.iter().find(over_budget)
            {
                report(sampler.name(), total);
                break;
            }
        }
        if self.memory {
            samplers.iter_mut().for_each(Sampler::read_memory);
        }
    }

    fn sample_count(&self) -> usize {
        self.samples.unwrap_or(match self.time_budget {
            Some(_) => DEFAULT_SAMPLES_IN_A_BUDGET,
            None => DEFAULT_SAMPLES,
        })
    }
}

/// The settings of a [`Bench`].
#[derive(Clone)]
#[must_use]
pub struct BenchBuilder<'a>(Bench<'a>);

impl<'a> BenchBuilder<'a> {
    /// Warms each subject up with this many calls, the first included. With 0, every call is a sample.
    pub fn warmup(mut self, calls: usize) -> Self {
        self.0.warmup = Warmup::Calls(calls);
        self
    }

    /// Warms each subject up until its time is steady, or `limit` has passed since its first call.
    ///
    /// Steady means that the medians of three successive windows, each at least 100 ms long, are
    /// within 10% of each other. [`Timing::steady`] says whether that happened.
    pub fn warmup_until_steady(mut self, limit: Duration) -> Self {
        self.0.warmup = Warmup::UntilSteady(limit);
        self
    }

    /// Takes this many samples of each subject: by default 100, or up to 10,000 in a time budget.
    pub fn samples(mut self, count: usize) -> Self {
        self.0.samples = Some(count);
        self
    }

    /// Stops sampling once a subject has used this much time, its set-up and checks included.
    ///
    /// The budget never cuts a measurement below the eight rounds that an interval needs.
    pub fn time_budget(mut self, budget: Duration) -> Self {
        self.0.time_budget = Some(budget);
        self
    }

    /// Spreads the samples over this many rounds. With as many rounds as samples, subjects
    /// alternate call by call.
    pub fn rounds(mut self, count: usize) -> Self {
        self.0.rounds = count;
        self
    }

    /// Reads each subject's memory in one more call, which is not a sample. Off by default.
    pub fn memory(mut self, read: bool) -> Self {
        self.0.memory = read;
        self
    }

    /// Reads the process's CPU time around each span, at two system calls a sample. Off by default.
    pub fn cpu_use(mut self, read: bool) -> Self {
        self.0.cpu_use = read;
        self
    }

    /// Calls `hook` after each step, outside every span.
    pub fn progress(mut self, hook: impl Fn(Progress<'_>) + 'a) -> Self {
        self.0.progress = Rc::new(hook);
        self
    }

    /// Reads the time from `clock` instead of the system's.
    pub fn clock(mut self, clock: impl Clock + 'a) -> Self {
        self.0.clock = Rc::new(clock);
        self
    }

    /// Checks the settings.
    pub fn build(self) -> Result<Bench<'a>, Error> {
        let bench = self.0;
        for (setting, count) in [("samples", bench.sample_count()), ("rounds", bench.rounds)] {
            if !(1..=MAX_SAMPLES).contains(&count) {
                let (found, expected) = (count.to_string(), format!("1 to {MAX_SAMPLES}"));
                return Err(Error::Setting {
                    setting,
                    found,
                    expected,
                });
            }
        }
        if bench.time_budget == Some(Duration::ZERO) {
            let (found, expected) = ("zero".into(), "some time".into());
            return Err(Error::Setting {
                setting: "time_budget",
                found,
                expected,
            });
        }
        Ok(bench)
    }
}
