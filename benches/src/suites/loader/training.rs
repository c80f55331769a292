//! `loader` and `prefetch`: what prefetching does to an epoch of training.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::Result;
use burn::tensor::{ProfileOptions, TimingMethod, read_sync};
use firebox_loader::Loader;
use firebox_measure::{Subject, Timings};
use firebox_report::{Measurement, Row, Unit};
use firebox_stats::Estimate;
use serde::Deserialize;

use super::samples::{Batch, ReadCost, Samples, Sizes, consume};
use super::trainer::{Job, in_turns};
use crate::suite::{Case, Context, Limits, Suite};

const SYNCHRONOUS: &str = "synchronous";
const COLD: &str = "firebox-cold";
const WARM: &str = "firebox-warm";
/// The least of the 20 to 30% that is often claimed for prefetching.
const CLAIMED_SPEEDUP: f64 = 1.2;
const TOLERATED_SLOWDOWN: f64 = 1.1;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Training {
    samples: usize,
    shape: [usize; 2],
    batch_size: usize,
    hidden: usize,
    workers: usize,
    prefetch: usize,
    read_micros: usize,
    epochs: usize,
}

impl Suite for Training {
    const NAME: &'static str = "loader";
    const TITLE: &'static str = "Prefetching";
    const ABOUT: &'static str = "An epoch of real training steps, fed synchronously, by a new prefetching loader and by \
        a warm one: from memory, and then with a wait for each sample, where prefetching has something to hide.";
    const ON_BACKENDS: bool = true;

    fn limit(&self, limits: &mut Limits) {
        self.sizes().limit(limits);
        limits
            .count("hidden", self.hidden, 1..=4096)
            .count("workers", self.workers, 1..=256)
            .count("prefetch", self.prefetch, 1..=1024)
            .count("read_micros", self.read_micros, 1..=100_000)
            .count("epochs", self.epochs, 1..=1000);
    }

    fn run(&self, cx: &Context) -> Result<()> {
        let samples = Samples::new(self.sizes());
        for (name, read_micros) in [("in memory", 0), ("slow reads", self.read_micros)] {
            cx.case(name, |case| {
                let job = Job::new(
                    samples.costing(waiting(read_micros)),
                    self.hidden,
                    cx.device(),
                );
                let row = self
                    .sizes()
                    .describe(case.row(WARM))
                    .param("hidden", self.hidden);
                let comparison =
                    self.measure(case, &job, &row.param("read_micros", read_micros))?;
                case.finding(finding(name, comparison.ratio(SYNCHRONOUS, WARM)?));
                Ok(())
            });
        }
        Ok(())
    }
}

impl Training {
    fn sizes(&self) -> Sizes {
        Sizes {
            samples: self.samples,
            shape: self.shape,
            batch_size: self.batch_size,
        }
    }

    fn measure(&self, case: &Case, job: &Job, row: &Row) -> Result<Timings> {
        let prefetching = || {
            job.samples
                .loader(&job.device)
                .workers(self.workers)
                .prefetch(self.prefetch)
        };
        let synchronous = job.samples.loader(&job.device).workers(0).build()?;
        let warm = prefetching().prefetch_next_epoch(true).build()?;
        let cold_wait = Cell::new(None);
        let cold = Subject::staged(COLD, &job.device, |span| {
            let loader = span.time(|| prefetching().build())??;
            job.time_epoch(span, &loader)?;
            cold_wait.set(loader.stats().wait_share());
            anyhow::Ok(())
        });
        let bench = in_turns(case, self.epochs).cpu_use(true).build()?;
        let subjects = [
            job.subject(SYNCHRONOUS, &synchronous),
            cold,
            job.subject(WARM, &warm),
        ];
        let comparison = bench.compare(subjects).baseline(SYNCHRONOUS);
        case.record_all(comparison.measurements(row));

        let waits = [
            synchronous.stats().wait_share(),
            cold_wait.get(),
            warm.stats().wait_share(),
        ];
        for (name, wait) in [SYNCHRONOUS, COLD, WARM].into_iter().zip(waits) {
            let row = row.subject(name);
            case.record_all(
                comparison
                    .timing(name)?
                    .cpu_use
                    .map(|cores| row.value("busy cores", Unit::Number, cores).detail()),
            );
            case.record_all(wait.map(|share| wait_row(&row, share)));
        }
        for (name, loader) in [(SYNCHRONOUS, &synchronous), (WARM, &warm)] {
            case.record(device_busy(job, loader, self.epochs + 1, &row.subject(name))?.detail());
        }
        Ok(comparison)
    }
}

fn waiting(micros: usize) -> ReadCost {
    match micros {
        0 => ReadCost::Free,
        _ => ReadCost::Waiting(Duration::from_micros(micros as u64)),
    }
}

fn wait_row(row: &Row, share: f64) -> Measurement {
    row.value("consumer wait", Unit::Fraction, share).detail()
}

/// The share of one more epoch that the device spent on the steps, by its own clock.
fn device_busy(job: &Job, loader: &Loader<Batch>, epoch: usize, row: &Row) -> Result<Measurement> {
    const METRIC: &str = "device busy";
    match job.device.profile(|| ()) {
        Ok(((), window)) if window.timing_method() == TimingMethod::Device => {}
        Ok(_) => return Ok(row.skipped(METRIC, "this device has no clock of its own")),
        Err(error) => return Ok(row.skipped(METRIC, error)),
    }
    let mut trainer = job.trainer();
    let mut windows = Vec::new();
    let start = Instant::now();
    let seen = consume(loader.epoch(epoch), |batch| {
        let (stepped, window) = job
            .device
            .profile_with(ProfileOptions::default().flush(), || trainer.step(batch))?;
        windows.push(window);
        stepped
    })?;
    job.device.sync()?;
    let elapsed = start.elapsed();
    job.samples.check(seen)?;
    let busy: Option<Duration> = windows
        .into_iter()
        .map(|window| Some(read_sync(window.resolve())?.duration()))
        .sum();
    Ok(match busy {
        Some(busy) => row.value(METRIC, Unit::Fraction, busy.div_duration_f64(elapsed)),
        None => row.skipped(METRIC, "the device did not time every step"),
    })
}

fn finding(case: &str, speedup: Estimate) -> String {
    let clears = |threshold: f64, [yes, no, unclear]: [&'static str; 3]| match speedup.interval {
        Some(interval) if interval.low >= threshold => yes,
        Some(interval) if interval.high < threshold => no,
        _ => unclear,
    };
    format!(
        "Prefetching ({case}) runs at {} the synchronous speed: the often claimed 20 to 30% {}, and it {} \
         {TOLERATED_SLOWDOWN}× of the synchronous time.",
        Unit::Ratio.format(speedup.value),
        clears(
            CLAIMED_SPEEDUP,
            ["shows", "does not show", "is neither shown nor ruled out"]
        ),
        clears(
            1.0 / TOLERATED_SLOWDOWN,
            [
                "stays within",
                "does not stay within",
                "is not shown to stay within"
            ]
        ),
    )
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Depths {
    samples: usize,
    shape: [usize; 2],
    batch_size: usize,
    hidden: usize,
    workers: usize,
    depths: Vec<usize>,
    read_micros: usize,
    epochs: usize,
}

impl Suite for Depths {
    const NAME: &'static str = "prefetch";
    const TITLE: &'static str = "Prefetch depth";
    const ABOUT: &'static str = "The training epoch of the loader suite at several prefetch depths, beside synchronous loading.";
    const ON_BACKENDS: bool = true;

    fn limit(&self, limits: &mut Limits) {
        self.sizes().limit(limits);
        limits
            .count("hidden", self.hidden, 1..=4096)
            .count("workers", self.workers, 1..=256)
            .counts("depths", &self.depths, 1..=1024)
            .count("read_micros", self.read_micros, 1..=100_000)
            .count("epochs", self.epochs, 1..=1000);
    }

    fn run(&self, cx: &Context) -> Result<()> {
        let samples = Samples::new(self.sizes());
        for (name, read_micros) in [("in memory", 0), ("slow reads", self.read_micros)] {
            cx.case(name, |case| {
                let job = Job::new(
                    samples.costing(waiting(read_micros)),
                    self.hidden,
                    cx.device(),
                );
                let row = self
                    .sizes()
                    .describe(case.row(SYNCHRONOUS))
                    .param("hidden", self.hidden);
                self.measure(case, name, &job, &row.param("read_micros", read_micros))
            });
        }
        Ok(())
    }
}

impl Depths {
    fn sizes(&self) -> Sizes {
        Sizes {
            samples: self.samples,
            shape: self.shape,
            batch_size: self.batch_size,
        }
    }

    fn measure(&self, case: &Case, case_name: &str, job: &Job, row: &Row) -> Result<()> {
        let mut loaders = vec![(
            SYNCHRONOUS.to_owned(),
            job.samples.loader(&job.device).workers(0).build()?,
        )];
        for &depth in &self.depths {
            let loader = job
                .samples
                .loader(&job.device)
                .workers(self.workers)
                .prefetch(depth)
                .build()?;
            loaders.push((format!("firebox-depth-{depth}"), loader));
        }
        let bench = in_turns(case, self.epochs).build()?;
        let comparison = bench
            .compare(
                loaders
                    .iter()
                    .map(|(name, loader)| job.subject(name, loader)),
            )
            .baseline(SYNCHRONOUS);
        case.record_all(comparison.measurements(row));

        let mut speedups = Vec::new();
        for ((name, loader), depth) in loaders[1..].iter().zip(&self.depths) {
            let speedup = comparison.ratio(SYNCHRONOUS, name)?.value;
            speedups.push(format!("{} at depth {depth}", Unit::Ratio.format(speedup)));
            case.record_all(
                loader
                    .stats()
                    .wait_share()
                    .map(|share| wait_row(&row.subject(name), share)),
            );
        }
        case.finding(format!(
            "Against synchronous loading ({case_name}): {}.",
            speedups.join(", ")
        ));
        Ok(())
    }
}
