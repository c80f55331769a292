//! Keeps a worker's freed memory mapped for its next batch.
//!
//! glibc gives each thread a heap, and hands its free top back to the system; a large block it maps
//! and unmaps on its own. So a worker would fault in every batch's pages anew, which costs more than
//! filling them, and each unmapping interrupts the consumer's core too.
//!
//! Free space below a block in use is never handed back, and serves requests of any size first. A
//! worker that keeps faulting therefore takes a run of blocks from its heap, holds on to the last,
//! and frees the others. That changes no setting of the allocator, and ends with the worker.

#[cfg(all(target_os = "linux", target_env = "gnu"))]
pub(crate) use glibc::HeapReserve;

/// Other allocators keep freed memory for a while by themselves.
#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
#[derive(Default)]
pub(crate) struct HeapReserve {}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
impl HeapReserve {
    pub fn grow_if_short(&mut self, _now: std::time::Instant) {}
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code)]
mod glibc {
    use std::ffi::c_void;
    use std::hint::black_box;
    use std::time::{Duration, Instant};

    /// Below 128 KiB, from where glibc maps a block on its own.
    const BLOCK_BYTES: usize = 120 << 10;
    /// Only the pages that batches have used take memory, and one more for each block.
    const MOST_BYTES: usize = 256 << 20;
    /// The smallest page. With larger ones the reserve only grows later.
    const PAGE_BYTES: usize = 4096;
    /// Counting faults is a system call, which a batch of microseconds would notice.
    const CHECK_INTERVAL: Duration = Duration::from_micros(500);
    /// Starting up touches this much without any batch being large.
    const IGNORED_BYTES: usize = 1 << 20;

    /// Free space in the heap of the thread that owns this.
    #[derive(Default)]
    pub(crate) struct HeapReserve {
        bytes: usize,
        /// The last block of each run.
        held: Vec<Block>,
        faults_at_growth: usize,
        checked_at: Option<Instant>,
    }

    impl HeapReserve {
        /// Doubles the reserve if this thread has faulted in more memory than the reserve explains.
        pub fn grow_if_short(&mut self, now: Instant) {
            let is_due = (self.checked_at).is_none_or(|then| now - then >= CHECK_INTERVAL);
            if !is_due || self.bytes == MOST_BYTES {
                return;
            }
            self.checked_at = Some(now);
            let faults = page_faults().saturating_sub(self.faults_at_growth);
            let faulted = faults.saturating_mul(PAGE_BYTES);
            if faulted <= self.bytes.max(IGNORED_BYTES) {
                return;
            }
            self.bytes = faulted.saturating_mul(2).min(MOST_BYTES);
            let mut run = Vec::from_iter((0..self.bytes / BLOCK_BYTES).map(|_| Block::new()));
            self.held.extend(run.pop());
            drop(run);
            self.faults_at_growth = page_faults();
        }
    }

    /// From the C allocator itself: a program's own global allocator has no use for this, and one that
    /// counts should not see memory that nobody uses.
    struct Block(*mut c_void);

    impl Block {
        fn new() -> Self {
            // SAFETY: any size may be asked for. The answer, null or not, is only ever freed.
            Self(black_box(unsafe { libc::malloc(BLOCK_BYTES) }))
        }
    }

    impl Drop for Block {
        fn drop(&mut self) {
            // SAFETY: the pointer came from `malloc`, and is freed once.
            unsafe { libc::free(self.0) }
        }
    }

    /// This thread's faults that needed no disk, or 0 if the system does not tell.
    fn page_faults() -> usize {
        // SAFETY: `rusage` is plain integers, so zeros are a value of it, and `getrusage` writes to
        // nothing else.
        let usage = unsafe {
            let mut usage: libc::rusage = std::mem::zeroed();
            libc::getrusage(libc::RUSAGE_THREAD, &raw mut usage);
            usage
        };
        usage.ru_minflt as usize
    }
}
