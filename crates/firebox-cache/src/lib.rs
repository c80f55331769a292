#![doc = include_str!("../README.md")]

mod cache;
mod cached;
mod data;
mod error;
mod fetch;
mod identity;
mod key;
mod records;
mod row_buffer;
mod tensors;

pub use cache::Cache;
pub use cached::{Cached, CachedBuilder, Counters, Precompute};
pub use data::{
    Batch, Collate, FeatureRow, Features, Joined, Labeled, Resident, ResidentRow, RowBatcher,
    Sample, ToResident,
};
pub use error::{Error, LoadError, Result};
pub use firebox_cache_policy::{Digests, KeyConflict, Storage};
pub use firebox_store as store;
pub use key::{Key, Versioned};
pub use tensors::{Input, Layout, LeftPadded, Output, Padded, Reader, Writer};

/// What the exported macros name, so that they do not depend on the caller's imports.
#[doc(hidden)]
pub mod __private {
    pub use burn::tensor::Device;
}
