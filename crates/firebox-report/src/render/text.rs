//! Plain text for a terminal.

use super::{
    table::{Column, Table},
    view::{HIGHLIGHT_KEY, View},
};
use crate::printable_line;

/// The highlights or, in a run that has none, the findings. Then the caveats and totals.
pub(super) fn overview(view: &View) -> String {
    let mut lines = vec![view.byline(), String::new()];
    if view.lines().is_empty() {
        for section in &view.sections {
            lines.extend(
                section
                    .findings
                    .iter()
                    .map(|(backend, text)| match backend {
                        Some(backend) => format!("{} on {backend}: {text}", section.name),
                        None => format!("{}: {text}", section.name),
                    }),
            );
        }
    } else {
        lines.extend(aligned(&view.highlights()));
        lines.extend([String::new(), HIGHLIGHT_KEY.into()]);
    }
    lines.extend(view.caveats());
    for tally in view.tallies() {
        let rest: String = tally
            .rest
            .iter()
            .map(|it| format!(", {}", it.text))
            .collect();
        lines.push(format!("{} {}{rest}", tally.figure, tally.label));
    }
    let shown = lines
        .iter()
        .map(|line| format!("{}\n", printable_line(line.trim_end())));
    shown.collect()
}

/// Without the cells' asides, for which a terminal has no room.
fn aligned(table: &Table) -> Vec<String> {
    let mut lines = vec![String::new(); 1 + table.rows.len()];
    for (index, (title, column)) in table.columns.iter().enumerate() {
        let cells = table.rows.iter().map(|row| &row[index].text);
        let texts = std::iter::once(title).chain(cells);
        let width = texts
            .clone()
            .map(|text| text.chars().count())
            .fold(0, usize::max);
        for (line, text) in lines.iter_mut().zip(texts) {
            let padding = " ".repeat(width - text.chars().count());
            *line += &match column {
                Column::Figure => format!("{padding}{text}  "),
                Column::Name | Column::Prose => format!("{text}{padding}  "),
            };
        }
    }
    lines
}
