//! Reads the state of PyTorch's Adam or AdamW.

use std::{collections::BTreeSet, fs, path::Path};

use burn::{
    backend::{AutodiffBackend, Dispatch, DispatchAutodiffContext, ops::FloatTensorOps},
    module::Module,
    tensor::{DType, Tensor, TensorData},
};
use half::bf16;
use safetensors::{Dtype, SafeTensors};

use super::{
    format::Manifest,
    loaded::{Fit, Loaded},
    pairing::pair,
    pytorch_map::{Counterpart, Layers, PyTorchMap},
    read::{io_error, malformed, unfit},
};
use crate::{
    builder::AdamWBuilder,
    encoding::{Moments, Planes, Variant},
    error::Error,
    precision::Precision,
    state::{State, read},
    state_dict::Listed,
};

const EXPORT: &str = "write PyTorch's state as the documentation of `PyTorchMap` shows";

pub(crate) fn import(
    path: &Path,
    module: &impl Module,
    model: &[Listed],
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

    let (layers, is_exact) = (Layers::of(module), map.fit == Fit::Exact);
    let mut loaded = Loaded::default();
    for pair in pair(model, &Manifest::new()) {
        let parameter = pair.parameter;
        let unfit = |reason| unfit(path, &pair.name, reason);
        // PyTorch has tied weights under the name of just one of their uses.
        let uses = model.iter().filter(|other| other.id == parameter.id);
        let source = uses
            .map(|other| Source {
                file: &file,
                theirs: map.counterpart(&other.path, &layers),
                parameter,
            })
            .find(|source| source.has("exp_avg") || source.has("betas"))
            .filter(|_| !loaded.has(parameter.id));
        let (state, betas) = match source {
            Some(source) if source.has("exp_avg") && (is_exact || source.fits("exp_avg")) => {
                if !unused.remove(source.theirs.name.as_str()) {
                    let name = source.theirs.name;
                    return Err(unfit(format!("another parameter has taken `{name}`")));
                }
                let state = source.state(settings.variant).map_err(unfit)?;
                (state, source.betas().map_err(unfit)?)
            }
            None if is_exact && !loaded.has(parameter.id) && is_trainable(parameter) => {
                let name = map.counterpart(&parameter.path, &layers).name;
                let some: Vec<_> = unused.iter().take(4).collect();
                return Err(unfit(format!(
                    "the file has no `{name}`, but names like {some:?}; `rename` it in the map, or allow `partial`"
                )));
            }
            _ => (None, None),
        };
        loaded.push(&pair, state, betas, settings);
    }
    if let Some(stray) = unused.first().filter(|_| is_exact) {
        let reason = "no parameter has this name; `rename` one in the map, or allow `partial`";
        return Err(unfit(path, stray, reason.to_owned()));
    }
    loaded.report.unused = unused.into_iter().map(str::to_owned).collect();
    Ok(loaded)
}

fn is_trainable(parameter: &Listed) -> bool {
    parameter.value.autodiff != DispatchAutodiffContext::Disabled
        && parameter.signature.dtype.is_float()
        && Dispatch::float_is_require_grad(&parameter.value)
}

/// One parameter's tensors in the file. Its errors are the reasons of [`Error::SavedState`].
struct Source<'a> {
    file: &'a SafeTensors<'a>,
    theirs: Counterpart,
    parameter: &'a Listed,
}

impl Source<'_> {
    fn name(&self, key: &str) -> String {
        format!("{}.{key}", self.theirs.name)
    }

    fn has(&self, key: &str) -> bool {
        self.file.tensor(&self.name(key)).is_ok()
    }

    fn their_shape(&self) -> Vec<usize> {
        let mut shape = self.parameter.signature.shape.to_vec();
        if self.theirs.transposed {
            shape.reverse();
        }
        shape
    }

    /// Burn has no tensor of rank 0, so one number fits any shape of one.
    fn fits(&self, key: &str) -> bool {
        let is_one = self.parameter.signature.shape.num_elements() == 1;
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
            self.parameter.signature.shape.as_slice(),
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
            [beta1, beta2] => Ok(Some((beta1, beta2))),
            _ => Err(format!("`{}` is not two numbers", self.name("betas"))),
        }
    }

    fn state(&self, variant: Variant) -> Result<Option<State>, String> {
        let signature = &self.parameter.signature;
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
        let weights = |dtype| self.weights().map(|weights| weights.convert_dtype(dtype));
        let planes = Planes {
            moments: match dtypes.moments {
                Moments::Wide { first: dtype, .. } => Moments::Wide {
                    first: flat(first, dtype),
                    second: flat(second, dtype),
                },
                Moments::PackedBf16(_) => Moments::PackedBf16(packed(&first, &second)),
            },
            max_second: dtypes.max_second.map(max_second).transpose()?,
            master: dtypes.master.map(weights).transpose()?,
            average: dtypes.average.map(weights).transpose()?,
        };
        Ok((steps > 0).then(|| State::on_host(steps, planes)))
    }

    fn weights(&self) -> Result<TensorData, String> {
        let mut value = self.parameter.value.clone();
        if value.autodiff != DispatchAutodiffContext::Disabled {
            value = Dispatch::inner(value);
        }
        let len = self.parameter.signature.shape.num_elements();
        let flat = Dispatch::float_reshape(value, [len].into());
        read(Tensor::from_dispatch(flat)).map_err(|cause| cause.to_string())
    }
}

fn flat(values: Vec<f64>, dtype: DType) -> TensorData {
    let len = values.len();
    TensorData::new(values, [len]).convert_dtype(dtype)
}

fn packed(first: &[f64], second: &[f64]) -> TensorData {
    let bits = |value: &f64| u32::from(bf16::from_f64(*value).to_bits());
    let word = |(first, second)| f32::from_bits(bits(first) | bits(second) << 16);
    TensorData::new(first.iter().zip(second).map(word).collect(), [first.len()])
}
