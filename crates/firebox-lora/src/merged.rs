//! A model with its adapters added in, as transformers loads it.

use std::{collections::HashMap, fs, io::Write, path::Path};

use burn::{backend::TensorMetadata, module::Module, tensor::DType};
use firebox_adam::params::Parameters;
use firebox_train::lora::adapted_path;
use serde_json::Value;

use crate::{
    error::{Error, Result},
    files::{SHARD_INDEX, Source, WEIGHTS, plan, read_json, replace, write_json, write_tensors},
    peft_config,
    pretrained::Pretrained,
};

const CONFIG: &str = "config.json";
/// Of the files that describe a model and its tokenizer.
const COPIED_EXTENSIONS: [&str; 4] = ["json", "txt", "model", "jinja"];

impl Pretrained {
    /// Writes `model`, with any adapters added into its weights, as `model.safetensors` in `folder`:
    /// under the pretrained names, and in the model's dtypes, since bf16 would round away much of what
    /// was learned. The config and the tokenizer's files are copied along.
    ///
    /// # Errors
    ///
    /// The model does not fit the pretrained files, `folder` is theirs, or a file cannot be written.
    pub fn save_merged(&self, model: &impl Module, folder: impl AsRef<Path>) -> Result<()> {
        let (folder, model) = (folder.as_ref(), model.valid());
        let adapters = Parameters::of(&model);
        let table = Parameters::of(&model.materialize());
        let mut merged = HashMap::new();
        for (row, pairing) in table.iter().zip(self.pair(&table)?) {
            let is_adapted = |path| adapters.iter().any(|it| adapted_path(it) == Some(path));
            let is_tied = || table.iter().filter(|other| other.id() == row.id()).count() > 1;
            if is_tied() && is_adapted(row.path()) {
                let reason = "it is tied to another weight, which its adapter would change too";
                return Err(Error::tensor(row.path(), reason));
            }
            merged.extend(pairing.map(|it| (it.name, (row.value(), it.is_transposed))));
        }
        let tensors = self.tensors.iter().map(|(name, stored)| {
            plan(
                name,
                match merged.get(name.as_str()) {
                    Some(&(tensor, is_transposed)) => Source::Model {
                        tensor,
                        is_transposed,
                    },
                    None => Source::File(stored),
                },
            )
        });
        let tensors = tensors.collect::<Result<_>>()?;

        fs::create_dir_all(folder).map_err(Error::io(folder))?;
        let real = |path: &Path| path.canonicalize().map_err(Error::io(path));
        if real(folder)? == real(&self.folder)? {
            let reason = format!("{folder:?} holds the pretrained weights, which would be lost");
            return Err(Error::setting("folder", reason));
        }
        write_tensors(&folder.join(WEIGHTS), tensors)?;
        let dtypes = merged.values().map(|(tensor, _)| tensor.dtype());
        self.copy_descriptions(folder, dtypes.max_by_key(DType::size))
    }

    fn copy_descriptions(&self, folder: &Path, dtype: Option<DType>) -> Result<()> {
        for entry in fs::read_dir(&self.folder).map_err(Error::io(&self.folder))? {
            let name = entry.map_err(Error::io(&self.folder))?.file_name();
            let (from, to) = (self.folder.join(&name), folder.join(&name));
            let is_copied = |it: &_| COPIED_EXTENSIONS.iter().any(|copied| it == *copied);
            if name == CONFIG {
                write_json(&to, &with_dtype(read_json(&from)?, dtype))?;
            } else if from.extension().is_some_and(is_copied)
                && from.is_file()
                && name != SHARD_INDEX
                && name != peft_config::FILE
            {
                let bytes = fs::read(&from).map_err(Error::io(&from))?;
                replace(&to, |out| out.write_all(&bytes))?;
            }
        }
        Ok(())
    }
}

/// transformers casts the weights to the dtype that the config names.
fn with_dtype(mut config: Value, dtype: Option<DType>) -> Value {
    let name = match dtype {
        Some(DType::F64) => "float64",
        Some(DType::F16) => "float16",
        Some(DType::BF16) => "bfloat16",
        _ => "float32",
    };
    for key in ["dtype", "torch_dtype"] {
        if let Some(value) = config.get_mut(key) {
            *value = name.into();
        }
    }
    config
}
