//! An allocator that counts while somebody watches.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};
use std::time::Instant;

use crate::error::Error;

/// Whether a `HeapWatch` exists. It is set before the counters are cleared, and `COUNTING` after.
static CLAIMED: AtomicBool = AtomicBool::new(false);
static COUNTING: AtomicBool = AtomicBool::new(false);
static LEVEL: AtomicI64 = AtomicI64::new(0);
static PEAK: AtomicI64 = AtomicI64::new(0);
static ALLOCATIONS: AtomicU64 = AtomicU64::new(0);
/// The bits of Σ change × its time. The level's integral up to T is level × T minus this sum.
static MOMENT: AtomicU64 = AtomicU64::new(0);
static START_NANOS: AtomicU64 = AtomicU64::new(0);
static EPOCH: OnceLock<Instant> = OnceLock::new();

/// The system's allocator, counted while a [`HeapWatch`] runs. At other times it adds one load to
/// each call, so a binary can keep it in place for its timings.
///
/// ```
/// use firebox_measure::{CountingAllocator, HeapWatch};
///
/// #[global_allocator]
/// static HEAP: CountingAllocator = CountingAllocator;
///
/// # fn main() -> Result<(), firebox_measure::Error> {
/// let watch = HeapWatch::start()?;
/// let buffer = std::hint::black_box(vec![0_u8; 4096]);
/// assert_eq!(watch.read().growth, buffer.len() as i64);
/// # Ok(())
/// # }
/// ```
#[derive(Debug, Clone, Copy, Default)]
pub struct CountingAllocator;

// SAFETY: every call goes to `System` with its arguments unchanged, and the counting neither
// allocates nor unwinds.
unsafe impl GlobalAlloc for CountingAllocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller upholds the same contract.
        counted(unsafe { System.alloc(layout) }, 0, layout.size())
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller upholds the same contract.
        counted(unsafe { System.alloc_zeroed(layout) }, 0, layout.size())
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the caller upholds the same contract, and the block came from `System`.
        counted(
            unsafe { System.realloc(block, layout, new_size) },
            layout.size(),
            new_size,
        )
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller upholds the same contract, and the block came from `System`.
        unsafe { System.dealloc(counted(block, layout.size(), 0), layout) }
    }
}

#[inline]
fn counted(block: *mut u8, old_size: usize, new_size: usize) -> *mut u8 {
    if COUNTING.load(Acquire) && !block.is_null() {
        count(old_size, new_size);
    }
    block
}

#[cold]
fn count(old_size: usize, new_size: usize) {
    let change = new_size as i64 - old_size as i64;
    PEAK.fetch_max(
        LEVEL.fetch_add(change, Relaxed).wrapping_add(change),
        Relaxed,
    );
    ALLOCATIONS.fetch_add(u64::from(new_size > 0), Relaxed);
    let moment = change as f64 * nanos_watched();
    MOMENT.update(Relaxed, Relaxed, |bits| {
        (f64::from_bits(bits) + moment).to_bits()
    });
}

fn nanos_since_epoch() -> u64 {
    EPOCH
        .get()
        .map_or(0, |epoch| epoch.elapsed().as_nanos() as u64)
}

fn nanos_watched() -> f64 {
    nanos_since_epoch().saturating_sub(START_NANOS.load(Relaxed)) as f64
}

/// The heap of all threads since a watch began, in bytes above its level then.
///
/// These are the sizes that Rust code asked for, without the allocator's overhead and without what
/// drivers and other C libraries allocate.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct Heap {
    /// The level now; negative if more was freed than allocated.
    pub growth: i64,
    /// The highest level.
    pub peak: u64,
    /// The level averaged over time.
    pub mean: f64,
    /// The number of allocations and reallocations.
    pub allocations: u64,
}

/// Counts the heap until it is dropped. Counting slows allocation, so time nothing meanwhile.
#[derive(Debug)]
pub struct HeapWatch(());

impl HeapWatch {
    /// Starts counting. It needs [`CountingAllocator`], and no other watch may be running.
    pub fn start() -> Result<Self, Error> {
        if CLAIMED.swap(true, AcqRel) {
            return Err(Error::HeapBusy);
        }
        let watch = Self(());
        EPOCH.get_or_init(Instant::now);
        watch.restart();
        drop(black_box(Box::new(0_u8)));
        if ALLOCATIONS.load(Relaxed) == 0 {
            return Err(Error::HeapNotCounted);
        }
        watch.restart();
        Ok(watch)
    }

    /// The heap since the start.
    pub fn read(&self) -> Heap {
        let growth = LEVEL.load(Relaxed);
        let moment = f64::from_bits(MOMENT.load(Relaxed));
        let peak = PEAK.load(Relaxed).max(growth);
        Heap {
            growth,
            peak: peak as u64,
            mean: (growth as f64 - moment / nanos_watched().max(1.0)).min(peak as f64),
            allocations: ALLOCATIONS.load(Relaxed),
        }
    }

    fn restart(&self) {
        COUNTING.store(false, Release);
        LEVEL.store(0, Relaxed);
        PEAK.store(0, Relaxed);
        ALLOCATIONS.store(0, Relaxed);
        MOMENT.store(0.0_f64.to_bits(), Relaxed);
        START_NANOS.store(nanos_since_epoch(), Relaxed);
        COUNTING.store(true, Release);
    }
}

impl Drop for HeapWatch {
    fn drop(&mut self) {
        COUNTING.store(false, Release);
        CLAIMED.store(false, Release);
    }
}
