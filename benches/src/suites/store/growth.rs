//! `store-growth`: the opening time and the heap of a large store.

use std::path::Path;

use firebox_measure::HeapWatch;
use firebox_store::Store;
use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::data::Data;
use super::page_cache;
use super::tables::Table;
use crate::suite::prelude::*;

const SMALL: &str = "a hundredth the size";
const OPEN: Goal = Goal::cost(
    "open-growth",
    &[SMALL],
    "Opening and a first read ÷ that in a store a hundredth the size",
);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Growth {
    records: usize,
    record_bytes: usize,
    batch: usize,
    opens: usize,
}

impl Suite for Growth {
    const NAME: &str = "store-growth";
    const TITLE: &str = "A large store";
    const ABOUT: &str = "Opening a store and a first read, beside one a hundredth the size; and its peak \
        heap while it is written, read and listed.";
    const ON_BACKENDS: bool = false;
    const PARAMS: &[&str] = &["records", "record_bytes"];

    fn limit(&self, limits: &mut Limits) {
        let bytes = self.record_bytes;
        limits
            .count("records", self.records, 100..=1_000_000_000)
            .count("record_bytes", bytes, 4..=1 << 20)
            .require(
                "record_bytes",
                bytes.is_multiple_of(4),
                "must be a multiple of 4",
            )
            .count("opens", self.opens, 1..=100_000)
            .memory("batch", &[2, self.batch, bytes])
            .disk("records", &[2, self.records, bytes.saturating_add(128)]);
    }

    fn run(&self, cx: &Context) -> Result<()> {
        let (data, large) = (Data::new(self.record_bytes), cx.scratch()?);
        let fill = |case: &Case| {
            // The second half comes in small commits, which leave the index as use does.
            let mut store = Store::open(&large)?;
            store.fill(&data, 0..self.records / 2)?;
            for start in (self.records / 2..self.records).step_by(self.batch) {
                case.progress(start, self.records);
                store.write(&data.batch(start..self.records.min(start + self.batch)))?;
            }
            Ok(store.close()?)
        };
        if cx.case("fill", fill).is_some() {
            cx.case("open", |case| self.open(case, &data, large.path()));
            cx.case("heap", |case| self.heap(case, &data, large.path()));
        }
        Ok(())
    }
}

impl Growth {
    fn open(&self, case: &Case, data: &Data, large: &Path) -> Result<()> {
        let small = case.cx.scratch()?;
        Store::open(&small)?.fill(data, 0..self.records / 100)?;
        let stores = [
            (FIREBOX, large, self.records),
            (SMALL, small.path(), self.records / 100),
        ];
        (stores.iter()).try_for_each(|(_, path, _)| page_cache::warm(path))?;
        let subjects = stores.map(|(name, path, records)| {
            data.random_reads(name, [1, records], move |span, batch| {
                let (misses, _store) = span.time(|| {
                    let mut store = Store::open(path)?;
                    store.read(batch).map(|misses| (misses, store))
                })??;
                Ok(misses)
            })
        });
        case.compare(case.bench(self.opens), subjects, &[OPEN.of(3.0)])
            .map(drop)
    }

    /// The peak over a working life at full size: opening, writing enough for the index to spill
    /// and merge, reading, listing and closing.
    fn heap(&self, case: &Case, data: &Data, large: &Path) -> Result<()> {
        let watch = HeapWatch::start()?;
        let (mut store, mut batch) = (Store::open(large)?, data.batch(0..self.batch));
        let mut rng = StdRng::seed_from_u64(0);
        for start in (self.records..self.records + self.records / 20).step_by(self.batch) {
            store.write(&data.batch(start..start + self.batch))?;
            data.aim(
                &mut batch,
                (0..self.batch).map(|_| rng.random_range(0..start)),
            );
            store.read(&mut batch)?;
            data.check(&batch)?;
        }
        let listed = (store.keys()?).try_fold(0, |count, key| key.map(|_| count + 1))?;
        ensure!(listed == store.len()?, "the listing has {listed} keys");
        store.close()?;
        let peak = watch.read().peak as f64;
        case.figure(FIREBOX, "peak heap", Unit::Bytes, peak);
        let target = Target::at_most("store-heap", f64::from(64 << 20)).unit(Unit::Bytes);
        let target = target.description("Peak heap while opening, writing, reading and listing");
        case.target(target.value(peak));
        Ok(())
    }
}
