//! How subjects are measured, and in which order.

use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use firebox_stats::{MIN_SAMPLES_FOR_INTERVAL, paired_ratio};

use crate::clock::{Clock, SystemClock, since};
use crate::error::{Error, Failure};
use crate::sampler::{Sampler, Turn, Warmup};
use crate::span::Purpose;
use crate::subject::Subject;
use crate::sweep::{Sweep, SweepPoint};
use crate::timing::Timing;
use crate::timings::{Difference, Timings};

const DEFAULT_SAMPLES: usize = 100;
const DEFAULT_SAMPLES_IN_A_BUDGET: usize = 10_000;
/// Room for the samples is reserved at the start. Longer streams belong in a `Recorder`.
const MAX_SAMPLES: usize = 10_000_000;
/// Two copies of the same code differ steadily by about 0.5%, for where they lie in memory.
const DEFAULT_LEAST_DIFFERENCE: f64 = 2.0;
const DEFAULT_PATIENCE: Duration = Duration::from_secs(3);
/// However patient, a comparison takes at most this many times the rounds that it planned.
const MAX_PASSES: usize = 32;
/// Each look of `compare_until` widens the intervals, so they are few and far apart.
const LOOKS: usize = 4;
const GROWTH_BETWEEN_LOOKS: usize = 3;

/// How far a measurement has come. Each subject's warm-up and each of its turns is a step.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct BenchProgress<'a> {
    /// The subject that took the last step.
    pub subject: &'a str,
    /// The steps taken, or left out because a subject failed or the budget is spent.
    pub done: usize,
    /// The steps planned. They grow while a comparison cannot tell.
    pub total: usize,
}

type ProgressHook<'a> = dyn Fn(BenchProgress<'_>) + 'a;

/// Measures subjects. By default each gets 10 calls to warm up, then 100 samples in 20 rounds,
/// and [more](BenchBuilder::patience) while a comparison cannot tell.
#[derive(Clone)]
pub struct Bench<'a> {
    warmup: Warmup,
    samples: Option<usize>,
    time_budget: Option<Duration>,
    rounds: usize,
    least_difference: f64,
    patience: Option<Duration>,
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
            least_difference: DEFAULT_LEAST_DIFFERENCE,
            patience: None,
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
        self.take_planned_rounds(&mut samplers);
        self.read_memory(&mut samplers);
        samplers[0].result().result
    }

    /// Measures the subjects in rounds, in each of which every subject has a turn. One that
    /// returns an error or panics has failed, and the others go on.
    pub fn compare<'s>(&self, subjects: impl IntoIterator<Item = Subject<'s>>) -> Timings {
        let mut samplers = self.samplers(subjects);
        let taken = self.take_planned_rounds(&mut samplers);
        self.go_on_while_unclear(&mut samplers, taken);
        self.read_memory(&mut samplers);
        self.timings(&samplers, 1)
    }

    /// As [`Bench::compare`], for a question of your own, such as whether a ratio clears a goal.
    ///
    /// While `is_answered` says no and the [patience](BenchBuilder::patience) lasts, the rounds
    /// are tripled, up to three times. The intervals of the ratios are widened to allow for those
    /// four looks, and need ten rounds. Without patience there is one look, and no widening.
    pub fn compare_until<'s>(
        &self,
        subjects: impl IntoIterator<Item = Subject<'s>>,
        is_answered: impl Fn(&Timings) -> bool,
    ) -> Timings {
        let mut samplers = self.samplers(subjects);
        let mut taken = self.take_planned_rounds(&mut samplers);
        let is_patient = self.start_waiting();
        let looks = if is_patient() { LOOKS } else { 1 };
        for _ in 1..looks {
            if !is_patient() || is_answered(&self.timings(&samplers, looks)) {
                break;
            }
            let planned = taken * GROWTH_BETWEEN_LOOKS;
            taken = self.take_more_rounds(&mut samplers, taken..planned, &is_patient);
        }
        self.read_memory(&mut samplers);
        self.timings(&samplers, looks)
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

    fn samplers<'s>(
        &self,
        subjects: impl IntoIterator<Item = Subject<'s>>,
    ) -> Vec<Sampler<'_, 's>> {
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
        samplers
    }

    fn timings(&self, samplers: &[Sampler<'_, '_>], looks: usize) -> Timings {
        let results = samplers.iter().map(Sampler::result).collect();
        Timings::new(results, self.least_difference, looks)
    }

    /// Warms up first. Returns the number of rounds, which a spent budget cuts short.
    fn take_planned_rounds(&self, samplers: &mut [Sampler<'_, '_>]) -> usize {
        let (samples, rounds) = (self.sample_count(), self.round_count());
        let count = samplers.len();
        for (index, sampler) in samplers.iter_mut().enumerate() {
            sampler.reserve(samples, rounds);
            sampler.warm_up(self.warmup);
            self.report(sampler, index + 1, count * (rounds + 1));
        }
        let over_budget = |sampler: &&Sampler| {
            self.time_budget
                .is_some_and(|budget| sampler.has_spent(budget))
        };
        let mut taken = 0;
        while taken < rounds {
            self.take_round(samplers, taken, rounds);
            taken += 1;
            if (MIN_SAMPLES_FOR_INTERVAL..rounds).contains(&taken)
                && let Some(sampler) = samplers.iter().find(over_budget)
            {
                self.report(sampler, count * (rounds + 1), count * (rounds + 1));
                break;
            }
        }
        taken
    }

    fn read_memory(&self, samplers: &mut [Sampler<'_, '_>]) {
        if self.memory {
            samplers.iter_mut().for_each(Sampler::read_memory);
        }
    }

    /// Returns whether the patience, counted from now, still lasts.
    fn start_waiting(&self) -> impl Fn() -> bool {
        let patience = match (self.patience, self.samples, self.time_budget) {
            (None, None, None) => DEFAULT_PATIENCE,
            (patience, ..) => patience.unwrap_or_default(),
        };
        let start = self.clock.now();
        move || since(&*self.clock, start) < patience
    }

    /// Repeats the planned rounds, and looks at the subjects between two passes.
    fn go_on_while_unclear(&self, samplers: &mut [Sampler<'_, '_>], mut taken: usize) {
        let is_patient = self.start_waiting();
        for _ in 1..MAX_PASSES.min(MAX_SAMPLES / self.sample_count()) {
            if !is_patient() || !self.is_unclear(samplers) {
                break;
            }
            let planned = taken + self.round_count();
            taken = self.take_more_rounds(samplers, taken..planned, &is_patient);
        }
    }

    /// Takes as many of `rounds` as the patience allows, and returns how many there are then.
    fn take_more_rounds(
        &self,
        samplers: &mut [Sampler<'_, '_>],
        rounds: Range<usize>,
        is_patient: &dyn Fn() -> bool,
    ) -> usize {
        for round in rounds.clone() {
            if let Some(sampler) = samplers.first().filter(|_| !is_patient()) {
                let total = samplers.len() * (rounds.end + 1);
                self.report(sampler, total, total);
                return round;
            }
            let samples = self.sample_count().div_ceil(self.round_count());
            samplers.iter_mut().for_each(|s| s.reserve(samples, 1));
            self.take_round(samplers, round, rounds.end);
        }
        rounds.end
    }

    fn is_unclear(&self, samplers: &[Sampler<'_, '_>]) -> bool {
        let rounds: Vec<Vec<f64>> = samplers.iter().filter_map(Sampler::rounds).collect();
        rounds.iter().enumerate().any(|(index, one)| {
            let ratios = rounds[..index]
                .iter()
                .flat_map(|other| paired_ratio(one, other));
            let mut differences = ratios.map(|ratio| Difference::of(ratio, self.least_difference));
            differences.any(|difference| difference == Difference::Unclear)
        })
    }

    fn take_round(&self, samplers: &mut [Sampler<'_, '_>], round: usize, planned: usize) {
        let (samples, rounds) = (self.sample_count(), self.round_count());
        let turn = Turn {
            samples: samples / rounds + usize::from(round % rounds < samples % rounds),
            time_limit: self.time_budget.map(|budget| budget / rounds as u32),
            purpose: if self.cpu_use {
                Purpose::SampleWithCpu
            } else {
                Purpose::Sample
            },
        };
        let count = samplers.len();
        for place in 0..count {
            let sampler = &mut samplers[whose_turn(round, place, count)];
            sampler.take_turn(turn);
            self.report(
                sampler,
                (round + 1) * count + place + 1,
                (planned + 1) * count,
            );
        }
    }

    fn report(&self, sampler: &Sampler<'_, '_>, done: usize, total: usize) {
        (self.progress)(BenchProgress {
            subject: sampler.name(),
            done,
            total,
        })
    }

    fn round_count(&self) -> usize {
        self.rounds.min(self.sample_count())
    }

    fn sample_count(&self) -> usize {
        self.samples.unwrap_or(match self.time_budget {
            Some(_) => DEFAULT_SAMPLES_IN_A_BUDGET,
            None => DEFAULT_SAMPLES,
        })
    }
}

/// The order of a Williams design: over the rounds, each subject is in each place equally often,
/// and follows each of the others equally often. A subject inherits caches and threads that still
/// spin from the one before it, and under a plain rotation that would always be the same one.
fn whose_turn(round: usize, place: usize, count: usize) -> usize {
    // The offsets run 0, 1, -1, 2, -2. An odd number of subjects needs their mirror image too.
    let is_mirrored = count % 2 == 1 && round % 2 == 1;
    let distance = place.div_ceil(2);
    if (place % 2 == 1) != is_mirrored {
        (round + distance) % count
    } else {
        (round + count - distance) % count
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

    /// Sets the difference, in percent, under which two subjects count as the
    /// [same](Timings::difference). The default is 2.
    pub fn least_difference(mut self, percent: f64) -> Self {
        self.0.least_difference = percent;
        self
    }

    /// Lets a comparison go on for this long after its planned rounds, while the
    /// [difference](Timings::difference) of any two subjects is unclear, or the question of
    /// [`Bench::compare_until`] is open.
    ///
    /// The default is 3 s, or none if the samples or a time budget are set.
    pub fn patience(mut self, time: Duration) -> Self {
        self.0.patience = Some(time);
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
    pub fn progress(mut self, hook: impl Fn(BenchProgress<'_>) + 'a) -> Self {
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
        if !(0.0..f64::INFINITY).contains(&bench.least_difference) {
            return Err(Error::Setting {
                setting: "least_difference",
                found: bench.least_difference.to_string(),
                expected: "a percentage of 0 or more".into(),
            });
        }
        Ok(bench)
    }
}
