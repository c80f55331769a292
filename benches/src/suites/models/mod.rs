//! `model-latency` and `throughput`: forward passes of small models under the harness.

mod networks;
mod workload;

use std::time::Duration;

use crate::suite::{Entry, prelude::*};
use networks::{Architecture, CnnSize, Kind, MlpSize, TransformerSize};
use workload::Workload;

pub fn suites() -> Vec<Entry> {
    vec![Entry::of::<Latency>(), Entry::of::<Throughput>()]
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Latency {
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
    const NAME: &str = "model-latency";
    const TITLE: &str = "Model latency";
    const ABOUT: &str = "Forward passes of small models after a warm-up, each timed until the device is \
        idle and checked against another backend.";
    const PARAMS: &[&str] = &["batch_size"];

    fn limit(&self, limits: &mut Limits) {
        Architecture::limit_all(&self.models(), self.batch_size, limits);
    }

    fn run(&self, cx: &Context) -> Result<()> {
        cx.case(&format!("batch {}", self.batch_size), |case| {
            self.measure(case)
        });
        Ok(())
    }
}

impl Latency {
    fn models(&self) -> Vec<Architecture> {
        Kind::sized(&self.models, self.mlp, self.cnn, self.transformer)
    }

    fn measure(&self, case: &Case) -> Result<()> {
        let (models, batch) = (self.models(), self.batch_size);
        let workloads = models.iter().map(|it| Workload::new(*it, batch, case.cx));
        let workloads = workloads.collect::<Result<Vec<_>>>()?;
        let bench = case.bench(self.runs).warmup(self.warmup);
        let subjects = workloads.iter().map(|workload| workload.subject(batch));
        let timings = case.measure(bench.memory(self.memory).cpu_use(true), subjects)?;
        case.rates(&timings, "throughput", Unit::PerSecond, batch);

        let mut latencies = Vec::new();
        for model in models {
            let timing = timings.timing(model.name())?;
            let row = case.row(model.name()).param("model", model);
            let mut rows = vec![timing.measurement(&row)];
            if !self.raw_samples {
                rows[0].samples.clear();
                rows.extend(timing.distribution(&row));
            }
            case.record(rows.into_iter().chain(timing.details(&row)));
            let latency = Unit::Nanoseconds.format(timing.summary.median);
            latencies.push(format!("the {model} {latency}"));
        }
        case.finding(format!("A batch takes {}.", latencies.join(", ")));
        Ok(())
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Throughput {
    models: Vec<Kind>,
    mlp: MlpSize,
    cnn: CnnSize,
    transformer: TransformerSize,
    batch_sizes: Vec<usize>,
    warmup: usize,
    runs: usize,
    latency_bound_ms: f64,
}

impl Suite for Throughput {
    const NAME: &str = "throughput";
    const TITLE: &str = "Throughput against batch size";
    const ABOUT: &str = "Samples per second of a forward pass at each batch size, and the best size, \
        also under a bound on the 95th-percentile latency.";
    const PARAMS: &[&str] = &[];

    fn limit(&self, limits: &mut Limits) {
        limits
            .counts("batch_sizes", &self.batch_sizes, 1..=65_536)
            .number("latency_bound_ms", self.latency_bound_ms, 0.001..=3.6e6);
        Architecture::limit_all(&self.models(), self.largest_batch(), limits);
    }

    fn run(&self, cx: &Context) -> Result<()> {
        for model in self.models() {
            cx.case(model.name(), |case| self.measure(case, model));
        }
        Ok(())
    }
}

impl Throughput {
    fn models(&self) -> Vec<Architecture> {
        Kind::sized(&self.models, self.mlp, self.cnn, self.transformer)
    }

    fn largest_batch(&self) -> usize {
        self.batch_sizes.iter().copied().max().unwrap_or(1)
    }

    fn measure(&self, case: &Case, model: Architecture) -> Result<()> {
        let workload = Workload::new(model, self.largest_batch(), case.cx)?;
        let bench = case.bench(self.runs).warmup(self.warmup).memory(true);
        let sweep = (bench.build()?).sweep(self.batch_sizes.clone(), |size| workload.subject(size));
        case.record(sweep.measurements(&case.cx.row("", case.name).param("model", model)));

        case.describe(|row| row.param("latency_bound_ms", self.latency_bound_ms));
        let bound = Duration::from_secs_f64(self.latency_bound_ms / 1e3);
        for (metric, best) in [
            ("best batch size", sweep.best()),
            ("best batch size within the bound", sweep.best_within(bound)),
        ] {
            let size = best.map(|point| point.batch_size as f64);
            case.detail(case.name, metric, Unit::Count, size);
        }
        if let Some(finding) = sweep.finding(&format!("the {model}")) {
            case.finding(finding);
        }
        Ok(())
    }
}
