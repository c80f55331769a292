//! A store's folder: the names of its files, and the seam through which they are all changed.

use std::fs::{self, File, OpenOptions};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::format::manifest::{Manifest, SegmentInfo};
use crate::format::{Location, segment};
use crate::{Damage, Error, Result, sys};

/// Every operation that changes a file. Tests replace it to inject faults.
pub(crate) trait Disk: Send + Sync {
    fn create(&self, path: &Path) -> io::Result<File> {
        OpenOptions::new().append(true).create_new(true).open(path)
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

    fn lock(&self, file: &File) -> io::Result<()> {
        file.lock()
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
    Run(u64),
}

impl Name {
    fn text(self) -> String {
        match self {
            Self::Manifest => "firebox.manifest".to_owned(),
            Self::NextManifest => "firebox.manifest.next".to_owned(),
            Self::Lock => "firebox.lock".to_owned(),
            Self::Segment(id) => format!("{id:09}.fbseg"),
            Self::Run(id) => format!("{id:016x}.fbrun"),
        }
    }

    fn parse(text: &str) -> Option<Self> {
        let name = match text.split_once('.')? {
            (id, "fbseg") => Self::Segment(id.parse().ok().filter(is_segment_id)?),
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
    foreign: Option<String>,
}

/// A manifest, and what was wrong with its file if it had to be pieced together.
pub(crate) struct Found {
    pub manifest: Manifest,
    pub damage: Option<Damage>,
}

pub(crate) struct Folder {
    pub path: PathBuf,
    pub disk: Arc<dyn Disk>,
}

impl Folder {
    pub fn file(&self, name: Name) -> PathBuf {
        self.path.join(name.text())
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

    pub fn not_a_store(&self, reason: impl Into<String>) -> Error {
        Error::NotAStore {
            path: self.path.clone(),
            reason: reason.into(),
        }
    }

    /// The manifest, or why its file is of no use.
    fn read_manifest(&self) -> Result<std::result::Result<Manifest, Damage>> {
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

    /// The store's manifest, or `None` if the folder is missing or empty.
    pub fn manifest(&self) -> Result<Option<Found>> {
        let sound = |manifest| Found {
            manifest,
            damage: None,
        };
        if let Ok(manifest) = self.read_manifest()? {
            return Ok(Some(sound(manifest)));
        }
        let listing = self.list()?;
        // Another process may have made the store since the first look.
        let damage = match self.read_manifest()? {
            Ok(manifest) => return Ok(Some(sound(manifest))),
            Err(damage) => damage,
        };
        if let Some(manifest) = self.manifest_from_segments(&listing)? {
            let damage = Some(damage);
            return Ok(Some(Found { manifest, damage }));
        }
        let is_remnant = |name: &Name| !matches!(name, Name::Lock | Name::NextManifest);
        match listing.foreign {
            _ if listing.ours.iter().any(is_remnant) => Err(damage.into()),
            Some(name) => Err(self.not_a_store(format!("it holds `{name}` and no manifest"))),
            None => Ok(None),
        }
    }

    fn manifest_from_segments(&self, listing: &Listing) -> Result<Option<Manifest>> {
        let mut seed = None;
        let mut segments = Vec::new();
        for &name in &listing.ours {
            let Name::Segment(id) = name else { continue };
            let path = self.file(name);
            let mut header = Vec::new();
            File::open(&path)
                .and_then(|file| file.take(segment::HEADER_LEN).read_to_end(&mut header))
                .map_err(Error::io("read", &path))?;
            if let Some(found) = segment::decode(&header, id, &path)?
                && *seed.get_or_insert(found) != found
            {
                return Err(self.not_a_store("it holds data files of several stores"));
            }
            let sealed_at = None;
            segments.push(SegmentInfo { id, sealed_at });
        }
        Ok(seed.map(|seed| Manifest {
            next_segment: segments.last().map_or(1, |last| last.id + 1),
            segments,
            ..Manifest::empty(seed)
        }))
    }

    /// Makes the folder and any missing parents, durably.
    pub fn make(&self) -> Result<()> {
        let missing = self.path.ancestors().take_while(|path| !path.exists());
        let missing: Vec<_> = missing.collect();
        fs::create_dir_all(&self.path).map_err(Error::io("make the folder", &self.path))?;
        for parent in missing.iter().filter_map(|path| path.parent()) {
            sys::sync_folder(parent).map_err(Error::io("sync", parent))?;
        }
        Ok(())
    }

    pub fn sync(&self) -> Result<()> {
        let synced = self.disk.sync_folder(&self.path);
        synced.map_err(Error::io("sync", &self.path))
    }

    /// Removes a file that nothing needs. If that fails, a later sweep tries again.
    pub fn discard(&self, name: Name) {
        let _ = self.disk.remove(&self.file(name));
    }

    /// Removes the files that a durable `manifest` does not list. Old segments go first, so that
    /// a tombstone is never gone while the record that it hides remains.
    pub fn sweep(&self, manifest: &Manifest) -> Result<()> {
        for name in self.list()?.ours {
            let needed = match name {
                Name::Manifest | Name::Lock => true,
                Name::NextManifest => false,
                Name::Segment(id) => manifest
                    .segments
                    .binary_search_by_key(&id, |s| s.id)
                    .is_ok(),
                Name::Run(id) => manifest.runs.iter().any(|run| run.id == id),
            };
            if !needed {
                self.discard(name);
            }
        }
        Ok(())
    }
}
