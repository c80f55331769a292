use std::{
    fs::{self, File, TryLockError},
    io,
    path::{Path, PathBuf},
    thread,
};

use firebox_adam::AdamW;
use firebox_ranks::Ranks;

use super::{
    error::{CheckpointError, Result},
    folder::{Folder, sync},
    manifest::Best,
    saved::Checkpoint,
    snapshot::Snapshot,
    writer::Writer,
};

const LOCK: &str = ".checkpoint-lock";

/// The checkpoints of one run, in a folder. A kill at any moment leaves each of them whole or absent.
///
/// ```
/// # use burn::{nn::Linear, prelude::*};
/// # use firebox_train::{CheckpointError, Checkpoints, Step};
/// # fn train(mut step: Step<Linear, Tensor<2>>, batches: &[Tensor<2>]) -> Result<(), Box<dyn std::error::Error>> {
/// let mut checkpoints = Checkpoints::open("run")?.keep_last(2);
/// if let Some(saved) = checkpoints.newest()? {
///     saved.restore(&mut step)?;
/// }
/// for batch in &batches[step.recipe().batches() as usize..] {
///     step.run(1e-3, batch.clone())?;
///     if step.recipe().batches().is_multiple_of(500) {
///         checkpoints.save_in_background(step.snapshot())?;
///     }
/// }
/// checkpoints.save(step.snapshot())?;
/// # Ok(())
/// # }
/// ```
///
/// # Panics
///
/// Dropping it waits for a checkpoint in the background. If that fails, no call is left to return
/// the error, and the program must not end as if its work were saved: so the drop panics. End a
/// run with [`save`](Self::save) or [`wait`](Self::wait) to get the error instead.
#[derive(Debug)]
pub struct Checkpoints {
    folder: Folder,
    writer: Option<Writer>,
    damaged: Vec<CheckpointError>,
    /// The run that has been found to own the folder.
    owner: Option<u64>,
    /// Only rank 0 has one.
    lock: Option<File>,
    ranks: Ranks,
}

impl Checkpoints {
    /// Makes the folder if it is missing, and locks it until this is dropped or the process ends.
    ///
    /// # Errors
    ///
    /// The folder cannot be written to, or another run has it open.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_on(path, &Ranks::alone())
    }

    /// Like [`open`](Self::open), for the [ranks](crate::Recipe::ranks) of one run, which need no shared
    /// disk. Only rank 0 touches the folder: on the others a save does nothing. All ranks must call
    /// [`newest`](Self::newest) and [`best`](Self::best) together, and get rank 0's checkpoint.
    ///
    /// # Errors
    ///
    /// Those of `open`, on rank 0.
    pub fn open_on(path: impl AsRef<Path>, ranks: &Ranks) -> Result<Self> {
        // The writing thread must not follow a change of the working directory.
        let path = (std::path::absolute(&path)).map_err(CheckpointError::io(path.as_ref()))?;
        let lock = ranks.is_first().then(|| lock(&path)).transpose()?;
        Ok(Self {
            folder: match lock {
                Some(_) => Folder::open(path)?,
                None => Folder::unread(path),
            },
            writer: None,
            damaged: Vec::new(),
            owner: None,
            lock,
            ranks: ranks.clone(),
        })
    }

    /// Each save deletes all but this many of the newest checkpoints. 0 counts as 1. The folder
    /// remembers it for later runs. Default: 3.
    #[must_use]
    pub fn keep_last(mut self, checkpoints: usize) -> Self {
        self.folder.retention.keep_last = Some(checkpoints.max(1));
        self
    }

    /// Also keeps the checkpoint with the best [metric](Snapshot::metric), however old. The folder
    /// remembers it for later runs, until one says `None`.
    #[must_use]
    pub fn keep_best(mut self, best: impl Into<Option<Best>>) -> Self {
        self.folder.retention.keep_best = best.into();
        self
    }

    /// Writes a checkpoint, and returns its folder once it is durable.
    ///
    /// # Errors
    ///
    /// It cannot be written, a weight is not finite, or the folder is another run's. Or it was written,
    /// but the last one that went to the background was not, or a GPU has skipped steps unasked.
    pub fn save(&mut self, snapshot: Snapshot<'_>) -> Result<PathBuf> {
        if !self.ranks.is_first() {
            let optimizer = snapshot.checked()?.source;
            optimizer.map_or(Ok(()), AdamW::check_skips)?;
            return Ok(self.folder.path.clone());
        }
        let (snapshot, earlier) = self.admit(snapshot)?;
        let optimizer = snapshot.source;
        let path = self.folder.commit(snapshot)?;
        earlier?;
        optimizer.map_or(Ok(()), AdamW::check_skips)?;
        Ok(path)
    }

    /// Hands a checkpoint to another thread, after waiting for the one before and for a GPU. Until it is written,
    /// the weights and the optimizer's state take twice their memory.
    ///
    /// # Errors
    ///
    /// A value cannot be serialized, or the folder is another run's. Or the one before was not
    /// written; this one is tried all the same.
    pub fn save_in_background(&mut self, snapshot: Snapshot<'_>) -> Result<()> {
        if !self.ranks.is_first() {
            return snapshot.checked().map(drop);
        }
        let (snapshot, earlier) = self.admit(snapshot)?;
        let writer = match &mut self.writer {
            Some(writer) => writer,
            none => none.insert(Writer::spawn(&self.folder.path)?),
        };
        writer.start(self.folder.clone(), snapshot.into_owned());
        earlier
    }

    /// Waits for the checkpoint in the background, if there is one, and returns its folder.
    ///
    /// # Errors
    ///
    /// It was not written.
    pub fn wait(&mut self) -> Result<Option<PathBuf>> {
        self.writer.as_mut().map_or(Ok(None), Writer::wait)
    }

    /// The sound checkpoint that was saved last, or none in a new folder. [Damaged](Self::damaged)
    /// ones are passed over with a warning.
    ///
    /// # Errors
    ///
    /// All are damaged, or one cannot be read or is newer than this release. Those of [`wait`](Self::wait).
    pub fn newest(&mut self) -> Result<Option<Checkpoint>> {
        self.find(Folder::newest_first)
    }

    /// The sound checkpoint with the best metric, if any has one.
    ///
    /// # Errors
    ///
    /// [`keep_best`](Self::keep_best) was never called for this folder. Those of [`newest`](Self::newest).
    pub fn best(&mut self) -> Result<Option<Checkpoint>> {
        self.find(|folder| {
            folder.best_first(
                folder
                    .retention
                    .keep_best
                    .ok_or(CheckpointError::NoRanking)?,
            )
        })
    }

    /// What was wrong with each checkpoint that has been passed over. Their folders are renamed to
    /// `damaged-…`, and never deleted.
    pub fn damaged(&self) -> &[CheckpointError] {
        &self.damaged
    }

    fn find(
        &mut self,
        list: impl FnOnce(&Folder) -> Result<Vec<PathBuf>>,
    ) -> Result<Option<Checkpoint>> {
        let found = match self.ranks.is_first() {
            true => self
                .wait()
                .and_then(|_| self.first_sound(list(&self.folder)?)),
            false => Ok(None),
        };
        Checkpoint::of_first(&self.ranks, found)
    }

    fn first_sound(&mut self, candidates: Vec<PathBuf>) -> Result<Option<Checkpoint>> {
        let mut passed_over = Vec::new();
        for path in candidates {
            let sound = match Checkpoint::open(&path) {
                Err(error @ CheckpointError::Damaged { .. }) => {
                    passed_over.push((path, error));
                    continue;
                }
                other => other?,
            };
            for (path, error) in passed_over {
                log::warn!("{error}; falling back to {}", sound.path().display());
                self.folder.set_aside(&path)?;
                self.damaged.push(error);
            }
            return Ok(Some(sound));
        }
        // They stay in place, or the next attempt would take the run for a new one.
        (passed_over.into_iter().next()).map_or(Ok(None), |(_, error)| Err(error))
    }

    /// Also waits for the checkpoint before, and returns how that went.
    fn admit<'a>(&mut self, snapshot: Snapshot<'a>) -> Result<(Snapshot<'a>, Result<()>)> {
        let snapshot = snapshot.checked()?;
        // What is still being written may make the folder its run's.
        let earlier = self.wait().map(drop);
        if self.owner != Some(snapshot.lineage.run) {
            if let Err(error) = self.folder.check_owner(snapshot.lineage) {
                return earlier.and(Err(error));
            }
            self.owner = Some(snapshot.lineage.run);
        }
        Ok((snapshot, earlier))
    }
}

/// Also makes the folder.
fn lock(path: &Path) -> Result<File> {
    let missing: Vec<_> = path.ancestors().take_while(|path| !path.exists()).collect();
    let lock = fs::create_dir_all(path).and_then(|()| File::create(path.join(LOCK)));
    let lock = lock.map_err(CheckpointError::io(path))?;
    (missing.into_iter().filter_map(Path::parent)).try_for_each(sync)?;
    match lock.try_lock() {
        Ok(()) => {}
        Err(TryLockError::WouldBlock) => {
            return Err(CheckpointError::Locked {
                path: path.to_owned(),
            });
        }
        Err(TryLockError::Error(cause)) if cause.kind() == io::ErrorKind::Unsupported => {
            log::warn!(
                "{} cannot be locked, so keep other runs out of it",
                path.display()
            );
        }
        Err(TryLockError::Error(cause)) => return Err(CheckpointError::io(path)(cause)),
    }
    Ok(lock)
}

impl Drop for Checkpoints {
    fn drop(&mut self) {
        let last = self.wait();
        // A child process that is just starting shares the lock, so closing might not release it.
        let _ = self.lock.as_ref().map(File::unlock);
        match last {
            Err(error) if thread::panicking() => log::error!("{error}"),
            Err(error) => panic!("{error}"),
            Ok(_) => {}
        }
    }
}
