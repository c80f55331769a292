//! Speed-ups as dots with their intervals, in a column beside their table.

use maud::{Markup, html};

use super::{px, scale::Scale};
use crate::{
    Speedup, Unit,
    group::group_by,
    render::{
        html::{Plots, tone_class},
        view::{View, tone},
    },
};

const WIDTH: f64 = 230.0;
const MARGIN: f64 = 16.0;
const LANE: f64 = 9.0;

/// One strip for each line of speed-ups, on one logarithmic axis, with a lane for each backend.
pub(in crate::render) fn forest<'a>(
    view: &View,
    lines: impl Iterator<Item = &'a [Speedup<'a>]> + Clone,
) -> Plots {
    let values = lines.clone().flatten().map(|speedup| speedup.value);
    let room = values.flat_map(|value| [value / 1.15, value * 1.15]);
    let scale = Scale::logarithmic(room.chain([0.8, 2.0]));
    let x = |value: f64| px(MARGIN + scale.place(value) * (WIDTH - 2.0 * MARGIN));
    let ticks = scale.ticks(&Unit::Ratio);
    let strip = |line: &[Speedup]| -> Markup {
        let lanes = group_by(line, |speedup| speedup.backend());
        let height = LANE * (lanes.len() + 1) as f64;
        html! {
            svg width=(WIDTH) height=(height) role="img" aria-label="Speed-ups and their intervals" {
                line.parity x1=(x(1.0)) x2=(x(1.0)) y1="-60" y2=(height + 60.0) {}
                @for (index, (backend, speedups)) in lanes.iter().enumerate() {
                    @let y = LANE * (index + 1) as f64;
                    @for speedup in speedups {
                        g class=(tone_class(tone(speedup)).unwrap_or("tie")) {
                            title {
                                (speedup.subject.case)
                                @if let Some(label) = view.label(*backend) { ", " (label) }
                                ": " (Unit::Ratio.format(speedup.value))
                            }
                            @if let Some([low, high]) = speedup.interval {
                                line.interval x1=(x(low)) x2=(x(high)) y1=(y) y2=(y) {}
                            }
                            circle.hollow[speedup.interval.is_none()] cx=(x(speedup.value)) cy=(y) r="3" {}
                        }
                    }
                }
            }
        }
    };
    Plots {
        axis: html! {
            svg width=(WIDTH) height="14" aria-hidden="true" {
                @for (value, label) in &ticks { text.middle x=(x(*value)) y="11" { (label) } }
            }
        },
        strips: lines.map(strip).collect(),
    }
}
