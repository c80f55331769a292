//! Gives a model's linear layers their adapters.

use std::collections::HashMap;

use burn::{
    backend::{DispatchTensor, TensorMetadata},
    module::{LoraAdapter, Module, Param, Reparameterizer},
    tensor::{DType, Device, Distribution, Tensor},
};
use firebox_adam::params::{Parameter, Parameters};
use firebox_train::lora::adapted_path;

use crate::error::{Error, Result};

/// Which linear layers get a LoRA adapter, and of what size.
#[derive(Clone, Debug)]
#[must_use]
pub struct Adapters {
    rank: usize,
    alpha: f64,
    targets: Vec<String>,
}

impl Adapters {
    /// An adapter's product counts `alpha ÷ rank` times. As in PEFT, a target is a layer's whole path,
    /// or its end after a dot: `q_proj` matches `layers.0.self_attn.q_proj`.
    pub fn new(rank: usize, alpha: f64, targets: impl IntoIterator<Item: Into<String>>) -> Self {
        Self {
            rank,
            alpha,
            targets: targets.into_iter().map(Into::into).collect(),
        }
    }

    /// Freezes all of `model`'s weights, and adds the adapters. They start as PEFT's do, so the model
    /// computes what it did before.
    ///
    /// # Errors
    ///
    /// A target matches no linear layer, the model has adapters already, or a setting is out of range.
    pub fn add_to<M: Module>(&self, model: M) -> Result<M> {
        let (rank, alpha) = (self.rank, self.alpha);
        if rank == 0 {
            return Err(Error::setting("rank", "expected at least 1, found 0"));
        }
        if !(alpha.is_finite() && alpha > 0.0) {
            return Err(Error::setting(
                "alpha",
                format!("expected a positive number, found {alpha}"),
            ));
        }
        if self.targets.is_empty() {
            return Err(Error::setting("targets", "expected at least one"));
        }
        let table = without_adapters(&model)?;
        let layers: Vec<_> = (table
            .iter()
            .filter_map(|row| Some((linear_layer(row)?, row))))
        .collect();
        let is_unmatched =
            |target: &&String| !layers.iter().any(|(layer, _)| matches(layer, target));
        if let Some(target) = self.targets.iter().find(is_unmatched) {
            return Err(Error::NoMatch {
                target: target.clone(),
                layers: layers.iter().map(|&(layer, _)| layer.to_owned()).collect(),
            });
        }
        let chosen =
            (layers.iter()).filter(|(layer, _)| self.targets.iter().any(|it| matches(layer, it)));
        let adapters = chosen.map(|(_, row)| {
            let [inputs, outputs] = row.value().shape().dims();
            let device = Device::new(row.value().device());
            let (bound, options) = (
                (inputs.max(1) as f64).sqrt().recip(),
                (&device, factor_type(row)),
            );
            let down = Tensor::<2>::random(
                [inputs, rank],
                Distribution::Uniform(-bound, bound),
                options,
            );
            let factors =
                [down, Tensor::zeros([rank, outputs], options)].map(Tensor::into_dispatch);
            (
                row.path().to_owned(),
                adapter(row, factors, alpha / rank as f64),
            )
        });
        Ok(attach(model, adapters.collect()))
    }
}

fn matches(layer: &str, target: &str) -> bool {
    (layer.strip_suffix(target)).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}

/// The path of the `Linear` whose weight `row` is.
pub(crate) fn linear_layer(row: &Parameter) -> Option<&str> {
    let layer = row.path().strip_suffix("weight")?.trim_end_matches('.');
    (row.layer() == "Struct:Linear").then_some(layer)
}

/// A quantized weight computes in f32.
pub(crate) fn factor_type(weight: &Parameter) -> DType {
    Some(weight.value().dtype())
        .filter(DType::is_float)
        .unwrap_or(DType::F32)
}

/// The table of a model that can take adapters.
pub(crate) fn without_adapters(model: &impl Module) -> Result<Parameters> {
    let table = Parameters::of(model);
    if let Some(path) = table.iter().find_map(adapted_path) {
        let reason = "it has an adapter already; `materialize` the model to add that in first";
        return Err(Error::tensor(path, reason));
    }
    Ok(table)
}

/// The factors are inputs by rank, and rank by outputs.
pub(crate) fn adapter(weight: &Parameter, factors: [DispatchTensor; 2], scale: f64) -> LoraAdapter {
    let [a, b] = factors.map(|factor| {
        let leaf = firebox_adam::params::leaf_like(weight.value(), factor);
        Param::from_tensor(Tensor::from_dispatch(leaf))
    });
    LoraAdapter { a, b, scale }
}

/// Freezes `model`, and gives the weight at each path its adapter.
pub(crate) fn attach<M: Module>(model: M, adapters: HashMap<String, LoraAdapter>) -> M {
    struct ByPath(HashMap<String, LoraAdapter>);

    impl Reparameterizer for ByPath {
        type Reparam = LoraAdapter;

        fn reparameterize<const D: usize>(
            &mut self,
            path: &str,
            param: Param<Tensor<D>>,
        ) -> (Param<Tensor<D>>, Option<LoraAdapter>) {
            (param.set_require_grad(false), self.0.remove(path))
        }
    }

    model.apply_reparameterization(ByPath(adapters))
}
