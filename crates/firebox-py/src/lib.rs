//! The native half of the Python package `firebox`.
//!
//! It moves bytes between a store and Python's buffers. NumPy's and PyTorch's types are the business
//! of `python/firebox`, where `_native.pyi` states this module's interface.

mod buffer;
mod errors;
mod gather;
mod handle;
mod hashing;
mod keys;
mod maintenance;
mod reports;
mod rows;
mod run;
mod tensor;
mod waiting;
mod warnings;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    use firebox_cache_policy::{
        DEFAULT_CHECKED_HITS, DIGEST_FIELD, NON_FINITE_ADVICE, SETTINGS_FIELD,
    };
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        errors::DamageError,
        handle::Handle,
        hashing::{Digests, Fingerprint, content_version},
        keys::Keys,
        rows::Rows,
        run::{Run, StaleCacheError, default_tolerance, shuffled},
    };

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        crate::warnings::install();
        module.add("DEFAULT_CHECKED_HITS", DEFAULT_CHECKED_HITS)?;
        module.add("DIGEST_FIELD", DIGEST_FIELD)?;
        module.add("NON_FINITE_ADVICE", NON_FINITE_ADVICE)?;
        module.add("SETTINGS_FIELD", SETTINGS_FIELD)?;
        module.add("VERSION", env!("CARGO_PKG_VERSION"))
    }
}
