//! The parameters that an optimizer has seen, by path.

use std::collections::HashMap;

use burn::module::ParamId;
use rayon::prelude::*;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::{
    error::Error,
    params::{Signature, name},
    rule::Rule,
    state::State,
};

#[derive(Clone)]
pub(crate) struct Entry {
    pub path: String,
    /// Its position among the entries with this path.
    pub nth: usize,
    /// The parameter that was last seen here, and its group's rule. Ids differ between processes,
    /// so a loaded entry has none until its next step, unless it shares its path.
    pub owner: Option<(ParamId, Rule)>,
    /// Meaningful once there is a state.
    pub signature: Signature,
    /// None before the first gradient. Such entries are saved too: then a parameter that a file
    /// lacks is known to be a mismatch.
    pub state: Option<State>,
    /// The betas that loaded moments fit, for a save before the next step.
    pub loaded_betas: Option<(f64, f64)>,
    /// The steps without a gradient since its last update, which its average has yet to follow.
    pub idle_steps: u64,
}

impl Entry {
    pub fn name(&self) -> String {
        name(&self.path, self.nth)
    }

    pub fn belongs_to(&self, id: ParamId) -> bool {
        self.owner.is_some_and(|(owner, _)| owner == id)
    }

    pub fn mismatch(&self, found: &Signature) -> Error {
        Error::Parameter {
            parameter: self.name(),
            reason: format!(
                "it has {found}, but its state was made for {}",
                self.signature
            ),
        }
    }

    /// A function of the seed and the name alone, so a resumed run draws the same noise.
    pub fn noise_seed(&self, seed: u64) -> u64 {
        xxh3_64_with_seed(self.path.as_bytes(), seed.wrapping_add(self.nth as u64))
    }
}

#[derive(Default)]
pub(crate) struct StateDict {
    entries: Vec<Entry>,
    by_path: HashMap<String, Vec<usize>>,
}

/// On all cores, because a training loop waits while state in host memory is copied to fresh pages.
impl Clone for StateDict {
    fn clone(&self) -> Self {
        Self {
            entries: self.entries.par_iter().cloned().collect(),
            by_path: self.by_path.clone(),
        }
    }
}

impl StateDict {
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    pub fn entries_mut(&mut self) -> &mut [Entry] {
        &mut self.entries
    }

    /// The indices of the entries with this path.
    pub fn at(&self, path: &str) -> &[usize] {
        self.by_path.get(path).map_or(&[], Vec::as_slice)
    }

    pub fn named(&self, name: &str) -> Option<&Entry> {
        match self.at(name).first() {
            Some(&index) => Some(&self.entries[index]),
            None => self.entries.iter().find(|entry| entry.name() == name),
        }
    }

    /// The entry that was last used for this very parameter. A model is walked in the same order
    /// at every step, so `guess` nearly always saves the hashing.
    pub fn owned(&self, path: &str, id: ParamId, guess: usize) -> Option<usize> {
        match self.entries.get(guess) {
            Some(entry) if entry.belongs_to(id) && entry.path == path => Some(guess),
            _ => (self.at(path).iter().copied()).find(|&index| self.entries[index].belongs_to(id)),
        }
    }

    /// Adds an entry without an owner, and returns its index.
    pub fn push(&mut self, path: &str, signature: Signature, state: Option<State>) -> usize {
        let (index, sharers) = (
            self.entries.len(),
            self.by_path.entry(path.to_owned()).or_default(),
        );
        self.entries.push(Entry {
            path: path.to_owned(),
            nth: sharers.len(),
            owner: None,
            signature,
            state,
            loaded_betas: None,
            idle_steps: 0,
        });
        sharers.push(index);
        index
    }
}
