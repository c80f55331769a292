use std::{
    fmt, io,
    path::{Path, PathBuf},
};

/// The most names that a message lists.
const MOST_LISTED: usize = 24;

/// Why weights or adapters were not added, loaded or saved.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file or a folder could not be read or written.
    #[error("cannot access {path:?}: {source}")]
    Io {
        /// The file or the folder.
        path: PathBuf,
        /// The cause, which may be a device that cannot be read.
        source: io::Error,
    },
    /// A file is damaged, or uses what this crate does not support.
    #[error("cannot use {path:?}: {reason}")]
    File {
        /// The file.
        path: PathBuf,
        /// What was expected and what was found.
        reason: String,
    },
    /// A file and the model do not agree on a tensor, or the model's cannot be saved.
    #[error("{name:?} does not fit: {reason}")]
    Tensor {
        /// Its name in the file, or its path in the model.
        name: String,
        /// What was expected and what was found.
        reason: String,
    },
    /// A target is the name of no linear layer.
    #[error(
        "the LoRA target {target:?} matches no linear layer; the model has {}",
        listed(layers)
    )]
    NoMatch {
        /// The target.
        target: String,
        /// The paths of the model's linear layers.
        layers: Vec<String>,
    },
    /// An argument is out of range.
    #[error("invalid `{setting}`: {reason}")]
    Setting {
        /// The argument.
        setting: &'static str,
        /// What was expected and what was found.
        reason: String,
    },
}

pub(crate) type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub(crate) fn io(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Io {
            path: path.to_owned(),
            source,
        }
    }

    pub(crate) fn file(path: &Path, reason: impl fmt::Display) -> Self {
        Self::File {
            path: path.to_owned(),
            reason: reason.to_string(),
        }
    }

    pub(crate) fn tensor(name: &str, reason: impl Into<String>) -> Self {
        Self::Tensor {
            name: name.to_owned(),
            reason: reason.into(),
        }
    }

    pub(crate) fn setting(setting: &'static str, reason: impl fmt::Display) -> Self {
        Self::Setting {
            setting,
            reason: reason.to_string(),
        }
    }
}

/// The first few of `paths`, with a star for the number of a layer.
pub(crate) fn listed(paths: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let mut kinds = Vec::new();
    for path in paths {
        let parts = (path.as_ref().split('.')).map(|it| it.parse::<usize>().map_or(it, |_| "*"));
        let kind = Vec::from_iter(parts).join(".");
        if !kinds.contains(&kind) {
            kinds.push(kind);
        }
    }
    match kinds.split_at(kinds.len().min(MOST_LISTED)) {
        ([], _) => "none".to_owned(),
        (shown, []) => format!("{shown:?}"),
        (shown, rest) => format!("{shown:?} and {} more", rest.len()),
    }
}
