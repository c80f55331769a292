//! Carrying out a plan.

mod out;
mod process;
mod progress;
mod provenance;

mod supervisor;
#[cfg(test)]
mod tests;

use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, bail};
use firebox_report::Results;

use crate::args::own_command;
use crate::plan::Plan;
pub use out::OutFolder;
use progress::Progress;
use supervisor::Supervisor;

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// Runs the plan, writes the reports and prints the summary. A failed row makes it an error.
pub fn run(plan: &Plan, out: &OutFolder) -> Result<()> {
    ctrlc::set_handler(|| INTERRUPTED.store(true, Ordering::SeqCst))?;
    let results = measure(plan, out, &|| own_command("worker"), &INTERRUPTED)?;
    let report = out.path().join("report.html");
    crate::console::print(&format!(
        "\n{}\nEach suite's findings and figures: {}\n",
        results.to_text(),
        report.display()
    ));
    verdict(&results)
}

fn measure(
    plan: &Plan,
    out: &OutFolder,
    worker: &dyn Fn() -> Result<Command>,
    interrupted: &AtomicBool,
) -> Result<Results> {
    let expected: Vec<_> = plan.jobs.iter().map(|job| job.settings.expected).collect();
    let (progress, results) = (Progress::new(&expected), provenance::empty_results(plan));
    let mut supervisor = Supervisor {
        plan,
        out,
        worker,
        interrupted,
        progress,
        results,
    };
    let outcome = supervisor.run();
    supervisor.results.write_reports(out.path())?;
    outcome.map(|()| supervisor.results)
}

fn verdict(results: &Results) -> Result<()> {
    if let Some(row) = results.duplicates().first() {
        bail!("a suite recorded the row {row} twice");
    }
    match results.failures().count() {
        0 => Ok(()),
        1 => bail!("1 row failed"),
        count => bail!("{count} rows failed"),
    }
}
