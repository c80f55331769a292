#![doc = include_str!("../README.md")]

mod by_length;
#[doc(hidden)]
pub mod fields;
mod packed;

pub use burn;
pub use by_length::ByLength;
pub use firebox_adam as adam;
pub use firebox_cache as cache;
pub use firebox_fit as fit;
pub use firebox_loader as loader;
pub use firebox_lora as lora;
#[cfg(feature = "measure")]
pub use firebox_measure as measure;
#[cfg(feature = "mpi")]
pub use firebox_mpi as mpi;
pub use firebox_nn as nn;
pub use firebox_ranks as ranks;
#[cfg(feature = "measure")]
pub use firebox_report as report;
#[cfg(feature = "measure")]
pub use firebox_stats as stats;
pub use firebox_store as store;
pub use firebox_train as train;
pub use packed::{PackedBatch, PackedBatcher};

/// What most programs need, with Burn's own prelude, and `burn` for its derive macros to find.
pub mod prelude {
    pub use burn::data::dataloader::batcher::Batcher;
    pub use burn::data::dataset::{Dataset, InMemDataset};
    pub use burn::{self, prelude::*};
    pub use firebox_adam::{AdamW, Average, DynamicLossScale, FusedConfig, Group};
    pub use firebox_cache::{Cache, Cached, Padded, Resident, RowBatcher, ToResident};
    pub use firebox_fit::{Fit, Metric, Schedule, accuracy, perplexity};
    pub use firebox_loader::{Loader, PaddedLengths};
    pub use firebox_lora::{Adapters, Pretrained};
    pub use firebox_nn::prelude::*;
    pub use firebox_ranks::Ranks;
    pub use firebox_train::{Best, Checkpoints, Recipe, Snapshot, Step};

    pub use crate::{ByLength, PackedBatcher, impl_tensors};
}
