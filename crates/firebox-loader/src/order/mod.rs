//! Which item stands at each position of an epoch. Nothing here knows of ranks.

mod blocks;
mod buckets;
mod packing;
mod padded;
mod permutation;
mod weighted;

pub(crate) use blocks::Blocks;
pub(crate) use buckets::Buckets;
pub use packing::Segment;
pub(crate) use packing::{Packing, Shuffled};
pub use padded::PaddedLengths;
use permutation::Permutation;
pub(crate) use weighted::Weighted;

pub(crate) enum Order {
    Sequential,
    Shuffled,
    Blocks(Blocks),
    Weighted(Weighted),
}

impl Order {
    /// How many positions an epoch over `len` items has.
    pub fn positions(&self, len: usize) -> usize {
        match self {
            Self::Weighted(weighted) => weighted.draws,
            _ => len,
        }
    }

    /// The index of the item at each position.
    pub fn indices(
        &self,
        epoch_key: u64,
        len: usize,
        positions: impl Iterator<Item = usize>,
    ) -> Vec<usize> {
        match self {
            Self::Sequential => positions.collect(),
            Self::Shuffled => {
                let mut indices = Vec::from_iter(positions);
                Permutation::new(epoch_key, len).apply(&mut indices);
                indices
            }
            Self::Blocks(blocks) => positions
                .map(|at| blocks.index(epoch_key, len, at))
                .collect(),
            Self::Weighted(weighted) => positions.map(|at| weighted.index(epoch_key, at)).collect(),
        }
    }

    /// Names the order in a saved state, so these strings are part of its format.
    pub fn name(&self) -> String {
        match self {
            Self::Sequential => "sequential".into(),
            Self::Shuffled => "shuffle".into(),
            Self::Blocks(blocks) => {
                format!("blocks({}, {})", blocks.block_len, blocks.window_blocks)
            }
            Self::Weighted(weighted) => format!(
                "weighted({}, {:016x})",
                weighted.draws, weighted.fingerprint
            ),
        }
    }
}
