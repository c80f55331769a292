use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use crate::engine::Engine;
use crate::folder::Name;
use crate::read::{self, Live, Located, Place};
use crate::write::{self, Batch, Change, Queue};
use crate::{
    Column, Compacted, Error, FORMAT_VERSION, Field, Gathered, Keys, Lookup, Merged, Record,
    Records, Result, StoreBuilder, Verified, WriteMode, verify,
};

/// A durable map from byte keys to records of named tensors.
///
/// Clones share one handle, and any thread may use it. Each call that writes is atomic: after a
/// crash, all of its records are there or none. When the last clone is dropped the store is closed,
/// but only [`Store::close`] can report an error.
#[derive(Clone)]
pub struct Store(Arc<Handle>);

/// The size of a store.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Info {
    /// The version of the file format.
    pub format: u32,
    /// The number of records.
    pub records: u64,
    /// The number of data files.
    pub segments: usize,
    /// The size of the data files, with overwritten and deleted records until a compaction.
    pub data_bytes: u64,
    /// The number of index files.
    pub runs: usize,
    /// The size of the index files.
    pub index_bytes: u64,
}

/// How far a long operation has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// The units that are done: bytes for a verification, and records otherwise.
    pub done: u64,
    /// The units in all.
    pub total: u64,
}

struct Handle {
    engine: Arc<Engine>,
    background: Option<(Arc<Queue>, JoinHandle<()>)>,
}

impl Handle {
    fn queue(&self) -> Option<&Queue> {
        self.background.as_ref().map(|(queue, _)| &**queue)
    }

    fn flush(&self) -> Result<()> {
        self.queue().map_or(Ok(()), Queue::flush)
    }

    fn close(&self) -> Result<()> {
        self.flush()?;
        if self.engine.settings.read_only || self.engine.state.read().tail_commits == 0 {
            return Ok(());
        }
        self.engine.write(|session| session.mark_clean())
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // There is no one left to tell; `Store::close` is for callers who want to know.
        let _ = self.close();
        if let Some((queue, thread)) = self.background.take() {
            queue.stop();
            let _ = thread.join();
        }
    }
}

impl Store {
    /// Opens the store in the folder `path` with the default settings, and makes it if need be.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::builder().open(path)
    }

    /// The default settings, to change before opening.
    pub fn builder() -> StoreBuilder {
        StoreBuilder::default()
    }

    pub(crate) fn start(engine: Engine) -> Result<Self> {
        let engine = Arc::new(engine);
        let mut background = None;
        if engine.settings.write_mode == WriteMode::Background && !engine.settings.read_only {
            let queue = Arc::new(Queue::new(engine.clone())?);
            let worker = queue.clone();
            let thread = thread::Builder::new()
                .name("firebox-store".to_owned())
                .spawn(move || worker.run())
                .map_err(Error::io(
                    "start a thread to write to",
                    &engine.folder().path,
                ))?;
            background = Some((queue, thread));
        }
        Ok(Self(Arc::new(Handle { engine, background })))
    }

    fn engine(&self) -> &Engine {
        &self.0.engine
    }

    /// The store's folder, as an absolute path.
    pub fn path(&self) -> &Path {
        &self.engine().folder().path
    }

    /// Whether this handle refuses writes.
    pub fn is_read_only(&self) -> bool {
        self.engine().settings.read_only
    }

    /// Stores a record, replacing any under the same key.
    pub fn put(&self, key: impl AsRef<[u8]>, fields: &[Field<'_>]) -> Result<()> {
        self.put_many(&[(key, fields)])
    }

    /// Stores several records in one commit. Of two with the same key, the last wins.
    pub fn put_many<'a, K, F>(&self, records: &[(K, F)]) -> Result<()>
    where
        K: AsRef<[u8]>,
        F: AsRef<[Field<'a>]>,
    {
        self.apply(&Vec::from_iter(records.iter().map(|(key, fields)| {
            Change {
                key: key.as_ref(),
                fields: Some(fields.as_ref()),
            }
        })))
    }

    /// Stores row `i` of every field of `batch` as the record of `keys[i]`, in one commit.
    pub fn put_rows<K: AsRef<[u8]>>(&self, keys: &[K], batch: &[Field<'_>]) -> Result<()> {
        batch
            .iter()
            .try_for_each(|field| field.check_rows(keys.len()))?;
        let rows = (0..keys.len()).flat_map(|row| batch.iter().map(move |field| field.row(row)));
        let fields = Vec::from_iter(rows);
        self.apply(&Vec::from_iter(keys.iter().enumerate().map(
            |(row, key)| Change {
                key: key.as_ref(),
                fields: Some(&fields[row * batch.len()..][..batch.len()]),
            },
        )))
    }

    /// Removes the record under `key`, if there is one. [`Store::compact`] frees its space.
    pub fn delete(&self, key: impl AsRef<[u8]>) -> Result<()> {
        self.delete_many(&[key])
    }

    /// Removes several records in one commit.
    pub fn delete_many<K: AsRef<[u8]>>(&self, keys: &[K]) -> Result<()> {
        self.apply(&Vec::from_iter(keys.iter().map(|key| Change {
            key: key.as_ref(),
            fields: None,
        })))
    }

    fn apply(&self, changes: &[Change<'_>]) -> Result<()> {
        self.engine().check_writable()?;
        let batch = Batch::new(changes, self.engine().seed)?;
        match self.0.queue() {
            _ if changes.is_empty() => Ok(()),
            Some(queue) => queue.push(batch),
            None => self.engine().write(|session| session.put(&batch)),
        }
    }

    fn locate<K: AsRef<[u8]>>(&self, keys: &[K]) -> Result<Located> {
        Located::find(self.engine(), self.0.queue(), keys)
    }

    /// The record under `key`. A damaged one is an [`Error::Damaged`].
    ///
    /// Like every read, it looks for other processes' commits before it reports a miss, which costs
    /// a few system calls for each call that has one.
    pub fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Record>> {
        match self.get_many(&[key])?.pop() {
            Some(Lookup::Found(record)) => Ok(Some(record)),
            Some(Lookup::Damaged(damage)) => Err(damage.into()),
            Some(Lookup::Missing) | None => Ok(None),
        }
    }

    /// What each key holds, in order. A damaged record does not fail the call.
    pub fn get_many<K: AsRef<[u8]>>(&self, keys: &[K]) -> Result<Vec<Lookup>> {
        loop {
            let located = self.locate(keys)?;
            let lookups = located.lookups(keys)?;
            let is_sound = !lookups
                .iter()
                .any(|found| matches!(found, Lookup::Damaged(_)));
            if is_sound || !self.engine().was_compacted(&located.layout)? {
                return Ok(lookups);
            }
        }
    }

    /// Copies the record of `keys[i]` into row `i` of each column, verifying it on the way.
    ///
    /// The columns may be any of the records' fields, in any order. A sound record that lacks one
    /// is an [`Error::Mismatch`]; after any error, the buffers' contents mean nothing.
    pub fn gather<K: AsRef<[u8]>>(
        &self,
        keys: &[K],
        columns: &mut [Column<'_>],
    ) -> Result<Gathered> {
        loop {
            let located = self.locate(keys)?;
            let gathered = read::gather(&located, keys, columns)?;
            if gathered.damaged.is_empty() || !self.engine().was_compacted(&located.layout)? {
                return Ok(gathered);
            }
        }
    }

    /// Whether there is a record under `key`. It reads the index alone, so a damaged one counts.
    pub fn contains(&self, key: impl AsRef<[u8]>) -> Result<bool> {
        Ok(self.contains_many(&[key])? == [true])
    }

    /// [`Store::contains`] for each key.
    pub fn contains_many<K: AsRef<[u8]>>(&self, keys: &[K]) -> Result<Vec<bool>> {
        let places = self.locate(keys)?.places;
        Ok(places
            .iter()
            .map(|place| !matches!(place, Place::Missing))
            .collect())
    }

    fn live(&self) -> Result<Live> {
        self.flush()?;
        let (state, count) = self.engine().snapshot()?;
        Ok(Live::new(state, count))
    }

    /// Flushes, and streams the keys as of now, in the order their records were written.
    ///
    /// A key that cannot be read is an [`Error::Damaged`], after which the listing goes on.
    pub fn keys(&self) -> Result<Keys> {
        self.live().map(Keys)
    }

    /// Flushes, and streams the records as of now, in the order they were written.
    ///
    /// A damaged record is an [`Error::Damaged`], after which the listing goes on.
    pub fn records(&self) -> Result<Records> {
        self.live().map(Records)
    }

    /// Flushes, and counts the records. It reads the whole index.
    pub fn len(&self) -> Result<u64> {
        Ok(self.live()?.progress().total)
    }

    /// Whether [`Store::len`] is zero.
    pub fn is_empty(&self) -> Result<bool> {
        Ok(self.len()? == 0)
    }

    /// Flushes, and measures the store. It reads the whole index.
    pub fn info(&self) -> Result<Info> {
        let records = self.len()?;
        let (layout, folder) = (self.engine().layout(), self.engine().folder());
        let (segments, runs) = (&layout.manifest.segments, &layout.manifest.runs);
        let data = segments
            .iter()
            .map(|info| folder.size(Name::Segment(info.id)));
        let index = runs.iter().map(|info| folder.size(Name::Run(info.id)));
        Ok(Info {
            format: FORMAT_VERSION,
            records,
            segments: segments.len(),
            data_bytes: data.sum::<Result<_>>()?,
            runs: runs.len(),
            index_bytes: index.sum::<Result<_>>()?,
        })
    }

    /// Picks up other processes' overwrites and deletes. Their new keys need no call.
    pub fn refresh(&self) -> Result<()> {
        self.engine().refresh().map(drop)
    }

    /// Waits until every earlier put and delete of this handle is durable.
    ///
    /// If a background write has failed, this tries it again and returns its error. Until a flush
    /// succeeds, the records stay queued and readable, and further puts return that error.
    pub fn flush(&self) -> Result<()> {
        self.0.flush()
    }

    /// Flushes, and marks the store as cleanly closed. Other clones remain usable.
    pub fn close(self) -> Result<()> {
        self.0.close()
    }

    /// Flushes, and checks every byte of the store. It repairs nothing.
    pub fn verify(&self, progress: impl FnMut(Progress)) -> Result<Verified> {
        self.flush()?;
        verify::verify(self.engine(), progress)
    }

    /// Rewrites the store without its overwritten, deleted and damaged records.
    ///
    /// It needs free space for the live records. Readers go on, and their views stay valid; writers
    /// wait, so `progress` must not write to the store.
    pub fn compact(&self, progress: impl FnMut(Progress)) -> Result<Compacted> {
        self.flush()?;
        self.engine().write(|session| session.compact(progress))
    }

    /// Durably adds the records of `other` whose keys this store lacks.
    ///
    /// It commits as it goes, so a merge that was interrupted can simply be run again.
    pub fn merge(&self, other: &Self, progress: impl FnMut(Progress)) -> Result<Merged> {
        self.engine().check_writable()?;
        self.flush()?;
        write::merge(self.engine(), other.live()?, progress)
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Store").field(&self.path()).finish()
    }
}
