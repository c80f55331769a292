//! One small exporter for each format, over a shared view of what a report says.

mod chart;
mod comparison;
mod csv;
mod github;
mod html;
mod markdown;
mod table;
mod text;
mod view;

use std::path::Path;

use crate::{Error, Results, file::write_atomically};
use view::View;

impl Results {
    /// Writes `results.json`, `report.md` and `report.html`, each atomically, making the folder if
    /// it is missing.
    pub fn write_reports(&self, folder: impl AsRef<Path>) -> Result<(), Error> {
        let folder = folder.as_ref();
        self.write(folder.join("results.json"))?;
        let view = View::of(self);
        write_atomically(&folder.join("report.md"), &markdown::report(&view))?;
        write_atomically(&folder.join("report.html"), &html::page(&view))
    }

    /// One HTML page with charts, which needs no script and no network.
    pub fn to_html(&self) -> String {
        html::page(&View::of(self))
    }

    /// The whole report in GitHub's Markdown, with the long tables folded.
    pub fn to_markdown(&self) -> String {
        markdown::report(&View::of(self))
    }

    /// The report's first screen as plain text, for a terminal.
    pub fn to_text(&self) -> String {
        text::overview(&View::of(self))
    }

    /// Compact Markdown without a title: the overview, the times behind each highlight or else the
    /// speed-ups and losses, every target and the provenance.
    pub fn to_summary(&self) -> String {
        markdown::summary(&View::of(self))
    }

    /// A line for each row, in the file's own units, with its provenance.
    pub fn to_csv(&self) -> String {
        csv::rows(self)
    }

    /// The input of github-action-benchmark's `customSmallerIsBetter` tool. It has each measured
    /// row with a direction that is not a detail; those where more is better are inverted.
    pub fn to_github_json(&self) -> String {
        github::entries(self)
    }
}
