use std::cmp::Reverse;
use std::sync::Arc;

use parking_lot::Mutex;

use super::padded::PaddedLengths;
use super::permutation::Permutation;
use crate::error::{Error, at_least_one};
use crate::random::{self, derive};

/// An item is sorted as if it were up to a sixteenth longer, so that it meets other neighbours each
/// epoch even where no two lengths are equal. This is the 1 against which 16 random bits are that.
const STRETCH_UNIT: u128 = 16 << 16;

type Batches = Arc<[Vec<usize>]>;

/// Sorts items by length, cuts them into batches from the longest down, and shuffles the batches.
pub(crate) struct Buckets {
    lengths: Vec<usize>,
    sizes: PaddedLengths,
    max_items: usize,
    token_budget: Option<usize>,
    /// Of all lengths, because a state may be taken at every step.
    fingerprint: u64,
    /// The latest answer by key and length: every slice of an epoch, and every count, asks for it.
    latest: Mutex<Option<((u64, usize), Batches)>>,
}

impl Buckets {
    pub fn new(
        lengths: Vec<usize>,
        len: usize,
        sizes: PaddedLengths,
        batch_size: Option<usize>,
        token_budget: Option<usize>,
    ) -> Result<Self, Error> {
        if lengths.len() != len {
            let reason = format!(
                "expected {len} lengths, one for each item, found {}",
                lengths.len()
            );
            return Err(Error::invalid("shuffle_by_length", reason));
        }
        if let Some(budget) = token_budget {
            at_least_one("token_budget", budget)?;
            let mut padded = lengths
                .iter()
                .map(|&length| sizes.round(length))
                .enumerate();
            if let Some((index, tokens)) = padded.find(|&(_, tokens)| tokens > budget) {
                let reason =
                    format!("it is {budget}, and item {index} alone takes {tokens} tokens");
                return Err(Error::invalid("token_budget", reason));
            }
        }
        Ok(Self {
            fingerprint: fingerprint(&lengths, &sizes),
            lengths,
            sizes,
            max_items: batch_size.or(token_budget).unwrap_or(1),
            token_budget,
            latest: Mutex::default(),
        })
    }

    /// Names the order of the first `len` items in a saved state, so this is part of its format.
    pub fn name(&self, len: usize) -> String {
        let fingerprint = if len == self.lengths.len() {
            self.fingerprint
        } else {
            fingerprint(&self.lengths[..len], &self.sizes)
        };
        let budget = self
            .token_budget
            .map_or("any".into(), |budget| budget.to_string());
        format!(
            "lengths({} items, {budget} tokens, {fingerprint:016x})",
            self.max_items
        )
    }

    /// The batches of the first `len` items.
    pub fn batches(&self, key: u64, len: usize, drop_last: bool) -> Batches {
        let mut latest = self.latest.lock();
        if let Some((_, batches)) = latest.as_ref().filter(|(asked, _)| *asked == (key, len)) {
            return batches.clone();
        }
        let mut items = Permutation::new(derive(key, 0), len).all();
        if drop_last && self.token_budget.is_none() {
            // Before sorting, or it would always be the shortest that are left out.
            items.truncate(len - len % self.max_items);
        }
        let stretch_key = derive(key, 1);
        items.sort_by_cached_key(|&item| Reverse(self.sorted_as(item, stretch_key)));
        let runs = self.cut(&items);
        let order = Permutation::new(derive(key, 2), runs.len()).all();
        let batches: Batches = order.into_iter().map(|run| runs[run].to_vec()).collect();
        *latest = Some(((key, len), batches.clone()));
        batches
    }

    pub fn padded_length(&self, item: usize) -> usize {
        self.sizes.round(self.lengths[item])
    }

    /// Items that are padded to one size are equal, and so stay in their random order.
    fn sorted_as(&self, item: usize, stretch_key: u64) -> u128 {
        let length = self.lengths[item];
        match self.sizes.holding(length) {
            Some(size) => size as u128 * STRETCH_UNIT,
            None => {
                length as u128 * (STRETCH_UNIT + u128::from(derive(stretch_key, item as u64) >> 48))
            }
        }
    }

    fn cut<'a>(&self, mut items: &'a [usize]) -> Vec<&'a [usize]> {
        let budget = self.token_budget.unwrap_or(usize::MAX);
        let mut runs = Vec::new();
        while !items.is_empty() {
            let mut longest = 0;
            let fits = |&(&item, count): &(&usize, usize)| {
                longest = self.padded_length(item).max(longest);
                longest.saturating_mul(count) <= budget
            };
            // At least one, because `new` has checked that every item fits alone.
            let count = items
                .iter()
                .zip(1..=self.max_items)
                .take_while(fits)
                .count();
            let (run, rest) = items.split_at(count);
            runs.push(run);
            items = rest;
        }
        runs
    }
}

fn fingerprint(lengths: &[usize], sizes: &PaddedLengths) -> u64 {
    random::fingerprint(sizes.sizes().iter().chain(lengths))
}
