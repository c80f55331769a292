//! `firebox compare`.

use std::{path::PathBuf, process::ExitCode};

use anyhow::bail;
use firebox_report::{Comparison, Error, Results};

#[derive(clap::Args)]
#[command(
    after_help = "Exit status: 0 no regression; 1 a row got slower, went missing or newly \
    failed; 2 nothing is comparable, the hardware differs, or a file cannot be read."
)]
pub struct Args {
    /// A results file, or a folder of repeated runs
    old: PathBuf,
    /// A results file, or a folder of repeated runs
    new: PathBuf,
    /// A smaller change than this is never called faster or slower
    #[arg(long, value_name = "PERCENT", allow_negative_numbers = true)]
    #[arg(default_value_t = Comparison::DEFAULT_THRESHOLD, value_parser = percent)]
    threshold: f64,
    /// Compare even if the processor, the thread count or an adapter differs
    #[arg(long)]
    allow_different_hardware: bool,
    /// List only the rows that changed, and count the others
    #[arg(long)]
    brief: bool,
}

fn percent(text: &str) -> Result<f64, &'static str> {
    let number = text.strip_suffix('%').unwrap_or(text);
    number.parse().map_err(|_| "expected a number, such as 5")
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let old = Results::read_runs(&args.old)?;
    let new = Results::read_runs(&args.new)?;
    let comparison = Comparison::builder(&old, &new)
        .threshold(args.threshold)
        .allow_different_hardware(args.allow_different_hardware)
        .build();
    if let Err(error @ Error::DifferentHardware { .. }) = comparison {
        bail!("{error}; pass --allow-different-hardware to compare them anyway");
    }
    let comparison = comparison?;
    crate::print(&match args.brief {
        true => comparison.to_summary(),
        false => comparison.to_markdown(),
    })?;
    let regressed = comparison.regressions().next().is_some();
    Ok(ExitCode::from(u8::from(regressed)))
}
