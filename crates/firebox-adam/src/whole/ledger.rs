//! The parameters that an optimizer has seen, by path.

use std::{collections::HashMap, fmt};

use burn::{
    backend::{DispatchTensor, TensorMetadata},
    module::ParamId,
    tensor::{DType, Shape},
};

use crate::{rule::Rule, state::State};

/// What a parameter and its state must agree on.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Signature {
    pub shape: Shape,
    pub dtype: DType,
}

impl Signature {
    pub fn of(tensor: &DispatchTensor) -> Self {
        Self {
            shape: tensor.shape(),
            dtype: tensor.dtype(),
        }
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "shape {:?} of {}",
            self.shape.as_slice(),
            self.dtype.name()
        )
    }
}

pub(crate) struct Entry {
    pub path: String,
    /// The parameter that was stepped here and its group's rule. Ids differ between processes, so
    /// a loaded entry has none until its next step.
    pub owner: Option<(ParamId, Rule)>,
    /// Meaningful once there is a state.
    pub signature: Signature,
    /// None before the first gradient. Such entries are saved too: then a parameter that a file
    /// lacks is known to be a mismatch.
    pub state: Option<State>,
}

#[derive(Default)]
pub(crate) struct Ledger {
    entries: Vec<Entry>,
    by_path: HashMap<String, usize>,
}

impl Ledger {
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    pub fn entry_mut(&mut self, index: usize) -> &mut Entry {
        &mut self.entries[index]
    }

    pub fn get(&self, path: &str) -> Option<&Entry> {
        self.by_path.get(path).map(|&index| &self.entries[index])
    }

    /// A model is walked in the same order at every step, so `guess` nearly always saves the hashing.
    pub fn find(&self, path: &str, guess: usize) -> Option<usize> {
        match self.entries.get(guess) {
            Some(entry) if entry.path == path => Some(guess),
            _ => self.by_path.get(path).copied(),
        }
    }

    /// Adds an entry under a path that is not there yet, and returns its index.
    pub fn push(&mut self, entry: Entry) -> usize {
        self.by_path.insert(entry.path.clone(), self.entries.len());
        self.entries.push(entry);
        self.entries.len() - 1
    }
}
