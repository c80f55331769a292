//! Reads the state of PyTorch's Adam or AdamW.

use std::{collections::BTreeSet, fs, iter, path::Path};

use burn::tensor::{DType, TensorData};
use safetensors::{Dtype, SafeTensors};

use super::{
    format::Manifest,
    loaded::{Loaded, Matching, Saved, pairs, wide_weights},
    pytorch_map::{Counterpart, PyTorchMap},
    read::{io_error, malformed, unfit},
};
use crate::{
    builder::AdamWBuilder,
    encoding::{Moments, Planes, Variant, pack},
    error::Error,
    params::{Parameter, Parameters, Role},
    precision::Precision,
};

const EXPORT: &str = "write PyTorch's state as the documentation of `PyTorchMap` shows";

pub(crate) fn import(
    path: &Path,
    model: &Parameters,
    map: &PyTorchMap,
    settings: &AdamWBuilder,
) -> Result<Loaded, Error> {
    if let Some(stray) = map.stray(model) {
        let reason = "the map names it, but the model has no such path".to_owned();
        return Err(unfit(path, stray, reason));
    }
    let bytes = fs::read(path).map_err(|source| io_error(path, source))?;
    let file = SafeTensors::deserialize(&bytes)
        .map_err(|cause| malformed(path, format!("it is not safetensors ({cause}); {EXPORT}")))?;
    let names = file.names().into_iter();
    let mut unused: BTreeSet<_> = names.filter_map(|n| n.strip_suffix(".exp_avg")).collect();
    if unused.is_empty() {
        let reason = format!("it has no `<name>.exp_avg`; {EXPORT}");
        return Err(malformed(path, reason));
    }

    let is_exact = map.matching == Matching::Exact;
    let mut loaded = Loaded::default();
    for pair in pairs(model, &Manifest::new()) {
        let parameter = pair.parameter;
        let unfit = |reason| unfit(path, &pair.name, reason);
        // PyTorch has tied weights under the name of just one of their uses.
        let later_uses = (model.iter()).filter(|other| other.tied_to == Some(pair.index));
        let is_first_use = parameter.tied_to.is_none();
        let source = (iter::once(parameter).chain(later_uses))
            .map(|other| Source {
                file: &file,
                theirs: map.counterpart(other),
                parameter,
            })
            .find(|source| source.has("exp_avg") || source.has("betas"))
            .filter(|_| is_first_use);
        let saved = match source {
            Some(source) if source.has("exp_avg") && (is_exact || source.fits("exp_avg")) => {
                if !unused.remove(source.theirs.name.as_str()) {
                    let name = source.theirs.name;
                    return Err(unfit(format!("another parameter has taken `{name}`")));
                }
                source.state(settings.variant).map_err(unfit)?
            }
            None if is_exact && is_first_use && parameter.role == Role::Trainable => {
                let name = map.counterpart(parameter).name;
                let some: Vec<_> = unused.iter().take(4).collect();
                return Err(unfit(format!(
                    "the file has no `{name}`, but names like {some:?}; `rename` it in the map, or allow `partial`"
                )));
            }
            _ => None,
        };
        loaded.push(&pair, saved, settings)?;
    }
    if let Some(stray) = unused.first().filter(|_| is_exact) {
        let reason = "no parameter has this name; `rename` one in the map, or allow `partial`";
        return Err(unfit(path, stray, reason.to_owned()));
    }
    loaded.report.unused = unused.into_iter().map(str::to_owned).collect();
    Ok(loaded)
}

/// One parameter's tensors in the file. Its errors are the reasons of [`Error::SavedState`].
struct Source<'a> {
    file: &'a SafeTensors<'a>,
    theirs: Counterpart,
    parameter: &'a Parameter,
}

impl Source<'_> {
    fn name(&self, key: &str) -> String {
        format!("{}.{key}", self.theirs.name)
    }

    fn has(&self, key: &str) -> bool {
        self.file.tensor(&self.name(key)).is_ok()
    }

    fn their_shape(&self) -> Vec<usize> {
        let mut shape = self.parameter.signature().shape.to_vec();
        if self.theirs.transposed {
            shape.reverse();
        }
        shape
    }

    /// Burn has no tensor of rank 0, so one number fits any shape of one.
    fn fits(&self, key: &str) -> bool {
        let is_one = self.parameter.signature().shape.num_elements() == 1;
        (self.file.tensor(&self.name(key))).is_ok_and(|view| {
            view.shape() == self.their_shape() || is_one && view.shape().is_empty()
        })
    }

    fn values(&self, key: &str) -> Result<Vec<f64>, String> {
        let name = self.name(key);
        let view = (self.file.tensor(&name)).map_err(|_| format!("the file has no `{name}`"))?;
        let dtype = match view.dtype() {
            Dtype::F64 => DType::F64,
            Dtype::F32 => DType::F32,
            Dtype::F16 => DType::F16,
            Dtype::BF16 => DType::BF16,
            Dtype::I64 => DType::I64,
            other => return Err(format!("`{name}` is of {other}, not of a float type")),
        };
        let len = view.data().len() / dtype.size();
        let data = TensorData::from_bytes_vec(view.data().to_vec(), [len], dtype);
        let values: Vec<f64> = data.iter().collect();
        let may_be_negative = key == "exp_avg";
        match (values.iter()).find(|v| !v.is_finite() || **v < 0.0 && !may_be_negative) {
            Some(value) => Err(format!("`{name}` holds {value}")),
            None => Ok(values),
        }
    }

    /// In the order of the parameter's own values.
    fn plane(&self, key: &str) -> Result<Vec<f64>, String> {
        let values = self.values(key)?;
        if !self.fits(key) {
            let name = self.name(key);
            let found = self.file.tensor(&name).map(|view| view.shape().to_vec());
            return Err(format!(
                "`{name}` has shape {:?}, not {:?}; the map has `transposed` {}",
                found.unwrap_or_default(),
                self.their_shape(),
                self.theirs.transposed
            ));
        }
        match (
            self.theirs.transposed,
            self.parameter.signature().shape.as_slice(),
        ) {
            (false, _) => Ok(values),
            (true, &[rows, columns]) => Ok((0..values.len())
                .map(|index| values[index % columns * rows + index / columns])
                .collect()),
            (true, _) => Err("the map has it transposed, but it is no matrix".to_owned()),
        }
    }

    fn betas(&self) -> Result<Option<(f64, f64)>, String> {
        if !self.has("betas") {
            return Ok(None);
        }
        match self.values("betas")?[..] {
            [beta1, beta2] if beta1.max(beta2) < 1.0 => Ok(Some((beta1, beta2))),
            _ => Err(format!(
                "`{}` is not two numbers below 1",
                self.name("betas")
            )),
        }
    }

    fn state(&self, variant: Variant) -> Result<Option<Saved>, String> {
        let signature = self.parameter.signature();
        let precision = Precision::of(signature.dtype)
            .ok_or_else(|| format!("it has {signature}, which cannot be trained"))?;
        let steps = match self.values("step")?[..] {
            [steps] if steps.fract() == 0.0 => steps as u64,
            _ => return Err(format!("`{}` is not one whole number", self.name("step"))),
        };
        if self.has("max_exp_avg_sq") != variant.amsgrad {
            let theirs = !variant.amsgrad;
            return Err(format!(
                "it was made with `amsgrad` {theirs}, unlike these settings"
            ));
        }
        let dtypes = variant.planes(precision);
        let (first, second) = (self.plane("exp_avg")?, self.plane("exp_avg_sq")?);
        let max_second = |dtype| Ok::<_, String>(flat(self.plane("max_exp_avg_sq")?, dtype));
        let weights = |_| wide_weights(self.parameter).map_err(|cause| cause.to_string());
        let planes = Planes {
            moments: match dtypes.moments {
                Moments::Wide { first: dtype, .. } => Moments::Wide {
                    first: flat(first, dtype),
                    second: flat(second, dtype),
                },
                Moments::PackedBf16(_) => Moments::PackedBf16(pack(first.into_iter().zip(second))),
            },
            max_second: dtypes.max_second.map(max_second).transpose()?,
            master: dtypes.master.map(weights).transpose()?,
            average: None,
        };
        let betas = self.betas()?;
        Ok((steps > 0).then_some(Saved {
            steps,
            idle_steps: 0,
            planes,
            betas,
        }))
    }
}

fn flat(values: Vec<f64>, dtype: DType) -> TensorData {
    let len = values.len();
    TensorData::new(values, [len]).convert_dtype(dtype)
}
