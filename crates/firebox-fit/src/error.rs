use std::{
    fmt, io,
    path::{Path, PathBuf},
};

pub use firebox_loader::BoxError;
use firebox_train::CheckpointError;

/// Why a run did not reach its end. The checkpoints in its folder are as they were.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting is out of range, or lacks another that it needs.
    #[error("invalid `{setting}`: {reason}")]
    Setting {
        /// The method at fault.
        setting: &'static str,
        /// What was expected and what was found.
        reason: String,
    },
    /// The folder holds a run that this one cannot go on with.
    #[error(
        "{folder:?} holds a run with other settings: {}; set them back to resume it, or use another folder",
        differences.join("; ")
    )]
    OtherSettings {
        /// The folder.
        folder: PathBuf,
        /// Each setting's name, with its saved value and its present one.
        differences: Vec<String>,
    },
    /// Ctrl-C or SIGTERM ended the run, after a checkpoint was written.
    #[error("interrupted after {step} steps; start again to resume from {checkpoint:?}")]
    Interrupted {
        /// How many steps were taken.
        step: u64,
        /// The checkpoint.
        checkpoint: PathBuf,
    },
    /// The closure, the optimizer or the device failed in training.
    #[error("training failed after {step} steps: {cause}")]
    Training {
        /// How many steps were taken.
        step: u64,
        /// The cause.
        cause: BoxError,
    },
    /// The closure or the device failed in a validation.
    #[error("validation failed after {step} steps: {cause}")]
    Validation {
        /// How many steps were taken.
        step: u64,
        /// The cause.
        cause: BoxError,
    },
    /// The [hook](crate::Fit::on_log) returned this error.
    #[error("the hook of `on_log` failed: {0}")]
    Hook(BoxError),
    /// A log could not be written.
    #[error("cannot write {path:?}: {source}")]
    Log {
        /// The file or the folder.
        path: PathBuf,
        /// The cause.
        source: io::Error,
    },
    /// The [ranks](crate::Fit::ranks) cannot go on together, or have not been joined.
    #[error(transparent)]
    Ranks(#[from] firebox_ranks::Error),
    /// A loader failed.
    #[error(transparent)]
    Loader(#[from] firebox_loader::Error),
    /// The optimizer's settings are wrong.
    #[error(transparent)]
    Optimizer(#[from] firebox_adam::Error),
    /// A checkpoint was not saved or not restored.
    #[error(transparent)]
    Checkpoint(#[from] CheckpointError),
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// This is what a `main` that returns the error prints, and every Ctrl-C ends in one.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Error {
    pub(crate) fn setting(setting: &'static str, reason: impl Into<String>) -> Self {
        Self::Setting {
            setting,
            reason: reason.into(),
        }
    }

    pub(crate) fn log(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Log {
            path: path.to_owned(),
            source,
        }
    }
}
