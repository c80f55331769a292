use std::fmt;
use std::path::Path;
use std::sync::Arc;

use crate::engine::{Engine, Look};
use crate::folder::{Disk, Name, RealDisk};
use crate::format::FORMAT_VERSION;
use crate::handle::Handle;
use crate::read::{self, Live, Located, Place};
use crate::write::{self, Batch, Changes};
use crate::{
    Column, Compacted, Damage, Field, Gathered, Keys, Lookup, Merged, Progress, Record, Records,
    Repaired, Result, StoreBuilder, Verified, verify,
};

/// A durable map from byte keys to records of named tensors.
///
/// Clones share one handle, and any thread may use it. Each call that writes is atomic: after a
/// crash, all of its records are there or none. When the last clone is dropped the store is closed,
/// but only [`Store::close`] can report an error.
///
/// A forked child may go on using its copy, which opens the store again and writes synchronously.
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

impl StoreBuilder {
    /// Opens the store in the folder `path`.
    pub fn open(&self, path: impl AsRef<Path>) -> Result<Store> {
        self.open_on(path.as_ref(), Arc::new(RealDisk))
    }

    pub(crate) fn open_on(&self, path: &Path, disk: Arc<dyn Disk>) -> Result<Store> {
        self.check()?;
        let engine = Engine::open(path, self.clone(), disk)?;
        Ok(Store(Arc::new(Handle::start(engine)?)))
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

    /// The engine, once it has every earlier put of this handle.
    fn flushed(&self) -> Result<&Engine> {
        self.0.here()?.flush()
    }

    /// The store's folder, as an absolute path.
    pub fn path(&self) -> &Path {
        &self.0.engine.folder().path
    }

    /// Whether this handle refuses writes.
    pub fn is_read_only(&self) -> bool {
        self.0.engine.settings.read_only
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
        let records = records
            .iter()
            .map(|(key, fields)| (key.as_ref(), fields.as_ref()));
        self.apply(Changes::Puts(&Vec::from_iter(records)))
    }

    /// Stores row `i` of every field of `batch` as the record of `keys[i]`, in one commit.
    ///
    /// A key that is given for two different rows is an error.
    pub fn put_rows<K: AsRef<[u8]>>(&self, keys: &[K], batch: &[Field<'_>]) -> Result<()> {
        self.apply(Changes::Rows(&borrowed(keys), batch))
    }

    /// Removes the record under `key`, if there is one. [`Store::compact`] frees its space.
    pub fn delete(&self, key: impl AsRef<[u8]>) -> Result<()> {
        self.delete_many(&[key])
    }

    /// Removes several records in one commit.
    pub fn delete_many<K: AsRef<[u8]>>(&self, keys: &[K]) -> Result<()> {
        self.apply(Changes::Deletes(&borrowed(keys)))
    }

    fn apply(&self, changes: Changes<'_>) -> Result<()> {
        let handle = self.0.here()?;
        handle.engine.check_writable()?;
        let batch = Batch::new(changes, handle.engine.seed)?;
        if batch.items.is_empty() {
            return Ok(());
        }
        handle.apply(batch)
    }

    /// Finds `keys` and runs `read`, again if a compaction takes their files away meanwhile.
    pub(crate) fn read<K: AsRef<[u8]>, T>(
        &self,
        keys: &[K],
        mut read: impl FnMut(&Located) -> Result<T>,
    ) -> Result<T> {
        let handle = self.0.here()?;
        let engine = &handle.engine;
        engine.reading(|| read(&Located::find(engine, handle.pending(), keys)?))
    }

    /// The record under `key`. A damaged one is an [`Error::Damaged`](crate::Error::Damaged).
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
        self.read(keys, |located| located.lookups(keys))
    }

    /// Copies the record of `keys[i]` into row `i` of each column, verifying it on the way.
    ///
    /// The columns may be any of the records' fields, in any order. A sound record that lacks one
    /// is an [`Error::Mismatch`](crate::Error::Mismatch); after any error, the buffers' contents
    /// mean nothing.
    pub fn gather<K: AsRef<[u8]>>(
        &self,
        keys: &[K],
        columns: &mut [Column<'_>],
    ) -> Result<Gathered> {
        self.read(keys, |located| read::gather(located, keys, columns))
    }

    /// Whether there is a record under `key`. It reads the index alone, so a damaged one counts.
    pub fn contains(&self, key: impl AsRef<[u8]>) -> Result<bool> {
        Ok(self.contains_many(&[key])? == [true])
    }

    /// [`Store::contains`] for each key.
    pub fn contains_many<K: AsRef<[u8]>>(&self, keys: &[K]) -> Result<Vec<bool>> {
        let is_there = |place: &Place| !matches!(place, Place::Missing);
        self.read(keys, |located| {
            Ok(located.places.iter().map(is_there).collect())
        })
    }

    fn live(&self) -> Result<Live> {
        let (state, count) = self.flushed()?.snapshot()?;
        Ok(Live::new(state, count))
    }

    /// Flushes, and streams the keys as of now, in the order their records were written.
    ///
    /// A key that cannot be read is an [`Error::Damaged`](crate::Error::Damaged), after which the
    /// listing goes on.
    pub fn keys(&self) -> Result<Keys> {
        self.live().map(Keys)
    }

    /// Flushes, and streams the records as of now, in the order they were written.
    ///
    /// A damaged record is an [`Error::Damaged`](crate::Error::Damaged), after which the listing
    /// goes on.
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
        let engine = &self.0.here()?.engine;
        let (layout, folder) = (engine.layout(), engine.folder());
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
        self.0.here()?.refresh()
    }

    /// Waits until every earlier put and delete of this handle is durable.
    ///
    /// If a background write has failed, its records stay queued and readable. This tries it again,
    /// as does the next put, and returns the error if it fails again.
    pub fn flush(&self) -> Result<()> {
        self.flushed().map(drop)
    }

    /// Flushes, and marks the store as cleanly closed. Other clones remain usable.
    pub fn close(self) -> Result<()> {
        self.0.here()?.close()
    }

    /// What this handle has noticed about the store's files so far: that one is missing, cut short,
    /// a stray or from another moment, or that the manifest or the index had to be rebuilt. Each
    /// was also logged as a warning. A damaged record is not among them; reading it says so.
    pub fn findings(&self) -> Vec<Damage> {
        let handle = self.0.here();
        handle.map_or(Vec::new(), |handle| handle.engine.findings())
    }

    /// Flushes, and checks every byte of the store. It repairs nothing.
    pub fn verify(&self, progress: impl FnMut(Progress)) -> Result<Verified> {
        verify::verify(self.flushed()?, progress)
    }

    /// Rewrites the store without its overwritten, deleted and damaged records.
    ///
    /// It needs free space for the live records. Readers go on, and their views stay valid; writers
    /// wait, so `progress` must not write to the store.
    ///
    /// While a lost part of the log leaves a record in doubt, it is an
    /// [`Error::Damaged`](crate::Error::Damaged) and changes nothing: put the file back, or call
    /// [`Store::repair`].
    pub fn compact(&self, progress: impl FnMut(Progress)) -> Result<Compacted> {
        let engine = self.flushed()?;
        engine.write_after(Look::Folder, |session| session.compact(progress))
    }

    /// Makes a sound store of whatever is left, and says what is not.
    ///
    /// It compacts, and keeps the records in doubt. Then it adds the records that only stray data
    /// files hold, and moves those files under `set-aside` in the store's folder.
    pub fn repair(&self, progress: impl FnMut(Progress)) -> Result<Repaired> {
        let engine = self.flushed()?;
        engine.write_after(Look::Folder, |session| session.repair(progress))
    }

    /// Durably adds the records of `other` whose keys this store lacks.
    ///
    /// It commits as it goes, so a merge that was interrupted can simply be run again.
    pub fn merge(&self, other: &Self, progress: impl FnMut(Progress)) -> Result<Merged> {
        let engine = self.flushed()?;
        engine.check_writable()?;
        write::merge(engine, other.live()?, progress)
    }
}

fn borrowed<K: AsRef<[u8]>>(keys: &[K]) -> Vec<&[u8]> {
    keys.iter().map(AsRef::as_ref).collect()
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Store").field(&self.path()).finish()
    }
}
