//! Buffers that are used again, because the system's allocator hands a large block's pages back
//! when it is freed, and each then costs a fault in the next step.

use std::cell::Cell;
use std::collections::VecDeque;
use std::mem;
use std::ops::{Deref, DerefMut, Range};

use parking_lot::Mutex;

use crate::pages::prefer_huge;

/// The floats in a cache line. A vector that straddles two lines loads at half the speed.
pub(crate) const LINE: usize = 16;
/// The allocator serves smaller buffers as fast itself.
const LEAST_POOLED: usize = 4096;
const REMEMBERED_EVICTIONS: usize = 256;

static POOL: Mutex<Pool> = Mutex::new(Pool {
    idle: Vec::new(),
    lent: 0,
    most_lent: 0,
    evicted: VecDeque::new(),
    missed: 0,
});

/// Sizes are in floats.
struct Pool {
    /// Oldest first.
    idle: Vec<Vec<f32>>,
    lent: usize,
    most_lent: usize,
    /// The sizes that were freed last.
    evicted: VecDeque<usize>,
    /// The sum of those that were then needed again.
    missed: usize,
}

fn fits(size: usize, len: usize) -> bool {
    (len..len + len / 2).contains(&size)
}

impl Pool {
    /// The closest fit, and of those the newest, which may still be in a cache.
    fn reuse(&mut self, len: usize) -> Option<Vec<f32>> {
        let sizes = self.idle.iter().map(Vec::len).enumerate().rev();
        let fitting = sizes.filter(|&(_, size)| fits(size, len));
        let (index, size) = fitting.min_by_key(|&(_, size)| size)?;
        self.lend(size);
        Some(self.idle.remove(index))
    }

    fn lend(&mut self, size: usize) {
        self.lent += size;
        self.most_lent = self.most_lent.max(self.lent);
    }

    /// Takes out the oldest buffers that a new one of `size` leaves no room for. A step whose phases
    /// need different sizes widens the room, until it no longer frees what its next round needs.
    fn evict_for(&mut self, size: usize) -> Vec<Vec<f32>> {
        if let Some(index) = self.evicted.iter().position(|&freed| fits(freed, size)) {
            self.missed += self.evicted.remove(index).unwrap_or(0);
        }
        let spare = (self.most_lent / 2 + self.missed).min(2 * self.most_lent);
        let mut room = self.most_lent + spare - self.lent;
        let newest_without_room = self.idle.iter().rposition(|cells| {
            let fits = cells.len() <= room;
            room = room.saturating_sub(cells.len());
            !fits
        });
        let evicted = newest_without_room.map_or(0, |index| index + 1);
        self.evicted
            .extend(self.idle[..evicted].iter().map(Vec::len));
        self.evicted
            .drain(..self.evicted.len().saturating_sub(REMEMBERED_EVICTIONS));
        self.idle.drain(..evicted).collect()
    }
}

/// Floats that start on a cache line, and go back to the process's pool when dropped.
#[derive(Debug)]
pub struct Buffer {
    cells: Vec<f32>,
    range: Range<usize>,
}

impl Buffer {
    /// A buffer that may still hold the values of its last user.
    pub fn new(len: usize) -> Self {
        let cells = take(len + LINE - 1);
        let start = cells.as_ptr().addr().wrapping_neg() / size_of::<f32>() % LINE;
        let range = start..start + len;
        Self { cells, range }
    }

    /// A buffer of zeros.
    pub fn zeroed(len: usize) -> Self {
        let mut buffer = Self::new(len);
        buffer.fill(0.0);
        buffer
    }

    /// A copy of `values`.
    pub fn copy_of(values: &[f32]) -> Self {
        let mut buffer = Self::new(values.len());
        buffer.copy_from_slice(values);
        buffer
    }

    /// The allocation and the part in use. The allocation is owed to [`give_back`].
    #[cfg(feature = "ndarray")]
    pub(crate) fn into_parts(mut self) -> (Vec<f32>, Range<usize>) {
        (mem::take(&mut self.cells), self.range.clone())
    }
}

fn take(len: usize) -> Vec<f32> {
    if !is_pooled(len) {
        return vec![0.0; len];
    }
    let mut pool = POOL.lock();
    if let Some(cells) = pool.reuse(len) {
        return cells;
    }
    // Sixteen sizes between powers of two, so that batches of varying length share buffers.
    let size = len.next_multiple_of(len.next_power_of_two() / 32);
    pool.lend(size);
    let evicted = pool.evict_for(size);
    drop(pool);
    drop(evicted);
    let mut cells = vec![0.0; size];
    prefer_huge(&mut cells);
    cells
}

pub(crate) fn is_pooled(len: usize) -> bool {
    len >= LEAST_POOLED
}

pub(crate) fn give_back(cells: Vec<f32>) {
    if is_pooled(cells.len()) {
        let mut pool = POOL.lock();
        pool.lent -= cells.len();
        pool.idle.push(cells);
    }
}

/// Frees the idle buffers, and returns their bytes.
pub(crate) fn release() -> usize {
    let mut pool = POOL.lock();
    (pool.most_lent, pool.missed) = (pool.lent, 0);
    pool.evicted.clear();
    let idle = pool.idle.drain(..);
    idle.map(|cells| size_of_val(&*cells)).sum()
}

impl Drop for Buffer {
    fn drop(&mut self) {
        give_back(mem::take(&mut self.cells));
    }
}

impl Deref for Buffer {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        &self.cells[self.range.clone()]
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [f32] {
        &mut self.cells[self.range.clone()]
    }
}

/// Lends `len` floats of this thread's own, which stay in its core's cache from call to call.
pub fn with_scratch<T>(len: usize, work: impl FnOnce(&mut [f32]) -> T) -> T {
    thread_local!(static SCRATCH: Cell<Option<Buffer>> = const { Cell::new(None) });

    let kept = SCRATCH.take().filter(|scratch| scratch.len() >= len);
    let mut scratch = kept.unwrap_or_else(|| Buffer::new(len));
    let result = work(&mut scratch[..len]);
    SCRATCH.set(Some(scratch));
    result
}
