//! Keeps `firebox cache prune` away from a cache that is open, or being opened.
//!
//! A user holds a shared lock on an empty file in the cache's folder, from before it opens the
//! store. A prune holds the exclusive lock until it has moved the folder away. A new store must
//! start in an empty folder and gets the file only afterwards, so a prune also spares a young
//! folder that has none.

use std::fs::File;
use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use firebox_store::Store;

use crate::ParsedName;

/// The file that is locked. Its time of modification is the cache's last use.
pub const IN_USE_FILE: &str = "firebox.in-use";

/// Says that a cache is open, until the last clone is dropped.
///
/// A cache works without the lock, so a file system that has none is no error.
#[derive(Clone, Debug, Default)]
pub struct InUse {
    _lock: Option<Arc<File>>,
}

impl InUse {
    /// Opens the store at `path` with `open`, which finds none if a prune was just deleting it.
    ///
    /// Only a writable store in a folder with a cache's name makes the file.
    pub fn open<E>(
        path: &Path,
        mut open: impl FnMut() -> Result<Store, E>,
    ) -> Result<(Store, Self), E> {
        let marker = path.join(IN_USE_FILE);
        loop {
            let _while_opening = Self::lock(&marker);
            let store = open()?;
            if !store.is_read_only() && ParsedName::of(path).is_some() {
                let _ = File::options().append(true).create(true).open(&marker);
            }
            // There may have been no file to lock before, or that of a cache which is gone now.
            let in_use = Self::lock(&marker);
            if !matches!(path.try_exists(), Ok(false)) {
                return Ok((store, in_use));
            }
        }
    }

    fn lock(marker: &Path) -> Self {
        let Ok(file) = File::open(marker) else {
            return Self::default();
        };
        // For a cache that is only read, the last use shows nowhere else. Windows needs write access.
        let writable = File::options().write(true).open(marker);
        let _ = (writable.as_ref().unwrap_or(&file)).set_modified(SystemTime::now());
        loop {
            match file.lock_shared() {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                locked => {
                    let _lock = locked.ok().map(|()| Arc::new(file));
                    return Self { _lock };
                }
            }
        }
    }
}
