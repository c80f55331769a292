//! `memory`: what a process gains while it fills a store.

use anyhow::Result;
use firebox_measure::{HeapWatch, ResidentPages};
use firebox_report::Unit;
use firebox_store::Store;
use serde::Deserialize;

use super::data::Data;
use super::tables::Table;
use crate::suite::{Case, Context, Limits, Suite};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Memory {
    sizes: Vec<usize>,
    batch: usize,
    features: usize,
}

impl Suite for Memory {
    const NAME: &'static str = "memory";
    const TITLE: &'static str = "Memory against store size";
    const ABOUT: &'static str = "Growth of the process while it fills a store, with heap and mapped \
        pages apart. Mapped pages belong to the page cache, and the system takes them back at need.";
    const ON_BACKENDS: bool = false;

    fn limit(&self, limits: &mut Limits) {
        let largest = self.sizes.iter().copied().max().unwrap_or(0);
        limits
            .counts("sizes", &self.sizes, 1..=100_000_000)
            .count("batch", self.batch, 1..=1_000_000)
            .count("features", self.features, 1..=1 << 24)
            .memory("batch", &[self.batch, self.features, 4])
            .disk("sizes", &[largest, self.features, 4]);
    }

    fn run(&self, cx: &Context) -> Result<()> {
        let data = Data::new(self.features * size_of::<f32>());
        // The program's own code is mapped too, so its pages must be in before anything is counted.
        let warm_up = cx.scratch()?;
        let mut store = Store::open(&warm_up)?;
        store.fill(&data, 0..2)?;
        store.check(&data, 0..2)?;
        mapped_bytes();
        for &size in &self.sizes {
            cx.case(&format!("{size} records"), |case| {
                self.measure(size, &data, cx, case)
            });
        }
        Ok(())
    }
}

fn mapped_bytes() -> Option<f64> {
    Some(ResidentPages::read()?.file_mapped? as f64)
}

impl Memory {
    fn measure(&self, size: usize, data: &Data, cx: &Context, case: &Case) -> Result<()> {
        let (folder, at_start) = (cx.scratch()?, mapped_bytes());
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

        let row = case
            .row("firebox")
            .param("records", size)
            .param("batch", self.batch)
            .param("features", self.features)
            .x("records in the store", size as f64);
        case.record(row.value("heap growth", Unit::Bytes, heap));
        case.record(
            row.value("heap per record", Unit::Bytes, heap / size as f64)
                .detail(),
        );
        for (when, bytes) in [("filling", after_filling), ("reading all", after_reading)] {
            for (metric, share) in [("mapped pages", 1), ("mapped pages per record", size)] {
                let metric = format!("{metric} after {when}");
                case.record(match bytes {
                    Some(bytes) => row
                        .value(metric, Unit::Bytes, bytes / share as f64)
                        .detail(),
                    None => row.skipped(metric, "this system does not report mapped pages"),
                });
            }
        }
        Ok(())
    }
}
