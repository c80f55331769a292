//! Speed-ups as tables: a line for each pair of subjects, and a line for each case.

use super::{View, bracketed, counted};
use crate::{
    Measurement, Speedup, Unit,
    group::{distinct, group_by},
    render::table::{Cell, Column, Table, Tone},
};

/// One pair of subjects in a suite's first compared metric, over all its cases and backends.
pub(in crate::render) type Pair<'a> = Vec<Speedup<'a>>;

impl<'a> View<'a> {
    pub fn pairs(&self) -> Vec<Pair<'a>> {
        let of_sections = self.sections.iter().flat_map(|section| {
            let speedups = section.speedups.iter().copied();
            let main = speedups.filter(|s| s.subject.metric == section.speedups[0].subject.metric);
            group_by(main, |s| (&s.subject.subject, &s.other.subject))
        });
        of_sections.map(|(_, speedups)| speedups).collect()
    }

    /// A line for each pair, and a column for each backend.
    pub fn pair_table(&self, pairs: &[Pair]) -> Table {
        let mut backends = distinct(pairs.iter().flatten().map(Speedup::backend));
        backends.sort_by_key(Option::is_none);
        let unnamed = if backends.len() > 1 {
            "No backend"
        } else {
            "Speed-up"
        };
        let label = |backend: &Option<&str>| self.label(*backend).unwrap_or(unnamed.into());
        let labels: Vec<String> = backends.iter().map(label).collect();
        let columns = [("Suite", Column::Name), ("Comparison", Column::Prose)];
        let columns = (columns.into_iter()).chain(labels.iter().map(|l| (&**l, Column::Figure)));
        let rows = pairs.iter().map(|pair| {
            let first = &pair[0];
            let mut cells = vec![Cell::new(&first.subject.suite), names(first)];
            cells[1].aside.clone_from(&first.subject.metric);
            cells.extend(backends.iter().map(|backend| {
                let cases = pair.iter().filter(|s| s.backend() == *backend);
                range(&cases.collect::<Vec<_>>())
            }));
            cells
        });
        Table::new(columns, rows)
    }

    /// The comparisons that went against their subject, worst first.
    pub fn losses(&self) -> Vec<Speedup<'a>> {
        let mut losses: Vec<_> = self.speedups().copied().filter(is_lost).collect();
        losses.sort_by(|a, b| a.value.total_cmp(&b.value));
        losses
    }

    pub fn speedup_table(&self, speedups: &[Speedup], name_suites: bool) -> Table {
        let columns = [
            ("Suite", Column::Name),
            ("Case", Column::Name),
            ("Backend", Column::Name),
            ("Comparison", Column::Prose),
            ("Metric", Column::Name),
            ("First", Column::Figure),
            ("Second", Column::Figure),
            ("Speed-up", Column::Figure),
        ];
        let figure = |row: &Measurement| row.figure().map(|value| row.unit.format(value)).into();
        let rows = speedups.iter().map(|speedup| {
            let row = speedup.subject;
            vec![
                name_suites.then_some(&row.suite).into(),
                Cell::new(&row.case),
                self.label(speedup.backend()).into(),
                names(speedup),
                Cell::new(&row.metric),
                figure(row),
                figure(speedup.other),
                factor(speedup),
            ]
        });
        Table::new(columns, rows)
    }
}

fn names(speedup: &Speedup) -> Cell {
    let (subject, other) = (&speedup.subject.subject, &speedup.other.subject);
    Cell::new(format!("{subject} vs {other}"))
}

/// Identical subjects can differ steadily, by about half a percent.
fn matters(speedup: &Speedup) -> bool {
    const LEAST_FACTOR: f64 = 1.02;
    speedup.value.max(speedup.value.recip()) > LEAST_FACTOR
}

pub(super) fn is_won(speedup: &Speedup) -> bool {
    speedup.is_win() && matters(speedup)
}

pub(super) fn is_lost(speedup: &Speedup) -> bool {
    speedup.is_loss() && matters(speedup)
}

pub(in crate::render) fn tone(speedup: &Speedup) -> Tone {
    match (is_won(speedup), is_lost(speedup)) {
        (true, _) => Tone::Good,
        (_, true) => Tone::Bad,
        _ => Tone::Plain,
    }
}

pub(super) fn factor(speedup: &Speedup) -> Cell {
    Cell::new(Unit::Ratio.format(speedup.value))
        .aside(bracketed(&Unit::Ratio, speedup.interval, 3))
        .tone(tone(speedup))
}

fn range(cases: &[&Speedup]) -> Cell {
    match cases {
        [] => return Cell::default(),
        [only] => return factor(only),
        _ => {}
    }
    let values = cases.iter().map(|speedup| speedup.value);
    let low = Unit::Ratio.format(values.clone().fold(f64::INFINITY, f64::min));
    let high = Unit::Ratio.format(values.fold(0.0, f64::max));
    let cell = Cell::new(format!("{}–{high}", low.trim_end_matches('×')));
    let all = counted(cases.len(), "case");
    match cases.iter().filter(|speedup| is_lost(speedup)).count() {
        0 if cases.iter().all(|speedup| is_won(speedup)) => cell.aside(all).tone(Tone::Good),
        0 => cell.aside(all),
        lost => cell
            .aside(format!("loses {lost} of {}", cases.len()))
            .tone(Tone::Bad),
    }
}
