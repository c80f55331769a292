//! Moving index entries from the heap into runs, and rebuilding the index from the log.

use std::sync::Arc;

use super::{Output, Session};
use crate::Result;
use crate::error::split_damage;
use crate::folder::{Folder, Found, Name};
use crate::format::Entry;
use crate::format::manifest::{Manifest, RunInfo};
use crate::index::{Merge, Run, RunWriter};
use crate::state::{Layout, State};

/// Opening a store after a crash reads at most about this many commits.
const MOST_TAIL_COMMITS: usize = 4096;

/// How much larger than all newer runs together a run must be to stay out of a merge.
#[derive(Clone, Copy)]
struct Ratio(f64);

impl Ratio {
    /// Runs double, like the digits of a binary counter, which rewrites an entry least often.
    const WRITING: Self = Self(1.5);
    /// A closed store is mostly read, and each run costs a lookup one more probe.
    const CLOSING: Self = Self(8.0);
}

/// Writes `tail` and the newest of `runs` as one run, and returns the runs that then make the index.
fn spill(folder: &Folder, runs: &[Run], tail: Vec<Entry>, ratio: Ratio) -> Result<Vec<RunInfo>> {
    let (mut kept, mut entries) = (runs.len(), tail.len() as u64);
    while kept > 0 && runs[kept - 1].info.entries as f64 <= ratio.0 * entries as f64 {
        kept -= 1;
        entries += runs[kept].info.entries;
    }
    let mut infos: Vec<_> = runs[..kept].iter().map(|run| run.info).collect();
    if entries > 0 {
        let mut writer = RunWriter::create(folder, entries)?;
        Merge::new(&runs[kept..], tail)?.for_each(|entry| {
            // A tombstone is needed only while an older run may hold what it hides.
            let is_spent = kept == 0 && entry.location.is_tombstone();
            if is_spent { Ok(()) } else { writer.push(entry) }
        })?;
        infos.extend(Some(writer.finish()?).filter(|run| run.entries > 0));
    }
    Ok(infos)
}

impl Session<'_> {
    pub(super) fn checkpoint_if_due(&mut self) -> Result<()> {
        let state = self.engine.state.read();
        let is_due = state.tail.len() >= self.engine.settings.index_buffer
            || state.tail_commits >= MOST_TAIL_COMMITS;
        drop(state);
        if is_due {
            self.checkpoint(Ratio::WRITING)
        } else {
            Ok(())
        }
    }

    /// Indexes the whole log, after which none of it can be taken for a torn tail.
    pub fn mark_clean(&mut self) -> Result<()> {
        let is_clean = self.engine.state.read().tail_commits == 0;
        if is_clean {
            Ok(())
        } else {
            self.checkpoint(Ratio::CLOSING)
        }
    }

    fn checkpoint(&mut self, ratio: Ratio) -> Result<()> {
        let (layout, tail, indexed) = {
            let state = self.engine.state.read();
            (state.layout.clone(), state.tail_entries(), state.cursor)
        };
        let Ok(runs) = split_damage(spill(self.engine.folder(), &layout.runs, tail, ratio))? else {
            return self.rebuild_index();
        };
        let manifest = Manifest {
            indexed,
            runs,
            ..layout.manifest.clone()
        };
        self.publish(manifest, |state, layout| {
            state.layout = Arc::new(layout);
            // Keeping the table spares the next commits from growing it again.
            state.tail.clear();
            state.tail.shrink_to(self.engine.settings.index_buffer);
            state.tail_commits = 0;
        })
    }

    pub fn rebuild_index(&mut self) -> Result<()> {
        let state = self.engine.state.read();
        let manifest = Manifest {
            indexed: state.cursor,
            ..state.layout.manifest.clone()
        };
        drop(state);
        self.publish_reindexed(manifest)
    }

    /// Replaces a manifest that was pieced together from the segments with a real one.
    pub(super) fn repair_manifest(&mut self) -> Result<()> {
        let state = self.engine.state.read().clone();
        let mut manifest = state.layout.manifest.clone();
        for info in &mut manifest.segments {
            let end = state.end_of(*info)?;
            Output::resume(self.engine.folder(), Name::Segment(info.id), end)?.sync()?;
            info.sealed_at = Some(end);
        }
        manifest.indexed = state.cursor;
        self.publish_reindexed(manifest)
    }

    /// Publishes `manifest`, whose log ends at `indexed`, with runs built from that log alone.
    pub(super) fn publish_reindexed(&mut self, mut manifest: Manifest) -> Result<()> {
        let (engine, folder) = (self.engine, self.engine.folder());
        let layout = |manifest: &Manifest, previous: &Layout| {
            let found = Found {
                manifest: manifest.clone(),
                damage: None,
            };
            Layout::new(&engine.files, found, Some(previous))
        };
        manifest.runs.clear();
        let mut state = State::unindexed(layout(&manifest, &engine.layout()));
        loop {
            let enough = engine.settings.index_buffer;
            let news = State::read_news(state.layout.clone(), state.cursor, enough)?;
            if news.is_empty() {
                break;
            }
            state.absorb(news);
            let is_last = state.cursor >= manifest.indexed;
            let ratio = if is_last {
                Ratio::CLOSING
            } else {
                Ratio::WRITING
            };
            let runs = spill(folder, &state.layout.runs, state.tail_entries(), ratio)?;
            for merged in manifest.runs.iter().filter(|run| !runs.contains(run)) {
                folder.discard(Name::Run(merged.id));
            }
            manifest.runs = runs;
            state.layout = Arc::new(layout(&manifest, &state.layout));
            state.tail.clear();
        }
        self.publish(manifest, |state, layout| *state = State::new(layout))
    }

    /// Runs `read`, which reads the index alone, and rebuilds the index if it proves damaged.
    pub(super) fn with_index<T>(&mut self, read: impl Fn(&State) -> Result<T>) -> Result<T> {
        let first = split_damage(read(&self.engine.state.read()))?;
        first.or_else(|_| {
            self.rebuild_index()?;
            read(&self.engine.state.read())
        })
    }
}
