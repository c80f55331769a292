//! `write-scaling`: whether a durable write costs more in a larger store.

use anyhow::Result;
use firebox_measure::{Host, Subject};
use firebox_report::Unit;
use firebox_stats::{coefficient_of_variation, least_squares};
use firebox_store::Store;
use serde::Deserialize;

use super::data::Data;
use super::tables::Table;
use crate::suite::{Case, Context, Limits, Suite};

/// A coefficient of variation under this reads as constant time.
const CONSTANT: f64 = 0.3;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WriteScaling {
    sizes: Vec<usize>,
    batch: usize,
    features: usize,
    samples: usize,
}

impl Suite for WriteScaling {
    const NAME: &'static str = "write-scaling";
    const TITLE: &'static str = "Write time against store size";
    const ABOUT: &'static str = "Durably writing a batch of new records into stores of several \
        sizes. Each sample has a newly filled store, so the size is the one stated.";
    const ON_BACKENDS: bool = false;

    fn limit(&self, limits: &mut Limits) {
        let records = self.sizes.iter().fold(0usize, |sum, &size| {
            sum.saturating_add(size).saturating_add(self.batch)
        });
        limits
            .counts("sizes", &self.sizes, 1..=100_000_000)
            .require("sizes", self.sizes.len() > 1, "needs two sizes to compare")
            .count("batch", self.batch, 1..=1_000_000)
            .count("features", self.features, 1..=1 << 24)
            .count("samples", self.samples, 1..=1000)
            .memory("batch", &[self.batch, self.features, 8])
            .disk("sizes", &[records, self.samples, self.features, 4]);
    }

    fn run(&self, cx: &Context) -> Result<()> {
        cx.case("all sizes", |case| self.measure(cx, case));
        Ok(())
    }
}

impl WriteScaling {
    fn measure(&self, cx: &Context, case: &Case) -> Result<()> {
        let data = &Data::new(self.features * size_of::<f32>());
        let subjects = self.sizes.iter().map(|&size| {
            // Removed only at the end, so that no write pays for freeing their blocks.
            let mut folders = Vec::new();
            Subject::staged(size.to_string(), Host, move |span| {
                let folder = cx.scratch()?;
                let mut store = Store::open(&folder)?;
                folders.push(folder);
                store.fill(data, 0..size)?;
                let batch = data.batch(size..size + self.batch);
                span.time(|| store.write(&batch))??;
                store.check(data, size..size + self.batch)
            })
        });
        let bench = case.bench().warmup(0).samples(self.samples).build()?;
        let comparison = bench.compare(subjects);

        let sized = |case: &str| {
            let row = cx.row(case, "firebox").param("batch", self.batch);
            row.param("features", self.features)
        };
        let mut means = Vec::new();
        for &size in &self.sizes {
            let timing = comparison.timing(&size.to_string())?;
            let row = sized(&format!("{size} records")).param("records", size);
            case.record(timing.measurement(&row.x("records in the store", size as f64)));
            means.push(timing.summary.mean);
        }
        let sizes = Vec::from_iter(self.sizes.iter().map(|&size| size as f64));
        let (mean, variation) = (
            firebox_stats::mean(&means)?,
            coefficient_of_variation(&means)?,
        );
        let slope = least_squares(&sizes, &means)?.slope.value;
        let row = sized("all sizes").param("sizes", &self.sizes);
        case.record(row.value("mean time", Unit::Nanoseconds, mean).detail());
        case.record(
            row.value("coefficient of variation", Unit::Number, variation)
                .detail(),
        );
        case.record(
            row.value("slope, per record held", Unit::Nanoseconds, slope)
                .detail(),
        );
        case.finding(format!(
            "Writing {} records takes {} on average, and {} as constant time (coefficient of variation {variation:.2}).",
            self.batch,
            Unit::Nanoseconds.format(mean),
            if variation < CONSTANT { "reads" } else { "does not read" },
        ));
        Ok(())
    }
}
