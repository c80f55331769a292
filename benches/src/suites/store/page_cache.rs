//! Making files cold or warm, and telling which they were.
#![allow(unsafe_code)]

use std::fs;
use std::path::Path;

use anyhow::Result;

pub const NO_DISK: &str =
    "the reads reached no disk: this needs Linux, and an output folder on a local disk";

/// Drops a folder's files from the page cache. They must be synced, and mapped by no one.
#[cfg(target_os = "linux")]
pub fn evict(folder: &Path) -> Result<()> {
    use std::os::fd::AsRawFd;
    for entry in fs::read_dir(folder)? {
        let file = fs::File::open(entry?.path())?;
        // SAFETY: the call takes no pointer, and `file` keeps the descriptor open.
        let code =
            unsafe { libc::posix_fadvise(file.as_raw_fd(), 0, 0, libc::POSIX_FADV_DONTNEED) };
        anyhow::ensure!(code == 0, std::io::Error::from_raw_os_error(code));
    }
    Ok(())
}

#[cfg(not(target_os = "linux"))]
pub fn evict(_folder: &Path) -> Result<()> {
    Ok(())
}

/// Reads a folder's files through, since a system may reclaim pages that have lain unused.
pub fn warm(folder: &Path) -> Result<()> {
    for entry in fs::read_dir(folder)? {
        std::io::copy(&mut fs::File::open(entry?.path())?, &mut std::io::sink())?;
    }
    Ok(())
}

/// The bytes that this process has had read from a disk, or zero where the system does not say.
pub fn bytes_from_disk() -> u64 {
    let counters = fs::read_to_string("/proc/self/io").unwrap_or_default();
    let bytes = counters
        .lines()
        .find_map(|line| line.strip_prefix("read_bytes: "));
    bytes.and_then(|bytes| bytes.parse().ok()).unwrap_or(0)
}
