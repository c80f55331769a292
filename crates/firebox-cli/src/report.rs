//! `firebox report`.

use std::{path::PathBuf, process::ExitCode};

use firebox_report::Results;

#[derive(clap::Args)]
pub struct Args {
    /// The results file
    file: PathBuf,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    crate::print(&Results::read(&args.file)?.to_json())?;
    Ok(ExitCode::SUCCESS)
}
