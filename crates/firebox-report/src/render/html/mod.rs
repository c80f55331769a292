//! The HTML page. Maud escapes every name, and the page's policy forbids scripts and requests.

mod table;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::{
    chart::{self, Palette},
    view::{HIGHLIGHT_KEY, NOTATION, Pair, SPEEDUP_KEY, Section, View, counted},
};
use crate::{Speedup, Status};
use table::table;

const STYLE: &str = include_str!("style.css");
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:";
/// What is longer than these is folded.
const UNFOLDED_ROWS: usize = 12;
const UNFOLDED_CHARTS: usize = 6;

pub(super) fn page(view: &View) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                link rel="icon" href="data:,";
                title { (view.title()) }
                style { (PreEscaped(STYLE)) }
            }
            body {
                (navigation(view))
                main {
                    (overview(view))
                    @for (index, section) in view.sections.iter().enumerate() {
                        section id={ "suite-" (index) } { (suite(view, section)) }
                    }
                    (provenance(view))
                }
            }
        }
    };
    page.into_string() + "\n"
}

fn navigation(view: &View) -> Markup {
    html! {
        nav {
            a.major href="#findings" { "Findings" }
            @if !view.results.targets.is_empty() { a.major href="#targets" { "Targets" } }
            @for (index, section) in view.sections.iter().enumerate() {
                @let failed = section.rows.iter().any(|row| row.status == Status::Failed);
                a.bad[failed] href={ "#suite-" (index) } { (section.name) }
            }
            a.major href="#method" { "How this was measured" }
        }
    }
}

fn overview(view: &View) -> Markup {
    let failures = view.trouble(Status::Failed);
    let pairs = view.pairs();
    let (lines, losses) = (view.lines(), view.losses());
    let ratios = view.headline_ratios();
    html! {
        header #findings {
            h1 { (view.title()) }
            p.quiet { (view.byline()) }
            @if !lines.is_empty() {
                @let plots = chart::forest(view, lines.iter().map(|line| &line.speedups[..]));
                (table(&view.highlights(), Some(plots)))
                p.quiet { (HIGHLIGHT_KEY) " Each dot is a case, and an arrow one that lies beyond the axis." }
            }
            @if !ratios.is_empty() { (table(&ratios, None)) }
            div.tallies {
                @for tally in view.tallies() {
                    div {
                        b { (tally.figure) } " " (tally.label)
                        p { @for rest in &tally.rest { span class=[rest.tone.class()] { (rest.text) } " " } }
                    }
                }
            }
            @for caveat in view.caveats() { p.caveat { (caveat) } }
        }
        @if !failures.is_empty() {
            section { h2.bad { "Failures" } (table(&failures, None)) }
        }
        @if !pairs.is_empty() {
            section {
                h2 { "Speed-ups" }
                p.quiet {
                    (SPEEDUP_KEY) " Each dot is a case, and its bar the 99% interval; "
                    "a hollow dot has too few samples for one."
                }
                @let plots = chart::forest(view, pairs.iter().map(Pair::as_slice));
                (table(&view.pair_table(&pairs), Some(plots)))
            }
        }
        @if !losses.is_empty() {
            section { h2 { "Comparisons lost" } (speedups(view, &losses, true)) }
        }
        @if !view.results.targets.is_empty() { (targets(view)) }
    }
}

fn targets(view: &View) -> Markup {
    let every_case = view.targets();
    html! {
        section #targets {
            h2 { "Targets" }
            p.quiet { "A target is met when its whole interval clears the goal, and missed when none of it does. It is counted once, by its worst case." }
            @if every_case.rows.len() <= UNFOLDED_ROWS {
                (table(&every_case, None))
            } @else {
                (table(&view.target_ranges(), None))
                details { summary { (counted(every_case.rows.len(), "case")) } (table(&every_case, None)) }
            }
        }
    }
}

/// The first speed-ups, and the rest folded.
fn speedups(view: &View, speedups: &[Speedup], name_suites: bool) -> Markup {
    let part = |speedups: &[Speedup]| {
        let plots = chart::forest(view, speedups.chunks(1));
        table(&view.speedup_table(speedups, name_suites), Some(plots))
    };
    match speedups.len() > UNFOLDED_ROWS * 3 / 2 {
        true => {
            let (first, rest) = speedups.split_at(UNFOLDED_ROWS);
            html! { (part(first)) details { summary { (rest.len()) " more" } (part(rest)) } }
        }
        false => part(speedups),
    }
}

fn suite(view: &View, section: &Section) -> Markup {
    let palette = Palette::of(section);
    let mut charts = chart::sweeps(view, section, &palette);
    charts.extend(chart::curves(view, section, &palette));
    charts.extend(chart::distributions(view, section, &palette));
    let shown = match charts.len() > UNFOLDED_CHARTS * 3 / 2 {
        true => UNFOLDED_CHARTS,
        false => charts.len(),
    };
    let (first, rest) = charts.split_at(shown);
    let grid = |charts: &[Markup]| html! { div.charts { @for chart in charts { (chart) } } };
    let is_bare = charts.is_empty() && section.speedups.is_empty() && section.findings.is_empty();
    html! {
        h2 { (section.title) @if section.title != section.name { " " span.tag { (section.name) } } }
        @if !section.description.is_empty() { p.quiet { (section.description) } }
        @if !section.findings.is_empty() {
            ul.findings {
                @for (backend, text) in &section.findings {
                    li { @if let Some(backend) = backend { span.tag { (backend) } " " } (text) }
                }
            }
        }
        @if !first.is_empty() { (grid(first)) }
        @if !rest.is_empty() { details { summary { (counted(rest.len(), "more chart")) } (grid(rest)) } }
        (speedups(view, &section.speedups, false))
        @if !section.rows.is_empty() {
            details open[is_bare || view.sections.len() == 1] {
                summary { "Every figure: " (counted(section.rows.len(), "row")) }
                (table(&view.rows(section), None))
            }
        }
    }
}

fn provenance(view: &View) -> Markup {
    let skipped = view.trouble(Status::Skipped);
    html! {
        @if !skipped.is_empty() { section { h2 { "Skipped" } (table(&skipped, None)) } }
        section #method {
            h2 { "How this was measured" }
            @for run in view.provenance() {
                @if let Some(heading) = &run.heading { h3 { (heading) } }
                dl {
                    @for (name, text) in &run.facts { dt { (name) } dd { (text) } }
                    @if let Some(command) = run.command { dt { "Command" } dd { code { (command) } } }
                }
            }
            p.quiet { (NOTATION) }
        }
    }
}
