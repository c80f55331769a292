//! Line charts: sweeps over a size, and curves over steps.

use maud::{Markup, html};

use super::{
    Palette, figure, px,
    scale::{Scale, labelled},
};
use crate::{
    Measurement, Unit,
    group::{distinct, group_by},
    render::view::{Section, View, value_interval},
};

const WIDTH: f64 = 340.0;
const HEIGHT: f64 = 210.0;
const LEFT: f64 = 56.0;
const RIGHT: f64 = WIDTH - 22.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = HEIGHT - 36.0;
/// A line with more points than this is drawn without dots.
const MOST_DOTS: usize = 16;

struct Point {
    x: f64,
    /// Absent at a gap in the line.
    y: Option<f64>,
    interval: Option<[f64; 2]>,
}

struct Chart<'a> {
    title: String,
    backend: Option<String>,
    axis: &'a str,
    unit: &'a Unit,
    lines: Vec<(&'a str, Vec<Point>)>,
}

/// A chart for each axis, metric and backend of the suite's sweeps.
pub(in crate::render) fn sweeps(view: &View, section: &Section, palette: &Palette) -> Vec<Markup> {
    let rows = section.rows.iter().copied();
    let rows = rows.filter(|row| !row.detail && row.series.is_none() && row.figure().is_some());
    let groups = group_by(rows, |&row| {
        (row.x.as_ref().map(|x| &x.axis), &row.metric, &row.unit)
    });
    let mut charts = Vec::new();
    for ((axis, metric, unit), rows) in groups {
        let Some(axis) = axis else { continue };
        for (backend, rows) in panels(&rows) {
            let lines = group_by(rows, |row| row.subject.as_str()).into_iter();
            let chart = Chart {
                title: format!("{metric} by {axis}"),
                backend: view.label(backend),
                axis,
                unit,
                lines: lines
                    .map(|(name, rows)| (name, sweep_points(&rows)))
                    .collect(),
            };
            charts.extend(chart.draw(palette));
        }
    }
    charts
}

fn sweep_points(rows: &[&Measurement]) -> Vec<Point> {
    let points = rows.iter().filter_map(|row| {
        Some(Point {
            x: row.x.as_ref().map(|x| x.value).filter(|x| x.is_finite())?,
            y: row.figure(),
            interval: value_interval(row),
        })
    });
    let mut points: Vec<_> = points.collect();
    points.sort_by(|a, b| a.x.total_cmp(&b.x));
    points
}

/// A chart for each case, metric and backend of the suite's series.
pub(in crate::render) fn curves(view: &View, section: &Section, palette: &Palette) -> Vec<Markup> {
    let rows = section.rows.iter().copied().filter(|row| !row.detail);
    let groups = group_by(rows, |&row| {
        let axis = row.series.as_ref().map(|series| &series.axis);
        (axis, &row.case, &row.metric, &row.unit)
    });
    let mut charts = Vec::new();
    for ((axis, case, metric, unit), rows) in groups {
        let Some(axis) = axis else { continue };
        for (backend, rows) in panels(&rows) {
            let chart = Chart {
                title: format!("{case}: {metric}"),
                backend: view.label(backend),
                axis,
                unit,
                lines: rows
                    .iter()
                    .map(|r| (&*r.subject, curve_points(r)))
                    .collect(),
            };
            charts.extend(chart.draw(palette));
        }
    }
    charts
}

fn curve_points(row: &Measurement) -> Vec<Point> {
    let pairs = row.series.iter().flat_map(|s| s.x.iter().zip(&s.y));
    let points = pairs.filter(|(x, _)| x.is_finite()).map(|(&x, y)| Point {
        x,
        y: y.filter(|y| y.is_finite()),
        interval: None,
    });
    points.collect()
}

/// The rows of each backend, joined by those that have none.
pub(super) fn panels<'a>(rows: &[&'a Measurement]) -> Vec<(Option<&'a str>, Vec<&'a Measurement>)> {
    let backends = distinct(rows.iter().filter_map(|row| row.backend.as_deref()));
    if backends.is_empty() {
        return vec![(None, rows.to_vec())];
    }
    let panel = |name| {
        let rows = rows.iter().copied();
        let rows = rows.filter(|row| row.backend.as_deref().is_none_or(|b| b == name));
        (Some(name), rows.collect())
    };
    backends.into_iter().map(panel).collect()
}

impl Chart<'_> {
    fn points(&self) -> impl Iterator<Item = &Point> + Clone {
        self.lines.iter().flat_map(|(_, points)| points)
    }

    /// The horizontal axis. It is logarithmic where that spreads the points more evenly, and
    /// labels the points themselves where they are few and apart.
    fn horizontal(&self) -> (Scale, Vec<(f64, String)>) {
        let mut places: Vec<f64> = self.points().map(|point| point.x).collect();
        places.sort_by(f64::total_cmp);
        places.dedup();
        let closest = |scale: &Scale| {
            let gaps = places
                .windows(2)
                .map(|p| scale.place(p[1]) - scale.place(p[0]));
            gaps.fold(1.0, f64::min)
        };
        let mut scale = Scale::linear(places.clone());
        if places.first().is_some_and(|first| *first > 0.0) {
            let other = Scale::logarithmic(places.clone());
            if closest(&other) > 1.3 * closest(&scale) {
                scale = other;
            }
        }
        let own = labelled(&places, &Unit::Number);
        let widest = own.iter().map(|(_, label)| label.len()).max().unwrap_or(0);
        match closest(&scale) * (RIGHT - LEFT) > 6.0 * widest as f64 + 4.0 {
            true => (scale, own),
            false => (scale, scale.ticks(&Unit::Number)),
        }
    }

    /// The vertical axis. A loss that reaches zero still gets a logarithmic one, and rests on it.
    fn vertical(&self) -> Scale {
        let values = self.points().filter_map(|point| point.y);
        let nonzero = Scale::fitting(values.clone().filter(|value| *value != 0.0));
        match nonzero.is_logarithmic {
            true => {
                Scale::logarithmic(values.filter(|v| *v > 0.0).flat_map(|v| [v / 1.2, v * 1.2]))
            }
            false => Scale::linear(values).with_zero(),
        }
    }

    /// Nothing, unless some line has two points.
    fn draw(&self, palette: &Palette) -> Option<Markup> {
        self.lines.iter().find(|(_, points)| points.len() > 1)?;
        let ((across, x_ticks), up) = (self.horizontal(), self.vertical());
        let x = |value| LEFT + across.place(value) * (RIGHT - LEFT);
        let y = |value| BOTTOM - up.place(value) * (BOTTOM - TOP);
        let path = |points: &[Point]| -> String {
            let stretches = points.split(|point| point.y.is_none());
            let steps = stretches.flat_map(|stretch| stretch.iter().enumerate());
            let steps = steps.filter_map(|(index, point)| {
                let verb = if index == 0 { 'M' } else { 'L' };
                Some(format!("{verb}{} {}", px(x(point.x)), px(y(point.y?))))
            });
            steps.collect()
        };
        let scales = match (across.is_logarithmic, up.is_logarithmic) {
            (true, true) => " (both axes logarithmic)",
            (true, false) => " (logarithmic)",
            (false, true) => " (values logarithmic)",
            (false, false) => "",
        };
        let body = html! {
            svg.lines viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } role="img" aria-label=(self.title) {
                @for (value, label) in up.ticks(self.unit) {
                    line.grid x1=(LEFT) x2=(RIGHT) y1=(px(y(value))) y2=(px(y(value))) {}
                    text.end x=(LEFT - 7.0) y=(px(y(value) + 3.5)) { (label) }
                }
                line.axis x1=(LEFT) x2=(RIGHT) y1=(BOTTOM) y2=(BOTTOM) {}
                @for (value, label) in &x_ticks {
                    text.middle x=(px(x(*value))) y=(BOTTOM + 15.0) { (label) }
                }
                text.middle x=(LEFT.midpoint(RIGHT)) y=(HEIGHT - 4.0) { (self.axis) (scales) }
                @for (subject, points) in self.lines.iter().rev() {
                    g class=(palette.class(subject)) {
                        path.curve d=(path(points)) { title { (subject) } }
                        @for point in points.iter().filter(|_| points.len() <= MOST_DOTS) {
                            @let at = px(x(point.x));
                            @if let Some([low, high]) = point.interval {
                                line.interval x1=(at) x2=(at) y1=(px(y(low))) y2=(px(y(high))) {}
                            }
                            @if let Some(value) = point.y {
                                circle cx=(at) cy=(px(y(value))) r="2.8" {
                                    title { (subject) ": " (self.unit.format(value)) }
                                }
                            }
                        }
                    }
                }
            }
            ul.legend {
                @for (subject, points) in &self.lines {
                    li {
                        i class=(palette.class(subject)) {} (subject)
                        @if points.iter().any(|point| point.y.is_none()) { " (not finite in part)" }
                    }
                }
            }
        };
        Some(figure(&self.title, self.backend.as_deref(), body))
    }
}
