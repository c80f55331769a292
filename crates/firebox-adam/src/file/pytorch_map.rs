//! What PyTorch calls each of a model's parameters, and which it keeps transposed.

use std::collections::BTreeMap;

use super::loaded::Matching;
use crate::params::Parameter;

/// How a model's parameters are found in the state of a PyTorch optimizer, for
/// [`AdamW::import_pytorch`](crate::AdamW::import_pytorch).
///
/// Burn's own layers need no entry: the weight of a `Linear` is transposed, and the `gamma` and
/// `beta` of a norm are PyTorch's `weight` and `bias`.
///
/// The state is a safetensors file, which this writes:
///
/// ```python
/// names = {param: name for name, param in model.named_parameters()}
/// tensors = {}
/// for group in optimizer.param_groups:
///     betas = torch.tensor(group["betas"], dtype=torch.float64)
///     for param in group["params"]:
///         for key, value in {**optimizer.state[param], "betas": betas}.items():
///             tensors[f"{names[param]}.{key}"] = torch.as_tensor(value).contiguous().clone()
/// safetensors.torch.save_file(tensors, "adamw.safetensors")
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct PyTorchMap {
    renames: BTreeMap<String, String>,
    transposes: BTreeMap<String, bool>,
    pub(super) matching: Matching,
}

/// A parameter as PyTorch has it.
#[derive(Clone, Debug)]
pub struct Counterpart {
    /// Its name.
    pub name: String,
    /// Whether it is the transpose of ours.
    pub transposed: bool,
}

impl PyTorchMap {
    /// A map in which each parameter has its own path for a name.
    pub fn new() -> Self {
        Self::default()
    }

    /// PyTorch calls the parameter or the module at `path` by `name`. The longest path that fits a
    /// parameter counts, and the empty one is the whole model.
    pub fn rename(mut self, path: impl Into<String>, name: impl Into<String>) -> Self {
        self.renames.insert(path.into(), name.into());
        self
    }

    /// Whether PyTorch keeps the matrix at `path` transposed. The shape of a square one cannot tell.
    pub fn transposed(mut self, path: impl Into<String>, transposed: bool) -> Self {
        self.transposes.insert(path.into(), transposed);
        self
    }

    /// Lets trainable parameters start afresh that the file lacks or has in another shape, and
    /// lets state go unused.
    pub fn partial(mut self, partial: bool) -> Self {
        self.matching = if partial {
            Matching::Partial
        } else {
            Matching::Exact
        };
        self
    }

    /// A path in the map that the model does not have.
    pub(super) fn stray(&self, model: &[Parameter]) -> Option<&str> {
        let is_module = |path: &str| model.iter().any(|p| inside(&p.path, path).is_some());
        let is_parameter = |path: &str| model.iter().any(|p| p.path == path);
        let renames = self.renames.keys().filter(|path| !is_module(path));
        let transposes = self.transposes.keys().filter(|path| !is_parameter(path));
        renames.chain(transposes).next().map(String::as_str)
    }

    /// What PyTorch has for a row of [`Parameters::of`](crate::params::Parameters::of).
    pub fn counterpart(&self, parameter: &Parameter) -> Counterpart {
        let (path, layer) = (parameter.path(), parameter.layer.as_str());
        let (module, field) = path.rsplit_once('.').unwrap_or(("", path));
        let usual = match field {
            "gamma" if layer.ends_with("Norm") => join(module, "weight"),
            "beta" if layer.ends_with("Norm") => join(module, "bias"),
            _ => path.to_owned(),
        };
        // In the map's order, a path comes before those that it contains.
        let by_module = || {
            (self.renames.iter().rev())
                .find_map(|(path, name)| Some(join(name, inside(&usual, path)?)))
        };
        let is_linear = (layer, field) == ("Struct:Linear", "weight");
        Counterpart {
            name: (self.renames.get(path).cloned())
                .or_else(by_module)
                .unwrap_or_else(|| usual.clone()),
            transposed: self.transposes.get(path).copied().unwrap_or(is_linear),
        }
    }
}

/// The rest of `path`, if it is `module` or lies in it.
fn inside<'a>(path: &'a str, module: &str) -> Option<&'a str> {
    let rest = path.strip_prefix(module)?;
    if module.is_empty() || rest.is_empty() {
        Some(rest)
    } else {
        rest.strip_prefix('.')
    }
}

fn join(module: &str, rest: &str) -> String {
    format!("{module}.{rest}").trim_matches('.').to_owned()
}
