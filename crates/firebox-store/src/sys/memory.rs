//! The one place where files are mapped.
//!
//! A mapping is sound as long as the mapped bytes do not change. A store only appends to its files
//! and unlinks them, and it never writes through a mapping, so a full disk cannot raise SIGBUS.
//! What it cannot rule out is another program that truncates or edits a file while it is mapped, or
//! a disk that fails under a page fault; `ReadMode::Positioned` is for those who must survive that.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use memmap2::{MmapOptions, MmapRaw};

const CACHE_LINE: usize = 64;

/// A read-only mapping of a file that only grows.
pub(crate) struct Mapping {
    map: MmapRaw,
    /// The most that the file was seen to hold, within the mapping.
    len: AtomicUsize,
}

impl Mapping {
    /// Maps a file of `len` bytes. Where a mapping may reach past the end of its file, that of a
    /// file that `grows` leaves room, so that appends keep the pages that are already mapped. The
    /// room is in proportion to the file, because address space may be limited.
    pub fn new(file: &File, len: u64, grows: bool) -> io::Result<Self> {
        const LEAST_ROOM: u64 = 16 << 20;
        const MOST_ROOM: u64 = 1 << 30;
        let map = |capacity| {
            let capacity = usize::try_from(capacity).map_err(io::Error::other)?;
            MmapOptions::new().len(capacity).map_raw_read_only(file)
        };
        let room = len.saturating_mul(3).clamp(LEAST_ROOM, MOST_ROOM);
        let may_have_room = grows && cfg!(all(unix, target_pointer_width = "64"));
        let roomy = may_have_room.then(|| map(len + room).ok()).flatten();
        Ok(Self {
            map: roomy.map_or_else(|| map(len), Ok)?,
            len: AtomicUsize::new(len as usize),
        })
    }

    /// Takes note that the file has `len` bytes; false if the mapping is too short for them.
    pub fn grow(&self, len: u64) -> bool {
        let fits = len <= self.map.len() as u64;
        if fits {
            self.len.fetch_max(len as usize, Ordering::Release);
        }
        fits
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: `len` is within the mapping and the file, and those bytes never change (see the
        // module's page). The slice cannot outlive the mapping.
        unsafe { std::slice::from_raw_parts(self.map.as_ptr(), self.len.load(Ordering::Acquire)) }
    }

    /// Asks the system to start reading a range from the disk. Only a hint.
    pub fn will_need(&self, range: Range<usize>) {
        let len = range
            .end
            .min(self.bytes().len())
            .saturating_sub(range.start);
        if len > 0 {
            #[cfg(unix)]
            let _ = self
                .map
                .advise_range(memmap2::Advice::WillNeed, range.start, len);
        }
    }
}

/// Asks the processor to start loading `bytes` into its cache. Only a hint.
#[inline]
pub(crate) fn prefetch(bytes: &[u8]) {
    for line in bytes.chunks(CACHE_LINE) {
        prefetch_line(line.as_ptr());
    }
}

#[cfg(target_arch = "x86_64")]
#[inline]
fn prefetch_line(line: *const u8) {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
    // SAFETY: every x86-64 processor has SSE, and a prefetch never faults.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(line.cast()) }
}

#[cfg(target_arch = "aarch64")]
#[inline]
fn prefetch_line(line: *const u8) {
    // SAFETY: a prefetch never faults, and changes nothing that a program can see.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) line, options(nostack, readonly, preserves_flags));
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
fn prefetch_line(_line: *const u8) {}
