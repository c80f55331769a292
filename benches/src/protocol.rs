//! What the runner and a worker process say to each other, one JSON line a message.

use std::cell::Cell;
use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use crossbeam_channel::Receiver;
use firebox_report::{Finding, Measurement, Row, Target};
use serde::{Deserialize, Serialize};

use crate::args::Inputs;
use crate::backend::Backend;

/// Sets our messages apart from what a driver or a library prints.
const MARK: &str = "@firebox ";
const PROGRESS_EVERY: Duration = Duration::from_millis(250);

/// The first line of a worker's input. Each later line lets it go on after a case.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Order {
    pub suite: String,
    pub sizes: toml::Table,
    pub backend: Option<Backend>,
    pub adapter: Option<String>,
    pub software: bool,
    /// How long a comparison may go on while a target is unclear. `None` where none is judged.
    pub patience: Option<Duration>,
    pub scratch: PathBuf,
    pub inputs: Inputs,
    pub finished_cases: Vec<String>,
}

impl Order {
    pub fn row(&self, case: &str, subject: &str) -> Row {
        let row = Row::new(&self.suite, case, subject);
        match self.backend {
            Some(backend) => row.backend(backend.name()),
            None => row,
        }
    }
}

/// What a worker reports.
#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    CaseBegan(String),
    Advanced { done: usize, total: usize },
    Measured(Box<Measurement>),
    Judged(Box<Target>),
    Found(Finding),
    CaseEnded { failure: Option<String> },
    SuiteEnded { failure: Option<String> },
}

impl Event {
    /// The event in a line of a worker's output, if it holds one.
    pub fn in_line(line: &str) -> Option<Result<Self>> {
        let (_, json) = line.split_once(MARK)?;
        Some(serde_json::from_str(json).context("the worker sent an unreadable message"))
    }
}

/// A worker's end of the conversation.
pub struct Link {
    go_on: Receiver<()>,
    last_progress: Cell<Instant>,
}

impl Link {
    /// Reads the order. From here on the process ends when its runner does.
    pub fn open() -> Result<(Self, Order)> {
        let mut line = String::new();
        std::io::stdin().read_line(&mut line)?;
        let order =
            serde_json::from_str(&line).context("a worker needs its order on standard input")?;
        let (sender, go_on) = crossbeam_channel::bounded(1);
        std::thread::spawn(move || {
            for _ in std::io::stdin().lines().map_while(Result::ok) {
                let _ = sender.send(());
            }
            std::process::exit(1);
        });
        Ok((
            Self {
                go_on,
                last_progress: Cell::new(Instant::now()),
            },
            order,
        ))
    }

    pub fn progress(&self, done: usize, total: usize) {
        if self.last_progress.get().elapsed() >= PROGRESS_EVERY {
            self.last_progress.set(Instant::now());
            send(&Event::Advanced { done, total });
        }
    }

    /// Returns once the runner has saved the results, so that saving never disturbs a measurement.
    pub fn end_case(&self, failure: Option<String>) {
        send(&Event::CaseEnded { failure });
        let _ = self.go_on.recv();
    }
}

/// A worker that cannot be heard has no reason to go on.
pub fn send(event: &Event) {
    let json = serde_json::to_string(event).map_err(std::io::Error::from);
    if let Err(error) =
        json.and_then(|json| std::io::stdout().write_all(format!("{MARK}{json}\n").as_bytes()))
    {
        crate::console::eprint(&format!("cannot report to the runner: {error}"));
        std::process::exit(1);
    }
}
