//! Holding the store's lock, and appending commits under it.

use super::Batch;
use super::cap::disk_cost;
use super::lock::Lock;
use crate::Result;
use crate::engine::{Engine, Look};
use crate::folder::Name;
use crate::format::commit::{self, Item};
use crate::format::manifest::{Manifest, SegmentInfo};
use crate::format::{Position, segment};
use crate::output::Output;

/// The right to change the store.
pub(crate) struct Session<'a> {
    pub(super) engine: &'a Engine,
    pub(super) output: &'a mut Option<(u32, Output)>,
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        *self.engine.following.lock() = false;
    }
}

impl Engine {
    fn lock(&self) -> Result<Lock> {
        Lock::take(self.folder(), self.settings.lock_timeout)
    }

    /// Takes the lock for all later sessions. The caller keeps it until the last has ended.
    pub fn lock_for_good(&mut self) -> Result<Lock> {
        self.check_writable()?;
        let lock = self.lock()?;
        self.refresh(Look::Folder)?;
        self.is_locked = true;
        Ok(lock)
    }

    /// Runs `work` with the store's lock held and the state up to date.
    pub fn write<T>(&self, work: impl FnOnce(&mut Session<'_>) -> Result<T>) -> Result<T> {
        self.write_after(Look::Log, work)
    }

    /// The same, after a look that is at least this close.
    pub fn write_after<T>(
        &self,
        look: Look,
        work: impl FnOnce(&mut Session<'_>) -> Result<T>,
    ) -> Result<T> {
        self.check_writable()?;
        let _lock = (!self.is_locked).then(|| self.lock()).transpose()?;
        let writer = &mut *self.writer.lock();
        let next = Name::Segment(self.layout().manifest.next_segment);
        let is_as_left = look == Look::Log && !self.folder().file(next).exists();
        let left = writer.left.take().filter(|_| is_as_left);
        {
            let mut in_session = self.following.lock();
            self.follow(left.as_ref().map_or(Look::Folder, |_| Look::Log))?;
            *in_session = true;
        }
        let mut session = Session {
            engine: self,
            output: &mut writer.output,
        };
        let result = session.settle(left).and_then(|()| work(&mut session));
        if result.is_ok() {
            let state = self.state.read();
            writer.left = Some((state.layout.manifest.clone(), state.cursor));
        } else {
            *session.output = None;
            // Half-written files may be what fills the disk. The first error is the one to report.
            let _ = self.folder().sync().and_then(|()| session.sweep());
        }
        result
    }
}

impl Session<'_> {
    /// Makes durable what other writers did since `left`: one may have died before its sync.
    fn settle(&mut self, left: Option<(Manifest, Position)>) -> Result<()> {
        let (layout, cursor, commits) = {
            let state = self.engine.state.read();
            (state.layout.clone(), state.cursor, state.tail.commits)
        };
        let (folder, manifest) = (self.engine.folder(), &layout.manifest);
        if !layout.is_stored {
            return self.replace_manifest();
        }
        if left.as_ref().is_none_or(|(known, _)| known != manifest) {
            folder.sync()?;
            self.sweep()?;
        }
        let name = Name::Segment(cursor.segment);
        let is_news = commits > 0 && left.is_none_or(|(_, known)| known != cursor);
        if is_news && manifest.open_segment().is_some() && folder.size(name)? > 0 {
            Output::resume(folder, name, cursor.offset)?.sync()?;
        }
        Ok(())
    }

    /// The segment for a commit of `len` bytes: the open one, unless it is full, torn or damaged.
    fn take_output(&mut self, len: u64) -> Result<(u32, Output)> {
        let (folder, layout) = (self.engine.folder(), self.engine.layout());
        let Position {
            segment: id,
            offset: end,
        } = self.engine.state.read().cursor;
        let has_room =
            end == segment::HEADER_LEN || end + len <= self.engine.settings.segment_bytes;
        if layout.manifest.open_segment() != Some(id)
            || !has_room
            || layout.gap_in(id).is_some()
            || folder.size(Name::Segment(id))? != end
        {
            return self.start_segment();
        }
        if !layout.manifest.appending {
            self.amend(Manifest {
                appending: true,
                ..layout.manifest.clone()
            })?;
        }
        match self.output.take() {
            Some((known, output)) if known == id && output.ends_its_file_at(end) => {
                Ok((id, output))
            }
            _ => Ok((id, Output::resume(folder, Name::Segment(id), end)?)),
        }
    }

    fn start_segment(&mut self) -> Result<(u32, Output)> {
        let mut manifest = self.sealed_manifest(false)?;
        manifest.appending = true;
        let (segment, mut output) =
            self.add_segment(&mut manifest, Name::Segment, SegmentInfo::default())?;
        output.sync()?;
        self.amend(manifest)?;
        let offset = output.len();
        self.engine.state.write().cursor = Position { segment, offset };
        Ok((segment, output))
    }

    /// Commits a batch, if the disk cap allows it.
    pub fn put(&mut self, batch: &Batch<'_>) -> Result<()> {
        let engine = self.engine;
        if let Some(cap) = engine.cap_for(&batch.items) {
            engine.check_cap(cap, engine.disk_use()?, disk_cost(&batch.items))?;
        }
        self.commit(&batch.items, |output| batch.write_frames(output))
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
            let _ = self
                .sealed_manifest(false)
                .and_then(|sealed| self.amend(sealed));
            return written;
        }
        let offset = output.len();
        *self.output = Some((segment, output));
        let mut state = self.engine.state.write();
        let last = state.layout.segments.len() - 1;
        state.layout.grow(last, offset)?;
        state.tail.add_commit(commit::entries(items, at));
        state.cursor = Position { segment, offset };
        Ok(())
    }
}
