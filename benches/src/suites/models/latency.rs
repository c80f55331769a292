//! `model-latency`: forward passes of several models, in alternation.

use anyhow::Result;
use firebox_measure::{Timing, Timings};
use firebox_report::{Measurement, Row, Unit};
use serde::Deserialize;

use super::networks::{Architecture, CnnSize, Kind, MlpSize, TransformerSize};
use super::workload::Workload;
use crate::suite::{Case, Context, Limits, Suite};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Latency {
    models: Vec<Kind>,
    mlp: MlpSize,
    cnn: CnnSize,
    transformer: TransformerSize,
    batch_size: usize,
    warmup: usize,
    runs: usize,
    memory: bool,
    raw_samples: bool,
}

impl Suite for Latency {
    const NAME: &'static str = "model-latency";
    const TITLE: &'static str = "Model latency";
    const ABOUT: &'static str = "Forward passes of small models after a warm-up, each timed until \
        the device is idle and checked against another backend.";
    const ON_BACKENDS: bool = true;

    fn limit(&self, limits: &mut Limits) {
        limits
            .count("batch_size", self.batch_size, 1..=65_536)
            .count("warmup", self.warmup, 0..=100_000)
            .count("runs", self.runs, 1..=100_000);
        Kind::limit_list(&self.models, limits);
        self.architectures()
            .for_each(|model| model.limit(self.batch_size, limits));
    }

    fn run(&self, cx: &Context) -> Result<()> {
        cx.case(&format!("batch {}", self.batch_size), |case| {
            self.measure(cx, case)
        });
        Ok(())
    }
}

impl Latency {
    fn architectures(&self) -> impl Iterator<Item = Architecture> {
        self.models
            .iter()
            .map(|kind| kind.sized(self.mlp, self.cnn, self.transformer))
    }

    fn measure(&self, cx: &Context, case: &Case) -> Result<()> {
        let workloads = self
            .architectures()
            .map(|model| Workload::new(model, self.batch_size, cx));
        let workloads = workloads.collect::<Result<Vec<_>>>()?;
        let subjects = self
            .architectures()
            .zip(&workloads)
            .map(|(model, workload)| workload.subject(model.name(), self.batch_size, 1));
        let bench = case.bench().warmup(self.warmup).samples(self.runs);
        let comparison = bench
            .memory(self.memory)
            .cpu_use(true)
            .build()?
            .compare(subjects);

        for (model, outcome) in self.architectures().zip(comparison.outcomes()) {
            let row = case
                .row(model.name())
                .param("batch", self.batch_size)
                .param("model", model);
            match &outcome.result {
                Ok(timing) => case.record_all(self.rows(timing, &row)),
                Err(failure) => case.record(row.failed("time", failure)),
            }
        }
        if let Some(finding) = finding(&comparison) {
            case.finding(finding);
        }
        Ok(())
    }

    fn rows(&self, timing: &Timing, row: &Row) -> Vec<Measurement> {
        let throughput = timing.per_second(self.batch_size as f64).value;
        let mut rows = vec![
            timing.measurement(row),
            row.value("throughput", Unit::PerSecond, throughput)
                .detail(),
        ];
        if !self.raw_samples {
            rows[0].samples.clear();
            rows.extend(timing.distribution(row));
        }
        rows.extend(timing.details(row));
        rows
    }
}

/// The first model's latency, and the others' as multiples of it.
fn finding(comparison: &Timings) -> Option<String> {
    let (first, others) = comparison.outcomes().split_first()?;
    let latency = Unit::Nanoseconds.format(first.result.as_ref().ok()?.summary.median);
    let multiples = others.iter().filter_map(|other| {
        let ratio = comparison.ratio(&other.name, &first.name).ok()?;
        Some(format!(
            ", the {} {} that",
            other.name,
            Unit::Ratio.format(ratio.value)
        ))
    });
    Some(format!(
        "A batch takes the {} {latency}{}.",
        first.name,
        multiples.collect::<String>()
    ))
}
