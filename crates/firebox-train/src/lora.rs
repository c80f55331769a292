//! A model's LoRA adapters, as its table of parameters shows them.

use std::collections::HashSet;

use burn::{
    backend::TensorMetadata,
    module::Module,
    tensor::{DType, Device, Tensor},
};
use firebox_adam::params::{Parameter, Parameters};

/// The path of the weight that `row` adapts, if it is a factor of a LoRA adapter.
pub fn adapted_path(row: &Parameter) -> Option<&str> {
    let (adapter, _) = row.path().rsplit_once('.')?;
    let base = adapter.strip_suffix("lora")?.trim_end_matches('.');
    (row.layer() == "Struct:LoraAdapter").then_some(base)
}

/// Each adapter's alpha ÷ rank, by the path of its weight. `table` is [of](Parameters::of) `model`.
///
/// A walk sees only an adapter's factors, so this merges factors of one into a weight of zero.
pub fn lora_scales(model: &impl Module, table: &Parameters) -> Vec<(String, Tensor<1>)> {
    let adapted: HashSet<_> = table.iter().filter_map(adapted_path).collect();
    if adapted.is_empty() {
        return Vec::new();
    }
    let model = model.valid();
    let mut probe = Parameters::of(&model);
    for row in probe.iter_mut() {
        let value = match adapted_path(row) {
            Some(_) => 1.0,
            None if adapted.contains(row.path()) => 0.0,
            None => continue,
        };
        let device = Device::new(row.value().device());
        row.set_value(Tensor::<2>::full([1, 1], value, (&device, DType::F32)).into_dispatch());
    }
    let merged = Parameters::list(&probe.write_into(model).materialize());
    let scale = |row: &Parameter| {
        let weight = Tensor::<2>::from_dispatch(row.value().clone());
        (row.path().to_owned(), weight.reshape([1]))
    };
    let merged = merged.iter().filter(|row| adapted.contains(row.path()));
    merged.map(scale).collect()
}
