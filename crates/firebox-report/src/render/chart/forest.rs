//! Speed-ups as dots with their intervals, in a column beside their table.

use maud::{Markup, html};

use super::{px, scale::Scale};
use crate::{
    Speedup, Unit,
    group::group_by,
    render::view::{View, tone},
};

const WIDTH: f64 = 230.0;
const MARGIN: f64 = 16.0;
const LANE: f64 = 9.0;
const CHARACTER_WIDTH: f64 = 7.0;

/// The axis ends at this multiple of the median speed-up, so that one huge ratio does not flatten
/// the others. What lies beyond is an arrow at the end.
const REACH: f64 = 12.0;

/// A last column of pictures: an axis in the head, and a strip in each row.
pub(in crate::render) struct Plots {
    pub axis: Markup,
    pub strips: Vec<Markup>,
}

/// One strip for each line of speed-ups, on one logarithmic axis, with a lane for each backend.
pub(in crate::render) fn forest<'a>(
    view: &View,
    lines: impl Iterator<Item = &'a [Speedup<'a>]> + Clone,
) -> Plots {
    let values = lines.clone().flatten().map(|speedup| speedup.value);
    let typical = firebox_stats::median(&Vec::from_iter(values.clone())).unwrap_or(1.0);
    let farthest = REACH * typical.max(1.0);
    let room = values
        .map(|value| value.min(farthest))
        .flat_map(|value| [value / 1.15, value * 1.15]);
    let scale = Scale::logarithmic(room.chain([0.8, 2.0]));
    let x = |value: f64| px(position(&scale, value));
    let ticks = legible_ticks(&scale);
    let strip = |line: &[Speedup]| -> Markup {
        let lanes = group_by(line, |speedup| speedup.backend());
        let height = LANE * (lanes.len() + 1) as f64;
        html! {
            svg width=(WIDTH) height=(height) role="img" aria-label="Speed-ups and their intervals" {
                line.parity x1=(x(1.0)) x2=(x(1.0)) y1="-60" y2=(height + 60.0) {}
                @for (index, (backend, speedups)) in lanes.iter().enumerate() {
                    @let y = LANE * (index + 1) as f64;
                    @for speedup in speedups {
                        g class=(tone(speedup).class().unwrap_or("tie")) {
                            title {
                                (speedup.subject.case)
                                @if let Some(label) = view.label(*backend) { ", " (label) }
                                ": " (Unit::Ratio.format(speedup.value))
                            }
                            @if let Some([low, high]) = speedup.interval {
                                line.interval x1=(x(low)) x2=(x(high)) y1=(y) y2=(y) {}
                            }
                            @if speedup.value > farthest {
                                path.beyond d={ "M" (WIDTH - MARGIN) " " (y - 4.0) "v8l9 -4z" } {}
                            } @else {
                                circle.hollow[speedup.interval.is_none()] cx=(x(speedup.value)) cy=(y) r="3" {}
                            }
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

fn position(scale: &Scale, value: f64) -> f64 {
    MARGIN + scale.place(value) * (WIDTH - 2.0 * MARGIN)
}

/// Every n-th tick, counted from 1×, for the least n at which no two labels touch.
fn legible_ticks(scale: &Scale) -> Vec<(f64, String)> {
    let ticks = scale.ticks(&Unit::Ratio);
    let parity = ticks.iter().position(|(value, _)| *value == 1.0);
    let every = |stride: usize| -> Vec<_> {
        let from_first = ticks.iter().skip(parity.unwrap_or(0) % stride);
        from_first.step_by(stride).cloned().collect()
    };
    let are_apart = |pair: &[(f64, String)]| {
        let characters: usize = pair.iter().map(|(_, label)| label.chars().count()).sum();
        position(scale, pair[1].0) - position(scale, pair[0].0)
            >= CHARACTER_WIDTH * characters as f64 / 2.0
    };
    (1..=ticks.len())
        .map(every)
        .find(|ticks| ticks.windows(2).all(are_apart))
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_labels_are_thinned_out_and_parity_stays() {
        let labels = |low, high| -> Vec<_> {
            let ticks = legible_ticks(&Scale::logarithmic([low, high]));
            ticks.into_iter().map(|(_, label)| label).collect()
        };
        assert_eq!(labels(0.8, 12.0), ["1×", "2×", "5×", "10×"]);
        assert_eq!(labels(0.24, 260_000.0), ["1×", "100×", "10,000×"]);
    }
}
