//! Which item stands at each position of an epoch. Nothing here knows of batches or ranks.

mod blocks;
mod permutation;
mod weighted;

pub(crate) use blocks::Blocks;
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

    pub fn index(&self, epoch_key: u64, len: usize, position: usize) -> usize {
        match self {
            Self::Sequential => position,
            Self::Shuffled => permutation::permute(epoch_key, len, position),
            Self::Blocks(blocks) => blocks.index(epoch_key, len, position),
            Self::Weighted(weighted) => weighted.index(epoch_key, position),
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
