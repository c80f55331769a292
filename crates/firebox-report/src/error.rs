use std::{io, path::PathBuf};

/// Why results could not be read, written or compared.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The file or folder could not be read.
    #[error("cannot read {}: {cause}", path.display())]
    Read {
        /// What was being read.
        path: PathBuf,
        /// What the operating system said.
        cause: io::Error,
    },
    /// The file could not be written. An earlier file of that name is intact.
    #[error("cannot write {}: {cause}", path.display())]
    Write {
        /// What was being written.
        path: PathBuf,
        /// What the operating system said.
        cause: io::Error,
    },
    /// The file ends before its JSON does.
    #[error("{} is truncated: its JSON breaks off after {bytes} bytes", path.display())]
    Truncated {
        /// The file.
        path: PathBuf,
        /// Its length.
        bytes: usize,
    },
    /// The file is not JSON, or not the JSON of results.
    #[error("{} is not a valid results file: {cause}", path.display())]
    Invalid {
        /// The file.
        path: PathBuf,
        /// What is wrong, and where.
        cause: String,
    },
    /// The file was written by a later version.
    #[error(
        "{} has results format {found}, newer than format {supported} that this version reads; update Firebox",
        path.display()
    )]
    NewerFormat {
        /// The file.
        path: PathBuf,
        /// The format that it declares.
        found: u64,
        /// The newest format that this version reads.
        supported: u32,
    },
    /// The folder holds no results file.
    #[error("{} holds no results: expected *.json files, or folders that hold a results.json", path.display())]
    NoRuns {
        /// The folder.
        path: PathBuf,
    },
    /// A comparison's threshold is negative or not finite.
    #[error("the threshold must be a percentage of 0 or more, not {0}")]
    Threshold(f64),
    /// The runs to compare were made on different hardware.
    #[error("the runs were made on different hardware: {one} against {other}")]
    DifferentHardware {
        /// The processor or adapter of one run.
        one: String,
        /// That of another.
        other: String,
    },
    /// No row can be judged.
    #[error("nothing is comparable: {0}")]
    NothingComparable(String),
}
