//! A comparison in Markdown, which reads in a terminal and in a pull request.

use firebox_stats::median;

use super::{
    markdown::Document,
    table::{Cell, Column, Table, Tone},
    view::counted,
};
use crate::{
    Change, Comparison, Outcome, Results, Status, Unit,
    group::{distinct, group_by},
};

impl Comparison<'_> {
    /// The verdict, the rows that changed, and then all the others, folded.
    pub fn to_markdown(&self) -> String {
        let (mut document, rest) = self.document();
        document.folded(&counted(rest.rows.len(), "other row"), &rest);
        document.finish()
    }

    /// The verdict and the rows that changed; the others are only counted.
    pub fn to_summary(&self) -> String {
        self.document().0.finish()
    }

    fn document(&self) -> (Document, Table) {
        let mut changes: Vec<&Change> = self.changes.iter().collect();
        changes.sort_by_key(|change| change.outcome);
        let counts = group_by(&changes, |change| change.outcome).into_iter();
        let counts = counts.map(|(outcome, rows)| format!("{} {}", rows.len(), outcome.name()));

        let mut document = Document::default();
        match self.regressions().count() {
            0 => document.heading(2, "No regression found"),
            count => document.heading(2, &counted(count, "regression")),
        }
        document.paragraph(&format!("{}.", counts.collect::<Vec<_>>().join(", ")));
        for caveat in self.caveats() {
            document.quote(&caveat);
        }
        let (changed, rest): (Vec<_>, Vec<_>) = (changes.into_iter())
            .partition(|c| c.outcome.is_regression() || c.outcome == Outcome::Faster);
        document.table(&self.table(&changed));
        document.paragraph(&self.method());
        document.paragraph(&format!("Old: {}", describe(self.old)));
        document.paragraph(&format!("New: {}", describe(self.new)));
        (document, self.table(&rest))
    }

    fn caveats(&self) -> Vec<String> {
        let mut caveats = Vec::new();
        if let Some([one, other]) = &self.hardware_difference {
            caveats.push(format!("The hardware differs: {one} against {other}."));
        }
        if self.old.iter().chain(self.new).any(|run| !run.complete) {
            caveats.push("One of the runs did not finish.".into());
        }
        caveats
    }

    fn method(&self) -> String {
        let mut text = format!("The threshold is {}%.", self.threshold);
        let resolutions = self.changes.iter().filter_map(|change| change.resolution);
        let resolutions: Vec<f64> = resolutions.filter(|factor| factor.is_finite()).collect();
        if let Ok(typical) = median(&resolutions) {
            let typical = Unit::Ratio.format(typical);
            text += &format!(" At this noise, a typical row must move by {typical} to be called.");
        }
        if self.old.len() == 1 && self.new.len() == 1 {
            text += " One run a side cannot tell a busier machine from slower code: \
                give each side a folder of repeated runs.";
        }
        text
    }

    fn table(&self, changes: &[&Change]) -> Table {
        let names = ["Verdict", "Suite", "Case", "Subject", "Backend", "Metric"];
        let columns = (names.map(|title| (title, Column::Name)).into_iter())
            .chain(["Old", "New", "Change", "Resolves"].map(|title| (title, Column::Figure)))
            .chain([("Reason", Column::Prose)]);
        Table::new(columns, changes.iter().map(|change| self.line(change)))
    }

    fn line(&self, change: &Change) -> Vec<Cell> {
        let row = change.row;
        let backend = row.backend.as_ref().map(|name| {
            let mut runs = self.new.iter().chain(self.old);
            let run = runs.find(|run| run.backend(name).is_some_and(|b| b.software));
            run.map_or(name.clone(), |run| run.backend_label(name))
        });
        // A row that failed or was skipped has no unit of its own.
        let figure = |value: Option<f64>, runs: &[Results]| {
            let value = value?;
            let mut rows = runs.iter().flat_map(|run| &run.measurements);
            let measured = rows.find(|r| r.status == Status::Ok && r.id() == row.id())?;
            Some(measured.unit.format(value))
        };
        let percent = match (change.old, change.new) {
            (Some(old), Some(new)) if old != 0.0 && change.outcome != Outcome::Incomparable => {
                Some(format!("{:+.1}%", (new - old) / old.abs() * 100.0))
            }
            _ => None,
        };
        let tone = match change.outcome.is_regression() {
            true => Tone::Bad,
            false => Tone::Plain,
        };
        vec![
            Cell::new(change.outcome.name()).tone(tone),
            Cell::new(&row.suite),
            Cell::new(&row.case),
            Cell::new(&row.subject),
            backend.into(),
            Cell::new(&row.metric),
            figure(change.old, self.old).into(),
            figure(change.new, self.new).into(),
            percent.into(),
            change.resolution.map(|r| Unit::Ratio.format(r)).into(),
            row.reason.as_deref().into(),
        ]
    }
}

fn describe(runs: &[Results]) -> String {
    let commits = runs.iter().flat_map(|run| &run.commit);
    let parts = std::iter::once(counted(runs.len(), "run"))
        .chain(commits.map(|commit| format!("commit {commit}")))
        .chain(runs.iter().map(|run| run.system.processor()))
        .chain(runs.first().and_then(|run| run.date.clone()));
    distinct(parts).join(" · ")
}
