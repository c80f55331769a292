//! `loader` and `prefetch`: what prefetching does to an epoch of training.

use std::cell::Cell;
use std::time::{Duration, Instant};

use burn::tensor::{ProfileOptions, TimingMethod, read_sync};
use firebox_loader::Loader;
use firebox_stats::Estimate;

use super::samples::{Batch, ReadCost, Samples, Sizes, consume};
use super::trainer::Job;
use crate::suite::prelude::*;
const SYNCHRONOUS: &str = "synchronous";
const COLD: &str = "firebox-cold";
const WARM: &str = "firebox-warm";
/// The least of the 20 to 30% that is often claimed for prefetching.
const CLAIMED_SPEEDUP: f64 = 1.2;
const TOLERATED_SLOWDOWN: f64 = 1.1;

/// `loader` has one prefetch depth, and `prefetch` a list of them.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Training<Depth> {
    samples: usize,
    shape: [usize; 2],
    batch_size: usize,
    hidden: usize,
    workers: usize,
    prefetch: Depth,
    read_micros: usize,
    epochs: usize,
}

impl<Depth> Training<Depth> {
    fn sizes(&self) -> Sizes {
        Sizes {
            samples: self.samples,
            shape: self.shape,
            batch_size: self.batch_size,
        }
    }

    fn limit_with(&self, depths: &[usize], limits: &mut Limits) {
        self.sizes().limit(limits);
        limits
            .count("workers", self.workers, 1..=256)
            .counts("prefetch", depths, 1..=1024)
            .count("read_micros", self.read_micros, 1..=100_000);
    }

    /// `measure` gets the job, and its loader without workers.
    fn both_cases(
        &self,
        cx: &Context,
        measure: impl Fn(&Case, &Job, &Loader<Batch>) -> Result<()>,
    ) -> Result<()> {
        let samples = Samples::new(self.sizes());
        let wait = ReadCost::Waiting(Duration::from_micros(self.read_micros as u64));
        for (name, cost) in [("in memory", ReadCost::Free), ("slow reads", wait)] {
            cx.case(name, |case| {
                let job = Job::new(samples.costing(cost), self.hidden, &cx.device);
                let synchronous = job.samples.loader(&job.device).workers(0).build()?;
                measure(case, &job, &synchronous)
            });
        }
        Ok(())
    }
}

impl Suite for Training<usize> {
    const NAME: &str = "loader";
    const TITLE: &str = "Prefetching";
    const ABOUT: &str = "An epoch of real training steps, fed synchronously, by a new prefetching loader \
        and by a warm one: from memory, and then with a wait for each sample, where prefetching has \
        something to hide.";
    const PARAMS: &[&str] = &["samples", "shape", "batch_size", "hidden", "read_micros"];

    fn limit(&self, limits: &mut Limits) {
        self.limit_with(&[self.prefetch], limits);
    }

    fn run(&self, cx: &Context) -> Result<()> {
        self.both_cases(cx, |case, job, synchronous| {
            let builder = || job.samples.loader(&job.device).workers(self.workers);
            let warm = builder().prefetch(self.prefetch).prefetch_next_epoch(true);
            let (warm, cold_wait) = (warm.build()?, Cell::new(None));
            let cold = Subject::staged(COLD, &job.device, |span| {
                let loader = span.time(|| builder().prefetch(self.prefetch).build())??;
                job.time_epoch(span, &loader)?;
                cold_wait.set(loader.stats().wait_share());
                anyhow::Ok(())
            });
            let kept = [(SYNCHRONOUS, synchronous), (WARM, &warm)];
            let subjects = kept.map(|(name, loader)| job.subject(name, loader));
            let bench = case.in_turns(self.epochs).cpu_use(true);
            let timings = case.compare(bench, subjects.into_iter().chain([cold]), &[])?;

            for name in [SYNCHRONOUS, WARM, COLD] {
                case.detail(
                    name,
                    "busy cores",
                    Unit::Number,
                    timings.timing(name)?.cpu_use,
                );
            }
            case.detail(COLD, "consumer wait", Unit::Fraction, cold_wait.get());
            for (name, loader) in kept {
                case.detail(
                    name,
                    "consumer wait",
                    Unit::Fraction,
                    loader.stats().wait_share(),
                );
                let busy = device_busy(job, loader, self.epochs + 1)?;
                case.detail(name, "device busy", Unit::Fraction, busy);
            }
            case.finding(finding(case.name, timings.ratio(SYNCHRONOUS, WARM)?));
            Ok(())
        })
    }
}

/// The share of one more epoch that the device spent on the steps, if it has a clock of its own.
fn device_busy(job: &Job, loader: &Loader<Batch>, epoch: usize) -> Result<Option<f64>> {
    let window = job.device.profile(|| ());
    if !window.is_ok_and(|((), window)| window.timing_method() == TimingMethod::Device) {
        return Ok(None);
    }
    let (mut trainer, mut windows, start) = (job.trainer(), Vec::new(), Instant::now());
    let seen = consume(loader.epoch(epoch), |batch| {
        let options = ProfileOptions::default().flush();
        let (stepped, window) = job.device.profile_with(options, || trainer.step(batch))?;
        windows.push(window);
        stepped
    })?;
    job.device.sync()?;
    let elapsed = start.elapsed();
    job.samples.check(seen)?;
    let steps = (windows.into_iter()).map(|it| Some(read_sync(it.resolve())?.duration()));
    let busy: Option<Duration> = steps.sum();
    Ok(busy.map(|busy| busy.div_duration_f64(elapsed)))
}

fn finding(case: &str, speedup: Estimate) -> String {
    let clears = |threshold: f64, yes, no, unclear| match speedup.interval {
        Some(interval) if interval.low >= threshold => yes,
        Some(interval) if interval.high < threshold => no,
        _ => unclear,
    };
    let claim = clears(
        CLAIMED_SPEEDUP,
        "shows",
        "does not show",
        "may or may not show",
    );
    let stays = clears(
        1.0 / TOLERATED_SLOWDOWN,
        "stays",
        "is not",
        "is not shown to be",
    );
    format!(
        "Prefetching ({case}) runs at {:.2}× the synchronous speed: the often \
         claimed 20 to 30% {claim}, and it {stays} within {TOLERATED_SLOWDOWN}× \
         of the synchronous time.",
        speedup.value
    )
}

impl Suite for Training<Vec<usize>> {
    const NAME: &str = "prefetch";
    const TITLE: &str = "Prefetch depth";
    const ABOUT: &str = "The training epoch of the loader suite at several prefetch depths, beside \
        synchronous loading.";
    const PARAMS: &[&str] = Training::<usize>::PARAMS;

    fn limit(&self, limits: &mut Limits) {
        self.limit_with(&self.prefetch, limits);
    }

    fn run(&self, cx: &Context) -> Result<()> {
        self.both_cases(cx, |case, job, synchronous| {
            let mut loaders = Vec::new();
            for &depth in &self.prefetch {
                let builder = job.samples.loader(&job.device).workers(self.workers);
                loaders.push((
                    depth,
                    format!("firebox-depth-{depth}"),
                    builder.prefetch(depth).build()?,
                ));
            }
            let subjects = loaders.iter().map(|(_, name, it)| job.subject(name, it));
            let subjects = subjects.chain([job.subject(SYNCHRONOUS, synchronous)]);
            let timings = case.compare(case.in_turns(self.epochs), subjects, &[])?;

            let mut speedups = Vec::new();
            for (depth, name, loader) in &loaders {
                let speedup = timings.ratio(SYNCHRONOUS, name)?.value;
                speedups.push(format!("{speedup:.2}× at depth {depth}"));
                case.detail(
                    name,
                    "consumer wait",
                    Unit::Fraction,
                    loader.stats().wait_share(),
                );
            }
            let (name, speedups) = (case.name, speedups.join(", "));
            case.finding(format!("Against synchronous loading ({name}): {speedups}."));
            Ok(())
        })
    }
}
