//! `firebox compare`.

use std::{
    ffi::{OsStr, OsString},
    process::{Command, ExitCode},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use firebox_report::{Comparison, Error, Outcome, Results, Side, Turns};

use crate::terminal::progress_bar;

const OUT: &str = "{out}";
/// How many of a failed command's last lines its error quotes.
const LAST_WORDS: usize = 10;

#[derive(clap::Args)]
#[command(
    after_help = "Exit status: 0 no regression found; 1 a row got slower, went missing or newly \
    failed, or --fail-if-unclear applies; 2 nothing is comparable, the hardware differs, a file \
    cannot be read or a command fails."
)]
pub struct Args {
    /// A results file, or a folder of repeated runs; with --run, a command
    old: OsString,
    /// A results file, or a folder of repeated runs; with --run, a command
    new: OsString,
    /// Run OLD and NEW in turns until they tell; each writes its results into the folder {out}
    #[arg(long)]
    run: bool,
    /// How long --run may go on
    #[arg(
        long,
        value_name = "SECONDS",
        requires = "run",
        allow_negative_numbers = true
    )]
    #[arg(default_value = "600", value_parser = seconds)]
    budget: Duration,
    /// A smaller change than this is never called faster or slower
    #[arg(long, value_name = "PERCENT", allow_negative_numbers = true)]
    #[arg(default_value_t = Comparison::DEFAULT_THRESHOLD, value_parser = percent)]
    threshold: f64,
    /// Also fail if the noise could hide a slowdown beyond the threshold, or a row is incomparable
    #[arg(long)]
    fail_if_unclear: bool,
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

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let number = text.strip_suffix('s').unwrap_or(text).parse().ok();
    let budget = number.and_then(|number| Duration::try_from_secs_f64(number).ok());
    budget.ok_or("expected a number of seconds, such as 600")
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let status = match args.run {
        true => compare_commands(args),
        false => compare_files(args),
    };
    status.map_err(|error| match error.downcast_ref() {
        Some(Error::DifferentHardware { .. }) => {
            anyhow!("{error}; pass --allow-different-hardware to compare them anyway")
        }
        Some(Error::Read { path, .. }) if path.to_string_lossy().contains(OUT) => {
            anyhow!("{error}; pass --run if it is a command")
        }
        _ => error,
    })
}

fn compare_files(args: &Args) -> Result<ExitCode> {
    let old = Results::read_runs(&args.old)?;
    let new = Results::read_runs(&args.new)?;
    let comparison = Comparison::builder(&old, &new)
        .threshold(args.threshold)
        .allow_different_hardware(args.allow_different_hardware)
        .build()?;
    conclude(&comparison, args)
}

fn compare_commands(args: &Args) -> Result<ExitCode> {
    let (old, new) = (template(&args.old)?, template(&args.new)?);
    let mut turns = Turns::new(args.budget)
        .threshold(args.threshold)
        .allow_different_hardware(args.allow_different_hardware);
    let bar = progress_bar("running in turns", args.budget.as_secs());
    let start = Instant::now();
    let comparison = turns.compare(|side| {
        bar.set_position(start.elapsed().as_secs());
        let command = if side == Side::Old { old } else { new };
        run_once(command).with_context(|| format!("`{command}`"))
    })?;
    drop(bar);
    conclude(&comparison, args)
}

fn conclude(comparison: &Comparison, args: &Args) -> Result<ExitCode> {
    crate::print(&match args.brief {
        true => comparison.to_summary(),
        false => comparison.to_markdown(),
    })?;
    let regressed = comparison.regressions().next().is_some();
    let uncompared = (comparison.changes.iter()).any(|row| row.outcome == Outcome::Incomparable);
    let failed = regressed || (args.fail_if_unclear && (uncompared || !comparison.can_tell()));
    Ok(ExitCode::from(u8::from(failed)))
}

fn template(command: &OsStr) -> Result<&str> {
    let command = command.to_str().context("a command is not UTF-8")?;
    ensure!(
        command.contains(OUT),
        "`{command}` has no {OUT}, which stands for the folder that it writes its results into"
    );
    Ok(command)
}

fn run_once(template: &str) -> Result<Results> {
    let out = tempfile::tempdir()?;
    let path = out.path().to_str();
    let path = path.context("the temporary folder's path is not UTF-8")?;
    let output = Command::new("sh")
        .args(["-c", &template.replace(OUT, &shell_word(path))])
        .output()
        .context("cannot start sh")?;
    let results = Results::read_runs(path).map(crate::report::merged);
    // A benchmark may exit with 1 because a row failed, and that is for the comparison to judge.
    let has_failed_row = matches!(&results, Ok(Some(run)) if run.failures().next().is_some());
    if !output.status.success() && !has_failed_row {
        let errors = String::from_utf8_lossy(&output.stderr);
        let lines: Vec<&str> = errors.lines().collect();
        let last_words = lines[lines.len().saturating_sub(LAST_WORDS)..].join(" | ");
        bail!("it failed ({}) {last_words}", output.status);
    }
    match results {
        Ok(None) | Err(Error::NoRuns { .. }) => {
            bail!("it wrote no results: expected a *.json file in the folder {OUT}")
        }
        Ok(Some(results)) => Ok(results),
        Err(error) => Err(error.into()),
    }
}

/// A plain path stays bare, so that it is also right inside the command's own quotes.
fn shell_word(path: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "/._-".contains(c);
    match path.chars().all(is_plain) {
        true => path.into(),
        false => format!("'{}'", path.replace('\'', r"'\''")),
    }
}
