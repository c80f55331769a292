//! Computes a few hits again, to catch what a fingerprint of the weights cannot see.
//!
//! A record of this process shows randomness, and one of an earlier process shows changed code too.
//! So the check is not over until it has seen an earlier record, if one is ever hit.

use burn::tensor::{DType, Element, TensorData};
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64;

use crate::key::KeyRef;
use crate::tensors::{RowView, is_same_type};

const FILTER_WORDS: usize = 1 << 17;

pub(super) struct Recheck {
    tolerance: f64,
    state: Mutex<State>,
}

struct State {
    due: Due,
    /// One bit for each key that this process stored. A collision only passes over a candidate.
    written: Vec<u64>,
}

/// The checks that have not been passed yet.
#[derive(Clone, Copy)]
pub(super) struct Due {
    any: usize,
    earlier: usize,
}

impl Due {
    fn spend(&mut self, own: bool) -> bool {
        let wanted = if own { self.any > 0 } else { self.earlier > 0 };
        self.any = self.any.saturating_sub(1);
        self.earlier = self.earlier.saturating_sub(usize::from(!own));
        wanted
    }

    /// Whether the next hit will be checked, whoever stored it.
    pub fn is_any(&self) -> bool {
        self.any > 0
    }
}

impl State {
    fn is_own(&self, key: KeyRef<'_>) -> bool {
        let (word, bit) = slot(key);
        self.written.get(word).is_some_and(|word| word & bit != 0)
    }
}

fn slot(key: KeyRef<'_>) -> (usize, u64) {
    let hash = xxh3_64(key.bytes);
    ((hash >> 6) as usize % FILTER_WORDS, 1 << (hash & 63))
}

impl Recheck {
    pub fn new(hits: usize, tolerance: f64) -> Self {
        let state = State {
            due: Due {
                any: hits,
                earlier: hits,
            },
            written: Vec::new(),
        };
        Self {
            tolerance,
            state: Mutex::new(state),
        }
    }

    /// A copy for one call to `pick` from. Only `passed` changes the original, so a check that
    /// failed, or whose input could not be loaded, is made again.
    pub fn due(&self) -> Due {
        self.state.lock().due
    }

    /// Whether to check this hit.
    pub fn pick(&self, due: &mut Due, key: KeyRef<'_>) -> bool {
        due.earlier > 0 && due.spend(self.state.lock().is_own(key))
    }

    pub fn passed(&self, key: KeyRef<'_>) {
        let mut state = self.state.lock();
        let own = state.is_own(key);
        state.due.spend(own);
    }

    pub fn stored<'a>(&self, keys: impl Iterator<Item = KeyRef<'a>>) {
        let mut state = self.state.lock();
        if state.due.earlier > 0 {
            state.written.resize(FILTER_WORDS, 0);
            for (word, bit) in keys.map(slot) {
                state.written[word] |= bit;
            }
        }
    }

    /// Describes the first difference that rounding does not explain.
    pub fn difference(&self, stored: &RowView<'_>, fresh: &RowView<'_>) -> Option<String> {
        if !is_same_type(stored.dtype, fresh.dtype) || stored.shape != fresh.shape {
            return Some(format!("it was {stored} and is {fresh}"));
        }
        if stored.bytes == fresh.bytes {
            return None;
        }
        let rounding = match stored.dtype {
            DType::BF16 => 2f64.powi(-7),
            DType::F16 => 2f64.powi(-10),
            _ => 0.0,
        };
        let (was, is) = (stored.to_data(), fresh.to_data());
        if stored.dtype.is_float() {
            let finite = was.iter::<f64>().filter(|value| value.is_finite());
            let allowed = (self.tolerance + rounding) * finite.map(f64::abs).fold(0.0, f64::max);
            first_difference(&was, &is, |a: f64, b| {
                a == b || (a - b).abs() <= allowed || (a.is_nan() && b.is_nan())
            })
        } else if stored.dtype.is_int() {
            first_difference(&was, &is, |a: i64, b| a == b)
        } else {
            first_difference(&was, &is, |a: u64, b| a == b)
        }
    }
}

fn first_difference<E: Element>(
    was: &TensorData,
    is: &TensorData,
    agree: impl Fn(E, E) -> bool,
) -> Option<String> {
    let mut pairs = was.iter::<E>().zip(is.iter::<E>()).enumerate();
    let (index, (was, is)) = pairs.find(|&(_, (was, is))| !agree(was, is))?;
    Some(format!("value {index} was {was} and is {is}"))
}
