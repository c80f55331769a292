#![doc = include_str!("../README.md")]

mod builder;
#[cfg(feature = "burn")]
mod burn_support;
mod documents;
mod engine;
mod epoch;
mod error;
mod feed;
mod heap;
mod items;
mod loader;
mod order;
mod pacing;
mod pipeline;
mod plan;
mod planning;
mod pool;
mod prefetch;
mod random;
mod schedule;
mod shard;
mod source;
mod state;
mod stats;
mod trials;

pub use builder::{Builder, Collated, TwoStage, Uncollated};
#[cfg(feature = "burn")]
pub use burn_support::DataLoaderBuilder;
#[cfg(feature = "train")]
pub use burn_support::supervised_training;
pub use documents::{Documents, PackedRow};
pub use epoch::Epoch;
pub use error::{BoxError, Error, Stage};
pub use loader::Loader;
pub use order::{PaddedLengths, Segment};
pub use prefetch::Prefetch;
/// The version of `rand` whose traits [`ItemRng`] implements.
pub use rand;
pub use random::ItemRng;
pub use shard::{Shard, Sharding};
pub use source::{Source, from_fn};
pub use state::State;
pub use stats::{Bottleneck, StageTime, Stats};
