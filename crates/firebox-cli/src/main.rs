//! The firebox command: stores, reports and comparisons.

mod compare;
mod report;
mod store;

use std::{
    io::{self, Write},
    process::ExitCode,
};

use clap::{Parser, Subcommand};

/// Inspect Firebox stores, render benchmark reports and compare runs.
#[derive(Parser)]
#[command(name = "firebox", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Import, export, inspect and maintain stores
    Store(store::Args),
    /// Render results files to standard output
    Report(report::Args),
    /// Say which rows got faster or slower, and fail on a regression
    Compare(compare::Args),
}

/// A command returns status 1 itself, for damaged data or a regression. An error is a wrong call.
fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Store(args) => store::run(&args),
        Command::Report(args) => report::run(&args),
        Command::Compare(args) => compare::run(&args),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::from(2)
    })
}

/// Writes to standard output. A reader that has seen enough, as `head` does, is no error.
fn print(text: &str) -> io::Result<()> {
    let mut output = io::stdout().lock();
    match output.write_all(text.as_bytes()).and(output.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome,
    }
}
