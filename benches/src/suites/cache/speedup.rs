//! `cache-speedup`: an epoch without the cache, the epoch that fills it, and the epochs after that.

use firebox_cache::Cached;
use firebox_measure::time;
use firebox_stats::{median, paired_ratio, unpaired_ratio};

use super::workload::{Answers, ConvExtractor, ROW_BYTES, inputs, shuffled};
use crate::suite::prelude::*;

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

/// Nanoseconds.
struct Times {
    /// For each batch of the first pass.
    uncached: Vec<f64>,
    filling: Vec<f64>,
    /// Opening the cache, with its fingerprint, and the last flush.
    fixed: f64,
    /// For each later epoch, of which the first computes some hits again to check them.
    cached: Vec<f64>,
}

impl Suite for CacheSpeedup {
    const NAME: &str = "cache-speedup";
    const TITLE: &str = "Caching a frozen extractor";
    const ABOUT: &str = "A convolutional extractor over a set of images: with no cache, while the cache \
        fills, and from the full cache. The first two alternate batch by batch.";
    const PARAMS: &[&str] = &["inputs", "side", "batch_size"];

    fn limit(&self, limits: &mut Limits) {
        limits
            .count("side", self.side, 1..=1024)
            .count("cached_epochs", self.cached_epochs, 1..=1000)
            .memory("inputs", &[self.inputs, 3 * ROW_BYTES])
            // The widest layer unfolds 128 × 3 × 3 floats at a quarter of the pixels.
            .memory("batch_size", &[self.batch_size, self.side, self.side, 1152]);
    }

    fn run(&self, cx: &Context) -> Result<()> {
        let name = format!("{} images of {side}×{side}", self.inputs, side = self.side);
        cx.case(&name, |case| self.report(case, &self.measure(case)?));
        Ok(())
    }
}

impl CacheSpeedup {
    fn measure(&self, case: &Case) -> Result<Times> {
        let (device, folder) = (&case.cx.device, case.cx.scratch()?);
        let (module, ids) = (ConvExtractor::new(device), Vec::from_iter(0..self.inputs));
        let images = |ids: &[usize]| inputs::<4>(ids, &[3, self.side, self.side], device);
        let batches = Vec::from_iter(ids.chunks(self.batch_size));
        time(device, || module.forward(images(batches[0])))?;

        let open = || Cached::open(&folder, "speedup", module.clone(), ConvExtractor::forward);
        let (cached, opening) = time(device, open)?;
        let (cached, mut answers, mut outputs) = (cached?, Answers::default(), Vec::new());
        let uncached = Subject::staged(UNCACHED, device, |span| {
            let images = images(batches[span.call()]);
            answers.push(span.time(|| module.forward(images))?)
        });
        let filling = Subject::staged(FILLING, device, |span| {
            let (ids, images) = (batches[span.call()], images(batches[span.call()]));
            outputs.push(span.time(|| cached.forward_batch(ids, images))??);
            anyhow::Ok(())
        });
        let pass = case.measure(case.in_turns(batches.len()).warmup(0), [uncached, filling])?;
        let (flushed, flushing) = time(device, || cached.flush())?;
        flushed?;
        for (ids, output) in batches.iter().zip(outputs) {
            answers.check(ids, output)?;
        }

        let (mut epochs, mut calls) = (Vec::new(), vec![cached.counters().module_calls]);
        for number in 0..=self.cached_epochs {
            let mut nanos = 0.0;
            for ids in shuffled(self.inputs, number).chunks(self.batch_size) {
                let images = images(ids);
                let (output, elapsed) = time(device, || cached.forward_batch(ids, images))?;
                answers.check(ids, output?)?;
                nanos += elapsed.as_nanos() as f64;
            }
            epochs.push(nanos);
            calls.push(cached.counters().module_calls);
        }
        let misses = cached.counters().misses;
        ensure!(misses == ids.len() as u64, "there were {misses} misses");
        for (subject, calls) in [
            (UNCACHED, batches.len() as u64),
            (FILLING, calls[0]),
            (FIRST_CACHED, calls[1] - calls[0]),
            (FIREBOX, calls[calls.len() - 1] - calls[1]),
        ] {
            case.detail(subject, "module calls", Unit::Count, calls as f64);
        }
        Ok(Times {
            uncached: pass.timing(UNCACHED)?.samples.clone(),
            filling: pass.timing(FILLING)?.samples.clone(),
            fixed: (opening + flushing).as_nanos() as f64,
            cached: epochs,
        })
    }

    fn report(&self, case: &Case, times: &Times) -> Result<()> {
        let inputs = self.inputs as f64;
        let per_input = |batches: &[f64], shared: f64| {
            let size = |index| self.batch_size.min(self.inputs - index * self.batch_size) as f64;
            let each = |(index, time)| time / size(index) + shared / inputs;
            Vec::from_iter(batches.iter().copied().enumerate().map(each))
        };
        let uncached = per_input(&times.uncached, 0.0);
        let filling = per_input(&times.filling, times.fixed);
        let cached = Vec::from_iter(times.cached[1..].iter().map(|epoch| epoch / inputs));
        let (speedup, overhead) = (
            unpaired_ratio(&uncached, &cached),
            paired_ratio(&filling, &uncached)?,
        );
        // A software adapter is so slow that any cache would meet both.
        if case.cx.hardware != Hardware::SoftwareAdapter {
            let target = Target::at_least("cache-speedup", 100.0);
            case.target(
                target
                    .description("An uncached epoch ÷ a cached one")
                    .judge(speedup),
            );
            let target = Target::at_most("cache-fill-overhead", 1.03);
            let target = target.description("The filling epoch ÷ an uncached one");
            case.target(target.judge(anyhow::Ok(overhead)));
        }
        let row = |name, times| {
            case.row(name)
                .samples("time per input", Unit::Nanoseconds, times)
        };
        let mut filling =
            row(FILLING, filling).note("with its share of opening and of the last flush");
        if let Some(ends) = overhead.interval {
            filling = filling.ratio_to(UNCACHED, overhead.value, ends.low, ends.high);
        }
        case.record([row(FIREBOX, cached), filling, row(UNCACHED, uncached)]);

        let epochs = [
            (UNCACHED, times.uncached.iter().sum()),
            (FILLING, times.filling.iter().sum::<f64>() + times.fixed),
            (FIRST_CACHED, times.cached[0]),
            (FIREBOX, median(&times.cached[1..])?),
        ];
        let [uncached, filling, first, cached] = epochs.map(|(subject, time)| {
            case.detail(subject, "epoch time", Unit::Nanoseconds, time);
            Unit::Nanoseconds.format(time)
        });
        let saved = epochs[0].1 - epochs[3].1;
        case.detail(FIREBOX, "time saved an epoch", Unit::Nanoseconds, saved);
        case.finding(format!(
            "An epoch takes {uncached} uncached, {filling} filling and {cached} \
             cached. The first cached one, which computes some hits again to check \
             them, takes {first}."
        ));
        Ok(())
    }
}
