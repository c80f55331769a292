//! The folder of a run: numbered checkpoints, which appear and disappear by a rename.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use super::{
    error::{CheckpointError, Result},
    frozen::FrozenFiles,
    manifest::{Best, Manifest, Retention, is_ours},
    snapshot::Snapshot,
    sync::sync_folder,
};
use crate::recipe::Lineage;

const WHOLE: &str = "checkpoint-";
const DAMAGED: &str = "damaged-";
/// A checkpoint that is being written, and one that is being deleted.
const DRAFT: &str = ".checkpoint-draft";
const TRASH: &str = ".checkpoint-trash";

const DEFAULT_KEEP_LAST: usize = 3;

#[derive(Clone, Debug)]
pub(super) struct Folder {
    pub path: PathBuf,
    pub retention: Retention,
    frozen: FrozenFiles,
}

impl Folder {
    pub fn unread(path: PathBuf) -> Self {
        Self {
            frozen: FrozenFiles::new(path.clone()),
            retention: Retention::default(),
            path,
        }
    }

    /// With the rule that its newest checkpoint was saved under.
    pub fn open(path: PathBuf) -> Result<Self> {
        let mut folder = Self::unread(path);
        if let Some((_, newest)) = folder.readable()?.first() {
            folder.retention = newest.retention;
        }
        Ok(folder)
    }

    /// Refuses a run that has neither written a checkpoint here nor was restored from one, unless there are none.
    pub fn check_owner(&self, Lineage { run, parent }: Lineage) -> Result<()> {
        let mut authors = (self.readable()?.into_iter()).map(|(_, manifest)| manifest.author());
        if authors.any(|author| author == run || Some(author) == parent)
            || self.newest_first()?.is_empty()
        {
            return Ok(());
        }
        let path = self.path.clone();
        Err(CheckpointError::OtherRun { path })
    }

    /// The checkpoints, newest first.
    pub fn newest_first(&self) -> Result<Vec<PathBuf>> {
        let mut numbered = self.numbered(WHOLE)?;
        numbered.sort_by(|a, b| b.cmp(a));
        Ok(numbered.into_iter().map(|(_, path)| path).collect())
    }

    /// The checkpoints that have a metric, best first. Of equals, the older is better. Any of those
    /// without a readable manifest may be the best, so they come before all.
    pub fn best_first(&self, best: Best) -> Result<Vec<PathBuf>> {
        let (known, mut paths) = (self.readable()?, self.newest_first()?);
        paths.retain(|path| known.iter().all(|(known, _)| known != path));
        paths.extend(
            ranked(&known, best)
                .into_iter()
                .map(|(path, _)| path.clone()),
        );
        Ok(paths)
    }

    /// The checkpoints whose manifests this release can read, newest first.
    fn readable(&self) -> Result<Vec<(PathBuf, Manifest)>> {
        let read = |path: PathBuf| match Manifest::read(&path) {
            Err(CheckpointError::Damaged { .. } | CheckpointError::NewerFormat { .. }) => None,
            other => Some(other.map(|manifest| (path, manifest))),
        };
        self.newest_first()?.into_iter().filter_map(read).collect()
    }

    /// Writes the next checkpoint, and only then deletes those that it makes needless.
    pub fn commit(&self, snapshot: Snapshot<'_>) -> Result<PathBuf> {
        let numbers = [self.numbered(WHOLE)?, self.numbered(DAMAGED)?].concat();
        let last = numbers.iter().map(|(number, _)| *number).max().unwrap_or(0);
        // Another trainer's folder may have the next name.
        let path = (last.saturating_add(1)..=u64::MAX)
            .map(|number| self.path.join(format!("{WHOLE}{number:06}")))
            .find(|path| !path.exists())
            .ok_or_else(|| CheckpointError::io(&self.path)(io::ErrorKind::AlreadyExists.into()))?;

        let draft = self.cleared(DRAFT)?;
        fs::create_dir(&draft).map_err(CheckpointError::io(&draft))?;
        let written = (snapshot.write(&draft, self.retention, &self.frozen)).and_then(|()| {
            sync(&draft)?;
            fs::rename(&draft, &path).map_err(CheckpointError::io(&path))
        });
        if let Err(error) = written {
            // A full disk gets its space back. What cannot be removed now is removed next time.
            let _ = self.cleared(DRAFT);
            return Err(error);
        }
        sync(&self.path)?;
        if let Err(error) = self.prune() {
            log::warn!("older checkpoints were not deleted: {error}");
        }
        Ok(path)
    }

    /// Renames a damaged checkpoint, so that it is neither deleted nor kept in place of a sound one.
    pub fn set_aside(&self, path: &Path) -> Result<()> {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let aside = self.path.join(name.replacen(WHOLE, DAMAGED, 1));
        fs::rename(path, aside).map_err(CheckpointError::io(path))
    }

    /// What has no readable manifest may be the best, or a newer release's: it stays, and does not count.
    fn prune(&self) -> Result<()> {
        let Retention {
            keep_last,
            keep_best,
        } = self.retention;
        let known = self.readable()?;
        // Format 1 does not say what rule it was kept under, so it stays under any that is possible.
        let is_unruled = |manifest: &Manifest| manifest.format == 1;
        let mut kept = Vec::new();
        for best in [Best::Lowest, Best::Highest] {
            let may_be_best =
                |manifest| keep_best.map_or(is_unruled(manifest), |rule| rule == best);
            let ranked = ranked(&known, best).into_iter();
            kept.extend(
                ranked
                    .filter(|(_, manifest)| may_be_best(manifest))
                    .map(|(path, _)| path)
                    .next(),
            );
        }
        let mut released = Vec::new();
        for (path, manifest) in known.iter().skip(keep_last.unwrap_or(DEFAULT_KEEP_LAST)) {
            if kept.contains(&path) || keep_last.is_none() && is_unruled(manifest) {
                continue;
            }
            fs::rename(path, self.cleared(TRASH)?).map_err(CheckpointError::io(path))?;
            released.extend(&manifest.frozen);
        }
        self.cleared(TRASH)?;
        (released.into_iter()).try_for_each(|digest| self.frozen.release(digest))
    }

    fn cleared(&self, name: &str) -> Result<PathBuf> {
        let path = self.path.join(name);
        match fs::remove_dir_all(&path) {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => {
                Err(CheckpointError::io(&path)(cause))
            }
            _ => Ok(path),
        }
    }

    fn numbered(&self, prefix: &str) -> Result<Vec<(u64, PathBuf)>> {
        let entries = fs::read_dir(&self.path).and_then(Iterator::collect::<io::Result<Vec<_>>>);
        let numbered = |entry: fs::DirEntry| {
            let name = entry.file_name();
            let number = name.to_str()?.strip_prefix(prefix)?.parse().ok()?;
            let is_numbered = name == *format!("{prefix}{number:06}");
            (is_numbered && is_ours(&entry.path())).then(|| (number, entry.path()))
        };
        let entries = entries.map_err(CheckpointError::io(&self.path))?;
        Ok(entries.into_iter().filter_map(numbered).collect())
    }
}

/// Those that have a metric, best first.
fn ranked(newest_first: &[(PathBuf, Manifest)], best: Best) -> Vec<&(PathBuf, Manifest)> {
    let sign = if best == Best::Lowest { 1.0 } else { -1.0 };
    let oldest_first = newest_first.iter().rev();
    let mut ranked: Vec<_> = oldest_first
        .filter_map(|checkpoint| Some((sign * checkpoint.1.metric?, checkpoint)))
        .collect();
    ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
    ranked
        .into_iter()
        .map(|(_, checkpoint)| checkpoint)
        .collect()
}

pub(super) fn sync(folder: &Path) -> Result<()> {
    sync_folder(folder).map_err(CheckpointError::io(folder))
}
