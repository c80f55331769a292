//! Adapters in PEFT's folder. Its factors are the transposes of Burn's.

use std::{collections::HashMap, fs, io, path::Path};

use burn::{backend::TensorMetadata, module::Module};
use firebox_adam::{
    params::{Parameter, Parameters, Role},
    tensor_file,
};
use firebox_train::lora::{adapted_path, lora_scales};

use crate::{
    adapters::{adapter, attach, factor_type, linear_layer, without_adapters},
    error::{Error, Result, listed},
    files::{Source, index_file, plan, write_json, write_tensors},
    peft_config::{self, Layer, Scales},
    pretrained::{Pairing, Pretrained},
};

const FACTORS: &str = "adapter_model.safetensors";

fn factor_names(layer: &str) -> [String; 2] {
    ["A", "B"].map(|factor| format!("base_model.model.{layer}.lora_{factor}.weight"))
}

impl Pretrained {
    /// Writes `model`'s adapters into `folder`, for `PeftModel.from_pretrained`.
    ///
    /// # Errors
    ///
    /// The model has no adapters, has one on another layer than a `Linear`, trains other parameters
    /// or running statistics too, or does not fit the pretrained files. Or a file cannot be written.
    pub fn save_adapter(&self, model: &impl Module, folder: impl AsRef<Path>) -> Result<()> {
        // In evaluation mode, nothing shows what is trained.
        let (folder, model) = (folder.as_ref(), model.valid().train());
        let table = Parameters::of(&model);
        let is_left_out =
            |row: &&Parameter| row.role() == Role::Trainable && adapted_path(row).is_none();
        if let Some(row) = table.iter().find(is_left_out) {
            let reason = "it is trained but is no adapter, so it would be lost; use `save_merged`";
            return Err(Error::tensor(row.path(), reason));
        }
        let scales: HashMap<_, _> = lora_scales(&model, &table).into_iter().collect();
        let (mut layers, mut tensors, mut is_conv1d) = (Vec::new(), Vec::new(), false);
        for (row, pairing) in table.iter().zip(self.pair(&table)?) {
            if let Some(pairing) = pairing.filter(|_| row.role() == Role::Statistic) {
                self.check_unchanged(row, pairing.name)?;
            }
            let Some(scale) = scales.get(row.path()) else {
                continue;
            };
            let Some(name) = self.layer_name(row, pairing) else {
                let reason =
                    "only the adapter of a `Linear` with a weight of its own in the files is saved";
                return Err(Error::tensor(row.path(), reason));
            };
            let factors = table
                .iter()
                .filter(|it| adapted_path(it) == Some(row.path()));
            for (factor, name) in factors.zip(factor_names(&name)) {
                let source = Source::Model {
                    tensor: factor.value(),
                    is_transposed: true,
                };
                tensors.push(plan(&name, source)?);
            }
            let rank = tensors[tensors.len() - 1].shape[1];
            let scale: f64 = (scale.clone().try_into_scalar())
                .map_err(|cause| Error::io(folder)(io::Error::other(cause.to_string())))?;
            is_conv1d |= pairing.is_some_and(|it| !it.is_transposed);
            let alpha = scale * rank as f64;
            layers.push(Layer { name, rank, alpha });
        }
        if layers.is_empty() {
            return Err(Error::setting("model", "it has no adapters"));
        }

        fs::create_dir_all(folder).map_err(Error::io(folder))?;
        write_tensors(&folder.join(FACTORS), tensors)?;
        let base = (self.name.clone()).unwrap_or_else(|| self.folder.display().to_string());
        let config = peft_config::describe(&layers, &base, is_conv1d);
        write_json(&folder.join(peft_config::FILE), &config)
    }

    /// `model`, frozen, with the adapters that PEFT or [`save_adapter`](Self::save_adapter) wrote into
    /// `folder`. They can be trained further.
    ///
    /// # Errors
    ///
    /// The folder holds more than plain LoRA on linear layers, or a factor does not fit its layer; or
    /// the model has adapters already.
    pub fn load_adapter<M: Module>(&self, model: M, folder: impl AsRef<Path>) -> Result<M> {
        let scales = Scales::read(&folder.as_ref().join(peft_config::FILE))?;
        let path = folder.as_ref().join(FACTORS);
        let (mut unused, table) = (index_file(&path)?, without_adapters(&model)?);
        let (mut adapters, mut layers) = (HashMap::new(), Vec::new());
        for (row, pairing) in table.iter().zip(self.pair(&table)?) {
            let Some(layer) = self.layer_name(row, pairing) else {
                continue;
            };
            let names = factor_names(&layer);
            layers.push(layer.clone());
            let [down, up] = match names.each_ref().map(|name| unused.remove(name)) {
                [Some(down), Some(up)] => [down, up],
                [None, None] => continue,
                _ => {
                    return Err(Error::tensor(
                        &layer,
                        "the file has only one of its two factors",
                    ));
                }
            };
            let [inputs, outputs] = row.value().shape().dims();
            let rank = down.shape.first().map_or(1, |&rank| rank.max(1));
            if down.shape != [rank, inputs] || up.shape != [outputs, rank] {
                let (down, up) = (down.shape, up.shape);
                let reason = format!(
                    "factors of {down:?} and {up:?} do not lead from {inputs} to {outputs}"
                );
                return Err(Error::tensor(&layer, reason));
            }
            let factors = [
                down.tensor(&names[0], true, factor_type(row), row.value())?,
                up.tensor(&names[1], true, factor_type(row), row.value())?,
            ];
            let adapter = adapter(row, factors, scales.of(&layer, rank)?);
            adapters.insert(row.path().to_owned(), adapter);
        }
        if let Some(name) = unused.keys().next() {
            let reason = format!(
                "it is no LoRA factor of a linear layer; the model has {}",
                listed(layers)
            );
            return Err(Error::tensor(name, reason));
        }
        if adapters.is_empty() {
            return Err(Error::file(&path, "it has no tensors"));
        }
        Ok(attach(model, adapters))
    }

    /// Batch norm's running statistics move in training although its weights are frozen.
    fn check_unchanged(&self, row: &Parameter, name: &str) -> Result<()> {
        let ours = row.value();
        let theirs = self.tensors[name].tensor(name, false, ours.dtype(), ours)?;
        let read =
            |it| tensor_file::read(it).map_err(|cause| Error::tensor(name, cause.to_string()));
        if read(ours)?.as_bytes() == read(&theirs)?.as_bytes() {
            return Ok(());
        }
        let reason = "training has moved this running statistic, which an adapter cannot hold; use \
                      `save_merged`, or `freeze()` the model before you add the adapters";
        Err(Error::tensor(row.path(), reason))
    }

    /// PyTorch's name for the linear layer whose weight `row` is.
    fn layer_name(&self, row: &Parameter, pairing: Option<Pairing<'_>>) -> Option<String> {
        let layer = linear_layer(row)
            .and(pairing)?
            .name
            .strip_suffix(".weight")?;
        Some(format!("{}{layer}", self.adapter_prefix))
    }
}
