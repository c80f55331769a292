use std::fmt;

use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::order::Order;
use crate::schedule::{Grouping, Schedule};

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
    /// The start of an epoch over `len` items.
    pub(crate) fn new(schedule: &Schedule, len: usize, epoch: usize) -> Self {
        Self {
            format: FORMAT,
            len,
            seed: schedule.seed.to_string(),
            order: schedule.order_name(len),
            global_batch_size: schedule.global_batch_size(),
            drop_last: schedule.drop_last,
            epoch,
            step: 0,
            skipped: 0,
        }
    }

    pub(crate) fn after(self, step: usize, skipped: usize) -> Self {
        Self {
            step,
            skipped,
            ..self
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
    /// The data set has `len` items now; the answer is how many of them the epoch runs over.
    pub(crate) fn check(&self, schedule: &Schedule, len: usize) -> Result<usize, Error> {
        if self.format != FORMAT {
            return Err(Error::UnsupportedFormat {
                found: self.format,
                supported: FORMAT,
            });
        }
        let grown = schedule.resumes_on_grown_data && self.len < len;
        let has_begun = self.step > 0;
        // An epoch that has not begun runs over the data set as it is then, as in an unbroken run.
        if !grown && (has_begun || schedule.described_len.is_some()) {
            same("data set length", &self.len, &len)?;
        }
        // Weighted draws are independent, so they can go on under other weights.
        let keeps_old_items = grown && has_begun && !matches!(schedule.order, Order::Weighted(_));
        let current = Self::new(
            schedule,
            if keeps_old_items { self.len } else { len },
            self.epoch,
        );
        same("seed", &self.seed, &current.seed)?;
        // The name of such an order holds a fingerprint of all weights or lengths.
        let renamed = grown
            && !keeps_old_items
            && schedule.described_len.is_some()
            && kind(&self.order) == kind(&current.order);
        if !renamed {
            same("order", &self.order, &current.order)?;
        }
        same(
            "global batch size",
            &self.global_batch_size,
            &current.global_batch_size,
        )?;
        same("drop_last", &self.drop_last, &current.drop_last)?;
        if keeps_old_items && matches!(schedule.grouping, Grouping::Own(_)) {
            let reason = format!(
                "epoch {} stopped at step {} over {} items, and `batches` may list others for {len}; \
                 resume from the start of an epoch",
                self.epoch, self.step, self.len
            );
            return Err(Error::invalid("resume_on_grown_data", reason));
        }
        Ok(current.len)
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            len,
            seed,
            order,
            global_batch_size,
            epoch,
            step,
            ..
        } = self;
        let last = if self.drop_last {
            " without the last"
        } else {
            ""
        };
        write!(
            f,
            "{len} items, {order} with seed {seed}, in batches of {global_batch_size}{last}, at step {step} of epoch {epoch}"
        )
    }
}

/// An order's name without its parameters.
fn kind(order: &str) -> &str {
    order.split_once('(').map_or(order, |(kind, _)| kind)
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
