use super::permutation::Permutation;
use crate::error::{Error, at_least_one};
use crate::random::derive;

/// Shuffles runs of neighbouring items, then the items within each window of a few such blocks.
#[derive(Clone, Copy)]
pub(crate) struct Blocks {
    pub block_len: usize,
    pub window_blocks: usize,
}

impl Blocks {
    pub fn new(block_len: usize, window_blocks: usize) -> Result<Self, Error> {
        at_least_one("shuffle_blocks: block_len", block_len)?;
        at_least_one("shuffle_blocks: window_blocks", window_blocks)?;
        Ok(Self {
            block_len,
            window_blocks,
        })
    }

    /// The blocks fill equal slots. The data set's last block may be short: it takes a random slot
    /// too, and the gap that it leaves makes one window shorter, so no window straddles a block.
    pub fn index(self, key: u64, len: usize, position: usize) -> usize {
        // Wide, because the slots together may be longer than `usize::MAX`.
        let (len, position) = (len as u128, position as u128);
        let block_len = (self.block_len as u128).min(len);
        let slots = len.div_ceil(block_len);
        let window_len = (self.window_blocks as u128).min(slots) * block_len;
        let gap = slots * block_len - len;
        let last_block_slot = u128::from(derive(key, 0)) % slots;
        let gap_start = (last_block_slot + 1) * block_len - gap;
        let to_slots = |at: u128| if at < gap_start { at } else { at + gap };
        let from_slots = |at: u128| {
            if at < gap_start {
                at
            } else {
                (at - gap).min(len)
            }
        };

        let window = to_slots(position) / window_len;
        let start = from_slots(window * window_len);
        let end = from_slots((window + 1) * window_len);
        let window_key = derive(derive(key, 1), window as u64);
        let within =
            Permutation::new(window_key, (end - start) as usize).at((position - start) as usize);

        let at = to_slots(start + within as u128);
        let slot = at / block_len;
        let block = if slot == last_block_slot {
            slots - 1
        } else {
            let among_others = slot - u128::from(slot > last_block_slot);
            Permutation::new(derive(key, 2), slots as usize - 1).at(among_others as usize) as u128
        };
        (block * block_len + at % block_len) as usize
    }
}
