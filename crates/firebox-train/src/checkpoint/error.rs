use std::{
    fmt, io,
    path::{Path, PathBuf},
};

/// Why a checkpoint was not saved or not restored. Earlier checkpoints, and what was to be restored,
/// are as they were.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CheckpointError {
    /// A file or a folder could not be read or written.
    #[error("cannot access {}: {source}", path.display())]
    Io {
        /// The file or the folder.
        path: PathBuf,
        /// The cause, which may be a device that cannot be read.
        source: io::Error,
    },
    /// Something else is writing checkpoints to this folder.
    #[error("{} is in use by another run; give each run a folder of its own", path.display())]
    Locked {
        /// The folder.
        path: PathBuf,
    },
    /// A folder holds the checkpoints of a run that the saving one was not restored from.
    #[error(
        "{} holds the checkpoints of another run, which saving would delete; restore `newest()` to go on with that run, or give this one a folder of its own",
        path.display()
    )]
    OtherRun {
        /// The folder.
        path: PathBuf,
    },
    /// A model that is ruined would push out the checkpoints to go back to.
    #[error(
        "`{parameter}` holds {value}, so no checkpoint was written; go back to the newest one, with a lower rate or with clipping"
    )]
    NonFinite {
        /// The weight or the running statistic.
        parameter: String,
        /// Its first value that is not finite.
        value: f64,
    },
    /// A file of a checkpoint is missing, or is not what was written.
    #[error("{} is damaged: {reason}", path.display())]
    Damaged {
        /// The file.
        path: PathBuf,
        /// What was expected and what was found.
        reason: String,
    },
    /// A checkpoint was written by a newer release.
    #[error("{} has format {found}, and this release reads up to {supported}", path.display())]
    NewerFormat {
        /// The checkpoint.
        path: PathBuf,
        /// Its format.
        found: u32,
        /// The newest that can be read.
        supported: u32,
    },
    /// A checkpoint does not fit what it is restored into.
    #[error("cannot restore `{part}` from {}: {reason}", path.display())]
    Unfit {
        /// The checkpoint.
        path: PathBuf,
        /// A parameter's path, a value's name, `schedule` or `accumulate`.
        part: String,
        /// What was expected and what was found.
        reason: String,
    },
    /// A value or a schedule refused to be serialized.
    #[error("cannot put `{part}` in a checkpoint: {reason}")]
    Unsavable {
        /// The value's name, or `schedule`.
        part: String,
        /// The cause.
        reason: String,
    },
    /// The best checkpoint was asked for, with nothing to tell which that is.
    #[error("call `keep_best` to say whether the lowest metric is best or the highest")]
    NoRanking,
    /// The checkpoint that was last handed to the background was not saved.
    #[error("an earlier checkpoint, written in the background, failed: {0}")]
    Background(Box<Self>),
    /// The thread that wrote a checkpoint panicked, as Burn does on a lost device.
    #[error("the writing thread panicked")]
    Panicked,
    /// Rank 0 could not hand a checkpoint to the others.
    #[error(transparent)]
    Ranks(#[from] firebox_ranks::Error),
    /// The optimizer's state does not fit the model or the settings, its device cannot be read, or
    /// that has skipped steps.
    #[error(transparent)]
    Optimizer(#[from] firebox_adam::Error),
}

pub(super) type Result<T> = std::result::Result<T, CheckpointError>;

impl CheckpointError {
    pub(super) fn io(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Io {
            path: path.to_owned(),
            source,
        }
    }

    /// What refuses a tensor comes through the writer too.
    pub(super) fn in_writing(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| cause.downcast().unwrap_or_else(Self::io(path))
    }

    pub(super) fn damaged(path: &Path, reason: impl fmt::Display) -> Self {
        Self::Damaged {
            path: path.to_owned(),
            reason: reason.to_string(),
        }
    }

    pub(super) fn unsavable(part: &str, reason: impl fmt::Display) -> Self {
        Self::Unsavable {
            part: part.to_owned(),
            reason: reason.to_string(),
        }
    }
}
