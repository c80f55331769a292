//! `firebox report`.

use std::{path::PathBuf, process::ExitCode};

use anyhow::Context;
use firebox_report::Results;

#[derive(clap::Args)]
pub struct Args {
    /// Results files, or folders that hold them; several are merged
    #[arg(required = true, value_name = "RESULTS")]
    paths: Vec<PathBuf>,
    /// What to render
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: Format,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    /// The whole report, with long tables folded
    #[default]
    #[value(alias = "md")]
    Markdown,
    /// Only the overview, the targets and the provenance, in Markdown
    Summary,
    /// One self-contained page with charts
    Html,
    /// A line for each row
    Csv,
    /// Input for github-action-benchmark's customSmallerIsBetter
    Github,
    /// The merged results file
    Json,
}

pub fn merged(runs: Vec<Results>) -> Option<Results> {
    runs.into_iter().reduce(|mut merged, run| {
        merged.merge(run);
        merged
    })
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let mut runs = Vec::new();
    for path in &args.paths {
        runs.extend(Results::read_runs(path)?);
    }
    let results = merged(runs).context("no results file was given")?;
    crate::print(&match args.format {
        Format::Markdown => results.to_markdown(),
        Format::Summary => results.to_summary(),
        Format::Html => results.to_html(),
        Format::Csv => results.to_csv(),
        Format::Github => results.to_github_json(),
        Format::Json => results.to_json(),
    })?;
    Ok(ExitCode::SUCCESS)
}
