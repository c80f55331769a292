//! The cache's policy for one open cache: which records are hits, and which of those are checked.

use firebox_cache_policy::{
    self as policy, MISMATCH_ADVICE, Miss, Sampler, SeenKeys, Stamp, is_stamp_field, stamp_fields,
};
use firebox_store::{Field, Lookup, display_key};
use pyo3::exceptions::{PyIndexError, PyValueError};
use pyo3::prelude::*;

use crate::keys::Keys;
use crate::rows::Rows;
use crate::tensor::{Tensor, fields};

pyo3::create_exception!(
    firebox.torch,
    StaleCacheError,
    PyValueError,
    "The module no longer gives what the cache holds, or one key names two inputs."
);

/// The attributes of `firebox.torch._keys.BatchKeys`. A list has an item for each key.
#[derive(FromPyObject)]
pub struct BatchKeys {
    keys: Py<Keys>,
    versions: Option<Vec<u64>>,
    digests: Option<Vec<u64>>,
}

impl BatchKeys {
    fn keys(&self) -> Vec<&[u8]> {
        self.keys.get().slices()
    }

    fn stamp(&self, row: usize, settings: Option<u64>) -> Stamp {
        let at = |list: &Option<Vec<u64>>| list.as_ref()?.get(row).copied();
        Stamp {
            version: at(&self.versions),
            digest: at(&self.digests),
            settings,
        }
    }
}

fn stale(error: impl ToString) -> PyErr {
    StaleCacheError::new_err(error.to_string())
}

fn is_non_finite(field: &Field<'_>) -> bool {
    policy::is_non_finite(field.dtype(), field.data())
}

/// What is known of one cache since it was opened, under one digest of the module's settings.
#[pyclass(module = "firebox._native")]
pub struct Run {
    settings: u64,
    keep_non_finite: bool,
    seen: SeenKeys,
    sampler: Sampler,
}

#[pymethods]
impl Run {
    #[new]
    fn new(settings: u64, checked_hits: usize, keep_non_finite: bool) -> Self {
        Self {
            settings,
            keep_non_finite,
            seen: SeenKeys::default(),
            sampler: Sampler::new(checked_hits),
        }
    }

    /// Fails if a key has named another input in this run. Returns the rows whose keys are new.
    fn note_inputs(&mut self, batch: BatchKeys) -> PyResult<Vec<usize>> {
        let mut new = Vec::new();
        for (row, key) in batch.keys().into_iter().enumerate() {
            let stamp = batch.stamp(row, None);
            if let Some(digest) = stamp.digest
                && (self.seen.insert(key, stamp.version, digest)).map_err(stale)?
            {
                new.push(row);
            }
        }
        Ok(new)
    }

    fn forget_inputs(&mut self, batch: BatchKeys) {
        for (row, key) in batch.keys().into_iter().enumerate() {
            self.seen.remove(key, batch.stamp(row, None).version);
        }
    }

    /// Fails if a key is given with two versions.
    #[staticmethod]
    fn check_versions(batch: BatchKeys) -> PyResult<()> {
        let keys = batch.keys().into_iter().enumerate();
        let versioned = keys.map(|(row, key)| (key, batch.stamp(row, None).version));
        SeenKeys::check_versions(versioned).map_err(stale)
    }

    /// For each row: 0 for a hit, 1 if it is absent or not finite, 2 if damaged, 3 if stale.
    fn judge(&self, batch: BatchKeys, rows: &Rows) -> Vec<u8> {
        let state = |(row, lookup)| match batch.stamp(row, Some(self.settings)).judge(lookup) {
            Ok(record) if self.keep_non_finite || !record.fields().any(|f| is_non_finite(&f)) => 0,
            Ok(_) | Err(Miss::Absent | Miss::NonFinite) => 1,
            Err(Miss::Damaged) => 2,
            Err(Miss::Stale) => 3,
        };
        rows.lookups().enumerate().map(state).collect()
    }

    #[staticmethod]
    fn is_non_finite(record: Vec<Tensor>) -> bool {
        fields(&record).iter().any(is_non_finite)
    }

    /// The names and bytes of the fields that say what a new record was made from.
    fn stamp(&self, version: Option<u64>, digest: Option<u64>) -> Vec<(String, Vec<u8>)> {
        let stamp = Stamp {
            version,
            digest,
            settings: Some(self.settings),
        };
        let owned = |field: Field<'_>| (field.name().to_owned(), field.data().to_vec());
        stamp_fields(&stamp.to_bytes()).map(owned).collect()
    }

    fn stored(&mut self, keys: &Keys) {
        (keys.slices().into_iter()).for_each(|key| self.sampler.stored(key));
    }

    /// Starts the check again for a whole data set, and returns how many of its hits are due.
    fn restart_check(&mut self) -> usize {
        self.sampler.restart()
    }

    /// The hits that are due to be checked, given what `judge` has said.
    fn pick(&self, keys: &Keys, states: &[u8]) -> Vec<usize> {
        let rows = keys.slices().into_iter().enumerate();
        (self.sampler).pick(rows.filter(|&(row, _)| states.get(row) == Some(&0)))
    }

    /// Fails unless the record that `rows` has at `row` is `fresh`, but for rounding.
    fn check(
        &mut self,
        rows: &Rows,
        row: usize,
        fresh: Vec<Tensor>,
        tolerance: f64,
        cache: &str,
    ) -> PyResult<()> {
        let Some(Lookup::Found(record)) = rows.lookups().nth(row) else {
            return Err(PyIndexError::new_err(row));
        };
        let mut stored = Vec::from_iter(record.fields().filter(|f| !is_stamp_field(f.name())));
        let mut fresh = fields(&fresh);
        let [was, is] = [&mut stored, &mut fresh].map(|fields| {
            fields.sort_by_key(Field::name);
            Vec::from_iter(fields.iter().map(Field::name))
        });
        let difference = if was == is {
            let mut pairs = stored.iter().zip(&fresh);
            pairs.find_map(|(stored, fresh)| policy::difference(stored, fresh, tolerance))
        } else {
            Some(format!("it had the fields {was:?} and has {is:?}"))
        };
        let Some(difference) = difference else {
            self.sampler.passed(record.key());
            return Ok(());
        };
        self.sampler.failed();
        let key = display_key(record.key());
        Err(stale(format!(
            "the module no longer gives what {cache} holds for key `{key}`: {difference}. \
             {MISMATCH_ADVICE}"
        )))
    }
}

/// `count` of the numbers below `total`, drawn whatever the user's seed.
#[pyfunction]
pub fn shuffled(total: usize, count: usize) -> Vec<usize> {
    policy::shuffled(total).take(count).collect()
}

#[pyfunction]
pub fn default_tolerance(is_reduced: bool) -> f64 {
    policy::default_tolerance(is_reduced)
}
