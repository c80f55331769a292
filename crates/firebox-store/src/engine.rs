//! The shared heart of a handle: its state, and how it follows what other processes write.

use std::path::Path;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};

use crate::error::split_damage;
use crate::folder::{Disk, Folder, Found};
use crate::format::Seed;
use crate::source::Opener;
use crate::state::{Files, Layout, State};
use crate::write::{Session, Writer};
use crate::{Error, Result, StoreBuilder};

/// A rebuilt index that is damaged again points to a failing disk, which more tries will not mend.
const MOST_REBUILDS: usize = 2;

pub(crate) struct Engine {
    pub files: Files,
    pub settings: StoreBuilder,
    pub seed: Seed,
    /// Changed only by the holder of `following`, or by the session that has set it.
    pub state: RwLock<State>,
    /// True while a session of this handle holds the store's lock, when nothing else can change.
    pub following: Mutex<bool>,
    writer: Option<Mutex<Writer>>,
}

impl Engine {
    pub fn open(path: &Path, settings: StoreBuilder, disk: Arc<dyn Disk>) -> Result<Self> {
        // Files open lazily, and must not move with the working directory.
        let path = std::path::absolute(path).map_err(Error::io("resolve", path))?;
        let files = Files {
            folder: Folder { path, disk },
            opener: Opener::new(settings.read_mode),
            segment_bytes: settings.segment_bytes,
        };
        let folder = &files.folder;
        let existing = folder.manifest()?;
        if existing.is_none() {
            if settings.read_only || !settings.create {
                return Err(not_found(folder));
            }
            folder.make()?;
        }
        let writer = (!settings.read_only).then(|| Writer::open(folder));
        let writer = writer.transpose()?;
        let found = match (existing, &writer) {
            (Some(found), _) => found,
            (None, Some(writer)) => writer.create_store(folder)?,
            (None, None) => return Err(not_found(folder)),
        };
        let needs_repair = found.damage.is_some() && writer.is_some();
        let engine = Self {
            seed: found.manifest.seed,
            state: RwLock::new(State::new(Layout::new(&files, found, None))),
            following: Mutex::new(false),
            writer: writer.map(Mutex::new),
            files,
            settings,
        };
        if needs_repair {
            engine.write(|_| Ok(()))?;
        } else if engine.state.write().catch_up()? {
            engine.refresh()?;
        }
        Ok(engine)
    }

    pub fn folder(&self) -> &Folder {
        &self.files.folder
    }

    pub fn layout(&self) -> Arc<Layout> {
        self.state.read().layout.clone()
    }

    pub fn read_manifest(&self) -> Result<Found> {
        let folder = self.folder();
        let found = folder.manifest()?.ok_or_else(|| not_found(folder))?;
        if found.manifest.seed != self.seed {
            return Err(folder.not_a_store("another store has replaced the one that was opened"));
        }
        Ok(found)
    }

    /// Picks up what other processes have written, and returns whether there was anything.
    pub fn refresh(&self) -> Result<bool> {
        let in_session = self.following.lock();
        if *in_session {
            Ok(false)
        } else {
            self.follow()
        }
    }

    /// The body of [`Self::refresh`], for the holder of `following`.
    pub fn follow(&self) -> Result<bool> {
        let mut found = self.read_manifest()?;
        loop {
            let (layout, cursor) = {
                let state = self.state.read();
                (state.layout.clone(), state.cursor)
            };
            let manifest = found.manifest.clone();
            // A manifest that is out of date names files that are gone, so look again first.
            let newer = |saw_missing: bool| -> Result<Option<Found>> {
                let now = saw_missing.then(|| self.read_manifest()).transpose()?;
                Ok(now.filter(|now| now.manifest != manifest))
            };
            if layout.manifest == manifest {
                let news = State::read_news(layout, cursor, usize::MAX)?;
                let Some(now) = newer(news.saw_missing)? else {
                    let changed = !news.is_empty();
                    if changed {
                        self.state.write().absorb(news);
                    }
                    return Ok(changed);
                };
                found = now;
            } else {
                let mut state = State::new(self.reopen(found, &layout)?);
                let Some(now) = newer(state.catch_up()?)? else {
                    *self.state.write() = state;
                    return Ok(true);
                };
                found = now;
            }
        }
    }

    /// The layout of a newer manifest. Segments that were open before may have grown since.
    fn reopen(&self, found: Found, old: &Layout) -> Result<Layout> {
        let mut layout = Layout::new(&self.files, found, Some(old));
        let was_open = old.manifest.segments.iter();
        for info in was_open.filter(|info| info.sealed_at.is_none()) {
            let Some(position) = layout.position(info.id) else {
                continue;
            };
            let source = &mut layout.segments[position];
            if let Ok(grown) = split_damage(source.measure().and_then(|len| source.grown(len)))? {
                *source = grown;
            }
        }
        Ok(layout)
    }

    /// Runs `work` with the store's lock held and the state up to date.
    pub fn write<T>(&self, work: impl FnOnce(&mut Session<'_>) -> Result<T>) -> Result<T> {
        let writer = self.writer.as_ref().ok_or_else(|| self.read_only_error())?;
        Session::run(self, &mut writer.lock(), work)
    }

    pub fn check_writable(&self) -> Result<()> {
        self.writer
            .as_ref()
            .map(drop)
            .ok_or_else(|| self.read_only_error())
    }

    fn read_only_error(&self) -> Error {
        let path = self.folder().path.clone();
        Error::ReadOnly { path }
    }

    /// Runs `read`, which reads the index alone, and rebuilds the index if it proves damaged.
    pub fn with_index<T>(&self, mut read: impl FnMut() -> Result<T>) -> Result<T> {
        let mut rebuilds = 0;
        loop {
            let before = self.layout();
            let damage = match split_damage(read())? {
                Ok(value) => return Ok(value),
                Err(damage) => damage,
            };
            let has_same_runs = |layout: &Layout| {
                let ids = |layout: &Layout| Vec::from_iter(layout.runs.iter().map(|run| run.info));
                ids(layout) == ids(&before)
            };
            // A run that has been merged away is not damage.
            self.refresh()?;
            if !has_same_runs(&self.layout()) {
                continue;
            }
            if rebuilds == MOST_REBUILDS {
                return Err(damage.into());
            }
            rebuilds += 1;
            if self.writer.is_some() {
                self.write(|session| match has_same_runs(&self.layout()) {
                    true => session.rebuild_index(),
                    false => Ok(()),
                })?;
            } else {
                self.rebuild_index_on_heap()?;
            }
        }
    }

    fn rebuild_index_on_heap(&self) -> Result<()> {
        let _following = self.following.lock();
        let layout = self.layout();
        if !layout.runs.is_empty() {
            let mut state = State::unindexed(Layout::clone(&layout));
            let saw_missing = state.catch_up()?;
            if saw_missing && self.read_manifest()?.manifest != layout.manifest {
                return self.follow().map(drop);
            }
            *self.state.write() = state;
        }
        Ok(())
    }

    /// Whether the files of `layout` have been compacted away, which looks like damage.
    pub fn was_compacted(&self, layout: &Layout) -> Result<bool> {
        self.refresh()?;
        let first = |layout: &Layout| layout.manifest.segments.first().map(|info| info.id);
        Ok(first(&self.layout()) != first(layout))
    }

    /// A copy of the state with a sound index and every segment open, and its number of records.
    pub fn snapshot(&self) -> Result<(State, u64)> {
        loop {
            self.refresh()?;
            let (state, count) = self.with_index(|| {
                let state = self.state.read().clone();
                let count = state.count()?;
                Ok((state, count))
            })?;
            let mut saw_missing = false;
            for source in &state.layout.segments {
                saw_missing |= split_damage(source.len())?.is_err();
            }
            if !(saw_missing && self.was_compacted(&state.layout)?) {
                return Ok((state, count));
            }
        }
    }
}

fn not_found(folder: &Folder) -> Error {
    let path = folder.path.clone();
    Error::NotFound { path }
}
