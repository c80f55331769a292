//! `store-growth`: flush time, opening time and heap of a large store against a small one.

use std::ops::Range;
use std::path::Path;
use std::time::Instant;

use anyhow::Result;
use firebox_measure::{HeapWatch, Host, Subject};
use firebox_report::{Row, Target, Unit};
use firebox_stats::{CONFIDENCE, Estimate, Interval, Summary, mean, percentile, t_critical};
use firebox_store::Store;
use rand::SeedableRng;
use rand::rngs::StdRng;
use serde::Deserialize;
use tempfile::TempDir;

use super::data::Data;
use super::page_cache;
use super::tables::Table;
use crate::suite::{Case, Context, Judge, Limits, Suite};

/// The large store is this many times the small one, which is filled anew as often.
const ROUNDS: usize = 10;
const TARGET_RECORDS: usize = 10_000_000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Growth {
    records: usize,
    record_bytes: usize,
    batch: usize,
    opens: usize,
}

impl Suite for Growth {
    const NAME: &'static str = "store-growth";
    const TITLE: &'static str = "The store as it grows";
    const ABOUT: &'static str = "The mean flush over the second half of a fill, index upkeep \
        included, against a store a tenth the size; opening and a first read, against a hundredth \
        the size; and the peak heap at full size.";
    const ON_BACKENDS: bool = false;

    fn limit(&self, limits: &mut Limits) {
        let step = self.batch.saturating_mul(2 * ROUNDS).max(1);
        let advice = format!("must be a multiple of {} batches", 2 * ROUNDS);
        limits
            .count("records", self.records, 100..=1_000_000_000)
            .count("record_bytes", self.record_bytes, 4..=1 << 20)
            .require(
                "record_bytes",
                self.record_bytes.is_multiple_of(4),
                "must be a multiple of 4",
            )
            .count("batch", self.batch, 1..=1_000_000)
            .require("records", self.records.is_multiple_of(step), advice)
            .count("opens", self.opens, 1..=100_000)
            .memory("batch", &[2, self.batch, self.record_bytes])
            .disk(
                "records",
                &[2, self.records, self.record_bytes.saturating_add(128)],
            );
    }

    fn run(&self, cx: &Context) -> Result<()> {
        let data = Data::new(self.record_bytes);
        if let Some(large) = cx.case("flush", |case| self.flush(&data, cx, case)) {
            cx.case("open", |case| self.open(&data, large.path(), cx, case));
            cx.case("heap", |case| self.heap(&data, large.path(), case));
        }
        Ok(())
    }
}

/// The ratio of two means, with an interval from how its paired rounds scatter around it.
///
/// A median of the rounds would hide the rare, long merges that this suite is after.
fn ratio_of_means(numerators: &[f64], denominators: &[f64]) -> Result<Estimate> {
    let round_means = |times: &[f64]| times.chunks(times.len() / ROUNDS).map(mean).collect();
    let tops: firebox_stats::Result<Vec<f64>> = round_means(numerators);
    let (tops, bottoms) = (tops?, round_means(denominators)?);
    let value = mean(&tops)? / mean(&bottoms)?;
    let residuals = tops
        .iter()
        .zip(&bottoms)
        .map(|(top, bottom)| top - value * bottom);
    let deviation = Summary::of(&Vec::from_iter(residuals))?
        .deviation
        .unwrap_or(0.0);
    let error = deviation / (ROUNDS as f64).sqrt() / mean(&bottoms)?;
    let margin = error * t_critical(1.0 - CONFIDENCE, ROUNDS as f64 - 1.0)?;
    let (low, high) = (value - margin, value + margin);
    let interval = Some(Interval { low, high });
    Ok(Estimate { value, interval })
}

impl Growth {
    fn row(&self, cx: &Context, what: &str, records: usize) -> Row {
        cx.row(&format!("{what}, {records} records"), "firebox")
            .param("records", records)
            .param("record_bytes", self.record_bytes)
    }

    fn judge(&self, case: &Case, target: Target) {
        if self.records >= TARGET_RECORDS {
            case.target(target);
        }
    }

    fn batches(&self, ids: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        ids.step_by(self.batch)
            .map(|start| start..start + self.batch)
    }

    /// Fills the large store, and returns its folder. Over the second half of that, each of its
    /// flushes alternates with one of a small store, so that a slow spell of the disk hits both.
    fn flush(&self, data: &Data, cx: &Context, case: &Case) -> Result<TempDir> {
        let timed_write = |store: &mut Store, ids| {
            let batch = data.batch(ids);
            let start = Instant::now();
            store
                .write(&batch)
                .map(|()| start.elapsed().as_nanos() as f64)
        };
        let (folder, half) = (cx.scratch()?, self.records / 2);
        let mut large = Store::open(&folder)?;
        large.fill(data, 0..half)?;

        let (mut large_times, mut small_times) = (Vec::new(), Vec::new());
        // Removed only at the end, so that no flush pays for freeing their blocks.
        let mut small_folders = Vec::new();
        let step = half / ROUNDS;
        for round in 0..ROUNDS {
            case.progress(round, ROUNDS);
            let small_folder = cx.scratch()?;
            let mut small = Store::open(&small_folder)?;
            small.fill(data, 0..step)?;
            let start = half + round * step;
            for (ours, theirs) in self
                .batches(start..start + step)
                .zip(self.batches(step..2 * step))
            {
                large_times.push(timed_write(&mut large, ours)?);
                small_times.push(timed_write(&mut small, theirs)?);
            }
            small.check(data, step..2 * step)?;
            small_folders.push(small_folder);
        }
        large.check(data, half..self.records)?;
        large.close()?;

        for (records, times) in [(2 * step, &small_times), (self.records, &large_times)] {
            let row = self.row(cx, "flush", records).param("batch", self.batch);
            let time = |metric, value| row.value(metric, Unit::Nanoseconds, value);
            let summary = Summary::of(times)?;
            case.record(time("mean flush", summary.mean));
            case.record(time("median flush", summary.median).detail());
            case.record(time("p99 flush", percentile(times, 99.0)?.value).detail());
            case.record(time("longest flush", summary.max).detail());
        }
        let growth = ratio_of_means(&large_times, &small_times)?;
        case.finding(format!(
            "A flush takes {:.2}× as long in a store ten times the size.",
            growth.value
        ));
        let target = Target::at_most("flush-growth", 1.3)
            .description("Mean flush from half to full size ÷ that in a store a tenth the size");
        self.judge(case, target.judge(anyhow::Ok(growth)));
        Ok(folder)
    }

    fn open(&self, data: &Data, large: &Path, cx: &Context, case: &Case) -> Result<()> {
        let small = cx.scratch()?;
        Store::open(&small)?.fill(data, 0..self.records / 100)?;
        let stores = [
            ("small", small.path(), self.records / 100),
            ("large", large, self.records),
        ];
        for (_, path, _) in stores {
            page_cache::warm(path)?;
        }
        let subjects = stores.map(|(name, path, records)| {
            let (mut batch, mut rng) = (data.batch(0..1), StdRng::seed_from_u64(0));
            Subject::staged(name, Host, move |span| {
                data.aim_at_random(&mut batch, 1, records, &mut rng);
                span.time(|| {
                    let mut store = Store::open(path)?;
                    store.read(&mut batch).map(|_| store)
                })??;
                data.check(&batch)
            })
        });
        let comparison = case.bench().samples(self.opens).build()?.compare(subjects);
        for (name, _, records) in stores {
            let row = self.row(cx, "open and first read", records);
            case.record(comparison.timing(name)?.measurement(&row));
        }
        let target = Target::at_most("open-growth", 3.0)
            .description("Opening and a first read ÷ that in a store a hundredth the size");
        self.judge(case, target.judge(comparison.ratio("large", "small")));
        Ok(())
    }

    /// The peak over a working life at full size: opening, writing enough for the index to spill
    /// and merge, reading, listing and closing.
    fn heap(&self, data: &Data, large: &Path, case: &Case) -> Result<()> {
        let watch = HeapWatch::start()?;
        let mut store = Store::open(large)?;
        let (mut batch, mut rng) = (data.batch(0..self.batch), StdRng::seed_from_u64(0));
        for ids in self.batches(self.records..self.records + self.records / 2 / ROUNDS) {
            store.write(&data.batch(ids.clone()))?;
            data.aim_at_random(&mut batch, self.batch, ids.end, &mut rng);
            store.read(&mut batch)?;
            data.check(&batch)?;
        }
        let listed = store
            .keys()?
            .try_fold(0, |count, key| key.map(|_| count + 1))?;
        anyhow::ensure!(listed == store.len()?, "the listing has {listed} keys");
        store.close()?;
        let peak = watch.read().peak as f64;
        drop(watch);

        let row = case.row("firebox").param("records", self.records);
        case.record(row.value("peak heap", Unit::Bytes, peak));
        let target = Target::at_most("store-heap", f64::from(64 << 20))
            .description("Peak heap while opening, writing, reading, listing and closing");
        self.judge(case, target.unit(Unit::Bytes).value(peak));
        Ok(())
    }
}
