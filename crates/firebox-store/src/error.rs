use std::fmt;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

/// The result of a store operation.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a store operation failed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The operating system refused a read or a write; a full disk is one of these.
    #[error("cannot {action} {}", display_path(path))]
    Io {
        /// What was being done.
        action: &'static str,
        /// The file or folder.
        path: PathBuf,
        /// The system's error.
        source: Arc<io::Error>,
    },
    /// There is no store at the path, and none was to be made.
    #[error("there is no store at {}", display_path(path))]
    NotFound {
        /// The path that was opened.
        path: PathBuf,
    },
    /// The path holds something else, which was left untouched.
    #[error("{} is not a Firebox store: {reason}", display_path(path))]
    NotAStore {
        /// The path that was opened.
        path: PathBuf,
        /// What was found there.
        reason: String,
    },
    /// A later release wrote the store, which was left untouched.
    #[error(
        "{} has store format {found}, and this release reads up to format {supported}; upgrade Firebox",
        display_path(path)
    )]
    NewerFormat {
        /// The file that names the version.
        path: PathBuf,
        /// The version in the file.
        found: u32,
        /// The newest version that this release reads.
        supported: u32,
    },
    /// A write through a handle that was opened read-only.
    #[error("the store at {} is open read-only", display_path(path))]
    ReadOnly {
        /// The store's folder.
        path: PathBuf,
    },
    /// The file system refused the lock that keeps writers apart.
    #[error(
        "cannot lock {}: writing needs a file system with file locks (on Lustre, mount with `flock`); reading needs none",
        display_path(path)
    )]
    Lock {
        /// The lock file.
        path: PathBuf,
        /// The system's error.
        source: Arc<io::Error>,
    },
    /// Another writer kept the store's lock past the timeout. The call can be repeated.
    #[error(
        "gave up after {waited:.1?} of waiting for another writer to release the lock of the store at {}",
        display_path(path)
    )]
    LockTimeout {
        /// The store's folder.
        path: PathBuf,
        /// How long the call waited.
        waited: Duration,
    },
    /// The system refused to map a file into memory.
    #[error(
        "cannot map {} into memory; open the store with positioned reads",
        display_path(path)
    )]
    Map {
        /// The file.
        path: PathBuf,
        /// The system's error.
        source: Arc<io::Error>,
    },
    /// The write would take the store past its disk cap. Nothing was written or evicted.
    #[error(
        "the store at {} takes {used} bytes, and {needed} more would pass its cap of {cap}; raise the cap, or delete records and compact",
        display_path(path)
    )]
    DiskCap {
        /// The store's folder.
        path: PathBuf,
        /// The cap, in bytes.
        cap: u64,
        /// Bytes in use.
        used: u64,
        /// Bytes that the write needs.
        needed: u64,
    },
    /// Stored bytes failed their check.
    #[error("{0}")]
    Damaged(Damage),
    /// A compaction or a copy replaced a file that a listing was reading. Nothing is damaged.
    #[error(
        "{} was replaced while it was being read; try again",
        display_path(path)
    )]
    Superseded {
        /// The file.
        path: PathBuf,
    },
    /// A sound record does not hold the tensor that a gather asked for.
    #[error(
        "field `{}` of record `{}` is {found}, expected {expected}",
        display_name(field),
        display_key(key)
    )]
    Mismatch {
        /// The record's key.
        key: Vec<u8>,
        /// The field that was asked for.
        field: String,
        /// The dtype and shape that were asked for.
        expected: String,
        /// What the record holds.
        found: String,
    },
    /// A key, record or batch is past one of the format's limits.
    #[error("{what} is {found}, past the limit of {limit}")]
    Limit {
        /// What was measured.
        what: String,
        /// Its size.
        found: u64,
        /// The largest size allowed.
        limit: u64,
    },
    /// An argument or setting makes no sense.
    #[error("{reason}")]
    Invalid {
        /// What is wrong with it.
        reason: String,
    },
}

impl Error {
    pub(crate) fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Io {
            action,
            path: path.to_owned(),
            source: Arc::new(source),
        }
    }

    /// The message, followed by the system's if there is one.
    pub(crate) fn with_cause(&self) -> String {
        match std::error::Error::source(self) {
            Some(cause) => format!("{self}: {cause}"),
            None => self.to_string(),
        }
    }

    pub(crate) fn invalid(reason: impl Into<String>) -> Self {
        Self::Invalid {
            reason: reason.into(),
        }
    }
}

/// Where stored bytes failed their check, and how.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Damage {
    /// The damaged file.
    pub path: PathBuf,
    /// Where the damaged part starts in the file.
    pub offset: u64,
    /// The key of the damaged record, if the part is a record and its key is known.
    pub key: Option<Vec<u8>>,
    /// The check that failed.
    pub reason: &'static str,
}

impl Damage {
    pub(crate) fn new(path: &Path, offset: u64, reason: &'static str) -> Self {
        Self {
            path: path.to_owned(),
            offset,
            key: None,
            reason,
        }
    }

    pub(crate) fn with_key(mut self, key: &[u8]) -> Self {
        self.key = Some(key.to_vec());
        self
    }
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.key {
            Some(key) => write!(f, "record `{}` is damaged", display_key(key))?,
            None => f.write_str("damage")?,
        }
        let path = display_path(&self.path);
        write!(f, " at byte {} of {path}: {}", self.offset, self.reason)
    }
}

impl From<Damage> for Error {
    fn from(damage: Damage) -> Self {
        Self::Damaged(damage)
    }
}

/// Parts damage, which costs one record, from the errors that end a whole call.
pub(crate) fn split_damage<T>(result: Result<T>) -> Result<std::result::Result<T, Damage>> {
    match result {
        Ok(value) => Ok(Ok(value)),
        Err(Error::Damaged(damage)) => Ok(Err(damage)),
        Err(error) => Err(error),
    }
}

/// Repeats `attempt`, which must look at the store anew, while its files are superseded.
pub(crate) fn until_current<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    /// Only a file system whose files keep changing their identity gets this far.
    const MOST_ATTEMPTS: usize = 1000;
    for _ in 1..MOST_ATTEMPTS {
        match attempt() {
            Err(Error::Superseded { .. }) => {}
            result => return result,
        }
    }
    attempt()
}

/// Shows a key as text: a backslash is doubled, and bytes that are not UTF-8 become `\xNN`, as do
/// control characters, those that break or reorder a line, a byte order mark, and space at either
/// end. So a shown key survives as a line of text, and none can command a terminal.
pub fn display_key(key: &[u8]) -> impl fmt::Display {
    escaped(key, r"\\")
}

pub(crate) fn display_name(name: &str) -> impl fmt::Display {
    display_key(name.as_bytes())
}

pub(crate) fn display_path(path: &Path) -> impl fmt::Display {
    escaped(path.as_os_str().as_encoded_bytes(), r"\")
}

fn escaped<'a>(text: &'a [u8], backslash: &'a str) -> impl fmt::Display {
    let steers_text = |c| {
        matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{feff}')
            || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    fmt::from_fn(move |f| {
        let escape = |f: &mut fmt::Formatter<'_>, bytes: &[u8]| {
            bytes.iter().try_for_each(|byte| write!(f, "\\x{byte:02x}"))
        };
        let mut end = 0;
        for chunk in text.utf8_chunks() {
            for c in chunk.valid().chars() {
                let is_outermost = end == 0 || end + c.len_utf8() == text.len();
                end += c.len_utf8();
                match c {
                    '\\' => f.write_str(backslash)?,
                    c if c.is_control() || steers_text(c) || is_outermost && c.is_whitespace() => {
                        escape(f, c.encode_utf8(&mut [0; 4]).as_bytes())?;
                    }
                    c => write!(f, "{c}")?,
                }
            }
            escape(f, chunk.invalid())?;
            end += chunk.invalid().len();
        }
        Ok(())
    })
}
