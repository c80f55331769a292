//! One cache in a folder of them, known by its name and its files alone.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use firebox_cache_policy::{IN_USE_FILE, ParsedName, Tag};
use firebox_store::{Error, ReadMode, Store};

/// The store's own lock, which a program that knows no [`IN_USE_FILE`] holds while it commits.
const WRITER_FILE: &str = "firebox.lock";
/// A new cache gets its [`IN_USE_FILE`] once its store is made, which takes far less than this.
const TIME_TO_OPEN: Duration = Duration::from_secs(600);

pub struct Entry {
    pub path: PathBuf,
    /// `<tag>.v<format>.<fingerprint>.<storage>`
    pub name: String,
    pub tag: Tag,
    pub bytes: u64,
    /// `None` if its store cannot be read.
    pub records: Option<u64>,
    /// When any of its files was last changed.
    used: SystemTime,
    /// Why it must not be deleted, whether it is in use or not.
    doubt: Option<Obstacle>,
}

/// Why a cache cannot be deleted now.
pub type Obstacle = String;

fn is_a_stores_file(name: &str) -> bool {
    name.starts_with("firebox.") || name.contains(".fbseg") || name.contains(".fbrun")
}

fn count_records(path: &Path) -> Option<u64> {
    let settings = Store::builder().read_only(true);
    let store = settings.read_mode(ReadMode::Positioned).open(path);
    match store.and_then(|store| store.len()) {
        Ok(count) => Some(count),
        Err(Error::NotFound { .. }) => Some(0),
        Err(error) => {
            log::warn!("{:#}", anyhow::Error::from(error));
            None
        }
    }
}

impl Entry {
    /// The caches in `folder` by tag, the most recently used first.
    pub fn all_in(folder: &Path) -> Result<Vec<Self>> {
        let failed = |path: &Path| format!("cannot list {}", path.display());
        let mut entries = Vec::new();
        for found in fs::read_dir(folder).with_context(|| failed(folder))? {
            let path = found.with_context(|| failed(folder))?.path();
            entries.extend(Self::read(&path).with_context(|| failed(&path))?);
        }
        entries.sort_by(|a, b| (&a.tag, b.used, &a.name).cmp(&(&b.tag, a.used, &b.name)));
        Ok(entries)
    }

    fn read(path: &Path) -> io::Result<Option<Self>> {
        let Some(parsed) = ParsedName::of(path).filter(|_| path.is_dir()) else {
            return Ok(None);
        };
        let (mut bytes, mut used, mut foreign, mut is_marked) = (0, None, None, false);
        for file in fs::read_dir(path)? {
            let file = file?;
            // A compaction may have removed it since.
            let Ok(metadata) = file.metadata() else {
                continue;
            };
            bytes += metadata.len();
            used = used.max(Some(metadata.modified()?));
            let name = file.file_name().to_string_lossy().into_owned();
            is_marked |= name == IN_USE_FILE;
            if !is_a_stores_file(&name) {
                foreign = Some(name);
            }
        }
        let is_newer = matches!(parsed, ParsedName::Newer { .. });
        let mut entry = Self {
            path: path.to_owned(),
            name: (path.file_name().unwrap_or_default().to_string_lossy()).into_owned(),
            tag: parsed.tag().clone(),
            bytes,
            records: (!is_newer).then(|| count_records(path)).flatten(),
            used: used.map_or_else(|| path.metadata()?.modified(), Ok)?,
            doubt: None,
        };
        entry.doubt = if is_newer {
            Some("of a later release".to_owned())
        } else if path.is_symlink() {
            Some("a symbolic link".to_owned())
        } else if !is_marked && !entry.has_records() && entry.idle() < TIME_TO_OPEN {
            Some("may be being opened".to_owned())
        } else {
            foreign.map(|name| format!("holds `{name}`, which is no file of a store"))
        };
        Ok(Some(entry))
    }

    pub fn has_records(&self) -> bool {
        self.records.is_some_and(|count| count > 0)
    }

    /// The time since its last use.
    pub fn idle(&self) -> Duration {
        self.used.elapsed().unwrap_or_default()
    }

    /// Locks the cache against its users, until the files are dropped.
    ///
    /// Only a claim `to_delete` it changes anything: it makes a missing [`IN_USE_FILE`], so that
    /// there is a lock for whoever opens the cache meanwhile to wait for.
    pub fn claim(&self, to_delete: bool) -> Result<Vec<File>, Obstacle> {
        if let Some(doubt) = &self.doubt {
            return Err(doubt.clone());
        }
        let writer = self.lock(WRITER_FILE, false)?;
        let Some(marker) = self.lock(IN_USE_FILE, false)? else {
            let made = self.lock(IN_USE_FILE, to_delete)?;
            return Ok(writer.into_iter().chain(made).collect());
        };
        let touched = marker.metadata().and_then(|metadata| metadata.modified());
        if touched.is_ok_and(|touched| touched > self.used) {
            return Err("used just now".to_owned());
        }
        Ok(writer.into_iter().chain([marker]).collect())
    }

    /// `None` if there is no such file.
    fn lock(&self, name: &str, create: bool) -> Result<Option<File>, Obstacle> {
        // NFS gives an exclusive lock only on a file that is open for writing.
        let opened = (File::options().append(true).create(create)).open(self.path.join(name));
        let file = match opened {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            file => file.map_err(|error| format!("not writable ({error})"))?,
        };
        match file.try_lock() {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Err("in use".to_owned()),
            Err(TryLockError::Error(error)) => Err(format!("may be in use ({error})")),
        }
    }
}
