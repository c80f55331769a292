//! `write-scaling`, `read` and `memory`: the store alone, at several sizes.

use firebox_measure::{HeapWatch, ResidentPages};
use firebox_report::Row;
use firebox_stats::{coefficient_of_variation, least_squares, mean};
use firebox_store::Store;

use super::data::Data;
use super::tables::Table;
use crate::suite::prelude::*;

/// A coefficient of variation under this reads as constant time.
const CONSTANT: f64 = 0.3;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Timed {
    sizes: Vec<usize>,
    batch: usize,
    features: usize,
    samples: usize,
}

/// For stores of these `sizes`, so many `copies` of which lie on the disk at once.
fn limit(sizes: &[usize], batch: usize, features: usize, copies: usize, limits: &mut Limits) {
    let records = sizes.iter().fold(batch, |sum, it| sum.saturating_add(*it));
    limits
        .counts("sizes", sizes, 1..=100_000_000)
        .memory("batch", &[batch, features, 8])
        .disk("sizes", &[records, copies, features, 4]);
}

fn sized(row: Row, records: usize) -> Row {
    row.param("records", records)
        .x("records in the store", records as f64)
}

#[derive(Deserialize)]
pub struct WriteScaling(Timed);

impl Suite for WriteScaling {
    const NAME: &str = "write-scaling";
    const TITLE: &str = "Write time against store size";
    const ABOUT: &str = "Durably writing a batch of new records into stores of several sizes. Each \
        sample has a newly filled store, so the size is the one stated.";
    const ON_BACKENDS: bool = false;
    const PARAMS: &[&str] = &["batch", "features"];

    fn limit(&self, limits: &mut Limits) {
        let Self(it) = self;
        limit(&it.sizes, it.batch, it.features, it.samples, limits);
        limits.require("sizes", it.sizes.len() > 1, "needs two sizes to compare");
    }

    fn run(&self, cx: &Context) -> Result<()> {
        cx.case("all sizes", |case| self.0.write(case));
        Ok(())
    }
}

impl Timed {
    fn write(&self, case: &Case) -> Result<()> {
        let data = &Data::new(self.features * size_of::<f32>());
        let subjects = self.sizes.iter().map(|&size| {
            // Removed only at the end, so that no write pays for freeing their blocks.
            let mut folders = Vec::new();
            Subject::staged(format!("{size} records"), Host, move |span| {
                let mut store = Store::open(folders.push_mut(case.cx.scratch()?).path())?;
                store.fill(data, 0..size)?;
                let batch = data.batch(size..size + self.batch);
                span.time(|| store.write(&batch))??;
                store.check(data, size..size + self.batch)
            })
        });
        let timings = case.measure(case.bench(self.samples).warmup(0), subjects)?;
        let mut means = Vec::new();
        for (subject, &size) in timings.outcomes().iter().zip(&self.sizes) {
            let timing = timings.timing(&subject.name)?;
            case.record([timing.measurement(&sized(case.cx.row(&subject.name, FIREBOX), size))]);
            means.push(timing.summary.mean);
        }
        let sizes = Vec::from_iter(self.sizes.iter().map(|&size| size as f64));
        let (mean, variation) = (mean(&means)?, coefficient_of_variation(&means)?);
        let slope = least_squares(&sizes, &means)?.slope.value;
        case.describe(|row| row.param("sizes", &self.sizes));
        case.detail(FIREBOX, "mean time", Unit::Nanoseconds, mean);
        case.detail(FIREBOX, "coefficient of variation", Unit::Number, variation);
        case.detail(FIREBOX, "slope, per record held", Unit::Nanoseconds, slope);
        let reads = if variation < CONSTANT {
            "reads"
        } else {
            "does not read"
        };
        case.finding(format!(
            "Writing {} records takes {} on average, and {reads} as constant time \
             (coefficient of variation {variation:.2}).",
            self.batch,
            Unit::Nanoseconds.format(mean),
        ));
        Ok(())
    }

    fn read(&self, case: &Case, size: usize) -> Result<()> {
        let (data, folder) = (Data::new(self.features * 4), case.cx.scratch()?);
        Store::open(&folder)?.fill(&data, 0..size)?;
        let (mut store, mut misses) = (Store::builder().read_only(true).open(&folder)?, 0);
        let subject = data.random_reads(FIREBOX, [self.batch, size], |span, batch| {
            misses += span.time(|| store.read(batch))??;
            Ok(misses)
        });
        case.describe(|row| sized(row, size));
        let timings = case.compare(case.bench(self.samples), [subject], &[])?;
        case.rates(&timings, "records per second", Unit::PerSecond, self.batch);
        case.detail(FIREBOX, "misses", Unit::Count, misses as f64);
        if self.sizes.last() == Some(&size) {
            let rate = timings.timing(FIREBOX)?.per_second(self.batch as f64);
            let rate = Unit::PerSecond.format(rate.value);
            case.finding(format!(
                "A store of {size} records gives random ones at {rate}, with {misses} misses."
            ));
        }
        Ok(())
    }
}

#[derive(Deserialize)]
pub struct Read(Timed);

impl Suite for Read {
    const NAME: &str = "read";
    const TITLE: &str = "Random reads against store size";
    const ABOUT: &str = "Gathering random keys, fresh for each sample, from a reopened store in the page \
        cache. Every byte is checksummed and copied.";
    const ON_BACKENDS: bool = false;
    const PARAMS: &[&str] = WriteScaling::PARAMS;

    fn limit(&self, limits: &mut Limits) {
        limit(&self.0.sizes, self.0.batch, self.0.features, 1, limits);
    }

    fn run(&self, cx: &Context) -> Result<()> {
        for &size in &self.0.sizes {
            cx.case(&format!("{size} records"), |case| self.0.read(case, size));
        }
        Ok(())
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Memory {
    sizes: Vec<usize>,
    batch: usize,
    features: usize,
}

impl Suite for Memory {
    const NAME: &str = "memory";
    const TITLE: &str = "Memory against store size";
    const ABOUT: &str = "Growth of the process while it fills a store, with heap and mapped pages apart. \
        Mapped pages belong to the page cache, and the system takes them back at need.";
    const ON_BACKENDS: bool = false;
    const PARAMS: &[&str] = WriteScaling::PARAMS;

    fn limit(&self, limits: &mut Limits) {
        limit(&self.sizes, self.batch, self.features, 1, limits);
    }

    fn run(&self, cx: &Context) -> Result<()> {
        // The program's own code is mapped too, so its pages must be in before anything is counted.
        let (data, warm_up) = (Data::new(self.features * size_of::<f32>()), cx.scratch()?);
        let mut store = Store::open(&warm_up)?;
        store.fill(&data, 0..2)?;
        store.check(&data, 0..2)?;
        mapped_bytes();
        for &size in &self.sizes {
            cx.case(&format!("{size} records"), |case| {
                self.measure(case, size, &data)
            });
        }
        Ok(())
    }
}

fn mapped_bytes() -> Option<f64> {
    Some(ResidentPages::read()?.file_mapped? as f64)
}

impl Memory {
    fn measure(&self, case: &Case, size: usize, data: &Data) -> Result<()> {
        let (folder, at_start) = (case.cx.scratch()?, mapped_bytes());
        let mapped_growth = || Some(mapped_bytes()? - at_start?);
        let watch = HeapWatch::start()?;
        let mut store = Store::open(&folder)?;
        for start in (0..size).step_by(self.batch) {
            store.write(&data.batch(start..size.min(start + self.batch)))?;
        }
        let heap = watch.read().growth as f64;
        drop(watch);
        let after_filling = mapped_growth();
        store.check(data, 0..size)?;
        let after_reading = mapped_growth();

        case.describe(|row| sized(row, size));
        case.figure(FIREBOX, "heap growth", Unit::Bytes, heap);
        case.detail(FIREBOX, "heap per record", Unit::Bytes, heap / size as f64);
        for (when, bytes) in [("filling", after_filling), ("reading all", after_reading)] {
            for (metric, share) in [("mapped pages", 1), ("mapped pages per record", size)] {
                let bytes = bytes.map(|bytes| bytes / share as f64);
                case.detail(
                    FIREBOX,
                    &format!("{metric} after {when}"),
                    Unit::Bytes,
                    bytes,
                );
            }
        }
        if self.sizes.last() == Some(&size) {
            let [heap, payload] =
                [heap, (size * data.record_bytes) as f64].map(|it| Unit::Bytes.format(it));
            case.finding(format!(
                "Storing {payload} in {size} records takes {heap} of heap."
            ));
        }
        Ok(())
    }
}
