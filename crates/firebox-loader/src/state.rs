use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::plan::Schedule;

const FORMAT: u32 = 1;

/// A place in a run: the next batch to load. Save it with any serde format.
///
/// It holds no rank, so every rank's is the same after the same step, unless items were skipped.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct State {
    format: u32,
    len: usize,
    /// In decimal, because TOML and JavaScript cannot hold every 64-bit number.
    seed: String,
    order: String,
    global_batch_size: usize,
    drop_last: bool,
    epoch: usize,
    step: usize,
    skipped: usize,
}

impl State {
    pub(crate) fn new(schedule: &Schedule, epoch: usize, step: usize, skipped: usize) -> Self {
        Self {
            format: FORMAT,
            len: schedule.len,
            seed: schedule.seed.to_string(),
            order: schedule.order_name(),
            global_batch_size: schedule.global_batch_size(),
            drop_last: schedule.drop_last,
            epoch,
            step,
            skipped,
        }
    }

    /// The epoch, from 0.
    pub fn epoch(&self) -> usize {
        self.epoch
    }

    /// How many of the epoch's batches are done.
    pub fn step(&self) -> usize {
        self.step
    }

    pub(crate) fn skipped(&self) -> usize {
        self.skipped
    }

    /// Refuses a state under which `schedule` would give other batches than the saved run did.
    pub(crate) fn check(&self, schedule: &Schedule) -> Result<(), Error> {
        if self.format != FORMAT {
            return Err(Error::UnsupportedFormat {
                found: self.format,
                supported: FORMAT,
            });
        }
        let current = Self::new(schedule, self.epoch, self.step, self.skipped);
        same("data set length", &self.len, &current.len)?;
        same("seed", &self.seed, &current.seed)?;
        same("order", &self.order, &current.order)?;
        same(
            "global batch size",
            &self.global_batch_size,
            &current.global_batch_size,
        )?;
        same("drop_last", &self.drop_last, &current.drop_last)
    }
}

fn same<T: PartialEq + ToString>(what: &'static str, saved: &T, current: &T) -> Result<(), Error> {
    if saved == current {
        return Ok(());
    }
    Err(Error::StateMismatch {
        what,
        saved: saved.to_string(),
        current: current.to_string(),
    })
}
