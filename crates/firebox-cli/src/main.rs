//! The firebox command: stores, caches, reports and comparisons.

mod cache;
mod compare;
mod report;
mod store;
mod terminal;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use firebox_report::printable_line;

use terminal::print;

/// Inspect Firebox stores and caches, render benchmark reports and compare runs.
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
    /// List and prune the versions of caches
    Cache(cache::Args),
    /// Render results files to standard output
    Report(report::Args),
    /// Say which rows got faster or slower, and fail on a regression
    Compare(compare::Args),
}

/// A command returns status 1 itself, for damaged data or a regression. An error is a wrong call.
fn main() -> ExitCode {
    terminal::start_logging();
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(help) if !help.use_stderr() => help.exit(),
        // clap shows a wrong argument as it is, so it gets them once more, made harmless.
        Err(error) => {
            let shown =
                std::env::args_os().map(|it| printable_line(&it.to_string_lossy()).to_string());
            let error = Cli::try_parse_from(shown).err().unwrap_or(error);
            terminal::eprint(&error.to_string());
            return ExitCode::from(2);
        }
    };
    let outcome = match cli.command {
        Command::Store(args) => store::run(&args),
        Command::Cache(args) => cache::run(&args),
        Command::Report(args) => report::run(&args),
        Command::Compare(args) => compare::run(&args),
    };
    outcome.unwrap_or_else(|error| {
        log::error!("{error:#}");
        ExitCode::from(2)
    })
}
