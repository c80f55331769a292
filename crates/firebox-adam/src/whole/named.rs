use std::{collections::BTreeMap, mem::take};

use burn::{
    backend::{DispatchTensor, TensorMetadata},
    module::ParamId,
    tensor::Tensor,
};
use xxhash_rust::xxh3::xxh3_64;

use super::slot::Slot;
use crate::{
    error::Error,
    state_dict::{Listed, Signature},
};

/// Float tensors of any ranks, by name: the parameters or the gradients of
/// [`AdamW::step_named`](crate::AdamW::step_named).
#[derive(Clone, Debug, Default)]
pub struct NamedTensors(BTreeMap<String, DispatchTensor>);

impl NamedTensors {
    /// An empty set.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a tensor, or replaces the one of that name.
    pub fn insert<const D: usize>(&mut self, name: impl Into<String>, tensor: Tensor<D>) {
        self.0.insert(name.into(), tensor.into_dispatch());
    }

    /// [`insert`](Self::insert), for chaining.
    #[must_use]
    pub fn with<const D: usize>(mut self, name: impl Into<String>, tensor: Tensor<D>) -> Self {
        self.insert(name, tensor);
        self
    }

    /// The tensor of that name, if there is one and its rank is `D`.
    pub fn get<const D: usize>(&self, name: &str) -> Option<Tensor<D>> {
        self.0
            .get(name)
            .filter(|tensor| tensor.rank() == D)
            .cloned()
            .map(Tensor::from_dispatch)
    }

    /// The names, sorted.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub(super) fn take(&mut self, mut grads: Self) -> Result<Vec<Slot>, Error> {
        if let Some(stray) = grads.names().find(|&name| !self.0.contains_key(name)) {
            let reason = "there is a gradient of that name, but no parameter".to_owned();
            return Err(Error::Parameter {
                parameter: stray.to_owned(),
                reason,
            });
        }
        let slots = take(&mut self.0).into_iter().map(|(name, value)| {
            let (id, grad) = (id_of(&name), grads.0.remove(&name));
            Slot::new(name, id, value, grad)
        });
        Ok(slots.collect())
    }

    pub(super) fn fill(&mut self, slots: Vec<Slot>) {
        self.0 = slots
            .into_iter()
            .map(|mut slot| (take(&mut slot.path), slot.take_value()))
            .collect();
    }

    pub(super) fn listed(&self) -> Vec<Listed> {
        let listed = |(name, tensor): (&String, _)| Listed {
            path: name.clone(),
            id: id_of(name),
            signature: Signature::of(tensor),
            value: DispatchTensor::clone(tensor),
        };
        self.0.iter().map(listed).collect()
    }
}

fn id_of(name: &str) -> ParamId {
    ParamId::from(xxh3_64(name.as_bytes()))
}
