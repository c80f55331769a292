//! The few lines that a report opens with, and the times behind each.

use super::speedups::{factor, is_lost, is_won};
use super::{View, counted};
use crate::{
    Highlight, Measurement, Results, Speedup, Unit,
    group::{distinct, group_by},
    render::table::{Cell, Column, Table, Tone},
};

/// A highlight that has figures.
pub(in crate::render) struct Line<'a> {
    pub highlight: &'a Highlight,
    /// Over the fastest rival in each case, slowest first. A software adapter's are left out unless
    /// they are all there is.
    pub speedups: Vec<Speedup<'a>>,
}

impl<'a> Line<'a> {
    fn of(results: &'a Results, highlight: &'a Highlight) -> Option<Self> {
        let rows = results
            .measurements
            .iter()
            .filter(|row| highlight.covers(row));
        let cases = group_by(rows, |row| (&row.case, &row.backend, &row.metric));
        let over_fastest = |(_, rows): (_, Vec<&'a Measurement>)| {
            let ours = *rows.iter().find(|row| row.subject == highlight.subject)?;
            let rivals = rows
                .iter()
                .filter(|row| highlight.rivals.contains(&row.subject));
            let speedups = rivals.filter_map(|rival| Speedup::of(ours, rival));
            speedups.min_by(|a, b| a.value.total_cmp(&b.value))
        };
        let mut speedups: Vec<_> = cases.into_iter().filter_map(over_fastest).collect();
        let is_on_hardware = |speedup: &Speedup| {
            let backend = speedup.backend().and_then(|name| results.backend(name));
            !backend.is_some_and(|backend| backend.software)
        };
        if speedups.iter().any(is_on_hardware) {
            speedups.retain(is_on_hardware);
        }
        speedups.sort_by(|a, b| a.value.total_cmp(&b.value));
        (!speedups.is_empty()).then_some(Self {
            highlight,
            speedups,
        })
    }

    /// Of two in the middle, the one that flatters less.
    fn middle(&self) -> &Speedup<'a> {
        &self.speedups[(self.speedups.len() - 1) / 2]
    }

    fn range(&self) -> Cell {
        let ends = [self.speedups.first(), self.speedups.last()]
            .into_iter()
            .flatten();
        let ends = distinct(ends.map(|speedup| Unit::Ratio.format(speedup.value)));
        let tone = match self.speedups.iter().any(is_lost) {
            true => Tone::Bad,
            false if self.speedups.iter().all(is_won) => Tone::Good,
            false => Tone::Plain,
        };
        Cell::new(ends.join(" to ")).tone(tone)
    }
}

fn time(row: &Measurement) -> Cell {
    row.figure().map(|value| row.unit.format(value)).into()
}

impl<'a> View<'a> {
    /// For each part, the first highlight that has figures.
    pub fn lines(&self) -> Vec<Line<'a>> {
        let parts = group_by(&self.results.highlights, |it| &it.part).into_iter();
        let first = |(_, choices): (_, Vec<_>)| {
            choices
                .into_iter()
                .find_map(|it| Line::of(self.results, it))
        };
        parts.filter_map(first).collect()
    }

    pub fn highlights(&self) -> Table {
        let columns = [
            ("Part", Column::Name),
            ("What is timed", Column::Prose),
            ("Against", Column::Prose),
            ("Ours", Column::Figure),
            ("Theirs", Column::Figure),
            ("Speed-up", Column::Figure),
            ("Middle case", Column::Prose),
        ];
        let rows = self.lines().into_iter().map(|line| {
            let middle = line.middle();
            let backend = self
                .label(middle.backend())
                .map(|label| format!(" on {label}"));
            let cases = line.speedups.len();
            vec![
                Cell::new(&line.highlight.part),
                Cell::new(&line.highlight.what),
                Cell::new(&line.highlight.against),
                time(middle.subject),
                time(middle.other),
                line.range(),
                Cell::new(middle.subject.case.clone() + &backend.unwrap_or_default()).aside(
                    if cases > 1 {
                        format!("of {}", counted(cases, "case"))
                    } else {
                        String::new()
                    },
                ),
            ]
        });
        Table::new(columns, rows)
    }

    /// A row for each case and backend of the line, and a column for each subject.
    pub fn times(&self, line: &Line) -> Table {
        let rows = self.results.measurements.iter();
        let backends = distinct(line.speedups.iter().map(Speedup::backend));
        let rows = rows.filter(|row| line.highlight.covers(row) && row.figure().is_some());
        let rows = rows.filter(|row| backends.contains(&row.backend.as_deref()));
        let cases = group_by(rows.clone(), |row| (&row.case, &row.backend, &row.metric));
        let subjects = distinct(rows.map(|row| row.subject.as_str()));
        let last = format!("Speed-up over {}", line.highlight.against);
        let columns = [("Case", Column::Name), ("Backend", Column::Name)].into_iter();
        let figures = subjects.iter().copied().chain([last.as_str()]);
        let columns = columns.chain(figures.map(|title| (title, Column::Figure)));
        let rows = cases.iter().map(|((case, backend, _), rows)| {
            let mut cells = vec![Cell::new(*case), self.label(backend.as_deref()).into()];
            cells.extend(subjects.iter().map(|subject| {
                let row = rows.iter().find(|row| row.subject == *subject);
                row.map(|row| time(row)).unwrap_or_default()
            }));
            let speedup = line.speedups.iter().find(|it| rows.contains(&it.subject));
            cells.push(speedup.map(factor).unwrap_or_default());
            cells
        });
        Table::new(columns, rows)
    }
}
