use std::path::{Path, PathBuf};
use std::sync::{Arc, Once};

use burn::module::Module;
use firebox_cache_policy::{DEFAULT_CHECKED_HITS, Sampler, Tag};
use firebox_store::{Store, StoreBuilder, WriteMode};

use super::tier::Tier;
use super::{Backing, Cached, Frozen, Shared};
use crate::fetch::Fetcher;
use crate::identity::{self, Weights};
use crate::{Cache, Error, Input, Output, Result, Storage};

/// The settings of a [`Cached`], from [`Cached::builder`].
#[derive(Clone, Debug)]
#[must_use]
pub struct CachedBuilder {
    folder: PathBuf,
    tag: String,
    storage: Storage,
    memory_tier: usize,
    trust_keys: bool,
    checked_hits: usize,
    tolerance: Option<f64>,
    keep_non_finite: bool,
    enabled: bool,
    store_options: StoreBuilder,
}

impl Cached<(), ()> {
    /// Starts a cache in `folder` with other than the default settings. See [`Cached::open`].
    pub fn builder(folder: impl AsRef<Path>, tag: &str) -> CachedBuilder {
        CachedBuilder::new(folder.as_ref(), tag)
    }
}

impl<I: Input, O: Output> Cached<I, O> {
    /// Freezes `module`, and opens or makes its cache in `folder`.
    ///
    /// The weights and the `tag` name the cache: change either, and it is another one. Let the tag
    /// say what the weights cannot, such as the preprocessing and the layer that `forward` stops at.
    /// `forward` must compute each row of its output from the same row of its input alone.
    pub fn open<M: Module + 'static>(
        folder: impl AsRef<Path>,
        tag: &str,
        module: M,
        forward: impl Fn(&M, I) -> O + Send + Sync + 'static,
    ) -> Result<Self> {
        Cached::builder(folder, tag).open(module, forward)
    }
}

impl CachedBuilder {
    fn new(folder: &Path, tag: &str) -> Self {
        Self {
            folder: folder.to_owned(),
            tag: tag.to_owned(),
            storage: Storage::Exact,
            memory_tier: 0,
            trust_keys: false,
            checked_hits: DEFAULT_CHECKED_HITS,
            tolerance: None,
            keep_non_finite: false,
            enabled: true,
            store_options: Store::builder(),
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

    /// States that a key always names the same input, so that a hit needs no input and loads none.
    /// Default: `false`, where a hit also needs the digest of the input that made its record.
    ///
    /// An edited input then gets its old output. [`Versioned`](crate::Versioned) keys spare the
    /// loading too, and are safe as long as their versions change with their inputs.
    pub fn trust_keys(self, trust_keys: bool) -> Self {
        Self { trust_keys, ..self }
    }

    /// Computes this many of the first hits again, and of the hits of each `precompute`, and fails
    /// with [`Error::Mismatch`] if one differs. 0 switches the check off. Default: 16.
    ///
    /// If this run had stored those, as many hits on an earlier run's records are checked too.
    pub fn checked_hits(self, hits: usize) -> Self {
        Self {
            checked_hits: hits,
            ..self
        }
    }

    /// How far a checked value may be off, as a share of the largest in its row. The rounding of
    /// 16-bit floats is allowed on top. Default: 0.02 for a module with weights or outputs of
    /// reduced precision and on CUDA, which multiplies in TF32; otherwise 0.001.
    pub fn tolerance(self, tolerance: f64) -> Self {
        Self {
            tolerance: Some(tolerance),
            ..self
        }
    }

    /// Stores and serves rows that hold a NaN or +∞. Default: `false`, where such a row does not
    /// outlive its cause: `forward` returns it without storing it, and `precompute` fails.
    pub fn keep_non_finite(self, keep_non_finite: bool) -> Self {
        Self {
            keep_non_finite,
            ..self
        }
    }

    /// With `false`, the frozen module runs on every row and no file is touched. Default: `true`.
    pub fn enabled(self, enabled: bool) -> Self {
        Self { enabled, ..self }
    }

    /// Replaces the store's settings: disk cap, read-only, read mode and write mode.
    /// Writes stay in the [background](WriteMode::Background) unless these name a write mode.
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
        if let Some(share) = self
            .tolerance
            .filter(|share| !(0.0..f64::INFINITY).contains(share))
        {
            let reason = format!("{share} is not a finite number of at least 0");
            return Err(Error::invalid("tolerance", reason));
        }
        let tag = identity::tag(&self.tag)?;
        let module = module.valid();
        let backing = self
            .enabled
            .then(|| self.backing::<O>(&module, tag))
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

    fn backing<O: Output>(&self, module: &impl Module, tag: Tag) -> Result<Backing> {
        let weights = Weights::of(module, tag)?;
        let name = weights.fingerprint.name(self.storage);
        let options = (self.store_options.clone()).write_mode_or(WriteMode::Background);
        let cache = Cache::open_with(self.folder.join(name.to_string()), &options)?;
        let fields = cache.fields::<O>();
        Ok(Backing {
            fetcher: Fetcher::new(cache.store().clone()),
            tier: Tier::new(self.memory_tier, fields.len()),
            seen: Default::default(),
            sampler: Sampler::new(self.checked_hits).into(),
            trust_keys: self.trust_keys,
            tolerance: self.tolerance,
            has_reduced_weights: weights.are_reduced,
            keep_non_finite: self.keep_non_finite,
            non_finite_warning: Once::new(),
            cache,
            fields,
        })
    }
}
