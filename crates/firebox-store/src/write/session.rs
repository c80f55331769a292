//! Holding the store's lock, and appending commits under it.

use std::fs::{File, OpenOptions, TryLockError};
use std::io;
use std::sync::Arc;

use super::Output;
use crate::engine::Engine;
use crate::field::check_limit;
use crate::folder::{Folder, Found, Name, random_id};
use crate::format::commit::{self, Item};
use crate::format::manifest::{Manifest, SegmentInfo};
use crate::format::{Location, Position, Seed, block, segment};
use crate::state::{Layout, State};
use crate::{Error, Result};

/// What a writable handle keeps between sessions.
pub(crate) struct Writer {
    lock: File,
    /// The open segment's id and output.
    output: Option<(u32, Output)>,
    /// How the last session left the store, if it ended well. All of that is known to be synced.
    left: Option<(Manifest, Position)>,
}

struct Locked<'a>(&'a File);

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        // Should this fail, closing the file still frees the lock.
        let _ = self.0.unlock();
    }
}

fn lock_error(folder: &Folder, source: io::Error) -> Error {
    Error::Lock {
        path: folder.file(Name::Lock),
        source: Arc::new(source),
    }
}

fn lock<'a>(folder: &Folder, file: &'a File) -> Result<Locked<'a>> {
    loop {
        match folder.disk.lock(file) {
            Ok(()) => return Ok(Locked(file)),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(lock_error(folder, error)),
        }
    }
}

impl Writer {
    pub fn open(folder: &Folder) -> Result<Self> {
        let path = folder.file(Name::Lock);
        let mut options = OpenOptions::new();
        let lock = options.read(true).write(true).create(true).open(&path);
        let action = "open for writing (a store that cannot be written opens read-only)";
        let lock = lock.map_err(Error::io(action, &path))?;
        // Find out now, not after hours of computing, whether the file system has locks.
        match lock.try_lock() {
            Ok(()) => drop(Locked(&lock)),
            Err(TryLockError::WouldBlock) => {}
            Err(TryLockError::Error(error)) => return Err(lock_error(folder, error)),
        }
        Ok(Self {
            lock,
            output: None,
            left: None,
        })
    }

    /// Writes the first manifest, unless another process has done so.
    pub fn create_store(&self, folder: &Folder) -> Result<Found> {
        let _locked = lock(folder, &self.lock)?;
        if let Some(found) = folder.manifest()? {
            return Ok(found);
        }
        let manifest = Manifest::empty(Seed(random_id()));
        write_manifest(folder, &manifest)?;
        Ok(Found {
            manifest,
            damage: None,
        })
    }
}

fn write_manifest(folder: &Folder, manifest: &Manifest) -> Result<()> {
    let (next, path) = (folder.file(Name::NextManifest), folder.file(Name::Manifest));
    if next.exists() {
        folder.discard(Name::NextManifest);
    }
    let mut output = Output::create(folder, Name::NextManifest)?;
    output.write(&manifest.encode())?;
    output.sync()?;
    drop(output);
    // The files that the manifest names must be there before it is.
    folder.sync()?;
    let renamed = folder.disk.rename(&next, &path);
    renamed.map_err(Error::io("replace", &path))?;
    folder.sync()
}

/// The right to change the store.
pub(crate) struct Session<'a> {
    pub(super) engine: &'a Engine,
    output: &'a mut Option<(u32, Output)>,
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        *self.engine.following.lock() = false;
    }
}

impl Session<'_> {
    pub fn run<T>(
        engine: &Engine,
        writer: &mut Writer,
        work: impl FnOnce(&mut Session<'_>) -> Result<T>,
    ) -> Result<T> {
        let _locked = lock(engine.folder(), &writer.lock)?;
        {
            let mut in_session = engine.following.lock();
            engine.follow()?;
            *in_session = true;
        }
        let mut session = Session {
            engine,
            output: &mut writer.output,
        };
        let result = session.settle(writer.left.take());
        let result = result.and_then(|()| work(&mut session));
        if result.is_ok() {
            let state = engine.state.read();
            writer.left = Some((state.layout.manifest.clone(), state.cursor));
        } else {
            *session.output = None;
            // Half-written files may be what fills the disk. The first error is the one to report.
            let _ = session.tidy();
        }
        result
    }

    /// Makes durable what other writers did since `left`: one may have died before its sync.
    fn settle(&mut self, left: Option<(Manifest, Position)>) -> Result<()> {
        let (layout, cursor, tail_commits) = {
            let state = self.engine.state.read();
            (state.layout.clone(), state.cursor, state.tail_commits)
        };
        let (folder, manifest) = (self.engine.folder(), &layout.manifest);
        if layout.damage.is_some() {
            return self.repair_manifest();
        }
        let leftover = folder.file(Name::Segment(manifest.next_segment)).exists();
        if leftover || left.as_ref().is_none_or(|(known, _)| known != manifest) {
            folder.sync()?;
            folder.sweep(manifest)?;
        }
        let is_open = manifest
            .segments
            .last()
            .is_some_and(|last| last.sealed_at.is_none());
        if is_open && tail_commits > 0 && left.is_none_or(|(_, known)| known != cursor) {
            Output::resume(folder, Name::Segment(cursor.segment), cursor.offset)?.sync()?;
        }
        Ok(())
    }

    fn tidy(&self) -> Result<()> {
        let found = self.engine.read_manifest()?;
        if found.damage.is_none() {
            self.engine.folder().sync()?;
            self.engine.folder().sweep(&found.manifest)?;
        }
        Ok(())
    }

    /// Makes `manifest` the store's, hands its layout to `install`, and removes what it dropped.
    pub(super) fn publish(
        &mut self,
        manifest: Manifest,
        install: impl FnOnce(&mut State, Layout),
    ) -> Result<()> {
        let engine = self.engine;
        write_manifest(engine.folder(), &manifest)?;
        let found = Found {
            manifest,
            damage: None,
        };
        let layout = Layout::new(&engine.files, found, Some(&engine.layout()));
        install(&mut engine.state.write(), layout);
        let manifest = &engine.layout().manifest;
        let open = manifest
            .segments
            .last()
            .filter(|last| last.sealed_at.is_none());
        self.output
            .take_if(|(id, _)| open.is_none_or(|open| open.id != *id));
        engine.folder().sweep(manifest)
    }

    /// The manifest with its open segment sealed after the last commit, or dropped if it has none.
    fn sealed_manifest(&self) -> Result<Manifest> {
        let state = self.engine.state.read();
        let mut manifest = state.layout.manifest.clone();
        if let Some(last) = manifest.segments.pop() {
            let end = state.end_of(last)?;
            let sealed_at = Some(end);
            let kept = (end > segment::HEADER_LEN).then_some(SegmentInfo { sealed_at, ..last });
            manifest.segments.extend(kept);
        }
        Ok(manifest)
    }

    /// Creates the file of a new, open segment, and adds it to `manifest`.
    pub(super) fn add_segment(&self, manifest: &mut Manifest) -> Result<(u32, Output)> {
        let id = manifest.next_segment;
        let what = format_args!("the number of data files that the store has made");
        check_limit(what, id.into(), Location::MAX_SEGMENT.into())?;
        let mut output = Output::create(self.engine.folder(), Name::Segment(id))?;
        output.write(&segment::encode(manifest.seed, id))?;
        let sealed_at = None;
        manifest.segments.push(SegmentInfo { id, sealed_at });
        manifest.next_segment += 1;
        Ok((id, output))
    }

    /// The segment for a commit of `len` bytes: the open one, unless it is full or torn.
    fn take_output(&mut self, len: u64) -> Result<(u32, Output)> {
        let folder = self.engine.folder();
        let (open, cursor) = {
            let state = self.engine.state.read();
            let last = state.layout.manifest.segments.last();
            (
                last.filter(|last| last.sealed_at.is_none()).copied(),
                state.cursor,
            )
        };
        let (id, end) = (cursor.segment, cursor.offset);
        let has_room =
            end == segment::HEADER_LEN || end + len <= self.engine.settings.segment_bytes;
        if open.is_some_and(|open| open.id == id)
            && has_room
            && folder.size(Name::Segment(id))? == end
        {
            return match self.output.take() {
                Some((known, output)) if (known, output.len()) == (id, end) => Ok((id, output)),
                _ => Ok((id, Output::resume(folder, Name::Segment(id), end)?)),
            };
        }
        let mut manifest = self.sealed_manifest()?;
        let (segment, mut output) = self.add_segment(&mut manifest)?;
        output.sync()?;
        let offset = output.len();
        self.publish(manifest, |state, layout| {
            state.layout = Arc::new(layout);
            state.cursor = Position { segment, offset };
        })?;
        Ok((segment, output))
    }

    /// Appends and syncs one commit, whose frames `write_frames` writes.
    pub fn commit(
        &mut self,
        items: &[Item],
        write_frames: impl FnOnce(&mut Output) -> Result<()>,
    ) -> Result<()> {
        self.checkpoint_if_due()?;
        let (segment, mut output) = self.take_output(commit::len(items))?;
        let offset = output.len();
        let at = Position { segment, offset };
        let written = output
            .write(&commit::encode_preamble(items, self.engine.seed, at))
            .and_then(|()| write_frames(&mut output))
            .and_then(|()| output.sync());
        if written.is_err() {
            // After a failed sync the bytes may look whole and not be on the disk, so cut them off.
            let _ = self.sealed_manifest().and_then(|manifest| {
                self.publish(manifest, |state, layout| state.layout = Arc::new(layout))
            });
            return written;
        }
        let offset = output.len();
        *self.output = Some((segment, output));
        let mut state = self.engine.state.write();
        let last = state.layout.segments.len() - 1;
        state.layout.grow(last, offset)?;
        state.extend(commit::entries(items, at), 1, Position { segment, offset });
        Ok(())
    }

    /// Refuses a commit that would take the store past its disk cap.
    pub fn check_cap(&self, items: &[Item]) -> Result<()> {
        match self.engine.settings.disk_cap {
            Some(cap) if items.iter().any(|item| !item.tombstone) => {
                self.engine
                    .check_cap(cap, self.engine.disk_use()?, disk_cost(items))
            }
            _ => Ok(()),
        }
    }
}

const INDEX_BYTES_PER_ENTRY: u64 = block::LEN as u64 / block::LOAD;

/// The most that a commit adds to the store's files, once it is indexed.
pub(super) fn disk_cost(items: &[Item]) -> u64 {
    commit::len(items) + items.len() as u64 * INDEX_BYTES_PER_ENTRY
}

impl Engine {
    /// The size of the store's files, with room for what the next checkpoint and segment add.
    pub(super) fn disk_use(&self) -> Result<u64> {
        const SLACK: u64 = 1024;
        let unindexed = self.state.read().tail.len() as u64;
        Ok(self.folder().total_size()? + unindexed * INDEX_BYTES_PER_ENTRY + SLACK)
    }

    pub(super) fn check_cap(&self, cap: u64, used: u64, needed: u64) -> Result<()> {
        if used + needed <= cap {
            return Ok(());
        }
        Err(Error::DiskCap {
            path: self.folder().path.clone(),
            cap,
            used,
            needed,
        })
    }
}
