//! Asks for huge pages, which are five times as fast to fill and spare scattered reads a page walk.
#![allow(unsafe_code)]

/// Asks for huge pages for all of the capacity of `buffer`. It is only a hint, and only Linux takes it.
#[cfg(target_os = "linux")]
pub fn prefer_huge<T>(buffer: &mut Vec<T>) {
    const HUGE_PAGE: usize = 2 << 20;

    let start = buffer.as_mut_ptr().cast::<u8>();
    let skipped = start.align_offset(HUGE_PAGE);
    let bytes =
        (buffer.capacity() * size_of::<T>()).saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
    if bytes > 0 {
        // SAFETY: the range lies within the buffer's allocation, and this advice changes no byte.
        unsafe { libc::madvise(start.add(skipped).cast(), bytes, libc::MADV_HUGEPAGE) };
    }
}

/// Does nothing: only Linux takes this hint.
#[cfg(not(target_os = "linux"))]
pub fn prefer_huge<T>(_buffer: &mut Vec<T>) {}
