use std::path::{Path, PathBuf};
use std::sync::Arc;

use burn::module::Module;
use firebox_store::{Store, StoreBuilder, WriteMode};

use super::recheck::Recheck;
use super::tier::Tier;
use super::{Backing, Cached, Frozen, Shared};
use crate::identity::{self, Identity};
use crate::{Cache, Error, Input, Layout, Output, Result, Storage};

/// The settings of a [`Cached`], from [`Cached::builder`].
#[derive(Clone, Debug)]
#[must_use]
pub struct CachedBuilder {
    folder: PathBuf,
    tag: String,
    storage: Storage,
    memory_tier: usize,
    checked_hits: usize,
    tolerance: f64,
    enabled: bool,
    store_options: StoreBuilder,
}

impl CachedBuilder {
    pub(super) fn new(folder: &Path, tag: &str) -> Self {
        Self {
            folder: folder.to_owned(),
            tag: tag.to_owned(),
            storage: Storage::Exact,
            memory_tier: 0,
            checked_hits: 1,
            tolerance: 1e-3,
            enabled: true,
            store_options: Store::builder().write_mode(WriteMode::Background),
        }
    }

    /// Keeps floats rounded, in a cache of its own. Hits and misses then give the same rounded
    /// values, in the device's default float type. Default: [`Storage::Exact`].
    pub fn storage(self, storage: Storage) -> Self {
        Self { storage, ..self }
    }

    /// Keeps up to this many bytes of outputs on each device. Default: 0.
    pub fn memory_tier(self, bytes: usize) -> Self {
        Self {
            memory_tier: bytes,
            ..self
        }
    }

    /// Computes the first hits again, and fails with [`Error::Mismatch`] if one differs.
    /// 0 switches the check off. Default: 1.
    ///
    /// If those hits were stored by this process, as many of an earlier process are checked too.
    pub fn checked_hits(self, hits: usize) -> Self {
        Self {
            checked_hits: hits,
            ..self
        }
    }

    /// How far a checked value may be off, as a share of the largest in its row. The rounding of
    /// 16-bit floats is allowed on top. Default: 0.001.
    pub fn tolerance(self, tolerance: f64) -> Self {
        Self { tolerance, ..self }
    }

    /// With `false`, the frozen module runs on every row and no file is touched. Default: `true`.
    pub fn enabled(self, enabled: bool) -> Self {
        Self { enabled, ..self }
    }

    /// Replaces the store's settings: disk cap, read-only, read mode and write mode.
    /// Default: the store's own defaults, with [`WriteMode::Background`].
    pub fn store_options(self, store_options: StoreBuilder) -> Self {
        Self {
            store_options,
            ..self
        }
    }

    /// Freezes `module`, and opens or makes its cache. See [`Cached::open`].
    pub fn open<M: Module + 'static, I: Input, O: Output>(
        self,
        module: M,
        forward: impl Fn(&M, I) -> O + Send + Sync + 'static,
    ) -> Result<Cached<I, O>> {
        if !(self.tolerance.is_finite() && self.tolerance >= 0.0) {
            let reason = format!("{} is not a finite number of at least 0", self.tolerance);
            return Err(Error::invalid("tolerance", reason));
        }
        identity::escape(&self.tag)?;
        let module = module.valid();
        let backing = self
            .enabled
            .then(|| self.backing(&module, Layout::of::<O>()))
            .transpose()?;
        let shared = Shared {
            module: Frozen::new(module, forward),
            backing,
            counters: Default::default(),
        };
        Ok(Cached {
            shared: Arc::new(shared),
        })
    }

    fn backing(&self, module: &impl Module, layout: Layout) -> Result<Backing> {
        let identity = Identity::new(&self.tag, module, self.storage)?;
        Ok(Backing {
            cache: Cache::open_with(self.folder.join(identity.to_string()), &self.store_options)?,
            layout,
            tier: Tier::new(self.memory_tier),
            recheck: Recheck::new(self.checked_hits, self.tolerance),
        })
    }
}
