//! `read`: random records from stores of several sizes.

use anyhow::Result;
use firebox_measure::{Host, Subject};
use firebox_report::{Better, Unit};
use firebox_store::Store;
use rand::SeedableRng;
use rand::rngs::StdRng;
use serde::Deserialize;

use super::data::Data;
use super::tables::Table;
use crate::suite::{Case, Context, Limits, Suite};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Read {
    sizes: Vec<usize>,
    batch: usize,
    features: usize,
    samples: usize,
}

impl Suite for Read {
    const NAME: &'static str = "read";
    const TITLE: &'static str = "Random reads against store size";
    const ABOUT: &'static str = "Gathering random keys, fresh for each sample, from a reopened store \
        in the page cache. Every byte is checksummed and copied.";
    const ON_BACKENDS: bool = false;

    fn limit(&self, limits: &mut Limits) {
        let largest = self.sizes.iter().copied().max().unwrap_or(0);
        limits
            .counts("sizes", &self.sizes, 1..=100_000_000)
            .count("batch", self.batch, 1..=1_000_000)
            .count("features", self.features, 1..=1 << 24)
            .count("samples", self.samples, 1..=100_000)
            .memory("batch", &[self.batch, self.features, 4])
            .disk("sizes", &[largest, self.features, 4]);
    }

    fn run(&self, cx: &Context) -> Result<()> {
        for &size in &self.sizes {
            cx.case(&format!("{size} records"), |case| {
                self.measure(size, cx, case)
            });
        }
        Ok(())
    }
}

impl Read {
    fn measure(&self, size: usize, cx: &Context, case: &Case) -> Result<()> {
        let (data, folder) = (Data::new(self.features * size_of::<f32>()), cx.scratch()?);
        Store::open(&folder)?.fill(&data, 0..size)?;
        let mut store = Store::builder().read_only(true).open(&folder)?;

        let (mut batch, mut rng) = (data.batch(0..self.batch), StdRng::seed_from_u64(0));
        let mut misses = 0;
        let subject = Subject::staged("firebox", Host, |span| {
            data.aim_at_random(&mut batch, self.batch, size, &mut rng);
            misses += span.time(|| store.read(&mut batch))??;
            data.check(&batch)
        });
        let timing = case.bench().samples(self.samples).build()?.run(subject);

        let row = case
            .row("firebox")
            .param("records", size)
            .param("batch", self.batch)
            .param("features", self.features)
            .x("records in the store", size as f64);
        if let Ok(timing) = &timing {
            let rate = timing.per_second(self.batch as f64).value;
            case.record(timing.measurement(&row));
            case.record(
                row.value("records per second", Unit::PerSecond, rate)
                    .detail(),
            );
        }
        let misses = row.value("misses", Unit::Count, misses as f64);
        case.record(misses.better(Better::Lower).detail());
        Ok(timing.map(drop)?)
    }
}
