//! One test in a process of its own, because it counts the whole process's heap and threads.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use firebox_loader::{Loader, Prefetch, from_fn};

static HEAP: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);
static THREADS: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: every call goes to the system allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        PEAK.fetch_max(
            HEAP.fetch_add(layout.size(), SeqCst) + layout.size(),
            SeqCst,
        );
        // SAFETY: the caller upholds `alloc`'s contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        HEAP.fetch_sub(layout.size(), SeqCst);
        // SAFETY: `pointer` came from `alloc` above, with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Counts a worker from its first item until it ends.
struct Alive;

impl Drop for Alive {
    fn drop(&mut self) {
        THREADS.fetch_sub(1, SeqCst);
    }
}

thread_local! {
    static ALIVE: Alive = {
        THREADS.fetch_add(1, SeqCst);
        Alive
    };
}

const ITEM: usize = 100_000;

fn item() -> Vec<u8> {
    // The test's own thread loads too, and outlives every loader.
    if std::thread::current()
        .name()
        .is_some_and(|name| name.starts_with("firebox-"))
    {
        ALIVE.with(|_| ());
    }
    vec![1; ITEM]
}

fn loader(len: usize) -> Loader<Vec<Vec<u8>>> {
    Loader::builder(from_fn(len, |_| Ok(item())))
        .shuffle(1)
        .workers(3)
        .prefetch(5)
        .prefetch_next_epoch(true)
        .build()
        .unwrap()
}

#[track_caller]
fn eventually(condition: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(300);
    while !condition() {
        assert!(
            Instant::now() < deadline,
            "{HEAP:?} bytes and {THREADS:?} threads"
        );
        std::thread::sleep(Duration::from_millis(1));
    }
}

#[test]
fn memory_stays_at_the_bound_and_dropped_iterators_leak_nothing() {
    let at_start = HEAP.load(SeqCst);

    // A billion shuffled items and a slow consumer: the depth, plus the batch in its hands.
    let huge = loader(1_000_000_000);
    let built = HEAP.load(SeqCst);
    assert!(built - at_start < 4 << 20);
    PEAK.store(0, SeqCst);
    for _batch in huge.epoch(0).take(50) {
        std::thread::sleep(Duration::from_millis(2));
    }
    assert!(PEAK.load(SeqCst) < built + 6 * ITEM + ITEM / 2);

    for epoch in 0..1000 {
        assert_eq!(huge.epoch(epoch).take(3).flatten().count(), 3);
    }
    eventually(|| HEAP.load(SeqCst) < built + ITEM / 5);
    assert!(THREADS.load(SeqCst) <= 3);
    drop(huge);
    assert_eq!(THREADS.load(SeqCst), 0);

    // Some stop in mid-epoch, and some with the next epoch under way.
    for taken in 0..100 {
        assert_eq!(
            loader(6).epoch(0).take(taken % 7).flatten().count(),
            taken % 7
        );
        assert_eq!(THREADS.load(SeqCst), 0);
    }
    for _ in 0..1000 {
        assert!(
            Prefetch::new(std::iter::repeat_with(item), 3)
                .unwrap()
                .next()
                .is_some()
        );
    }
    eventually(|| THREADS.load(SeqCst) == 0 && HEAP.load(SeqCst) < at_start + ITEM / 5);
}
