use std::path::PathBuf;

use firebox_cache_policy::{KeyConflict, MISMATCH_ADVICE, NON_FINITE_ADVICE};

/// What a closure that loads inputs may fail with.
pub type LoadError = Box<dyn std::error::Error + Send + Sync>;

/// The result of a call into this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a cache could not do what it was asked.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The store under the cache failed.
    #[error(transparent)]
    Store(#[from] firebox_store::Error),

    /// The ranks could not fill it together.
    #[error(transparent)]
    Ranks(#[from] firebox_ranks::Error),

    /// The folder of caches could not be read.
    #[error("cannot list {}: {source}", path.display())]
    Folder {
        /// The folder.
        path: PathBuf,
        /// The operating system's reason.
        source: std::io::Error,
    },

    /// A setting or an argument is out of range.
    #[error("invalid {name}: {reason}")]
    Invalid {
        /// The setting or argument.
        name: &'static str,
        /// What is wrong with it.
        reason: String,
    },

    /// No cache has this tag.
    #[error("no cache in {} has the tag {tag:?}; it holds {found:?}", folder.display())]
    UnknownTag {
        /// The folder of caches.
        folder: PathBuf,
        /// The tag that was asked for.
        tag: String,
        /// The caches that are there.
        found: Vec<String>,
    },

    /// Several sets of weights, or several storage types, were cached under one tag.
    #[error(
        "several caches have the tag {tag:?}, made with other weights or storage: {paths:?}; \
         pick one with `Cache::open_path`"
    )]
    AmbiguousTag {
        /// The tag that was asked for.
        tag: String,
        /// The caches that have it.
        paths: Vec<PathBuf>,
    },

    /// A later release wrote this cache.
    #[error("{} has cache format {found}, and this release reads up to {supported}", path.display())]
    NewerFormat {
        /// The cache.
        path: PathBuf,
        /// Its format.
        found: u32,
        /// The newest format that this release reads.
        supported: u32,
    },

    /// The caller's closure or data set could not load an input.
    #[error("cannot load the inputs: {0}")]
    Load(#[source] LoadError),

    /// A tensor could not be read back from its device.
    #[error("cannot read a tensor from its device: {0}")]
    Device(#[source] LoadError),

    /// Two things that go together row by row differ in length.
    #[error("{what}: expected {expected} rows, found {found}")]
    RowCount {
        /// What has the wrong length.
        what: &'static str,
        /// The length that it should have.
        expected: usize,
        /// The length that it has.
        found: usize,
    },

    /// A record does not fit the output type that it is read as.
    #[error("the record {key:?} does not fit the output type: {reason}")]
    Layout {
        /// The record's key.
        key: String,
        /// What was expected and what was found.
        reason: String,
    },

    /// An output cannot be stored, or cannot be put on a device, without falsifying it.
    #[error("unsupported output: {0}")]
    Unsupported(String),

    /// One key has named two inputs since the cache was opened.
    #[error(transparent)]
    KeyConflict(#[from] KeyConflict),

    /// `precompute` got a row with a NaN or +∞ from the module.
    #[error("the output for {key:?} {NON_FINITE_ADVICE}")]
    NonFinite {
        /// The row's key.
        key: String,
    },

    /// A hit was computed again, and came out different.
    #[error(
        "the module no longer gives what {} holds for {key:?}: {difference}. {MISMATCH_ADVICE}",
        path.display()
    )]
    Mismatch {
        /// The key of the hit.
        key: String,
        /// The first value or shape that differs.
        difference: String,
        /// The cache.
        path: PathBuf,
    },

    /// A data set names keys that its store lacks.
    #[error("{count} of {total} keys are not in the store, among them {examples:?}")]
    Missing {
        /// How many keys are missing.
        count: usize,
        /// How many were asked for.
        total: usize,
        /// The first few missing keys.
        examples: Vec<String>,
    },

    /// A data set met a record that it cannot use, and has no module to compute it again.
    #[error("the record {key:?} is {state}; `precompute` computes it again")]
    Unusable {
        /// The record's key.
        key: String,
        /// `damaged`, `missing` or `of another version or input`.
        state: &'static str,
    },

    /// `precompute` was called on a cache that is switched off.
    #[error("the cache is switched off, so there is nowhere to keep precomputed features")]
    Disabled,

    /// Data cannot be made resident.
    #[error(
        "the data needs {needed} bytes on the device, and {available} are to be had; read it from \
         disk instead, or keep it in 16 bits"
    )]
    DoesNotFit {
        /// The bytes of all its tensors, in the types that they have on the device.
        needed: u64,
        /// The limit that was given, the free memory, or what the device granted before it refused.
        available: u64,
    },

    /// `precompute` could not start one of its threads.
    #[error("cannot start a thread: {0}")]
    Thread(#[source] std::io::Error),
}

impl Error {
    pub(crate) fn invalid(name: &'static str, reason: impl Into<String>) -> Self {
        let reason = reason.into();
        Self::Invalid { name, reason }
    }

    pub(crate) fn check_indices(indices: &[usize], len: usize) -> Result<()> {
        let beyond = indices.iter().find(|&&index| index >= len);
        beyond.map_or(Ok(()), |index| {
            let reason = format!("{index} in a data set of {len} items");
            Err(Self::invalid("index", reason))
        })
    }

    pub(crate) fn check_rows(what: &'static str, expected: usize, found: usize) -> Result<()> {
        if expected == found {
            return Ok(());
        }
        Err(Self::RowCount {
            what,
            expected,
            found,
        })
    }
}
