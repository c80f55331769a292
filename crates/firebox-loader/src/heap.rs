//! Keeps the memory that a loading thread frees mapped for its next batch.
//!
//! glibc gives each thread a heap, and hands its free top back to the system; a large block it maps
//! and unmaps on its own. So a thread would fault in every batch's pages anew, which costs more than
//! filling them, and each unmapping interrupts the other cores too.
//!
//! Free space below a block in use is never handed back, and serves requests of any size first. A
//! thread whose batches keep faulting therefore takes a run of blocks from its heap, holds on to the
//! last, and frees the others. That changes no setting of the allocator, and ends with the loader.

#[cfg(all(target_os = "linux", target_env = "gnu"))]
pub(crate) use glibc::HeapReserve;

/// Other allocators keep freed memory for a while by themselves.
#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
#[derive(Default)]
pub(crate) struct HeapReserve {}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
impl HeapReserve {
    pub fn watch<T>(&mut self, load: impl FnOnce() -> T) -> T {
        load()
    }
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code)]
mod glibc {
    use std::ffi::c_void;
    use std::hint::black_box;

    /// Below 128 KiB, from where glibc maps a block on its own.
    const BLOCK_BYTES: usize = 120 << 10;
    /// Only the pages that batches have used take memory, and one more for each block.
    const MOST_BYTES: usize = 256 << 20;
    /// The smallest page. With larger ones the reserve only grows later.
    const PAGE_BYTES: usize = 4096;
    /// Starting up touches this much without any batch being large.
    const IGNORED_BYTES: usize = 1 << 20;

    /// Free space in the heap of the thread that uses this.
    #[derive(Default)]
    pub(crate) struct HeapReserve {
        bytes: usize,
        /// The last block of each run.
        held: Vec<Block>,
        /// By batches, since the reserve last grew.
        faulted_bytes: usize,
    }

    impl HeapReserve {
        /// Runs `load`, and grows the reserve if batches have faulted in more memory than it explains.
        pub fn watch<T>(&mut self, load: impl FnOnce() -> T) -> T {
            if self.bytes == MOST_BYTES {
                return load();
            }
            let before = page_faults();
            let batch = load();
            self.faulted_bytes += page_faults().saturating_sub(before) * PAGE_BYTES;
            if self.faulted_bytes > self.bytes.max(IGNORED_BYTES) {
                self.bytes = (2 * std::mem::take(&mut self.faulted_bytes)).min(MOST_BYTES);
                let mut run = Vec::from_iter((0..self.bytes / BLOCK_BYTES).map(|_| Block::new()));
                self.held.extend(run.pop());
            }
            batch
        }
    }

    /// From the C allocator itself: a program's own global allocator has no use for this, and one that
    /// counts should not see memory that nobody uses.
    struct Block(*mut c_void);

    // SAFETY: nothing reads or writes the block, and any thread may free it.
    unsafe impl Send for Block {}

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
