//! An open store.

use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use firebox_cache_policy::InUse;
use firebox_store::{ReadMode, Store, StoreBuilder, WriteMode};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::errors::missing;
use crate::gather::gather;
use crate::keys::{Keys, Listing};
use crate::maintenance::{Callback, Job};
use crate::reports::{self, Report};
use crate::rows::Rows;
use crate::tensor::{Tensor, fields};
use crate::waiting::{Patience, SLICE};

/// A large look-up hears Python's signals after each piece of this many keys.
const PIECE_KEYS: usize = 1024;

/// The attributes of `firebox._store.Options`.
#[derive(FromPyObject)]
struct Options {
    read_only: bool,
    create: bool,
    background: bool,
    mapped: bool,
    disk_cap: Option<u64>,
    lock_timeout: Option<f64>,
}

struct Open {
    store: Store,
    _in_use: InUse,
}

#[pyclass(frozen, module = "firebox._native")]
pub struct Handle {
    open: Mutex<Option<Open>>,
    #[pyo3(get)]
    path: PathBuf,
    patience: Patience,
    /// For the handle of a [`Job`].
    job_options: StoreBuilder,
}

impl Handle {
    fn open(&self) -> MutexGuard<'_, Option<Open>> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn store(&self) -> PyResult<Store> {
        let store = self.open().as_ref().map(|open| open.store.clone());
        store.ok_or_else(|| {
            PyValueError::new_err(format!("the store at {} is closed", self.path.display()))
        })
    }

    fn call<T: Send>(
        &self,
        py: Python<'_>,
        mut call: impl FnMut(&Store) -> firebox_store::Result<T> + Send,
    ) -> PyResult<T> {
        let store = self.store()?;
        self.patience.run(py, || call(&store))
    }

    /// Flushes, so that the job's own handle sees all that was put through this one.
    fn job<'py>(&self, py: Python<'py>, progress: Callback<'py>) -> PyResult<Job<'py>> {
        self.flush(py)?;
        Ok(Job {
            py,
            options: self.job_options.clone(),
            path: self.path.clone(),
            progress,
        })
    }
}

#[pymethods]
impl Handle {
    #[new]
    fn new(py: Python<'_>, path: PathBuf, options: Options) -> PyResult<Self> {
        let timeout = options.lock_timeout.map(Duration::try_from_secs_f64);
        let timeout = timeout.transpose().map_err(|_| {
            PyValueError::new_err("`lock_timeout` is a number of seconds from 0, or None")
        })?;
        let mut shared = Store::builder().read_only(options.read_only);
        if !options.mapped {
            shared = shared.read_mode(ReadMode::Positioned);
        }
        if let Some(cap) = options.disk_cap {
            shared = shared.disk_cap(cap);
        }
        if let Some(timeout) = timeout {
            shared = shared.lock_timeout(timeout);
        }
        let mut own = shared.clone().create(options.create).lock_timeout(SLICE);
        if options.background {
            own = own.write_mode(WriteMode::Background);
        }
        let patience = Patience { timeout };
        let open = patience.run(py, || {
            let (store, _in_use) = InUse::open(&path, || own.open(&path))?;
            Ok(Open { store, _in_use })
        })?;
        Ok(Self {
            path: open.store.path().to_owned(),
            open: Mutex::new(Some(open)),
            patience,
            job_options: shared.create(false),
        })
    }

    fn put(&self, py: Python<'_>, keys: &Keys, records: Vec<Vec<Tensor>>) -> PyResult<()> {
        let records = records.iter().map(|tensors| fields(tensors));
        let records = Vec::from_iter(keys.slices().into_iter().zip(records));
        self.call(py, |store| store.put_many(&records))
    }

    fn put_rows(&self, py: Python<'_>, keys: &Keys, batch: Vec<Tensor>) -> PyResult<()> {
        let (keys, batch) = (keys.slices(), fields(&batch));
        self.call(py, |store| store.put_rows(&keys, &batch))
    }

    fn delete(&self, py: Python<'_>, keys: &Keys) -> PyResult<()> {
        self.call(py, |store| store.delete_many(&keys.slices()))
    }

    /// One byte for each key: whether it has a record.
    fn contains(&self, py: Python<'_>, keys: &Keys) -> PyResult<Vec<u8>> {
        let found = self.call(py, |store| store.contains_many(&keys.slices()))?;
        Ok(found.into_iter().map(u8::from).collect())
    }

    /// Raises `KeyError` unless each key has a record.
    fn require(&self, py: Python<'_>, keys: &Keys) -> PyResult<()> {
        let found = self.contains(py, keys)?;
        let mut absent = (0..found.len()).filter(|&row| found[row] == 0);
        let first = absent.next();
        first.map_or(Ok(()), |row| Err(missing(keys.get(row), absent.count())))
    }

    fn look_up(&self, py: Python<'_>, keys: Py<Keys>) -> PyResult<Rows> {
        let mut lookups = Vec::new();
        for piece in keys.get().slices().chunks(PIECE_KEYS) {
            lookups.extend(self.call(py, |store| store.get_many(piece))?);
            py.check_signals()?;
        }
        Ok(Rows::new(keys, lookups))
    }

    fn gather(
        &self,
        keys: &Keys,
        names: Option<Vec<String>>,
        allocate: &Bound<'_, PyAny>,
    ) -> PyResult<()> {
        gather(
            &self.patience,
            &self.store()?,
            keys,
            names.as_deref(),
            allocate,
        )
    }

    fn keys(&self, py: Python<'_>) -> PyResult<Listing> {
        self.call(py, Store::keys).map(Listing)
    }

    fn len(&self, py: Python<'_>) -> PyResult<u64> {
        self.call(py, Store::len)
    }

    fn info<'py>(&self, py: Python<'py>) -> PyResult<Report<'py>> {
        let info = self.call(py, Store::info)?;
        reports::info(py, &info, self.store()?.findings())
    }

    fn refresh(&self, py: Python<'_>) -> PyResult<()> {
        self.call(py, Store::refresh)
    }

    fn flush(&self, py: Python<'_>) -> PyResult<()> {
        self.call(py, Store::flush)
    }

    /// After an error the handle is still open, and still has what it could not write.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        if !self.is_closed() {
            self.call(py, |store| store.clone().close())?;
            let open = self.open().take();
            py.detach(|| drop(open));
        }
        Ok(())
    }

    fn is_closed(&self) -> bool {
        self.open().is_none()
    }

    fn verify<'py>(&self, py: Python<'py>, progress: Callback<'py>) -> PyResult<Report<'py>> {
        let mut job = self.job(py, progress)?;
        // Opening for writing would mend a damaged manifest, and leave nothing to report.
        job.options = job.options.read_only(true);
        let verified = job.run(|store, report| store.verify(report))?;
        reports::verified(py, verified)
    }

    fn compact<'py>(&self, py: Python<'py>, progress: Callback<'py>) -> PyResult<Report<'py>> {
        let compacted = self
            .job(py, progress)?
            .run(|store, report| store.compact(report))?;
        self.refresh(py)?;
        reports::compacted(py, compacted)
    }

    fn repair<'py>(&self, py: Python<'py>, progress: Callback<'py>) -> PyResult<Report<'py>> {
        let repaired = self
            .job(py, progress)?
            .run(|store, report| store.repair(report))?;
        self.refresh(py)?;
        reports::repaired(py, repaired)
    }

    fn merge<'py>(
        &self,
        py: Python<'py>,
        other: &Self,
        progress: Callback<'py>,
    ) -> PyResult<Report<'py>> {
        other.flush(py)?;
        let other = other.store()?;
        let merged = self
            .job(py, progress)?
            .run(move |store, report| store.merge(&other, report))?;
        self.refresh(py)?;
        reports::merged(py, merged)
    }
}
