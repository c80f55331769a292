//! Python's keys, spelled as the Rust cache spells them.

use std::borrow::Cow;

use firebox_store::{display_key, spell_key};
use pyo3::exceptions::{PyIndexError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyByteArray, PyBytes, PyInt, PyList, PyString};
use pyo3::{IntoPyObjectExt, intern};

use crate::buffer::Buffer;
use crate::errors::raise;

/// Keys packed end to end. Millions of Python objects would be copied by each forked worker, as it
/// counts references to them.
#[pyclass(frozen, module = "firebox._native")]
#[derive(Default)]
pub struct Keys {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Keys {
    fn with_capacity(keys: usize) -> Self {
        const USUAL_LEN: usize = 16;
        Self {
            bytes: Vec::with_capacity(keys * USUAL_LEN),
            ends: Vec::with_capacity(keys),
        }
    }

    fn push(&mut self, name: &[u8]) {
        self.push_spelled(&spell_key(name));
    }

    fn push_spelled(&mut self, key: &[u8]) {
        self.bytes.extend_from_slice(key);
        self.ends.push(self.bytes.len());
    }

    fn push_integer(&mut self, number: i64) {
        self.push_spelled(itoa::Buffer::new().format(number).as_bytes());
    }

    fn push_object(&mut self, key: &Bound<'_, PyAny>) -> PyResult<()> {
        let py = key.py();
        if let Ok(text) = key.cast::<PyString>() {
            self.push(text.to_str()?.as_bytes());
        } else if key.is_instance_of::<PyBytes>() || key.is_instance_of::<PyByteArray>() {
            self.push(&key.extract::<Cow<[u8]>>()?);
        } else if is_boolean(key)? {
            return Err(not_a_key(key)?);
        } else if let Ok(number) = key.extract() {
            self.push_integer(number);
        } else if let Ok(large) = key.call_method0(intern!(py, "__index__")) {
            self.push(large.str()?.to_str()?.as_bytes());
        } else if key.hasattr(intern!(py, "__fspath__"))? {
            self.push_object(&py.import("os")?.call_method1("fsencode", (key,))?)?;
        } else if key.is_instance(&py.import("uuid")?.getattr("UUID")?)? {
            self.push(key.str()?.to_str()?.as_bytes());
        } else {
            return Err(not_a_key(key)?);
        }
        Ok(())
    }

    pub fn get(&self, position: usize) -> &[u8] {
        let start = position.checked_sub(1).map_or(0, |last| self.ends[last]);
        &self.bytes[start..self.ends[position]]
    }

    /// The key at an index that may count from the end.
    fn at(&self, index: i64) -> PyResult<&[u8]> {
        let len = self.ends.len() as i64;
        match index {
            _ if (0..len).contains(&index) => Ok(self.get(index as usize)),
            _ if (-len..0).contains(&index) => Ok(self.get((index + len) as usize)),
            _ => Err(PyIndexError::new_err(format!(
                "index {index} is out of range for {len} keys"
            ))),
        }
    }

    pub fn slices(&self) -> Vec<&[u8]> {
        (0..self.ends.len()).map(|row| self.get(row)).collect()
    }
}

/// Whether it is Python's, NumPy's or PyTorch's boolean, which may all pass for 0 and 1.
fn is_boolean(value: &Bound<'_, PyAny>) -> PyResult<bool> {
    if value.is_instance_of::<PyInt>() {
        return Ok(value.is_instance_of::<PyBool>());
    }
    let py = value.py();
    let Some(dtype) = value.getattr_opt(intern!(py, "dtype"))? else {
        return Ok(false);
    };
    // Printing a dtype of NumPy's takes microseconds, and PyTorch's have no kind.
    match dtype.getattr_opt(intern!(py, "kind"))? {
        Some(kind) => kind.eq(intern!(py, "b")),
        None => Ok(dtype.str()? == "torch.bool"),
    }
}

/// A position among keys.
struct Index(i64);

impl FromPyObject<'_, '_> for Index {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        if is_boolean(&object)? {
            let advice = "a mask is no index; pass np.flatnonzero(mask)";
            return Err(PyTypeError::new_err(advice));
        }
        object.extract().map(Self)
    }
}

fn not_a_key(key: &Bound<'_, PyAny>) -> PyResult<PyErr> {
    let kind = key.get_type().name()?;
    Ok(PyTypeError::new_err(format!(
        "a key is a str, bytes, an int, a UUID or a path, not {kind}"
    )))
}

/// A listed key: text where it is UTF-8, and otherwise bytes.
fn listed(py: Python<'_>, key: &[u8]) -> PyResult<Py<PyAny>> {
    match str::from_utf8(key) {
        Ok(text) => text.into_py_any(py),
        Err(_) => key.into_py_any(py),
    }
}

#[pymethods]
impl Keys {
    #[new]
    fn new(keys: &Bound<'_, PyAny>) -> PyResult<Self> {
        let mut list = Self::with_capacity(keys.cast::<PyList>().map_or(0, |keys| keys.len()));
        for (position, key) in keys.try_iter()?.enumerate() {
            list.push_object(&key?)?;
            if position % 65_536 == 65_535 {
                keys.py().check_signals()?;
            }
        }
        Ok(list)
    }

    /// The keys of an array of `int64`.
    #[staticmethod]
    fn of_integers(array: Buffer) -> Self {
        let numbers = array.integers();
        let mut list = Self::with_capacity(numbers.len());
        numbers.for_each(|number| list.push_integer(number));
        list
    }

    /// The keys at a list of indices.
    fn take(&self, indices: Vec<Index>) -> PyResult<Self> {
        // Two loops let the processor overlap the first one's cache misses.
        let keys = indices.into_iter().map(|Index(index)| self.at(index));
        let keys = keys.collect::<PyResult<Vec<_>>>()?;
        let mut list = Self::with_capacity(keys.len());
        keys.into_iter().for_each(|key| list.push_spelled(key));
        Ok(list)
    }

    /// A key as messages show it.
    fn display(&self, index: i64) -> PyResult<String> {
        Ok(display_key(self.at(index)?).to_string())
    }

    fn __len__(&self) -> usize {
        self.ends.len()
    }

    fn __getitem__(&self, py: Python<'_>, index: i64) -> PyResult<Py<PyAny>> {
        listed(py, self.at(index)?)
    }

    fn __getnewargs__(&self) -> (Vec<&[u8]>,) {
        (self.slices(),)
    }
}

/// The keys of a store, as of the moment when the listing began.
#[pyclass(module = "firebox._native")]
pub struct Listing(pub firebox_store::Keys);

#[pymethods]
impl Listing {
    fn __iter__(slf: PyRef<'_, Self>) -> PyRef<'_, Self> {
        slf
    }

    fn __next__(&mut self, py: Python<'_>) -> PyResult<Option<Py<PyAny>>> {
        // `list(store)` runs no bytecode, so the interpreter itself would not look.
        py.check_signals()?;
        let key = self.0.next().transpose().map_err(raise)?;
        key.map(|key| listed(py, &key)).transpose()
    }
}
