use std::{
    collections::{BTreeMap, HashMap},
    path::PathBuf,
};

use burn::{backend::TensorMetadata, module::Module};
use firebox_adam::{
    PyTorchMap,
    params::{Parameters, leaf_like},
};
use firebox_train::lora::adapted_path;
use regex::Regex;

use crate::{
    error::{Error, Result, listed},
    files::{Index, index_folder, turned},
};

/// The weights in a Hugging Face model's folder, and where each belongs in your model.
///
/// It loads them, and saves what you have trained under their names. The weight of a `Linear` is
/// transposed, and a norm's `gamma` and `beta` are its `weight` and `bias`, without a rule.
#[derive(Clone, Debug)]
#[must_use]
pub struct Pretrained {
    pub(crate) folder: PathBuf,
    pub(crate) tensors: Index,
    pub(crate) name: Option<String>,
    pub(crate) adapter_prefix: String,
    renames: Vec<(Regex, String)>,
    ignored: Vec<Regex>,
    conv1d: Vec<Regex>,
}

/// A row's tensor in the files.
#[derive(Clone, Copy)]
pub(crate) struct Pairing<'a> {
    pub name: &'a str,
    pub is_transposed: bool,
}

fn pattern(setting: &'static str, pattern: &str) -> Result<Regex> {
    Regex::new(pattern).map_err(|cause| Error::setting(setting, cause))
}

impl Pretrained {
    /// Reads the list of tensors from `model.safetensors` in `folder`, or from its shards.
    ///
    /// # Errors
    ///
    /// A file is missing or damaged.
    pub fn open(folder: impl Into<PathBuf>) -> Result<Self> {
        let folder = folder.into();
        Ok(Self {
            tensors: index_folder(&folder)?,
            folder,
            name: None,
            adapter_prefix: String::new(),
            renames: Vec::new(),
            ignored: Vec::new(),
            conv1d: Vec::new(),
        })
    }

    /// Turns the files' names into your paths: each match of the regular expression `theirs` becomes
    /// `ours`, which may use `$1`. Rules apply in order, as in Burn's `with_key_remapping`.
    ///
    /// # Errors
    ///
    /// `theirs` is no regular expression.
    pub fn rename(mut self, theirs: &str, ours: &str) -> Result<Self> {
        (self.renames).push((pattern("rename", theirs)?, ours.to_owned()));
        Ok(self)
    }

    /// Your model lacks the tensors whose names in the files match, such as a pooler's. A merged model
    /// gets them as they were.
    ///
    /// # Errors
    ///
    /// `theirs` is no regular expression.
    pub fn ignore(mut self, theirs: &str) -> Result<Self> {
        self.ignored.push(pattern("ignore", theirs)?);
        Ok(self)
    }

    /// The weights whose names in the files match are those of GPT-2's `Conv1D`, which need no transposing.
    ///
    /// # Errors
    ///
    /// `theirs` is no regular expression.
    pub fn conv1d(mut self, theirs: &str) -> Result<Self> {
        self.conv1d.push(pattern("conv1d", theirs)?);
        Ok(self)
    }

    /// The model's name on the hub, by which a saved adapter refers to it. Default: the folder.
    pub fn named(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// What the class that PEFT adapts puts before the files' names, such as `transformer.` where
    /// `GPT2LMHeadModel` loads the files of a `GPT2Model`.
    pub fn adapter_prefix(mut self, prefix: impl Into<String>) -> Self {
        self.adapter_prefix = prefix.into();
        self
    }

    /// `model` with the pretrained weights, in its own dtypes and on its own device.
    ///
    /// # Errors
    ///
    /// A float tensor is missing on either side or has another shape, or a file cannot be read.
    pub fn load<M: Module>(&self, model: M) -> Result<M> {
        let mut table = Parameters::of(&model);
        let pairings = self.pair(&table)?;
        let mut loaded = HashMap::new();
        for (row, pairing) in table.iter_mut().zip(&pairings) {
            if let Some(Pairing {
                name,
                is_transposed,
            }) = *pairing
            {
                let value = row.value();
                let tensor =
                    self.tensors[name].tensor(name, is_transposed, value.dtype(), value)?;
                row.set_value(leaf_like(value, tensor));
                loaded
                    .entry(row.id())
                    .or_insert_with(|| row.value().clone());
            }
        }
        // The files have a tied weight once.
        for (row, _) in table
            .iter_mut()
            .zip(&pairings)
            .filter(|(_, it)| it.is_none())
        {
            if let Some(twin) = loaded.get(&row.id()) {
                row.set_value(leaf_like(row.value(), twin.clone()));
            }
        }
        Ok(table.write_into(model))
    }

    /// Each row's tensor. Only adapters, further uses of a tied weight and what is no float have none.
    pub(crate) fn pair(&self, table: &Parameters) -> Result<Vec<Option<Pairing<'_>>>> {
        let mut unused = self.names_by_path()?;
        let mut pairings = Vec::new();
        for row in table.iter() {
            let usual = PyTorchMap::new().counterpart(row);
            let Some(name) = (unused.remove(&usual.name)).or_else(|| unused.remove(row.path()))
            else {
                pairings.push(None);
                continue;
            };
            let is_transposed = usual.transposed && !self.conv1d.iter().any(|it| it.is_match(name));
            let (found, expected) = (
                &self.tensors[name].shape,
                turned(&row.value().shape(), is_transposed),
            );
            if *found != expected {
                let reason = format!(
                    "the file has the shape {found:?}, and `{}` needs {expected:?}",
                    row.path()
                );
                return Err(Error::tensor(name, reason));
            }
            pairings.push(Some(Pairing {
                name,
                is_transposed,
            }));
        }

        // Counters and positions, which PyTorch saves along, are no weights.
        unused.retain(|_, name| self.tensors[*name].float_type().is_some());
        let is_paired =
            |id| (table.iter().zip(&pairings)).any(|(row, it)| it.is_some() && row.id() == id);
        let missing = (table
            .iter()
            .filter(|row| row.is_float() && adapted_path(row).is_none()))
        .find(|row| !is_paired(row.id()));
        match (missing, unused.values().next()) {
            (Some(row), _) => {
                let unused = listed(unused.keys());
                let reason = format!(
                    "no tensor in {:?} has this name after `rename`; unused: {unused}",
                    self.folder
                );
                Err(Error::tensor(row.path(), reason))
            }
            (None, Some(name)) => {
                let unused = listed(unused.values());
                let reason = format!(
                    "the model has no such parameter; `rename` or `ignore` each of {unused}"
                );
                Err(Error::tensor(name, reason))
            }
            (None, None) => Ok(pairings),
        }
    }

    fn names_by_path(&self) -> Result<BTreeMap<String, &str>> {
        let mut names = BTreeMap::new();
        for name in self.tensors.keys() {
            if self.ignored.iter().any(|ignored| ignored.is_match(name)) {
                continue;
            }
            let path = (self.renames.iter()).fold(name.clone(), |path, (theirs, ours)| {
                theirs.replace_all(&path, ours).into_owned()
            });
            if let Some(other) = names.insert(path, name.as_str()) {
                return Err(Error::tensor(
                    name,
                    format!("`rename` gives it the path of {other:?}"),
                ));
            }
        }
        Ok(names)
    }
}
