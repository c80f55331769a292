//! How close one worker comes to hiding all of the loading, or all of the step.

use std::time::Duration;

use anyhow::Result;
use burn::tensor::Device;
use firebox_loader::Loader;
use firebox_measure::{Bench, Subject, Timings};
use firebox_report::{Row, Target, Unit};

use super::sizes::Overhead;
use super::targets::{FIREBOX, PAR, SYNCHRONOUS, versus_sync};
use crate::suite::{Case, Context, Judge};
use crate::suites::loader::samples::{Batch, ReadCost, Samples, Sizes};
use crate::suites::loader::trainer::{Job, in_turns};

const LOADING: &str = "loading alone";
const STEPS: &str = "steps alone";
/// Loading's share of a synchronous step. `loader-vs-sync` names the first.
const LIGHT_PERCENT: u32 = 30;
const HEAVY_PERCENT: u32 = 60;
const NO_FREE_CORE: &str =
    "a software adapter's steps take every core, so none is free for loading";

impl Overhead {
    pub(super) fn overlap(&self, cx: &Context) -> Result<()> {
        // The CPU backends take their threads from the current pool, so one core stays free.
        let one_thread = rayon::ThreadPoolBuilder::new()
            .num_threads(1)
            .use_current_thread()
            .build()?;
        let samples = Samples::new(self.large());
        for percent in [LIGHT_PERCENT, HEAVY_PERCENT] {
            for (kind, cost) in [
                ("waiting", ReadCost::Waiting as fn(_) -> _),
                ("computing", ReadCost::computing),
            ] {
                cx.case(&format!("{kind} {percent}%"), |case| {
                    if cx.is_software() {
                        case.record(case.row(FIREBOX).skipped("time", NO_FREE_CORE));
                        return Ok(());
                    }
                    self.with_load(case, &samples, cx.device(), percent, cost)
                });
            }
        }
        cx.case("nothing to hide", |case| {
            self.without_load(case, samples, cx.device(), self.epochs)
        });
        cx.case("nothing to hide, short steps", |case| {
            let one_time_step = Sizes {
                shape: [1, self.shape[1]],
                ..self.large()
            };
            self.without_load(
                case,
                Samples::new(one_time_step),
                cx.device(),
                10 * self.epochs,
            )
        });
        drop(one_thread);
        Ok(())
    }

    fn row(&self, case: &Case, job: &Job) -> Row {
        job.samples
            .sizes
            .describe(case.row(FIREBOX))
            .param("hidden", self.hidden)
    }

    fn with_load(
        &self,
        case: &Case,
        samples: &Samples,
        device: &Device,
        percent: u32,
        cost: fn(Duration) -> ReadCost,
    ) -> Result<()> {
        let job = Job::new(samples.clone(), self.hidden, device);
        let ready = ready_batches(&job)?;
        let samples = samples.costing(cost(read_time_for(&job, &ready, percent)?));
        let synchronous = samples.loader(&job.device).workers(0).build()?;
        let prefetching = samples.loader(&job.device).build()?;

        let mut subjects = vec![
            loading(&job, &synchronous),
            steps(&job, &ready),
            job.subject(FIREBOX, &prefetching),
        ];
        if percent == LIGHT_PERCENT {
            subjects.push(job.subject(SYNCHRONOUS, &synchronous));
        }
        let bench = in_turns(case, self.epochs).cpu_use(true).build()?;
        let comparison = bench.compare(subjects);
        let row = self.row(case, &job);
        for measurement in comparison.measurements(&row) {
            // Half a job is no rival of a whole one.
            let is_part = [LOADING, STEPS].contains(&measurement.subject.as_str());
            case.record(if is_part {
                measurement.detail()
            } else {
                measurement
            });
        }

        let (load, step) = (median(&comparison, LOADING)?, median(&comparison, STEPS)?);
        case.record(
            row.value("loading share", Unit::Fraction, load / (load + step))
                .detail(),
        );
        let step_cores = comparison.timing(STEPS)?.cpu_use;
        case.record_all(step_cores.map(|cores| {
            row.subject(STEPS)
                .value("busy cores", Unit::Number, cores)
                .detail()
        }));
        let overlap = comparison.ratio(if load > step { LOADING } else { STEPS }, FIREBOX);
        case.target(
            Target::at_least("loader-overlap", 0.93)
                .description("The slower of loading and computing ÷ our epoch")
                .judge(overlap),
        );
        if percent == LIGHT_PERCENT {
            case.target(versus_sync(1.3, &comparison));
        }
        Ok(())
    }

    /// The batches are made beforehand, so that only the hand-over between the two stages is left.
    fn without_load(
        &self,
        case: &Case,
        samples: Samples,
        device: &Device,
        epochs: usize,
    ) -> Result<()> {
        let job = Job::new(samples, self.hidden, device);
        let ready = ready_batches(&job)?;
        let builder = || {
            let ready = ready.clone();
            Loader::builder(0..ready.len())
                .collate(|numbers| numbers[0])
                .upload(&job.device, move |number, _| ready[number].clone())
        };
        let (synchronous, prefetching) = (builder().workers(0).build()?, builder().build()?);
        let bench = in_turns(case, epochs).build()?;
        let comparison = bench.compare([
            job.subject(FIREBOX, &prefetching),
            job.subject(SYNCHRONOUS, &synchronous),
        ]);
        case.record_all(comparison.measurements(&self.row(case, &job)));
        case.target(versus_sync(PAR, &comparison));
        Ok(())
    }
}

fn ready_batches(job: &Job) -> Result<Vec<Batch>> {
    Ok(job
        .samples
        .loader(&job.device)
        .workers(0)
        .build()?
        .epoch(0)
        .collect::<Result<_, _>>()?)
}

fn loading<'a>(job: &'a Job, loader: &'a Loader<Batch>) -> Subject<'a> {
    Subject::staged(LOADING, &job.device, move |span| {
        let epoch = span.call();
        job.time_loading(span, || loader.epoch(epoch))
    })
}

fn steps<'a>(job: &'a Job, ready: &'a [Batch]) -> Subject<'a> {
    Subject::staged(STEPS, &job.device, move |span| {
        job.time(span, || ready.iter().cloned().map(anyhow::Ok))
            .map(drop)
    })
}

fn median(comparison: &Timings, name: &str) -> Result<f64> {
    Ok(comparison.timing(name)?.summary.median)
}

/// What reading a sample must cost, on top of copying it, for loading to be `percent` of a step.
fn read_time_for(job: &Job, ready: &[Batch], percent: u32) -> Result<Duration> {
    let free = job.samples.loader(&job.device).workers(0).build()?;
    // While it lives the heap keeps its pages, as it will in the comparison.
    let prefetching = job.samples.loader(&job.device).build()?;
    let pilot = Bench::builder().warmup(3).samples(9).rounds(9).build()?;
    let pilot = pilot.compare([
        job.subject(FIREBOX, &prefetching),
        loading(job, &free),
        steps(job, ready),
    ]);
    let wanted = median(&pilot, STEPS)? * f64::from(percent) / f64::from(100 - percent);
    let missing = (wanted - median(&pilot, LOADING)?).max(0.0);
    Ok(Duration::from_nanos(
        (missing / job.samples.sizes.samples as f64) as u64,
    ))
}
