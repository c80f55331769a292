use std::any::Any;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

/// Any error of a data set, a `map` stage or a batcher.
pub type BoxError = Box<dyn std::error::Error + Send + Sync + 'static>;

/// What can go wrong in building or running a loader.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting is out of range, or contradicts another.
    #[error("invalid `{setting}`: {reason}")]
    InvalidSetting {
        /// The setter or environment variable at fault.
        setting: &'static str,
        /// What was expected and what was found.
        reason: String,
    },
    /// One item failed or panicked.
    #[error("could not {stage} item {index}: {source}")]
    #[non_exhaustive]
    Item {
        /// The item's index in the data set.
        index: usize,
        /// Where it failed.
        stage: Stage,
        /// The error, or the panic's message.
        source: BoxError,
    },
    /// A batch failed or panicked, and no single item accounts for it.
    #[error("could not {stage} the batch of items {}: {source}", List(indices))]
    #[non_exhaustive]
    Batch {
        /// The indices of the batch's items.
        indices: Vec<usize>,
        /// Where it failed.
        stage: Stage,
        /// The error, or the panic's message.
        source: BoxError,
    },
    /// An epoch met more bad items than `skip_bad_items` allows.
    #[error("more than {limit} bad items in one epoch: {source}")]
    #[non_exhaustive]
    TooManyBadItems {
        /// How many may be skipped.
        limit: usize,
        /// The [`Error::Item`] that went over the limit.
        source: Box<Error>,
    },
    /// A batch did not arrive in time. It is not lost: the next call waits for it again.
    #[error(
        "batch {batch} of epoch {epoch} ({}) did not arrive within {timeout:?}",
        awaited(indices)
    )]
    #[non_exhaustive]
    Timeout {
        /// The epoch.
        epoch: usize,
        /// The batch's number in the epoch, from 0.
        batch: usize,
        /// The indices of the batch's items. Empty while the data set's `len` or the `batches`
        /// function has not answered.
        indices: Vec<usize>,
        /// How long the consumer waited.
        timeout: Duration,
    },
    /// The iterator behind a [`Prefetch`](crate::Prefetch) panicked or stalled.
    #[error("the prefetched iterator failed at item {index}: {source}")]
    #[non_exhaustive]
    Iterator {
        /// How many items it had delivered.
        index: usize,
        /// The panic's message, or the timeout.
        source: BoxError,
    },
    /// A saved state belongs to a loader with other batches.
    #[error("cannot resume: the state's {what} is {saved}, but this loader's is {current}")]
    #[non_exhaustive]
    StateMismatch {
        /// The property that differs.
        what: &'static str,
        /// Its value in the state.
        saved: String,
        /// Its value in this loader.
        current: String,
    },
    /// A saved state has a format that this release does not know.
    #[error(
        "cannot resume: the state has format {found}, and this release reads format {supported}"
    )]
    #[non_exhaustive]
    UnsupportedFormat {
        /// The state's format.
        found: u32,
        /// The newest format that this release reads.
        supported: u32,
    },
    /// The operating system refused a thread.
    #[error("could not start a worker thread: {0}")]
    Spawn(#[source] std::io::Error),
}

impl Error {
    pub(crate) fn invalid(setting: &'static str, reason: impl Into<String>) -> Self {
        Self::InvalidSetting {
            setting,
            reason: reason.into(),
        }
    }
}

/// A step on the way from indices to a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stage {
    /// Reading from the data set.
    Read,
    /// A `map` stage.
    Map,
    /// The collate function or batcher.
    Collate,
    /// The second stage of collating, on the consumer's thread.
    Upload,
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Read => "read",
            Self::Map => "map",
            Self::Collate => "collate",
            Self::Upload => "upload",
        })
    }
}

pub(crate) fn at_least_one(setting: &'static str, value: usize) -> Result<(), Error> {
    match value {
        0 => Err(Error::invalid(setting, "expected at least 1, found 0")),
        _ => Ok(()),
    }
}

/// Runs the user's code, and turns its panic into an error.
pub(crate) fn guarded<T>(work: impl FnOnce() -> Result<T, BoxError>) -> Result<T, BoxError> {
    catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|payload| Err(format!("panicked: {}", panic_message(&*payload)).into()))
}

fn panic_message(payload: &(dyn Any + Send)) -> &str {
    payload
        .downcast_ref::<&str>()
        .copied()
        .or_else(|| payload.downcast_ref::<String>().map(String::as_str))
        .unwrap_or("no message")
}

fn awaited(indices: &[usize]) -> String {
    match indices {
        [] => "still waiting for `len` or `batches`".into(),
        _ => format!("items {}", List(indices)),
    }
}

/// Shows the first few indices of a batch.
struct List<'a>(&'a [usize]);

impl fmt::Display for List<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 8;
        match self.0.split_at_checked(SHOWN) {
            Some((shown, rest)) if !rest.is_empty() => {
                write!(f, "{shown:?} and {} more", rest.len())
            }
            _ => write!(f, "{:?}", self.0),
        }
    }
}
