//! GitHub's Markdown.

use super::{
    table::{Cell, Column, Table, Tone},
    view::{HIGHLIGHT_KEY, NOTATION, SPEEDUP_KEY, Section, View, counted},
};
use crate::{Highlight, Status};

/// A table longer than this is folded, so that a pull request stays readable.
const UNFOLDED_ROWS: usize = 12;

/// Blocks of Markdown. Every method but `raw` escapes its text.
#[derive(Default)]
pub(super) struct Document(Vec<String>);

impl Document {
    pub fn raw(&mut self, markdown: String) {
        if !markdown.is_empty() {
            self.0.push(markdown);
        }
    }

    pub fn heading(&mut self, level: usize, text: &str) {
        self.raw(format!("{} {}", "#".repeat(level), escape(text)));
    }

    pub fn paragraph(&mut self, text: &str) {
        self.raw(escape_line(text));
    }

    pub fn quote(&mut self, text: &str) {
        self.raw(format!("> {}", escape_line(text)));
    }

    fn list(&mut self, items: impl Iterator<Item = String>) {
        let lines: Vec<_> = items.map(|item| format!("- {item}")).collect();
        self.raw(lines.join("\n"));
    }

    fn code(&mut self, text: &str) {
        let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
        let fence = "`".repeat(longest.max(2) + 1);
        self.raw(format!("{fence}sh\n{text}\n{fence}"));
    }

    pub fn table(&mut self, table: &Table) {
        if table.is_empty() {
            return;
        }
        let line = |cells: Vec<String>| format!("| {} |", cells.join(" | "));
        let titles = table.columns.iter().map(|(title, _)| escape(title));
        let rules = table.columns.iter().map(|(_, column)| match column {
            Column::Figure => "--:".into(),
            Column::Name | Column::Prose => "---".into(),
        });
        let mut lines = vec![line(titles.collect()), line(rules.collect())];
        lines.extend((table.rows.iter()).map(|row| line(row.iter().map(cell).collect())));
        self.raw(lines.join("\n"));
    }

    /// `summary` is markup of our own, never a name from the results.
    pub fn folded(&mut self, summary: &str, table: &Table) {
        if !table.is_empty() {
            self.raw(format!("<details><summary>{summary}</summary>"));
            self.table(table);
            self.raw("</details>".into());
        }
    }

    fn folded_if_long(&mut self, noun: &str, table: &Table) {
        match table.rows.len() {
            ..=UNFOLDED_ROWS => self.table(table),
            rows => self.folded(&counted(rows, noun), table),
        }
    }

    fn titled(&mut self, title: &str, table: &Table) {
        if !table.is_empty() {
            self.heading(2, title);
            self.table(table);
        }
    }

    pub fn finish(self) -> String {
        self.0.join("\n\n") + "\n"
    }
}

pub(super) fn report(view: &View) -> String {
    let mut document = Document::default();
    document.heading(1, view.title());
    overview(&mut document, view);
    speedups(&mut document, view);
    targets(&mut document, view);
    for section in &view.sections {
        suite(&mut document, view, section);
    }
    provenance(&mut document, view);
    document.finish()
}

pub(super) fn summary(view: &View) -> String {
    let mut document = Document::default();
    overview(&mut document, view);
    for line in &view.lines() {
        let Highlight {
            part, what, suite, ..
        } = line.highlight;
        document.heading(2, part);
        document.paragraph(&format!("The time of {what}, in the suite {suite}."));
        document.table(&view.times(line));
    }
    // Those tables say the same of the comparisons that matter, at a fraction of the length.
    if view.lines().is_empty() {
        speedups(&mut document, view);
    }
    targets(&mut document, view);
    provenance(&mut document, view);
    document.finish()
}

fn overview(document: &mut Document, view: &View) {
    document.paragraph(&view.byline());
    if !view.lines().is_empty() {
        document.table(&view.highlights());
        document.paragraph(HIGHLIGHT_KEY);
    }
    for caveat in view.caveats() {
        document.quote(&caveat);
    }
    document.table(&view.headline_ratios());
    document.list(view.tallies().into_iter().map(|tally| {
        let rest = tally.rest.iter().map(|rest| format!(", {}", cell(rest)));
        format!(
            "{} {}{}",
            tally.figure,
            tally.label,
            rest.collect::<String>()
        )
    }));
    document.titled("Failures", &view.trouble(Status::Failed));
}

fn speedups(document: &mut Document, view: &View) {
    let pairs = view.pairs();
    if !pairs.is_empty() {
        document.heading(2, "Speed-ups");
        document.paragraph(SPEEDUP_KEY);
        document.table(&view.pair_table(&pairs));
    }
    let losses = view.losses();
    if !losses.is_empty() {
        document.heading(2, "Comparisons lost");
        document.folded_if_long("comparison", &view.speedup_table(&losses, true));
    }
}

fn targets(document: &mut Document, view: &View) {
    let every_case = view.targets();
    if every_case.rows.len() <= UNFOLDED_ROWS {
        return document.titled("Targets", &every_case);
    }
    document.titled("Targets", &view.target_ranges());
    document.titled("Cases that are not met", &view.unmet_targets());
}

fn suite(document: &mut Document, view: &View, section: &Section) {
    document.heading(2, section.title);
    document.paragraph(section.description);
    document.list(
        section
            .findings
            .iter()
            .map(|(backend, text)| match backend {
                Some(backend) => format!("**{}:** {}", escape(backend), escape(text)),
                None => escape_line(text),
            }),
    );
    document.folded_if_long("speed-up", &view.speedup_table(&section.speedups, false));
    document.folded_if_long("row", &view.rows(section));
}

fn provenance(document: &mut Document, view: &View) {
    let skipped = view.trouble(Status::Skipped);
    if !skipped.is_empty() {
        document.heading(2, "Skipped");
        document.folded_if_long("reason", &skipped);
    }
    document.heading(2, "How this was measured");
    for run in view.provenance() {
        if let Some(heading) = &run.heading {
            document.heading(3, heading);
        }
        let facts = run.facts.iter();
        document.list(facts.map(|(name, text)| format!("{}: {}", escape(name), escape(text))));
        if let Some(command) = run.command {
            document.code(command);
        }
    }
    document.paragraph(NOTATION);
}

fn cell(cell: &Cell) -> String {
    let text = match (cell.tone, escape(&cell.text)) {
        (Tone::Bad, text) => format!("**{text}**"),
        (_, text) => text,
    };
    match cell.aside.as_str() {
        "" => text,
        aside if aside.starts_with(['[', '±']) => format!("{text} {}", escape(aside)),
        aside => format!("{text} ({})", escape(aside)),
    }
}

/// Text that stays text within a line, and on one line.
fn escape(text: &str) -> String {
    let chars: Vec<char> = text.trim().chars().collect();
    let mut escaped = String::new();
    for (index, &c) in chars.iter().enumerate() {
        let (before, after) = (chars[..index].last(), chars.get(index + 1));
        let in_word = [before, after].map(|c| c.is_some_and(|c| c.is_alphanumeric())) == [true; 2];
        match c {
            '<' => escaped += "&lt;",
            '>' => escaped += "&gt;",
            '&' => escaped += "&amp;",
            '_' if in_word => escaped.push(c),
            // Brackets stay readable: they make a link only with what follows them.
            '(' | ':' if before == Some(&']') => escaped.extend(['\\', c]),
            '\\' | '`' | '*' | '_' | '|' | '~' | '$' | '#' => escaped.extend(['\\', c]),
            c if c.is_control() => escaped.push(' '),
            c => escaped.push(c),
        }
    }
    escaped.trim().into()
}

/// Text at the start of a line, where it could also open a list or a rule.
fn escape_line(text: &str) -> String {
    let mut escaped = escape(text);
    let rest = escaped.trim_start_matches(|c: char| c.is_ascii_digit());
    let digits = escaped.len() - rest.len();
    let opens_block = match digits {
        0 => rest.starts_with(['-', '+', '[']),
        _ => rest.starts_with(". ") || rest.starts_with(") "),
    };
    if opens_block {
        escaped.insert(digits, '\\');
    }
    escaped
}
