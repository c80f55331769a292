//! What a run leaves behind.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::time_spent::TimeSpent;

/// One row of the log. No two of a run's history have the same step.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LogEntry {
    /// How many steps of the optimizer had been taken.
    pub step: u64,
    /// The epoch of the last of them, from 1. Before the first step it is 0.
    pub epoch: usize,
    /// That step's learning rate.
    pub rate: f64,
    /// The means of `loss` and of each metric, over the batches since the entry before.
    pub train: BTreeMap<String, f64>,
    /// The same over the validation loader. Empty if there was no validation at this step.
    pub valid: BTreeMap<String, f64>,
    /// When it was made, in seconds since 1970.
    pub unix_time: f64,
}

impl LogEntry {
    /// Its metrics under their names in the logs, such as `train/loss` and `valid/accuracy`.
    pub fn metrics(&self) -> impl Iterator<Item = (String, f64)> {
        let parts = [("train", &self.train), ("valid", &self.valid)].into_iter();
        parts.flat_map(|(part, means)| {
            (means.iter()).map(move |(name, &mean)| (format!("{part}/{name}"), mean))
        })
    }
}

/// The entries so far. All but the last lie encoded in one buffer: as small allocations that stay,
/// they would fragment the heap, which slows each of the hundreds that a step makes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "Vec<LogEntry>", into = "Vec<LogEntry>")]
pub(crate) struct History {
    earlier: Vec<u8>,
    pub last: Option<LogEntry>,
}

impl History {
    pub fn push(&mut self, entry: LogEntry) {
        if let Some(before) = self.last.replace(entry) {
            ciborium::into_writer(&before, &mut self.earlier).expect("a vector takes any bytes");
        }
    }

    pub fn entries(&self) -> Vec<LogEntry> {
        let (mut rest, mut entries) = (&self.earlier[..], Vec::new());
        while !rest.is_empty() {
            entries.push(ciborium::from_reader(&mut rest).expect("`push` has written it"));
        }
        entries.extend(self.last.clone());
        entries
    }
}

impl From<Vec<LogEntry>> for History {
    fn from(entries: Vec<LogEntry>) -> Self {
        let mut history = Self::default();
        entries.into_iter().for_each(|entry| history.push(entry));
        history
    }
}

impl From<History> for Vec<LogEntry> {
    fn from(history: History) -> Self {
        history.entries()
    }
}

/// A run that has reached its end.
#[derive(Debug)]
#[non_exhaustive]
pub struct Fitted<M> {
    /// The model of the best validation, or without one the last, in evaluation mode. If the
    /// optimizer keeps an average of the weights, it has those.
    pub model: M,
    /// The model after the last step, in training mode.
    pub last: M,
    /// The entry of the best validation.
    pub best: Option<LogEntry>,
    /// Every entry, those from before a resume too.
    pub history: Vec<LogEntry>,
    /// Whether it ran out of [patience](crate::Fit::patience).
    pub stopped_early: bool,
    /// Where the time of this call went.
    pub time: TimeSpent,
}
