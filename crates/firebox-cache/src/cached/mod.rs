//! The read-through wrapper around a frozen module.

mod backing;
mod builder;
mod compute;
mod counters;
mod entries;
mod fill;
mod forward;
mod frozen;
mod overlap;
mod precompute;
mod shared_fill;
mod tier;

use std::fmt;
use std::sync::Arc;

use burn::empty;
use burn::module::{Content, Module, ModuleDisplay, ModuleDisplayDefault};
use parking_lot::Mutex;

use backing::Backing;
pub use builder::CachedBuilder;
pub use counters::Counters;
use frozen::Frozen;
pub use precompute::Precompute;

use crate::{Cache, Result};

/// A frozen module that takes `I` and gives `O`, and computes each key's output only once.
///
/// Clones share the module, the store, the memory tier and the counters. As a Burn `Module` it has
/// no parameters, so it can be a field of a model that is trained: optimizers and checkpoints do not
/// see it, and `train` does not thaw it.
pub struct Cached<I, O> {
    shared: Arc<Shared<I, O>>,
}

struct Shared<I, O> {
    module: Frozen<I, O>,
    /// `None` when the cache is switched off.
    backing: Option<Backing>,
    counters: Mutex<Counters>,
}

impl<I, O> Cached<I, O> {
    /// Returns when every output computed so far is durable, or with a background write's error.
    ///
    /// Dropping the last clone flushes too, but cannot report an error.
    pub fn flush(&self) -> Result<()> {
        self.cache()
            .map_or(Ok(()), |cache| Ok(cache.store().flush()?))
    }

    /// What this cache and its clones have done since it was opened.
    pub fn counters(&self) -> Counters {
        let tier_bytes = self
            .shared
            .backing
            .as_ref()
            .map_or(0, |backing| backing.tier.bytes());
        Counters {
            tier_bytes: tier_bytes as u64,
            ..*self.shared.counters.lock()
        }
    }

    /// The records, or `None` if the cache is switched off.
    pub fn cache(&self) -> Option<&Cache> {
        self.shared.backing.as_ref().map(|backing| &backing.cache)
    }

    /// Empties the memory tier on every device, to make room for another data set.
    pub fn clear_memory_tier(&self) {
        if let Some(backing) = &self.shared.backing {
            backing.tier.clear();
        }
    }

    fn count(&self, update: impl FnOnce(&mut Counters)) {
        update(&mut self.shared.counters.lock());
    }
}

impl<I, O> Clone for Cached<I, O> {
    fn clone(&self) -> Self {
        Self {
            shared: Arc::clone(&self.shared),
        }
    }
}

impl<I, O> fmt::Debug for Cached<I, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cached")
            .field("path", &self.cache().map(Cache::path))
            .finish()
    }
}

impl<I, O> Module for Cached<I, O> {
    empty!(module);
}

impl<I, O> ModuleDisplayDefault for Cached<I, O> {
    fn content(&self, content: Content) -> Option<Content> {
        content.add_formatted(&format!("{self:?}")).optional()
    }
}

impl<I, O> ModuleDisplay for Cached<I, O> {}
