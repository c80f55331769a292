//! Repository chores, run as `cargo xtask COMMAND`.

mod bench;
mod features;
mod packages;
mod results;

use std::error::Error;
use std::ffi::OsString;
use std::process::{Command, ExitCode};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const USAGE: &str = "\
usage: cargo xtask COMMAND

  bench [FLAGS]   build the runner in release mode and run it; `bench --help` lists its flags
  features        check that each crate builds alone, with each combination of its features
  packages        pack every crate, and build each from its archive
  results FILE... write the figures of these results files into docs/results.md";

fn main() -> ExitCode {
    let args: Vec<OsString> = std::env::args_os().skip(1).collect();
    let outcome = match args.first().and_then(|command| command.to_str()) {
        Some("bench") => bench::run(&args[1..]),
        Some("features") => features::run().map(|()| ExitCode::SUCCESS),
        Some("packages") => packages::run().map(|()| ExitCode::SUCCESS),
        Some("results") => results::run(&args[1..]).map(|()| ExitCode::SUCCESS),
        Some("help" | "--help" | "-h") => {
            println!("{USAGE}");
            Ok(ExitCode::SUCCESS)
        }
        _ => {
            eprintln!("{USAGE}");
            Ok(ExitCode::from(2))
        }
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error}");
        ExitCode::FAILURE
    })
}

/// The cargo that started this program.
fn cargo() -> Command {
    Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()))
}

fn succeed(command: &mut Command) -> Result<()> {
    let args: Vec<_> = command
        .get_args()
        .map(|arg| arg.to_string_lossy())
        .collect();
    let line = format!("{} {}", command.get_program().display(), args.join(" "));
    eprintln!("== {line}");
    match command.status() {
        Ok(status) if status.success() => Ok(()),
        Ok(status) => Err(format!("`{line}` failed ({status})").into()),
        Err(error) => Err(format!("cannot start `{line}`: {error}").into()),
    }
}
