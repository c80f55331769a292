//! Where a run stands. A checkpoint keeps this beside the model and the loader's place.

use std::collections::BTreeMap;

use firebox_train::Best;
use serde::{Deserialize, Serialize};

use crate::{
    history::LogEntry,
    settings::{Length, Settings},
    tally::Sums,
};

pub(crate) const FORMAT: u32 = 1;

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct State {
    pub format: u32,
    pub settings: BTreeMap<String, String>,
    /// The length of the schedule, which stays as it began if the data set grows.
    pub total_steps: u64,
    pub steps: u64,
    pub finished_epochs: usize,
    /// The epoch of the last batch, from 1.
    pub epoch: usize,
    /// The entry that this step still lacks. A signal can come in the middle of a validation.
    pub due: Option<Due>,
    /// Of the batches since the last entry.
    pub sums: Sums,
    pub history: Vec<LogEntry>,
    pub best: Option<LogEntry>,
    /// The validations since the best.
    pub stale: usize,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Due {
    pub validates: bool,
    /// It ends an epoch or the run, or has a validation.
    pub is_notable: bool,
}

impl State {
    pub fn new(settings: &Settings, described: BTreeMap<String, String>, total_steps: u64) -> Self {
        Self {
            format: FORMAT,
            settings: described,
            total_steps,
            due: settings.validate_first.then_some(Due {
                validates: true,
                is_notable: true,
            }),
            ..Self::default()
        }
    }

    pub fn has_stopped_early(&self, settings: &Settings) -> bool {
        !self.has_full_length(settings) && settings.patience.is_some_and(|it| self.stale >= it)
    }

    pub fn is_over(&self, settings: &Settings) -> bool {
        self.has_full_length(settings) || self.has_stopped_early(settings)
    }

    fn has_full_length(&self, settings: &Settings) -> bool {
        match settings.length {
            Length::Epochs(epochs) => self.finished_epochs >= epochs,
            Length::Steps(steps) => self.steps >= steps,
        }
    }

    /// Counts a step, the end of an epoch, or both, and notes the entry that they call for.
    pub fn advance(&mut self, settings: &Settings, has_stepped: bool, ends_epoch: bool) {
        self.steps += u64::from(has_stepped);
        self.finished_epochs += usize::from(ends_epoch);
        let is_turn = |interval| has_stepped && self.steps.is_multiple_of(interval);
        let is_last = self.has_full_length(settings);
        let is_validated = (self.history.last())
            .is_some_and(|entry| entry.step == self.steps && !entry.valid.is_empty());
        let validates = settings.validation_items.is_some()
            && !is_validated
            && (is_last || settings.validate_steps.map_or(ends_epoch, is_turn));
        let is_notable = validates || ends_epoch || is_last;
        if is_notable || is_turn(settings.log_steps) {
            self.due = Some(Due {
                validates,
                is_notable,
            });
        }
    }

    /// Ranks a validation, and returns its metric if that is the best so far. One that is not finite never is.
    pub fn rank(&mut self, entry: &LogEntry, (metric, best): (&str, Best)) -> Option<f64> {
        let value_of = |entry: &LogEntry| entry.valid.get(metric).copied();
        let to_beat = self.best.as_ref().and_then(value_of);
        let value = value_of(entry).filter(|&value| {
            value.is_finite()
                && to_beat.is_none_or(|to_beat| match best {
                    Best::Lowest => value < to_beat,
                    Best::Highest => value > to_beat,
                })
        });
        match value {
            Some(_) => (self.best, self.stale) = (Some(entry.clone()), 0),
            None => self.stale += 1,
        }
        value
    }
}
