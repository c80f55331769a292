//! What a report says, whatever its format. Every sentence here is computed from the figures.

mod headline_ratios;
mod highlights;
mod overview;
mod provenance;
mod rows;
mod speedups;

pub(super) use provenance::facts;
pub(super) use rows::{params, value_interval};
pub(super) use speedups::{Pair, tone};

use crate::{
    Measurement, Results, Speedup, Unit,
    group::{distinct, group_by},
};

/// How to read a speed-up, said once in each report.
pub(super) const SPEEDUP_KEY: &str = "How many times better the first subject is than the second, \
    from its worst case to its best. Under 1× it is worse.";
pub(super) const HIGHLIGHT_KEY: &str = "A speed-up is their time ÷ ours, from the worst case to the \
    best: under 1× we are slower. The two times are those of the case in the middle.";
pub(super) const NOTATION: &str = "A value is the median of its samples, or a single figure. \
    Brackets hold 99% intervals; a figure without one has too few samples for it. \
    † marks a percentile with fewer than five samples beyond it.";

pub(super) struct View<'a> {
    pub results: &'a Results,

    pub sections: Vec<Section<'a>>,
}

/// One suite.
pub(super) struct Section<'a> {
    pub name: &'a str,
    pub title: &'a str,
    pub description: &'a str,
    /// Each sentence, after the label of its backend.
    pub findings: Vec<(Option<String>, &'a str)>,
    pub rows: Vec<&'a Measurement>,
    pub speedups: Vec<Speedup<'a>>,
}

impl<'a> View<'a> {
    pub fn of(results: &'a Results) -> Self {
        let speedups = results.speedups();
        let names = (results.measurements.iter().map(|row| &row.suite))
            .chain(results.findings.iter().map(|finding| &finding.suite));
        let sections = distinct(names).into_iter().map(|name| {
            let suite = results.suites.iter().find(|suite| suite.name == *name);
            let findings = results.findings.iter().filter(|f| f.suite == *name);
            let findings = findings.map(|finding| {
                let backend = finding.backend.as_deref();
                let label = backend.map(|name| results.backend_label(name));
                (label, finding.text.as_str())
            });
            let rows = results.measurements.iter().filter(|r| r.suite == *name);
            let speedups = speedups.iter().filter(|s| s.subject.suite == *name);
            let by_metric = group_by(speedups.copied(), |s| &s.subject.metric);
            Section {
                name,
                title: suite.map_or(name, |suite| &suite.title),
                description: suite.map_or("", |suite| &suite.description),
                findings: findings.collect(),
                rows: rows.collect(),
                speedups: by_metric.into_iter().flat_map(|(_, group)| group).collect(),
            }
        });
        Self {
            results,

            sections: sections.collect(),
        }
    }

    pub fn title(&self) -> &str {
        self.results.title.as_deref().unwrap_or("Benchmark report")
    }

    pub fn label(&self, backend: Option<&str>) -> Option<String> {
        backend.map(|name| self.results.backend_label(name))
    }

    pub fn speedups(&self) -> impl Iterator<Item = &Speedup<'a>> + Clone {
        self.sections.iter().flat_map(|section| &section.speedups)
    }
}

/// `1 row`, `2 rows`.
pub(super) fn counted(count: usize, noun: &str) -> String {
    let plural = if count == 1 { "" } else { "s" };
    format!("{} {noun}{plural}", Unit::Count.format(count as f64))
}

fn bracketed(unit: &Unit, interval: Option<[f64; 2]>, digits: usize) -> String {
    let ends = interval.map(|ends| ends.map(|end| unit.format_digits(end, digits)));
    match ends {
        Some([low, high]) if low != high => format!("[{low}, {high}]"),
        _ => String::new(),
    }
}
