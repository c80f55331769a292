//! Results on disk.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use atomic_write_file::AtomicWriteFile;
use serde::Deserialize;

use crate::{Error, FORMAT, Results};

impl Results {
    /// Reads a results file of this format or an older one.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let bytes = fs::read(path).map_err(|cause| Error::Read {
            path: path.into(),
            cause,
        })?;
        parse(path, &bytes)
    }

    /// Reads repeated runs: one file, or a folder's `*.json` files and the `results.json` of each
    /// folder in it, in the order of their names.
    pub fn read_runs(path: impl AsRef<Path>) -> Result<Vec<Self>, Error> {
        let path = path.as_ref();
        if !path.is_dir() {
            return Ok(vec![Self::read(path)?]);
        }
        let files = results_files(path).map_err(|cause| Error::Read {
            path: path.into(),
            cause,
        })?;
        if files.is_empty() {
            return Err(Error::NoRuns { path: path.into() });
        }
        files.iter().map(Self::read).collect()
    }

    /// Writes the results as JSON, making the folder if it is missing. A reader sees the old file
    /// or the new one, never a part.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        write_atomically(path.as_ref(), &self.to_json())
    }

    /// The text of the results file.
    pub fn to_json(&self) -> String {
        // Serialising fails only on maps whose keys are not strings, and the model has none.
        serde_json::to_string(self).expect("results are plain data") + "\n"
    }
}

fn results_files(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        let nested = path.join("results.json");
        if nested.is_file() {
            files.push(nested);
        } else if path.is_file() && path.extension().is_some_and(|ending| ending == "json") {
            files.push(path);
        }
    }
    files.sort();
    Ok(files)
}

fn parse(path: &Path, bytes: &[u8]) -> Result<Results, Error> {
    #[derive(Deserialize)]
    #[serde(expecting = "an object with a `format` field")]
    struct Header {
        format: u64,
    }

    let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let invalid = |cause: String| Error::Invalid {
        path: path.into(),
        cause,
    };
    let explain = |error: serde_json::Error| {
        // A cut inside a number that is being skipped is not reported as the end of the input.
        if serde_json::from_slice::<serde_json::Value>(json).is_err_and(|error| error.is_eof()) {
            Error::Truncated {
                path: path.into(),
                bytes: bytes.len(),
            }
        } else {
            invalid(error.to_string())
        }
    };
    // The version is read first, because a newer format may have changed any other field.
    let Header { format } = serde_json::from_slice(json).map_err(explain)?;
    if format > u64::from(FORMAT) {
        return Err(Error::NewerFormat {
            path: path.into(),
            found: format,
            supported: FORMAT,
        });
    }
    if format == 0 {
        return Err(invalid("its format is 0, and formats start at 1".into()));
    }
    serde_json::from_slice(json).map_err(explain)
}

pub(crate) fn write_atomically(path: &Path, text: &str) -> Result<(), Error> {
    let write = || -> io::Result<()> {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let file = atomic_file(path)?;
        file.as_file().write_all(text.as_bytes())?;
        file.commit()
    };
    write().map_err(|cause| Error::Write {
        path: path.into(),
        cause,
    })
}

/// Starts a file that takes `path` only when it is committed, so a reader never sees a part of it.
///
/// It keeps the permissions of the file that it replaces. Of a symbolic link it replaces the link
/// itself, and grants no more than the link's target did.
pub fn atomic_file(path: &Path) -> io::Result<AtomicWriteFile> {
    // The rename would fail only after all the writing, and leave the draft behind.
    if path.is_dir() {
        return Err(io::ErrorKind::IsADirectory.into());
    }
    let mut options = AtomicWriteFile::options();
    #[cfg(unix)]
    if path.is_symlink() {
        use atomic_write_file::unix::OpenOptionsExt as _;
        use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
        // The mode to preserve would be the link's own, which lets everyone write.
        let mode = path
            .metadata()
            .map_or(0o666, |target| target.mode() & 0o666);
        options.preserve_mode(false).mode(mode);
    }
    options.read(true).open(path)
}
