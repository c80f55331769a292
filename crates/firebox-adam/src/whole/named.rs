use std::{collections::BTreeMap, mem::take};

use burn::{
    backend::{DispatchTensor, TensorMetadata},
    module::ParamId,
    tensor::Tensor,
};
use xxhash_rust::xxh3::xxh3_64;

use crate::{
    error::Error,
    params::{FILLED, Parameter, Parameters, without_autodiff},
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

    pub(super) fn take(&mut self, mut grads: Self) -> Result<Parameters, Error> {
        if let Some(stray) = grads.names().find(|&name| !self.0.contains_key(name)) {
            let reason = "there is a gradient of that name, but no parameter".to_owned();
            return Err(Error::Parameter {
                parameter: stray.to_owned(),
                reason,
            });
        }
        let rows = take(&mut self.0).into_iter().map(|(name, value)| {
            let mut row = row(name, value);
            row.grad = grads.0.remove(&row.path).map(without_autodiff);
            row
        });
        Ok(Parameters::from_rows(rows.collect()))
    }

    pub(super) fn fill(&mut self, table: Parameters) {
        let named = |row: Parameter| (row.path, row.value.expect(FILLED));
        self.0 = table.rows.into_iter().map(named).collect();
    }

    pub(super) fn table(&self) -> Parameters {
        let rows = self.0.clone().into_iter();
        Parameters::from_rows(rows.map(|(name, value)| row(name, value)).collect())
    }
}

fn row(name: String, value: DispatchTensor) -> Parameter {
    let id = ParamId::from(xxh3_64(name.as_bytes()));
    Parameter::new(name, id, value)
}
