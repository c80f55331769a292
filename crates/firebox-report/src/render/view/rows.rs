//! The table of a suite's rows.

use firebox_stats::{Percentile, Summary, median_estimate};

use super::{Section, View, bracketed};
use crate::{
    Measurement, Status,
    render::table::{Cell, Column, Table, Tone},
};

impl View<'_> {
    pub fn rows(&self, section: &Section) -> Table {
        let names = ["Case", "Subject", "Backend", "Metric"].map(|title| (title, Column::Name));
        let figures = ["Value", "Mean", "Min", "p95", "p99", "Max", "Samples"];
        let columns = (names.into_iter())
            .chain(figures.map(|title| (title, Column::Figure)))
            .chain([("Notes", Column::Prose)]);
        // Params are repeated only where they change, since most of a case's rows share them.
        let rows = section.rows.iter().enumerate().map(|(index, row)| {
            let above = index.checked_sub(1).map(|above| section.rows[above]);
            let repeated = above.is_some_and(|r| r.params == row.params && r.case == row.case);
            self.row(row, !repeated)
        });
        Table::new(columns, rows)
    }

    fn row(&self, row: &Measurement, with_params: bool) -> Vec<Cell> {
        let unit = &row.unit;
        let value = match (row.status, row.figure()) {
            (Status::Failed, _) => Cell::new("failed").tone(Tone::Bad),
            (Status::Skipped, _) => Cell::new("skipped").tone(Tone::Unsure),
            (Status::Ok, None) => Cell::new("no finite value").tone(Tone::Unsure),
            (Status::Ok, Some(value)) => {
                Cell::new(unit.format(value)).aside(bracketed(unit, value_interval(row), 3))
            }
        };
        let mut cells = vec![
            Cell::new(&row.case).aside(if with_params {
                params(row)
            } else {
                String::new()
            }),
            Cell::new(&row.subject),
            self.label(row.backend.as_deref()).into(),
            Cell::new(&row.metric),
            value,
        ];
        let marked = |percentile: Percentile| {
            let mark = if percentile.supported { "" } else { "†" };
            Cell::new(unit.format(percentile.value) + mark)
        };
        cells.extend(match Summary::of(&row.samples) {
            Ok(summary) if summary.count > 1 => {
                let deviation = summary.deviation.map(|d| format!("± {}", unit.format(d)));
                [
                    Cell::new(unit.format(summary.mean)).aside(deviation.unwrap_or_default()),
                    Cell::new(unit.format(summary.min)),
                    marked(summary.p95),
                    marked(summary.p99),
                    Cell::new(unit.format(summary.max)),
                    Cell::new(summary.count.to_string()),
                ]
            }
            _ => Default::default(),
        });
        let notes = row.reason.iter().chain(&row.note).map(String::as_str);
        cells.push(Cell::new(notes.collect::<Vec<_>>().join("; ")));
        cells
    }
}

/// The interval that the row gives, or else that of its samples' median.
pub(in crate::render) fn value_interval(row: &Measurement) -> Option<[f64; 2]> {
    row.interval.or_else(|| {
        let interval = median_estimate(&row.samples).ok()?.interval?;
        interval.contains(row.figure()?).then(|| interval.into())
    })
}

pub(in crate::render) fn params(row: &Measurement) -> String {
    let pairs = row.params.iter().map(|(name, value)| match value.as_str() {
        Some(text) => format!("{name}={text}"),
        None => format!("{name}={value}"),
    });
    pairs.collect::<Vec<_>>().join(", ")
}
