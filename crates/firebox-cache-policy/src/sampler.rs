//! Which hits are computed again, to catch what no digest sees: a changed forward function.
//!
//! A record of this run shows randomness, and one of an earlier run shows changed code too. So the
//! check is not over until it has seen earlier records, if any are ever hit.

use std::hash::{BuildHasher, RandomState};

use xxhash_rust::xxh3::xxh3_64;

/// How many hits are computed again, unless the user says otherwise.
pub const DEFAULT_CHECKED_HITS: usize = 16;

/// What to tell a user whose hit came out different.
pub const MISMATCH_ADVICE: &str = "The weights are the same, so the forward function or a setting \
    of the module has changed, or the output is random or depends on the rest of its batch. Under \
    `trust_keys` or versions, the input behind this key may have changed too. Use a new tag, or \
    remove the cache's folder; if this is only rounding, raise `tolerance`: 16-bit and TF32 \
    arithmetic need about 0.02";

const FILTER_WORDS: usize = 1 << 17;

/// The numbers below `count`, in an order that differs from call to call, whatever the user's seed.
pub fn shuffled(count: usize) -> impl Iterator<Item = usize> {
    let (chance, mut numbers) = (RandomState::new(), Vec::from_iter(0..count));
    (1..=count)
        .rev()
        .map(move |left| numbers.swap_remove(chance.hash_one(left) as usize % left))
}

/// The checks of one run that have not been passed yet.
#[derive(Debug)]
pub struct Sampler {
    hits: usize,
    /// Hits on any record.
    any_due: usize,
    /// Hits on records of earlier runs.
    earlier_due: usize,
    has_failed: bool,
    /// One bit for each key that this run stored. A collision only passes over a candidate.
    own: Vec<u64>,
}

impl Sampler {
    /// Will check so many hits; 0 switches the check off.
    pub fn new(hits: usize) -> Self {
        Self {
            hits,
            any_due: hits,
            earlier_due: hits,
            has_failed: false,
            own: Vec::new(),
        }
    }

    /// Starts again for a whole data set, and returns how many of its hits to check first.
    pub fn restart(&mut self) -> usize {
        (self.any_due, self.earlier_due) = (self.hits, self.hits);
        self.due().0
    }

    /// After a failure every hit is due, so that asking again is no way past the error.
    fn due(&self) -> (usize, usize) {
        match self.has_failed {
            true => (usize::MAX, usize::MAX),
            false => (self.any_due, self.earlier_due),
        }
    }

    /// Whether the next hit will be checked, whichever run stored it.
    pub fn wants_any(&self) -> bool {
        self.due().0 > 0
    }

    /// The rows among `hits` that are due, drawn by chance and in ascending order.
    ///
    /// Only [`passed`](Self::passed) makes fewer due, so a check that was not made is made later.
    pub fn pick<'a>(&self, hits: impl Iterator<Item = (usize, &'a [u8])>) -> Vec<usize> {
        let (any, earlier) = self.due();
        if earlier == 0 {
            return Vec::new();
        }
        let (mut of_this_run, mut of_earlier) = (Vec::new(), Vec::new());
        for (row, key) in hits {
            match self.is_own(key) {
                true if any == 0 => {}
                true => of_this_run.push(row),
                false => of_earlier.push(row),
            }
        }
        let draw =
            |rows: Vec<usize>, count| shuffled(rows.len()).take(count).map(move |at| rows[at]);
        let mut picked = Vec::from_iter(draw(of_earlier, earlier));
        picked.extend(draw(of_this_run, any.saturating_sub(picked.len())));
        picked.sort_unstable();
        picked
    }

    /// Notes that the record of `key` was computed again, and came out the same.
    pub fn passed(&mut self, key: &[u8]) {
        self.any_due = self.any_due.saturating_sub(1);
        if !self.is_own(key) {
            self.earlier_due = self.earlier_due.saturating_sub(1);
        }
    }

    /// Notes that a record came out different.
    pub fn failed(&mut self) {
        self.has_failed = true;
    }

    /// Notes that this run has stored a record under `key`.
    pub fn stored(&mut self, key: &[u8]) {
        if self.hits > 0 {
            let (word, bit) = slot(key);
            self.own.resize(FILTER_WORDS, 0);
            self.own[word] |= bit;
        }
    }

    fn is_own(&self, key: &[u8]) -> bool {
        let (word, bit) = slot(key);
        self.own.get(word).is_some_and(|word| word & bit != 0)
    }
}

fn slot(key: &[u8]) -> (usize, u64) {
    let hash = xxh3_64(key);
    ((hash >> 6) as usize % FILTER_WORDS, 1 << (hash & 63))
}
