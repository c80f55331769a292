//! The output folder, and the scratch space on its file system.

use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

const SCRATCH: &str = ".firebox-scratch";
const LOCK: &str = ".firebox-lock";
const REPORTS: [&str; 3] = ["results.json", "report.md", "report.html"];

/// An output folder that this run alone writes to. Dropping it removes the scratch space.
#[derive(Debug)]
pub struct OutFolder {
    path: PathBuf,
    _lock: File,
}

impl OutFolder {
    /// Makes the folder and proves that it can be written. Removes what a killed run left in it.
    pub fn claim(path: &Path) -> Result<Self> {
        Self::try_claim(path).with_context(|| format!("cannot write to --out {}", path.display()))
    }

    fn try_claim(path: &Path) -> Result<Self> {
        fs::create_dir_all(path)?;
        if let Some(name) = REPORTS.iter().find(|name| path.join(name).is_dir()) {
            bail!("{name} in it is a folder");
        }
        let lock = File::create(path.join(LOCK))?;
        // A file system without locks is still a fine place for a report.
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            bail!("another run is writing there");
        }
        let folder = Self {
            path: path.to_owned(),
            _lock: lock,
        };
        folder.fresh_scratch()?;
        Ok(folder)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The scratch folder, emptied.
    pub fn fresh_scratch(&self) -> Result<PathBuf> {
        let scratch = self.path.join(SCRATCH);
        match fs::remove_dir_all(&scratch) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            _ => fs::create_dir(&scratch),
        }
        .with_context(|| format!("cannot empty {}", scratch.display()))?;
        Ok(scratch)
    }
}

impl Drop for OutFolder {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(self.path.join(SCRATCH));
        let _ = fs::remove_file(self.path.join(LOCK));
    }
}
