//! The store and the memory tier behind a cached module: which rows they can serve, and how rows get in.

use std::sync::Once;

use burn::tensor::{DType, Device};
use firebox_cache_policy::{
    Miss, NON_FINITE_ADVICE, Sampler, SeenKeys, default_tolerance, difference,
};
use parking_lot::Mutex;

use super::tier::Tier;
use crate::fetch::{Fetched, Fetcher};
use crate::key::{KeyList, KeyRef};
use crate::records;
use crate::tensors::{Column, Field};
use crate::{Cache, Error, Result, Storage};

/// Everything that a cache has only while it is switched on.
pub(super) struct Backing {
    pub cache: Cache,
    pub fields: Vec<Field>,
    pub fetcher: Fetcher,
    pub tier: Tier,
    pub seen: Mutex<SeenKeys>,
    pub sampler: Mutex<Sampler>,
    pub trust_keys: bool,
    /// What the user asked for.
    pub tolerance: Option<f64>,
    pub has_reduced_weights: bool,
    pub keep_non_finite: bool,
    pub non_finite_warning: Once,
}

impl Backing {
    /// Whether a hit on these keys needs its input loaded, to compare its digest.
    pub fn needs_inputs(&self, keys: &KeyList) -> bool {
        !self.trust_keys && !keys.all_have_versions()
    }

    /// Fails if one of these keys has named an input of another digest in this run.
    pub fn note_inputs(&self, keys: &[KeyRef<'_>]) -> Result<()> {
        let mut seen = self.seen.lock();
        for key in keys {
            if let Some(digest) = key.digest {
                seen.insert(key.bytes, key.version, digest)?;
            }
        }
        Ok(())
    }

    /// The bytes of a row that can be served, or why it has to be computed.
    pub fn judge(&self, fetched: &Fetched<'_>, row: usize) -> Result<Result<usize, Miss>> {
        if let Some(miss) = fetched.miss(row) {
            return Ok(Err(miss));
        }
        let mut bytes = 0;
        for view in fetched.views(row) {
            let view = view?;
            if !self.keep_non_finite && view.is_non_finite() {
                return Ok(Err(Miss::NonFinite));
            }
            bytes += view.bytes.len();
        }
        Ok(Ok(bytes))
    }

    pub fn warn_of_non_finite(&self, key: KeyRef<'_>) {
        let warn = || log::warn!("the output for {:?} {NON_FINITE_ADVICE}", key.text());
        self.non_finite_warning.call_once(warn);
    }

    pub fn round(&self, columns: Vec<Column>) -> Result<Vec<Column>> {
        let dtype = match self.cache.storage() {
            Storage::F16 => DType::F16,
            Storage::BF16 => DType::BF16,
            _ => return Ok(columns),
        };
        let round = |(field, column): (&Field, Column)| match column {
            // What a module leaves in the padding is not stored, so it must not overflow.
            Column::Padded(..) => column.select(field, 0..column.len())?.cast(dtype),
            _ => column.cast(dtype),
        };
        self.fields.iter().zip(columns).map(round).collect()
    }

    /// How far a value may be off that was computed on `device`, in reduced precision or not.
    pub fn tolerance(&self, device: &Device, is_reduced: bool) -> f64 {
        // CubeCL multiplies `f32` matrices in TF32 wherever CUDA offers that. Which backend a device
        // has shows only in its name, unless that backend's feature is switched on.
        let may_use_tf32 = || format!("{device:?}").contains("Cuda");
        let default =
            || default_tolerance(is_reduced || self.has_reduced_weights || may_use_tf32());
        self.tolerance.unwrap_or_else(default)
    }

    /// Fails unless the record of `key` is this row of `fresh`, but for rounding.
    pub fn check(&self, key: KeyRef<'_>, fresh: &[Column], row: usize, share: f64) -> Result<()> {
        let Ok(record) = records::look_up(self.cache.store(), &[key])?.remove(0) else {
            return Ok(());
        };
        for (field, column) in self.fields.iter().zip(fresh) {
            let stored = records::find(&record, field)?;
            let fresh = records::to_stored(field, column.row(row))?;
            if let Some(difference) = difference(&stored, &fresh, share) {
                self.sampler.lock().failed();
                return Err(Error::Mismatch {
                    key: key.text(),
                    difference,
                    path: self.cache.path().to_owned(),
                });
            }
        }
        self.sampler.lock().passed(key.bytes);
        Ok(())
    }

    pub fn put(&self, columns: &[Column], rows: &[(KeyRef<'_>, usize)]) -> Result<u64> {
        if rows.is_empty() {
            return Ok(0);
        }
        let keys = rows.iter().map(|&(key, _)| key);
        self.tier.forget(keys.clone());
        let bytes = records::put(self.cache.store(), &self.fields, columns, rows)?;
        let mut sampler = self.sampler.lock();
        keys.for_each(|key| sampler.stored(key.bytes));
        Ok(bytes)
    }
}
