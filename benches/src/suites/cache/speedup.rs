//! An epoch without the cache, the epoch that fills it, and the epochs after that.

use std::time::Duration;

use anyhow::{Result, ensure};
use burn::tensor::{Device, Tensor};
use firebox_cache::Cached;
use firebox_measure::time;
use firebox_report::{Row, Target, Unit};
use firebox_stats::{median, paired_ratio, unpaired_ratio};
use serde::Deserialize;

use super::workload::{Answers, ConvExtractor, ROW_BYTES, inputs, shuffled};
use crate::suite::{Case, Context, Judge, Limits, Suite};

const UNCACHED: &str = "uncached";
const FILLING: &str = "firebox-filling";
const FIRST_CACHED: &str = "firebox-first-cached";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CacheSpeedup {
    inputs: usize,
    side: usize,
    batch_size: usize,
    cached_epochs: usize,
}

type Extractor = Cached<Tensor<4>, Tensor<2>>;

/// The times of one pass over the inputs, batch by batch, in nanoseconds.
#[derive(Default)]
struct FirstPass {
    sizes: Vec<f64>,
    uncached: Vec<f64>,
    filling: Vec<f64>,
    /// Opening the cache, with its fingerprint, and the last flush.
    fixed: f64,
    answers: Answers,
}

impl Suite for CacheSpeedup {
    const NAME: &'static str = "cache-speedup";
    const TITLE: &'static str = "Caching a frozen extractor";
    const ABOUT: &'static str = "A convolutional extractor over a set of images: with no cache, while \
        the cache fills, and from the full cache. The first two alternate batch by batch.";
    const ON_BACKENDS: bool = true;

    fn limit(&self, limits: &mut Limits) {
        limits
            .count("inputs", self.inputs, 1..=1_000_000)
            .count("side", self.side, 1..=1024)
            .count("batch_size", self.batch_size, 1..=1024)
            .count("cached_epochs", self.cached_epochs, 1..=1000)
            .memory("inputs", &[self.inputs, 2 * ROW_BYTES])
            // The widest layer unfolds 128 × 3 × 3 floats at a quarter of the pixels.
            .memory("batch_size", &[self.batch_size, self.side, self.side, 1152]);
    }

    fn run(&self, cx: &Context) -> Result<()> {
        let name = format!("{} images of {side}×{side}", self.inputs, side = self.side);
        cx.case(&name, |case| self.measure(cx, case));
        Ok(())
    }
}

impl CacheSpeedup {
    fn images(&self, ids: &[usize], device: &Device) -> Tensor<4> {
        inputs(ids, &[3, self.side, self.side], device)
    }

    fn measure(&self, cx: &Context, case: &Case) -> Result<()> {
        let device = cx.device();
        let folder = cx.scratch()?;
        let module = ConvExtractor::new(device);
        let warm_up = self.images(&Vec::from_iter(0..self.batch_size.min(self.inputs)), device);
        time(device, || module.forward(warm_up))?;

        let open = || Cached::open(&folder, "speedup", module.clone(), ConvExtractor::forward);
        let (cached, opening) = time(device, open)?;
        let cached = cached?;
        let mut pass = self.first_pass(case, &module, &cached, device)?;
        let (flushed, flushing) = time(device, || cached.flush())?;
        flushed?;
        pass.fixed = nanoseconds(opening + flushing);
        let filled = cached.counters();

        let epoch = |number| self.cached_epoch(&cached, &pass.answers, number, device);
        let first_epoch = epoch(0)?;
        let checked = cached.counters();
        let epochs = (1..=self.cached_epochs)
            .map(epoch)
            .collect::<Result<Vec<_>>>()?;
        let last = cached.counters();
        ensure!(
            last.misses == self.inputs as u64,
            "{} inputs gave {} misses",
            self.inputs,
            last.misses
        );

        let row = (case.row("firebox").param("inputs", self.inputs))
            .param("side", self.side)
            .param("batch size", self.batch_size);
        self.report(cx, case, &row, &pass, first_epoch, &epochs)?;
        let calls = [
            (UNCACHED, pass.uncached.len() as u64),
            (FILLING, filled.module_calls),
            (FIRST_CACHED, checked.module_calls - filled.module_calls),
            ("firebox", last.module_calls - checked.module_calls),
        ];
        for (subject, calls) in calls {
            case.record(
                row.subject(subject)
                    .value("module calls", Unit::Count, calls as f64)
                    .detail(),
            );
        }
        Ok(())
    }

    fn first_pass(
        &self,
        case: &Case,
        module: &ConvExtractor,
        cached: &Extractor,
        device: &Device,
    ) -> Result<FirstPass> {
        let mut pass = FirstPass::default();
        let batches = self.inputs.div_ceil(self.batch_size);
        for (number, ids) in Vec::from_iter(0..self.inputs)
            .chunks(self.batch_size)
            .enumerate()
        {
            let (plain_input, cached_input) = (self.images(ids, device), self.images(ids, device));
            let plain = || time(device, || module.forward(plain_input));
            let filling = || time(device, || cached.forward_batch(ids, cached_input));
            // Whoever goes second finds warm processor caches, so they take turns.
            let (plain, filling) = if number % 2 == 0 {
                (plain()?, filling()?)
            } else {
                let filling = filling()?;
                (plain()?, filling)
            };
            pass.answers.push(plain.0)?;
            pass.answers.check(ids, filling.0?)?;
            pass.sizes.push(ids.len() as f64);
            pass.uncached.push(nanoseconds(plain.1));
            pass.filling.push(nanoseconds(filling.1));
            case.progress(number + 1, batches);
        }
        Ok(pass)
    }

    fn cached_epoch(
        &self,
        cached: &Extractor,
        answers: &Answers,
        number: usize,
        device: &Device,
    ) -> Result<f64> {
        let order = shuffled(self.inputs, number);
        let mut elapsed = Duration::ZERO;
        for ids in order.chunks(self.batch_size) {
            let images = self.images(ids, device);
            let (output, batch_time) = time(device, || cached.forward_batch(ids, images))?;
            answers.check(ids, output?)?;
            elapsed += batch_time;
        }
        Ok(nanoseconds(elapsed))
    }

    fn report(
        &self,
        cx: &Context,
        case: &Case,
        row: &Row,
        pass: &FirstPass,
        first_epoch: f64,
        epochs: &[f64],
    ) -> Result<()> {
        let inputs = self.inputs as f64;
        let per_input = |times: &[f64], shared: f64| -> Vec<f64> {
            times
                .iter()
                .zip(&pass.sizes)
                .map(|(time, size)| time / size + shared / inputs)
                .collect()
        };
        let uncached = per_input(&pass.uncached, 0.0);
        let filling = per_input(&pass.filling, pass.fixed);
        let cached: Vec<_> = epochs.iter().map(|epoch| epoch / inputs).collect();
        let speedup = unpaired_ratio(&uncached, &cached);
        let overhead = paired_ratio(&filling, &uncached);

        let samples =
            |row: Row, times: Vec<f64>| row.samples("time per input", Unit::Nanoseconds, times);
        case.record(samples(row.subject(UNCACHED).baseline(), uncached));
        case.record(samples(row.clone(), cached));
        let mut filling = samples(row.subject(FILLING), filling)
            .note("with its share of opening and of the last flush");
        if let Ok(ratio) = &overhead
            && let Some(range) = ratio.interval
        {
            filling = filling.ratio_to(UNCACHED, ratio.value, range.low, range.high);
        }
        case.record(filling);

        let uncached_epoch: f64 = pass.uncached.iter().sum();
        let filling_epoch = pass.filling.iter().sum::<f64>() + pass.fixed;
        let cached_epoch = median(epochs)?;
        let totals = [
            (UNCACHED, "epoch time", uncached_epoch),
            (FILLING, "epoch time", filling_epoch),
            (FILLING, "opening and last flush", pass.fixed),
            (FIRST_CACHED, "epoch time", first_epoch),
            ("firebox", "epoch time", cached_epoch),
            (
                "firebox",
                "time saved an epoch",
                uncached_epoch - cached_epoch,
            ),
        ];
        for (subject, metric, value) in totals {
            case.record(
                row.subject(subject)
                    .value(metric, Unit::Nanoseconds, value)
                    .detail(),
            );
        }
        let show = |time| Unit::Nanoseconds.format(time);
        case.finding(format!(
            "An epoch takes {} uncached, {} filling and {} cached; the first cached one, which \
             recomputes some hits to check them, takes {} ({} as fast as uncached).",
            show(uncached_epoch),
            show(filling_epoch),
            show(cached_epoch),
            show(first_epoch),
            Unit::Ratio.format(uncached_epoch / first_epoch),
        ));

        // A software adapter is so slow that any cache would meet both.
        if !cx.is_software() {
            let target = Target::at_least("cache-speedup", 100.0)
                .description("uncached epoch ÷ cached epoch");
            case.target(target.judge(speedup));
            let target = Target::at_most("cache-fill-overhead", 1.03)
                .description("filling epoch ÷ uncached epoch");
            case.target(target.judge(overhead));
        }
        Ok(())
    }
}

fn nanoseconds(duration: Duration) -> f64 {
    duration.as_nanos() as f64
}
