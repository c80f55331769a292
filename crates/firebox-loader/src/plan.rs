//! Cuts an epoch's order into the batches of one rank, as a pure function of the settings.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use crate::order::{Order, Packing, Segment, Shuffled};
use crate::random::{Purpose, epoch_key};
use crate::schedule::{Grouping, Schedule};
use crate::shard::{Shard, Sharding};

/// A part of a rank's items, by their position in the epoch. It was `range` in an epoch of `of`
/// items, and takes the same share of a longer or a shorter one.
#[derive(Clone)]
pub(crate) struct Slice {
    pub range: Range<usize>,
    pub of: usize,
    /// Set for a rank that trains with others: it repeats no item, and may have steps without any.
    pub split: Option<Shard>,
}

impl Slice {
    pub const WHOLE: Self = Self {
        range: 0..1,
        of: 1,
        split: None,
    };

    pub fn among(&self, items: usize) -> Range<usize> {
        let scaled = |at: usize| (at as u128 * items as u128 / self.of.max(1) as u128) as usize;
        scaled(self.range.start)..scaled(self.range.end)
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
    fn new(schedule: &Schedule, positions: usize, may_repeat: bool) -> Self {
        let rank = schedule.shard.rank();
        let global_batch_size = schedule.global_batch_size();
        let left_over = if schedule.drop_last {
            0
        } else {
            positions % global_batch_size
        };
        let (start, part) = (positions - left_over, schedule.shard.part_of(left_over));
        let mut tail = start + part.start..start + part.end;
        if left_over > 0 && tail.is_empty() && may_repeat {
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
    /// The length of the data set in this epoch.
    pub len: usize,
    /// The steps of the rank that takes the most.
    pub global_steps: usize,
    /// This rank's items, in all slices together.
    pub rank_items: usize,
    batches: Batches,
    /// Who gets only a part of each batch.
    part: Shard,
    /// Made when the first packed row is read, since counting an epoch does not need it.
    documents: OnceLock<Shuffled>,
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
    pub fn new(schedule: &Arc<Schedule>, slice: &Slice, epoch: usize, len: usize) -> Self {
        let order_key = epoch_key(schedule.seed, epoch, Purpose::Order);
        let listed = match &schedule.grouping {
            Grouping::Runs => None,
            Grouping::ByLength(buckets) => {
                Some(buckets.batches(order_key, len, schedule.drop_last))
            }
            Grouping::Own(batches) => Some(batches(epoch).into()),
        };
        let positions = listed.as_ref().map_or_else(
            || schedule.order.positions(schedule.items(len)),
            |all| all.len(),
        );
        let may_repeat = schedule.sharding == Sharding::EqualSteps && slice.split.is_none();
        let share = Share::new(schedule, positions, may_repeat);
        // A loader that has its shard has only this rank's items already.
        let part = slice.split.filter(|_| schedule.shard.world_size() == 1);
        let global_steps = if schedule.drop_last {
            share.full_steps
        } else {
            positions.div_ceil(share.global_batch_size)
        };

        let (rank_items, batches) = match listed {
            Some(all) => {
                let ours = || (0..share.len()).map(|local| &all[share.position(local)]);
                let items = ours().map(Vec::len).sum();
                (
                    items,
                    Batches::Listed(starting_in(&slice.among(items), ours())),
                )
            }
            None => {
                let items = share.len();
                let mut slice = slice.among(items);
                if schedule.drop_last {
                    slice.end -= slice.len() % schedule.batch_size;
                }
                (
                    items,
                    Batches::Computed {
                        share,
                        slice,
                        order_key,
                    },
                )
            }
        };
        Self {
            epoch,
            schedule: schedule.clone(),
            len,
            global_steps,
            rank_items,
            batches,
            part: part.unwrap_or(Shard::ALONE),
            documents: OnceLock::new(),
        }
    }

    /// Stands in for the plan of an epoch whose batches are not known.
    pub fn empty(schedule: &Arc<Schedule>, epoch: usize) -> Self {
        Self {
            epoch,
            schedule: schedule.clone(),
            len: schedule.described_len.unwrap_or(0),
            global_steps: 0,
            rank_items: 0,
            batches: Batches::Listed(Vec::new()),
            part: Shard::ALONE,
            documents: OnceLock::new(),
        }
    }

    /// The length that the next epoch has if the data set stays as it is. This one may have been
    /// resumed from before the data set grew.
    pub fn next_len(&self) -> usize {
        self.schedule.described_len.unwrap_or(self.len)
    }

    pub fn steps(&self) -> usize {
        match &self.batches {
            Batches::Computed { share, slice, .. } => slice.len().div_ceil(share.batch_size),
            Batches::Listed(batches) => batches.len(),
        }
    }

    /// The number of items in a range of steps.
    pub fn items(&self, steps: Range<usize>) -> usize {
        let own = |len| self.part.part_of(len).len();
        match &self.batches {
            Batches::Computed { share, slice, .. } => {
                let size = share.batch_size;
                let before = |step: usize| step.saturating_mul(size).min(slice.len());
                let all = before(steps.end) - before(steps.start);
                all / size * own(size) + own(all % size)
            }
            Batches::Listed(batches) => batches[steps].iter().map(|batch| own(batch.len())).sum(),
        }
    }

    /// Whether the step's batch is too small for this rank to have a part of it.
    pub fn passes_over(&self, step: usize) -> bool {
        self.part.world_size() > 1 && self.items(step..step + 1) == 0
    }

    pub fn indices(&self, step: usize) -> Vec<usize> {
        match &self.batches {
            Batches::Computed {
                share,
                slice,
                order_key,
            } => {
                let start = slice.start + step * share.batch_size;
                let part = self.part.part_of(share.batch_size.min(slice.end - start));
                let positions = part.map(|offset| share.position(start + offset));
                let items = self.schedule.items(self.len);
                (self.schedule.order).indices(*order_key, items, positions)
            }
            Batches::Listed(batches) => {
                batches[step][self.part.part_of(batches[step].len())].to_vec()
            }
        }
    }

    /// What a packed row holds. Only a full shuffle moves the documents: blocks are there to keep
    /// neighbours together.
    pub fn segments(&self, packing: &Packing, row: usize) -> Vec<Segment> {
        let shuffle = || {
            let key = epoch_key(self.schedule.seed, self.epoch, Purpose::Documents);
            packing.shuffled(key, self.len)
        };
        let shuffled = matches!(self.schedule.order, Order::Shuffled)
            .then(|| self.documents.get_or_init(shuffle));
        packing.segments(self.len, shuffled, row)
    }
}

/// Listed batches stay whole: each belongs to the slice that holds its first item.
fn starting_in<'a>(
    slice: &Range<usize>,
    batches: impl Iterator<Item = &'a Vec<usize>>,
) -> Vec<Vec<usize>> {
    let mut items_before = 0;
    batches
        .filter(|batch| {
            let first = items_before;
            items_before += batch.len();
            slice.contains(&first)
        })
        .cloned()
        .collect()
}
