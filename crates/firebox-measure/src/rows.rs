//! Timings as rows of a report.

use firebox_report::{Better, Finding, Measurement, Results, Row, Unit};
use firebox_stats::{Estimate, Percentile};

use crate::machine::results;
use crate::sweep::{Sweep, SweepPoint};
use crate::timing::Timing;
use crate::timings::{SubjectResult, Timings};

const TIME: &str = "time";
const THROUGHPUT: &str = "throughput";

impl Timing {
    /// The row of metric `time`: the samples, their median and its interval, and any warnings.
    pub fn measurement(&self, row: &Row) -> Measurement {
        let time = row.samples(TIME, Unit::Nanoseconds, self.samples.iter().copied());
        let warnings = self.warnings();
        let time = if warnings.is_empty() {
            time
        } else {
            time.note(warnings.join(". "))
        };
        with_interval(time, self.median())
    }

    /// Mean, deviation, extremes and percentiles as supporting rows, for results that keep no
    /// samples. Reports compute them from the samples where there are any.
    pub fn distribution(&self, row: &Row) -> Vec<Measurement> {
        let summary = &self.summary;
        let figure = |metric, nanos| row.value(metric, Unit::Nanoseconds, nanos).detail();
        let tail = |metric, percentile: Percentile| {
            let row = figure(metric, percentile.value);
            if percentile.supported {
                row
            } else {
                row.note("too few samples lie beyond it")
            }
        };
        let mut rows = vec![figure("mean", summary.mean)];
        rows.extend(
            summary
                .deviation
                .map(|deviation| figure("deviation", deviation)),
        );
        rows.extend([
            figure("min", summary.min),
            tail("p95", summary.p95),
            tail("p99", summary.p99),
            figure("max", summary.max),
        ]);
        rows
    }

    /// The supporting rows: first call, warm-up, CPU use, memory and so on. What was not read has no row.
    pub fn details(&self, row: &Row) -> Vec<Measurement> {
        let heap = self.memory.and_then(|memory| memory.heap);
        let resident = self.memory.and_then(|memory| memory.resident);
        let pool = self.memory.and_then(|memory| memory.pool);
        let durations = [
            ("first call", Some(self.first_call)),
            ("enqueue", self.enqueue),
            ("empty sync", self.enqueue.and(Some(self.empty_sync))),
            (
                "warm-up",
                (self.warmup_calls > 0).then_some(self.warmup_time),
            ),
        ];
        let figures = [
            ("total", Unit::Nanoseconds, Some(self.summary.total)),
            ("busy cores", Unit::Number, self.cpu_use),
            (
                "parameters",
                Unit::Count,
                self.parameters.map(|parameters| parameters.count as f64),
            ),
        ];
        let sizes = [
            (
                "parameter bytes",
                self.parameters.map(|parameters| parameters.bytes),
            ),
            ("peak heap", heap.map(|heap| heap.peak)),
            ("mean heap", heap.map(|heap| heap.mean as u64)),
            ("resident", resident.map(|resident| resident.total)),
            ("pool in use", pool.map(|pool| pool.in_use)),
            ("pool reserved", pool.map(|pool| pool.reserved)),
        ];

        let durations = durations.map(|(metric, duration)| Some(row.duration(metric, duration?)));
        let figures = figures.map(|(metric, unit, value)| Some(row.value(metric, unit, value?)));
        let sizes =
            sizes.map(|(metric, bytes)| Some(row.value(metric, Unit::Bytes, bytes? as f64)));
        durations
            .into_iter()
            .chain(figures)
            .chain(sizes)
            .flatten()
            .map(Measurement::detail)
            .collect()
    }
}

impl Timings {
    /// Each subject's `time` row, measured or failed, with its paired ratios to the others.
    ///
    /// `row` gives the suite, case, backend and sizes; its subject is replaced.
    pub fn measurements(&self, row: &Row) -> Vec<Measurement> {
        self.outcomes()
            .iter()
            .map(|outcome| self.time_row(outcome, row))
            .collect()
    }

    /// The [supporting rows](Timing::details) of each subject that did not fail.
    pub fn details(&self, row: &Row) -> Vec<Measurement> {
        let measured = self.outcomes().iter().filter_map(|outcome| {
            Some(
                outcome
                    .result
                    .as_ref()
                    .ok()?
                    .details(&row.subject(&outcome.name)),
            )
        });
        measured.flatten().collect()
    }

    /// A whole results file: all the rows, the devices and the machine.
    ///
    /// Unless a [baseline](Timings::baseline) was named, the first subject is the baseline.
    pub fn results(&self, suite: &str, case: &str) -> Results {
        let mut results = results();
        for backend in self
            .outcomes()
            .iter()
            .filter_map(|outcome| outcome.backend.as_ref())
        {
            if !results.backends.contains(backend) {
                results.backends.push(backend.clone());
            }
        }
        // Reports form ratios within a backend only, so rows of several devices name none. The
        // host counts as one.
        let none_on_host = self.outcomes().iter().all(|one| one.backend.is_some());
        let row = match &results.backends[..] {
            [only] if none_on_host => Row::new(suite, case, "").backend(&only.name),
            _ => Row::new(suite, case, ""),
        };
        results.measurements = self.measurements(&row);
        if let (None, [first, _, ..]) = (&self.baseline, &mut results.measurements[..]) {
            first.baseline = true;
        }
        results.measurements.extend(self.details(&row));
        results
    }

    fn time_row(&self, outcome: &SubjectResult, row: &Row) -> Measurement {
        let mut row = row.subject(&outcome.name);
        if self.baseline.as_ref() == Some(&outcome.name) {
            row = row.baseline();
        }
        let mut time = match &outcome.result {
            Ok(timing) => timing.measurement(&row),
            Err(failure) => return row.failed(TIME, failure),
        };
        for other in self
            .outcomes()
            .iter()
            .filter(|other| other.name != outcome.name)
        {
            if let Ok(Estimate {
                value,
                interval: Some(ends),
            }) = self.ratio(&outcome.name, &other.name)
            {
                time = time.ratio_to(&other.name, value, ends.low, ends.high);
            }
        }
        time
    }
}

impl Sweep {
    /// For each size, a case such as `batch 32` with its throughput, latency, latency per sample
    /// and, if it was read, memory.
    ///
    /// The case is appended to that of `row`, which may be empty.
    pub fn measurements(&self, row: &Row) -> Vec<Measurement> {
        self.points()
            .iter()
            .flat_map(|point| point.measurements(row))
            .collect()
    }

    /// A whole results file: the rows, the best size, the device and the machine.
    pub fn results(&self, suite: &str, subject: &str) -> Results {
        let mut results = results();
        let mut row = Row::new(suite, "", subject);
        if let Some(backend) = &self.backend {
            row = row.backend(&backend.name);
            results.backends.push(backend.clone());
        }
        results.measurements = self.measurements(&row);
        let finding = self.finding(subject).map(|text| Finding::new(suite, text));
        results.findings.extend(finding);
        results
    }

    /// A sentence that names the best size, and the others whose intervals overlap its own.
    pub fn finding(&self, subject: &str) -> Option<String> {
        let best = self.best()?;
        let rate = best.throughput()?;
        let close = self.points().iter().filter(|point| {
            let ends = point
                .throughput()
                .and_then(|other| other.interval)
                .zip(rate.interval);
            point.batch_size != best.batch_size
                && ends.is_some_and(|(other, best)| other.high >= best.low)
        });
        let close: Vec<String> = close.map(|point| point.batch_size.to_string()).collect();
        let mut text = format!(
            "The best batch size of {subject} is {}, at a throughput of {}",
            best.batch_size,
            Unit::PerSecond.format(rate.value)
        );
        if !close.is_empty() {
            text += &format!("; within noise of it: {}", close.join(", "));
        }
        Some(text + ".")
    }
}

impl SweepPoint {
    fn measurements(&self, row: &Row) -> Vec<Measurement> {
        let size = self.batch_size as f64;
        let row = row
            .clone()
            .param("batch", self.batch_size)
            .x("batch size", size);
        let mut rows = match &self.result {
            Err(failure) => vec![row.failed(THROUGHPUT, failure)],
            Ok(timing) => {
                let rates = timing.samples.iter().map(|nanos| size * 1e9 / nanos);
                let throughput = row.samples(THROUGHPUT, Unit::PerSecond, rates);
                let per_sample = timing.median().map(|nanos| nanos / size);
                let mut rows = vec![
                    with_interval(throughput, timing.per_second(size)),
                    timing.measurement(&row).detail(),
                    with_interval(
                        row.value("time per sample", Unit::Nanoseconds, per_sample.value),
                        per_sample,
                    )
                    .detail(),
                ];
                rows.extend(charted(timing, size, &row));
                rows
            }
        };
        for row in &mut rows {
            let separator = if row.case.is_empty() { "" } else { ", " };
            row.case += &format!("{separator}batch {}", self.batch_size);
        }
        rows
    }
}

/// Rows for a sweep's charts. They have no direction, so that a comparison judges each size once.
fn charted(timing: &Timing, batch_size: f64, row: &Row) -> impl Iterator<Item = Measurement> {
    let by_rate = row
        .clone()
        .x("samples a second", timing.per_second(batch_size).value);
    let latency = by_rate.value("latency", Unit::Nanoseconds, timing.summary.median);
    let heap = timing.memory.and_then(|memory| memory.heap);
    let pool = timing.memory.and_then(|memory| memory.pool);
    let memory = [
        heap.map(|heap| row.value("peak heap", Unit::Bytes, heap.peak as f64)),
        pool.map(|pool| row.value("pool in use", Unit::Bytes, pool.in_use as f64)),
    ];
    let rows = memory.into_iter().flatten().chain([latency]);
    rows.map(|mut row| {
        row.better = Better::Neither;
        row
    })
}

fn with_interval(measurement: Measurement, estimate: Estimate) -> Measurement {
    match estimate.interval {
        Some(ends) => measurement.interval(ends.low, ends.high),
        None => measurement,
    }
}
