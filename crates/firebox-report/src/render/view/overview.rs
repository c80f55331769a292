//! The top of a report: caveats, totals, targets and trouble.

use super::headline_ratios::range;
use super::speedups::{is_lost, is_won};
use super::{View, bracketed, counted};
use crate::{
    Bound, Status, Target, Verdict,
    group::{distinct, group_by},
    render::table::{Cell, Column, Table, Tone},
};

const WORST_FIRST: [&str; 4] = ["missed", "unclear", "unmeasured", "met"];

/// One total, as in "11 of 14" "targets met" "2 missed, 1 unclear".
pub(in crate::render) struct Tally {
    pub figure: String,
    pub label: &'static str,
    pub rest: Vec<Cell>,
}

impl Tally {
    fn new(label: &'static str, good: usize, rest: &[(usize, &str, Tone)]) -> Option<Self> {
        let total = good + rest.iter().map(|(count, ..)| count).sum::<usize>();
        let rest = rest.iter().copied().filter(|(count, ..)| *count > 0);
        let rest = rest.map(|(count, word, tone)| Cell::new(format!("{count} {word}")).tone(tone));
        (total > 0).then(|| Self {
            figure: format!("{good} of {total}"),
            label,
            rest: rest.collect(),
        })
    }
}

impl View<'_> {
    /// What a reader must know before any figure.
    pub fn caveats(&self) -> Vec<String> {
        let results = self.results;
        let mut caveats = Vec::new();
        if !results.complete {
            caveats.push("The run did not finish: this is what it had measured so far.".into());
        }
        if results.measurements.is_empty() {
            caveats.push("Nothing was measured.".into());
        }
        for backend in results.backends.iter().filter(|backend| backend.software) {
            caveats.push(format!(
                "{} ran on {}. Its figures say nothing about a GPU.",
                backend.name,
                backend.adapter()
            ));
        }
        if let duplicates @ [first, ..] = results.duplicates().as_slice() {
            let rows = counted(duplicates.len(), "row");
            caveats.push(format!(
                "{rows} with the name of an earlier row, first {first}."
            ));
        }
        caveats
    }

    pub fn tallies(&self) -> Vec<Tally> {
        let by_id = group_by(&self.results.targets, |target| &target.id);
        let worst = by_id.iter().filter_map(|(_, cases)| {
            let occurs = |standing: &&str| cases.iter().any(|case| case.standing() == *standing);
            WORST_FIRST.into_iter().find(occurs)
        });
        let targets = |standing| worst.clone().filter(|worst| *worst == standing).count();
        let statuses = self.results.measurements.iter().map(|row| row.status);
        let rows = |status| statuses.clone().filter(|s| *s == status).count();
        let wins = self.speedups().filter(|s| is_won(s)).count();
        let losses = self.speedups().filter(|s| is_lost(s)).count();
        let ties = self.speedups().count() - wins - losses;
        let unmet = [
            (targets("missed"), "missed", Tone::Bad),
            (targets("unclear"), "unclear", Tone::Unsure),
            (targets("unmeasured"), "unmeasured", Tone::Plain),
        ];
        let unwon = [
            (losses, "lost", Tone::Bad),
            (ties, "too close to call", Tone::Plain),
        ];
        let unmeasured = [
            (rows(Status::Failed), "failed", Tone::Bad),
            (rows(Status::Skipped), "skipped", Tone::Plain),
        ];
        let tallies = [
            Tally::new("targets met", targets("met"), &unmet),
            Tally::new("comparisons won", wins, &unwon),
            Tally::new("rows measured", rows(Status::Ok), &unmeasured),
        ];
        tallies.into_iter().flatten().collect()
    }

    /// A line for each target: the range of its cases, and how many of them have each verdict.
    pub fn target_ranges(&self) -> Table {
        let columns = [
            ("Target", Column::Prose),
            ("Goal", Column::Figure),
            ("Measured", Column::Figure),
            ("Cases", Column::Prose),
        ];
        let by_id = group_by(&self.results.targets, |target| &target.id);
        let rows = by_id.into_iter().map(|(id, mut cases)| {
            let description = cases[0].description.as_deref().unwrap_or_default();
            cases.sort_by(|a, b| a.threshold.total_cmp(&b.threshold));
            let ends = [cases[0], cases[cases.len() - 1]];
            let goals = distinct(ends.map(|case| case.unit.format(case.threshold)));
            let counts = WORST_FIRST.iter().filter_map(|standing| {
                let count = cases.iter().filter(|it| it.standing() == *standing).count();
                (count > 0).then(|| format!("{count} {standing}"))
            });
            let is_missed = cases.iter().any(|case| case.verdict() == Verdict::Missed);
            vec![
                Cell::new(id).aside(description),
                Cell::new(format!("{}{}", sign(cases[0]), goals.join(" to "))),
                range(cases.iter().copied()),
                Cell::new(Vec::from_iter(counts).join(", ")).tone(if is_missed {
                    Tone::Bad
                } else {
                    Tone::Plain
                }),
            ]
        });
        Table::new(columns, rows)
    }

    /// Every case of every target, the missed ones first.
    pub fn targets(&self) -> Table {
        self.targets_that_are(&WORST_FIRST, true)
    }

    /// The cases that were not met, without the descriptions that [`Self::target_ranges`] gives.
    pub fn unmet_targets(&self) -> Table {
        self.targets_that_are(&WORST_FIRST[..3], false)
    }

    fn targets_that_are(&self, standings: &[&str], describe: bool) -> Table {
        let columns = [
            ("Target", Column::Prose),
            ("Case", Column::Name),
            ("Backend", Column::Name),
            ("Goal", Column::Figure),
            ("Measured", Column::Figure),
            ("Verdict", Column::Prose),
        ];
        let rows = standings.iter().flat_map(|standing| {
            let targets = self.results.targets.iter();
            let groups = group_by(targets.filter(|t| t.standing() == *standing), |t| &t.id);
            groups.into_iter().flat_map(|(_, targets)| {
                let repeats = |index: usize| {
                    index > 0 && targets[index - 1].description == targets[index].description
                };
                let rows = (0..targets.len())
                    .map(|i| self.target_row(targets[i], describe && !repeats(i)));
                rows.collect::<Vec<_>>()
            })
        });
        Table::new(columns, rows)
    }

    fn target_row(&self, target: &Target, describe: bool) -> Vec<Cell> {
        let unit = &target.unit;
        // A miss of 1.032 against 1.03 must not read as "1.03×, missed".
        let mut figures = target.interval.map(Vec::from).unwrap_or_default();
        figures.extend(target.value);
        let tells_apart = |digits: &usize| {
            let goal = unit.format_digits(target.threshold, *digits);
            let mut others = figures.iter().filter(|figure| **figure != target.threshold);
            others.all(|figure| unit.format_digits(*figure, *digits) != goal)
        };
        let digits = (3..8).find(tells_apart).unwrap_or(8);
        let sign = sign(target);
        let reason = target.reason.as_deref().unwrap_or_default();
        let tone = match target.verdict() {
            Verdict::Met => Tone::Good,
            Verdict::Missed => Tone::Bad,
            Verdict::Unclear => Tone::Unsure,
        };
        let description = target.description.as_deref().filter(|_| describe);
        vec![
            Cell::new(&target.id).aside(description.unwrap_or_default()),
            target.case.as_deref().into(),
            self.label(target.backend.as_deref()).into(),
            Cell::new(format!("{sign}{}", unit.format(target.threshold))),
            Cell::from(target.value.map(|value| unit.format_digits(value, digits)))
                .aside(bracketed(unit, target.interval, digits)),
            Cell::new(target.standing())
                .tone(tone)
                .aside(reason.trim_start_matches("unmeasured: ")),
        ]
    }

    /// The rows with this status, one line for each suite, backend and reason.
    pub fn trouble(&self, status: Status) -> Table {
        let rows = self.results.measurements.iter();
        let groups = group_by(rows.filter(|row| row.status == status), |row| {
            (&row.suite, row.backend.as_deref(), row.reason.as_deref())
        });
        let columns = [
            ("Suite", Column::Name),
            ("Backend", Column::Name),
            ("Rows", Column::Prose),
            ("Reason", Column::Prose),
        ];
        let lines = groups.into_iter().map(|((suite, backend, reason), rows)| {
            let cases = distinct(rows.iter().map(|row| row.case.as_str()));
            let subjects = distinct(rows.iter().map(|row| row.subject.as_str()));
            vec![
                Cell::new(suite),
                self.label(backend).into(),
                Cell::new(cases.join(", ")).aside(subjects.join(", ")),
                reason.into(),
            ]
        });
        Table::new(columns, lines)
    }
}

fn sign(target: &Target) -> &'static str {
    match target.bound {
        Some(Bound::AtLeast) => "≥ ",
        Some(Bound::AtMost) => "≤ ",
        None => "",
    }
}
