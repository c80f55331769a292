//! Cuts an epoch's order into the batches of one rank, as a pure function of the settings.

use std::ops::Range;
use std::sync::Arc;

use crate::order::Order;
use crate::random::{Purpose, epoch_key};
use crate::shard::{Shard, Sharding};

pub(crate) type BatchesFn = dyn Fn(usize) -> Vec<Vec<usize>> + Send + Sync;

/// The slice that leaves nothing out.
pub(crate) const EVERYTHING: Range<usize> = 0..usize::MAX;

/// Everything that decides the batches, and nothing that only decides their speed.
pub(crate) struct Schedule {
    pub len: usize,
    pub seed: u64,
    pub order: Order,
    /// When set, the order runs over these batches and not over items, and `batch_size` is 1.
    pub own_batches: Option<Box<BatchesFn>>,
    pub batch_size: usize,
    pub drop_last: bool,
    pub shard: Shard,
    pub sharding: Sharding,
}

impl Schedule {
    pub fn global_batch_size(&self) -> usize {
        self.batch_size * self.shard.world_size()
    }

    pub fn order_name(&self) -> String {
        match self.own_batches {
            Some(_) => "batches".into(),
            None => self.order.name(),
        }
    }
}

/// One rank's positions in an epoch's order.
///
/// Each step takes the next global batch and hands each rank a run of it. So the items of a step
/// do not depend on how many ranks share them, which lets a state move to another world size.
struct Share {
    batch_size: usize,
    global_batch_size: usize,
    rank: usize,
    full_steps: usize,
    /// This rank's part of the last, short global batch.
    tail: Range<usize>,
}

impl Share {
    fn new(schedule: &Schedule, positions: usize) -> Self {
        let (rank, world_size) = (schedule.shard.rank(), schedule.shard.world_size());
        let global_batch_size = schedule.global_batch_size();
        let left_over = if schedule.drop_last {
            0
        } else {
            positions % global_batch_size
        };
        let boundary = |rank: usize| {
            positions - left_over
                + rank * (left_over / world_size)
                + rank.min(left_over % world_size)
        };
        let mut tail = boundary(rank)..boundary(rank + 1);
        if left_over > 0 && tail.is_empty() && schedule.sharding == Sharding::EqualSteps {
            let repeated = (rank - left_over) % positions;
            tail = repeated..repeated + 1;
        }
        Self {
            batch_size: schedule.batch_size,
            global_batch_size,
            rank,
            full_steps: positions / global_batch_size,
            tail,
        }
    }

    fn len(&self) -> usize {
        self.full_steps * self.batch_size + self.tail.len()
    }

    fn position(&self, local: usize) -> usize {
        let (step, offset) = (local / self.batch_size, local % self.batch_size);
        if step < self.full_steps {
            step * self.global_batch_size + self.rank * self.batch_size + offset
        } else {
            self.tail.start + offset
        }
    }
}

/// The batches of one epoch, for one rank and one slice.
pub(crate) struct Plan {
    pub epoch: usize,
    pub schedule: Arc<Schedule>,
    /// The steps of the rank that takes the most.
    pub global_steps: usize,
    batches: Batches,
}

enum Batches {
    Computed {
        share: Share,
        slice: Range<usize>,
        order_key: u64,
    },
    Listed(Vec<Vec<usize>>),
}

impl Plan {
    /// `slice` selects items by their position among this rank's.
    pub fn new(schedule: &Arc<Schedule>, slice: &Range<usize>, epoch: usize) -> Self {
        let own_batches = schedule.own_batches.as_ref().map(|batches| batches(epoch));
        let positions = own_batches
            .as_ref()
            .map_or_else(|| schedule.order.positions(schedule.len), Vec::len);
        let share = Share::new(schedule, positions);
        let global_steps = if schedule.drop_last {
            share.full_steps
        } else {
            positions.div_ceil(share.global_batch_size)
        };

        let batches = match own_batches {
            Some(all) => Batches::Listed(listed_batches(&all, &share, slice)),
            None => {
                let start = slice.start.min(share.len());
                let mut len = slice.end.min(share.len()).saturating_sub(start);
                if schedule.drop_last {
                    len -= len % schedule.batch_size;
                }
                let order_key = epoch_key(schedule.seed, epoch, Purpose::Order);
                Batches::Computed {
                    share,
                    slice: start..start + len,
                    order_key,
                }
            }
        };
        Self {
            epoch,
            schedule: schedule.clone(),
            global_steps,
            batches,
        }
    }

    pub fn steps(&self) -> usize {
        match &self.batches {
            Batches::Computed { share, slice, .. } => slice.len().div_ceil(share.batch_size),
            Batches::Listed(batches) => batches.len(),
        }
    }

    /// The number of items in a range of steps.
    pub fn items(&self, steps: Range<usize>) -> usize {
        match &self.batches {
            Batches::Computed { share, slice, .. } => {
                let before = |step: usize| step.saturating_mul(share.batch_size).min(slice.len());
                before(steps.end) - before(steps.start)
            }
            Batches::Listed(batches) => batches[steps].iter().map(Vec::len).sum(),
        }
    }

    pub fn indices(&self, step: usize) -> Vec<usize> {
        match &self.batches {
            Batches::Computed {
                share,
                slice,
                order_key,
            } => {
                let start = slice.start + step * share.batch_size;
                let locals = start..start + self.items(step..step + 1);
                let positions = locals.map(|local| share.position(local));
                (self.schedule.order).indices(*order_key, self.schedule.len, positions)
            }
            Batches::Listed(batches) => batches[step].clone(),
        }
    }
}

/// The caller's batches stay whole: each belongs to the slice that holds its first item.
fn listed_batches(all: &[Vec<usize>], share: &Share, slice: &Range<usize>) -> Vec<Vec<usize>> {
    let mut items_before = 0;
    (0..share.len())
        .map(|local| &all[share.position(local)])
        .filter(|batch| {
            let first = items_before;
            items_before += batch.len();
            slice.contains(&first)
        })
        .cloned()
        .collect()
}
