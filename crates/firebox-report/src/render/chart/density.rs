//! How each subject's samples are distributed.

use firebox_stats::Summary;
use maud::{Markup, html};

use super::{Palette, figure, lines::panels, px, scale::Scale};
use crate::{
    Measurement,
    group::group_by,
    render::view::{Section, View},
};

const WIDTH: f64 = 340.0;
const MARGIN: f64 = 20.0;
const LANE: f64 = 46.0;
const PEAK: f64 = 24.0;
const BINS: usize = 75;
const FEWEST_SAMPLES: usize = 5;
/// The characters of a subject's name that fit beside its figures.
const LONGEST_NAME: usize = 24;

/// A chart for each case, metric and backend outside a sweep, with a histogram for each subject.
pub(in crate::render) fn distributions(
    view: &View,
    section: &Section,
    palette: &Palette,
) -> Vec<Markup> {
    let rows = section
        .rows
        .iter()
        .copied()
        .filter(|row| !row.detail && row.x.is_none() && row.samples.len() >= FEWEST_SAMPLES);
    let rows = rows.filter(|row| row.figure().is_some());
    let mut charts = Vec::new();
    for ((case, metric, _), rows) in group_by(rows, |&r| (&r.case, &r.metric, &r.unit)) {
        for (backend, rows) in panels(&rows) {
            let title = format!("{case}: {metric}");
            let body = draw(&title, &rows, palette);
            charts.push(figure(&title, view.label(backend).as_deref(), body));
        }
    }
    charts
}

fn draw(title: &str, rows: &[&Measurement], palette: &Palette) -> Markup {
    let lanes: Vec<(&Measurement, Summary)> = (rows.iter())
        .filter_map(|&row| Some((row, Summary::of(&row.samples).ok()?)))
        .collect();
    let ends = lanes.iter().flat_map(|(_, s)| [s.min, s.max]);
    let scale = Scale::fitting(ends);
    let x = |value| px(MARGIN + scale.place(value) * (WIDTH - 2.0 * MARGIN));
    let bottom = LANE * lanes.len() as f64;
    let height = bottom + if scale.is_logarithmic { 32.0 } else { 20.0 };
    html! {
        svg.density viewBox={ "0 0 " (WIDTH) " " (height) } role="img" aria-label=(title) {
            @for (value, label) in scale.ticks(&rows[0].unit) {
                line.axis x1=(x(value)) x2=(x(value)) y1=(bottom) y2=(bottom + 4.0) {}
                text.middle x=(x(value)) y=(bottom + 15.0) { (label) }
            }
            @if scale.is_logarithmic {
                text.middle x=(WIDTH / 2.0) y=(height - 3.0) { "logarithmic" }
            }
            @for (index, (row, summary)) in lanes.iter().enumerate() {
                @let base = LANE * (index + 1) as f64;
                @let top = base - LANE + 15.0;
                g class=(palette.class(&row.subject)) {
                    title { (row.subject) ": " (summary.count) " samples" }
                    line.grid x1=(MARGIN) x2=(WIDTH - MARGIN) y1=(base) y2=(base) {}
                    path.bars d=(histogram(&row.samples, &scale, base)) {}
                    circle cx=(x(summary.median)) cy=(base) r="2.8" {}
                    text.name x="0" y=(top) { (shortened(&row.subject)) }
                    text.end x=(WIDTH) y=(top) {
                        "median " (row.unit.format(summary.median)) " · "
                        @if summary.p95.supported { "p95 " (row.unit.format(summary.p95.value)) }
                        @else { "max " (row.unit.format(summary.max)) }
                    }
                }
            }
        }
    }
}

fn histogram(samples: &[f64], scale: &Scale, base: f64) -> String {
    let mut counts = [0_usize; BINS + 1];
    for &sample in samples {
        counts[(scale.place(sample) * BINS as f64).round() as usize] += 1;
    }
    let tallest = counts.iter().copied().max().unwrap_or(1) as f64;
    let filled = counts.iter().enumerate().filter(|(_, count)| **count > 0);
    let bars = filled.map(|(bin, &count)| {
        let x = MARGIN + bin as f64 / BINS as f64 * (WIDTH - 2.0 * MARGIN);
        // A lone outlier must stay visible beside a tall peak.
        let height = (count as f64 / tallest * PEAK).max(2.0);
        format!("M{x:.0} {base}v-{}", px(height))
    });
    bars.collect()
}

fn shortened(name: &str) -> String {
    match name.chars().count() > LONGEST_NAME {
        true => name.chars().take(LONGEST_NAME - 1).chain(['…']).collect(),
        false => name.into(),
    }
}
