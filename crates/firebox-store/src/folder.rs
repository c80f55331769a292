//! A store's folder: the names of its files, and the seam through which they are all changed.

use std::fs::{self, File, Metadata, TryLockError};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::format::Location;
use crate::format::manifest::Manifest;
use crate::{Damage, Error, Result, sys};

/// Every operation that changes a file. Tests replace it to inject faults.
pub(crate) trait Disk: Send + Sync {
    fn create(&self, path: &Path, models: &[Metadata]) -> io::Result<File> {
        sys::create_like(path, models)
    }

    fn append(&self, _path: &Path, mut file: &File, bytes: &[u8]) -> io::Result<()> {
        file.write_all(bytes)
    }

    fn sync(&self, _path: &Path, file: &File) -> io::Result<()> {
        file.sync_data()
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn sync_folder(&self, path: &Path) -> io::Result<()> {
        sys::sync_folder(path)
    }

    fn try_lock(&self, file: &File) -> std::result::Result<(), TryLockError> {
        file.try_lock()
    }
}

pub(crate) struct RealDisk;

impl Disk for RealDisk {}

/// A file of a store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Name {
    Manifest,
    NextManifest,
    Lock,
    Segment(u32),
    /// A segment that a compaction writes, until a manifest lists it.
    Draft(u32),
    Run(u64),
}

impl Name {
    pub fn segment_id(self) -> Option<u32> {
        match self {
            Self::Segment(id) | Self::Draft(id) => Some(id),
            _ => None,
        }
    }

    fn text(self) -> String {
        match self {
            Self::Manifest => "firebox.manifest".to_owned(),
            Self::NextManifest => "firebox.manifest.next".to_owned(),
            Self::Lock => "firebox.lock".to_owned(),
            Self::Segment(id) => format!("{id:09}.fbseg"),
            Self::Draft(id) => format!("{id:09}.fbseg.next"),
            Self::Run(id) => format!("{id:016x}.fbrun"),
        }
    }

    fn parse(text: &str) -> Option<Self> {
        let name = match text.split_once('.')? {
            (id, "fbseg") => Self::Segment(id.parse().ok().filter(is_segment_id)?),
            (id, "fbseg.next") => Self::Draft(id.parse().ok().filter(is_segment_id)?),
            (id, "fbrun") => Self::Run(u64::from_str_radix(id, 16).ok()?),
            (_, "manifest") => Self::Manifest,
            (_, "manifest.next") => Self::NextManifest,
            _ => Self::Lock,
        };
        (name.text() == text).then_some(name)
    }
}

fn is_segment_id(id: &u32) -> bool {
    (1..=Location::MAX_SEGMENT).contains(id)
}

/// What systems leave in a folder that its owner takes for empty.
const LITTER: [&str; 4] = ["lost+found", ".DS_Store", "Thumbs.db", "desktop.ini"];

pub(crate) fn random_id() -> u64 {
    RandomState::new().hash_one((std::process::id(), std::time::SystemTime::now()))
}

#[derive(Default)]
pub(crate) struct Listing {
    /// Sorted, so segments come oldest first.
    pub ours: Vec<Name>,
    pub foreign: Option<String>,
}

impl Listing {
    pub fn has(&self, name: Name) -> bool {
        self.ours.binary_search(&name).is_ok()
    }
}

pub(crate) struct Folder {
    pub path: PathBuf,
    pub disk: Arc<dyn Disk>,
}

impl Folder {
    pub fn file(&self, name: Name) -> PathBuf {
        self.path.join(name.text())
    }

    /// Opens a file for reading. A segment may still have its draft's name, and lose it meanwhile.
    pub fn open(&self, name: Name) -> io::Result<File> {
        let open = |name| File::open(self.file(name));
        match (open(name), name) {
            (Err(error), Name::Segment(id)) if error.kind() == io::ErrorKind::NotFound => {
                open(Name::Draft(id)).or_else(|_| open(name))
            }
            (opened, _) => opened,
        }
    }

    /// Makes a file with the permissions of the others of its kind, or else of the manifest, so
    /// that a private store stays private and a shared one shared.
    pub fn create(&self, name: Name) -> Result<File> {
        let mut kin = match name {
            Name::Segment(_) | Name::Draft(_) | Name::Run(_) => self.list()?.ours,
            Name::Manifest | Name::NextManifest | Name::Lock => Vec::new(),
        };
        kin.retain(|other| match name {
            Name::Run(_) => matches!(other, Name::Run(_)),
            _ => matches!(other, Name::Segment(_)),
        });
        if kin.is_empty() {
            kin.push(Name::Manifest);
        }
        let models = kin.into_iter().flat_map(|it| fs::metadata(self.file(it)));
        let path = self.file(name);
        let file = self.disk.create(&path, &Vec::from_iter(models));
        file.map_err(Error::io("create", &path))
    }

    pub fn list(&self) -> Result<Listing> {
        let mut listing = Listing::default();
        let entries = match fs::read_dir(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(listing),
            entries => entries.map_err(Error::io("list", &self.path))?,
        };
        for entry in entries {
            let name = entry.map_err(Error::io("list", &self.path))?.file_name();
            let name = name.to_string_lossy();
            match Name::parse(&name) {
                Some(name) => listing.ours.push(name),
                None if LITTER.contains(&&*name) => {}
                None => listing.foreign = Some(name.into_owned()),
            }
        }
        listing.ours.sort_unstable();
        Ok(listing)
    }

    /// The size of a file, or zero if it is gone.
    pub fn size(&self, name: Name) -> Result<u64> {
        let path = self.file(name);
        match fs::metadata(&path) {
            Ok(metadata) => Ok(metadata.len()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(0),
            Err(error) => Err(Error::io("measure", &path)(error)),
        }
    }

    pub fn total_size(&self) -> Result<u64> {
        let names = self.list()?.ours;
        names.into_iter().map(|name| self.size(name)).sum()
    }

    pub fn not_found(&self) -> Error {
        let path = self.path.clone();
        Error::NotFound { path }
    }

    pub fn not_a_store(&self, reason: impl Into<String>) -> Error {
        Error::NotAStore {
            path: self.path.clone(),
            reason: reason.into(),
        }
    }

    pub fn replaced(&self) -> Error {
        self.not_a_store("another store has replaced the one that was opened")
    }

    pub fn superseded(&self, name: Name) -> Error {
        let path = self.file(name);
        Error::Superseded { path }
    }

    /// The manifest, or why its file is of no use.
    pub fn read_manifest(&self) -> Result<std::result::Result<Manifest, Damage>> {
        let path = self.file(Name::Manifest);
        let damage = |reason| Damage::new(&path, 0, reason);
        match fs::read(&path) {
            Ok(bytes) => Ok(Manifest::decode(&bytes, &path)?
                .ok_or_else(|| damage("the manifest's checksum does not match"))),
            Err(error) => match error.kind() {
                io::ErrorKind::NotFound => Ok(Err(damage("the manifest is missing"))),
                io::ErrorKind::NotADirectory => Err(self.not_a_store("it is not a folder")),
                _ => Err(Error::io("read", &path)(error)),
            },
        }
    }

    /// Makes the folder and any missing parents, durably.
    pub fn make(&self) -> Result<()> {
        let missing = self.path.ancestors().take_while(|path| !path.exists());
        let missing: Vec<_> = missing.collect();
        fs::create_dir_all(&self.path).map_err(Error::io("make the folder", &self.path))?;
        let mut parents = missing.iter().filter_map(|path| path.parent());
        parents.try_for_each(|parent| self.sync_at(parent))
    }

    pub fn sync(&self) -> Result<()> {
        self.sync_at(&self.path)
    }

    fn sync_at(&self, folder: &Path) -> Result<()> {
        match self.disk.sync_folder(folder) {
            // Some network file systems, whose folder operations are synchronous, refuse the call.
            Err(error) if sys::is_unsupported(&error) => Ok(()),
            synced => synced.map_err(Error::io("sync", folder)),
        }
    }

    /// Removes a file that nothing needs. If that fails, a later sweep tries again.
    pub fn discard(&self, name: Name) {
        let _ = self.disk.remove(&self.file(name));
    }

    pub fn rename(&self, from: Name, to: Name) -> Result<()> {
        let to = self.file(to);
        let renamed = self.disk.rename(&self.file(from), &to);
        renamed.map_err(Error::io("replace", &to))
    }

    /// Moves a data file into a new folder of its own under `set-aside`, and returns its new path.
    pub fn set_aside(&self, name: Name) -> Result<PathBuf> {
        let mut aside = Self {
            path: self.path.join("set-aside").join("1"),
            disk: self.disk.clone(),
        };
        let mut number = 1;
        while aside.path.exists() {
            number += 1;
            aside.path.set_file_name(number.to_string());
        }
        aside.make()?;
        let (from, to) = (
            self.file(name),
            aside.file(name.segment_id().map_or(name, Name::Segment)),
        );
        let moved = self.disk.rename(&from, &to);
        moved.map_err(Error::io("set aside", &from))?;
        aside.sync()?;
        self.sync()?;
        Ok(to)
    }
}
