//! The hashes of the cache's format: of a module's weights, and of its inputs.

use std::ops::Range;
use std::path::PathBuf;

use firebox_cache_policy::{self as policy, Storage, Tag};
use pyo3::exceptions::{PyIndexError, PyValueError};
use pyo3::prelude::*;

use crate::buffer::Buffer;
use crate::tensor::Tensor;

/// Names the cache of a tag, a storage type and the weights that are added.
#[pyclass(module = "firebox._native")]
pub struct Fingerprint {
    hash: policy::Fingerprint,
    storage: Storage,
}

#[pymethods]
impl Fingerprint {
    #[new]
    fn new(tag: &str, storage: &str) -> PyResult<Self> {
        let invalid = |what, reason| PyValueError::new_err(format!("invalid {what}: {reason}"));
        let tag = Tag::new(tag).map_err(|reason| invalid("tag", reason.to_string()))?;
        let unknown = || invalid("storage", format!("{storage:?} is not exact, f16 or bf16"));
        Ok(Self {
            hash: policy::Fingerprint::new(tag),
            storage: Storage::named(storage).ok_or_else(unknown)?,
        })
    }

    fn add(&mut self, py: Python<'_>, path: &str, dtype: &str, shape: Vec<usize>, values: Buffer) {
        let values = values.bytes();
        py.detach(|| self.hash.add_weight(path, dtype, &shape, values));
    }

    /// The name of the cache's folder, or that of a second one for these other `settings`.
    fn name(&self, settings: Option<u64>) -> String {
        let mut hash = self.hash.clone();
        if let Some(settings) = settings {
            hash.add_settings(settings);
        }
        hash.name(self.storage).to_string()
    }
}

/// The digests of the rows of one batch of inputs.
#[pyclass(module = "firebox._native")]
pub struct Digests(policy::Digests);

impl Digests {
    fn check_row(&self, row: usize) -> PyResult<()> {
        let is_there = row < self.0.values().len();
        (is_there.then_some(())).ok_or_else(|| PyIndexError::new_err(row))
    }
}

#[pymethods]
impl Digests {
    #[new]
    fn new(rows: usize) -> Self {
        Self(policy::Digests::new(rows))
    }

    fn add_bytes(&mut self, row: usize, part: &[u8]) -> PyResult<()> {
        self.check_row(row).map(|()| self.0.add_bytes(row, part))
    }

    fn add_to_all(&mut self, part: &[u8]) {
        self.0.add_to_all(part);
    }

    fn add_path(&mut self, py: Python<'_>, row: usize, path: PathBuf) -> PyResult<()> {
        self.check_row(row)?;
        Ok(py.detach(|| self.0.add_path(row, &path))?)
    }

    /// `steps` has the start and the end of each row along dimension 1, if the batch is padded.
    fn add_rows(
        &mut self,
        py: Python<'_>,
        batch: Tensor,
        steps: Option<Vec<[usize; 2]>>,
    ) -> PyResult<()> {
        let (rows, shape, values) = (self.0.values().len(), &batch.shape, batch.buffer.bytes());
        let steps = steps.map(|steps| Vec::from_iter(steps.iter().map(|&[start, end]| start..end)));
        let is_within = |it: &Range<usize>| it.start <= it.end && Some(&it.end) <= shape.get(1);
        let fit = |steps: &Vec<_>| steps.len() == rows && steps.iter().all(is_within);
        if shape.first() != Some(&rows)
            || batch.dtype.tensor_size(shape) != Some(values.len())
            || !steps.as_ref().is_none_or(fit)
        {
            let message = format!("input `{}` is no batch of {rows} rows", batch.name);
            return Err(PyValueError::new_err(message));
        }
        let tasks = (self.0).row_tasks(batch.dtype, shape, values, steps.as_deref());
        py.detach(|| tasks.for_each(|task| task()));
        Ok(())
    }

    fn values(&self) -> Vec<u64> {
        self.0.values().to_vec()
    }
}

/// The version that the Rust cache's `Versioned::by_content` gives to the same bytes.
#[pyfunction]
pub fn content_version(content: &[u8]) -> u64 {
    policy::content_version(content)
}
