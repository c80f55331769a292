//! `cargo xtask bench`: builds the runner in release mode and runs it.

use std::ffi::OsString;
use std::process::ExitCode;

use crate::command::{Result, cargo};

pub fn run(args: &[OsString]) -> Result<ExitCode> {
    let (for_cargo, for_runner) = split(args);
    let mut command = cargo();
    command
        .args(["run", "--release", "--package", "firebox-bench"])
        .args(&for_cargo)
        .arg("--")
        .args(for_runner)
        .env("FIREBOX_XTASK", program(&for_cargo));
    let status = command
        .status()
        .map_err(|error| format!("cannot start cargo: {error}"))?;
    Ok(status
        .code()
        .and_then(|code| u8::try_from(code).ok())
        .map_or(ExitCode::FAILURE, ExitCode::from))
}

/// What a report's command starts with, so that running it builds the same runner.
fn program(for_cargo: &[&OsString]) -> String {
    // Cargo takes commas for the spaces in a list of features, and they need no quotes.
    let flags = (for_cargo.iter()).map(|flag| flag.to_string_lossy().replace(' ', ","));
    flags.fold("cargo xtask bench".into(), |line, flag| line + " " + &flag)
}

/// Takes out the flags that choose the runner's features.
fn split(args: &[OsString]) -> (Vec<&OsString>, Vec<&OsString>) {
    let mut value_follows = false;
    args.iter().partition(|arg| {
        let arg = arg.to_string_lossy();
        let is_value = std::mem::replace(&mut value_follows, arg == "--features");
        is_value
            || value_follows
            || arg == "--no-default-features"
            || arg.starts_with("--features=")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn feature_flags_go_to_cargo_and_the_rest_to_the_runner() {
        let args = [
            "--suite",
            "read",
            "--features",
            "autotune",
            "--list",
            "--no-default-features",
        ]
        .map(OsString::from);
        let (for_cargo, for_runner) = split(&args);
        assert_eq!(
            for_cargo,
            ["--features", "autotune", "--no-default-features"]
        );
        assert_eq!(for_runner, ["--suite", "read", "--list"]);
    }

    #[test]
    fn the_recorded_command_keeps_the_features() {
        let args = ["--features", "mpi autotune", "--list"].map(OsString::from);
        assert_eq!(
            program(&split(&args).0),
            "cargo xtask bench --features mpi,autotune"
        );
    }
}
