//! Inline SVG. Colours come from the page's style sheet, so that they follow its theme.

mod density;
mod forest;
mod lines;
mod scale;

pub(super) use density::distributions;
pub(super) use forest::{Plots, forest};
pub(super) use lines::{curves, sweeps};

use maud::{Markup, html};

use super::view::Section;
use crate::group::distinct;

/// The number of `.s0`, `.s1`, … classes in the style sheet.
const COLOURS: usize = 8;

/// Gives each subject of a suite one colour in all its charts; the compared subject gets the first.
pub(super) struct Palette<'a>(Vec<&'a str>);

impl<'a> Palette<'a> {
    pub fn of(section: &Section<'a>) -> Self {
        let compared = section.speedups.iter().map(|speedup| speedup.subject);
        let rows = compared.chain(section.rows.iter().copied().filter(|row| !row.detail));
        Self(distinct(rows.map(|row| row.subject.as_str())))
    }

    fn class(&self, subject: &str) -> String {
        let index = self.0.iter().position(|name| *name == subject).unwrap_or(0);
        let dashed = if index >= COLOURS { " dashed" } else { "" };
        format!("s{}{dashed}", index % COLOURS)
    }
}

fn figure(title: &str, backend: Option<&str>, body: Markup) -> Markup {
    html! {
        figure {
            figcaption { (title) @if let Some(backend) = backend { " " span.tag { (backend) } } }
            (body)
        }
    }
}

/// A coordinate, to a tenth of a pixel.
fn px(coordinate: f64) -> String {
    format!("{coordinate:.1}")
}
