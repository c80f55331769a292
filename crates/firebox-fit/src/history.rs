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
