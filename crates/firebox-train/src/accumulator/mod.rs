//! The weighted mean of several batches' gradients.

#[cfg(feature = "cubecl")]
mod cube;
mod term;

use std::{collections::HashMap, fmt};

use burn::{
    backend::{Dispatch, DispatchTensor, TensorMetadata, ops::FloatTensorOps},
    lr_scheduler::module_lr_scheduler::ModuleLearningRate,
    tensor::DType,
};
use firebox_adam::params::{Key, Parameters, Role};

#[cfg(feature = "cubecl")]
use cube::Summer;
#[cfg(not(feature = "cubecl"))]
use term::Summer;
use term::Term;

/// One parameter's gradients, each times its batch's weight.
#[derive(Clone, Debug)]
pub(crate) struct Sum {
    /// In at least f32.
    pub tensor: DispatchTensor,
    pub parameter_dtype: DType,
}

/// The batches of the group that is open.
#[derive(Clone, Default)]
pub(crate) struct Accumulator {
    pub sums: HashMap<Key, Sum>,
    pub batches: usize,
    pub weight: f64,
    /// That of the last batch.
    pub rate: Option<ModuleLearningRate>,
    /// The loss scale in the sums, if the optimizer's may be another by now.
    pub loss_scale: Option<f64>,
    pub of_sums: Summer,
    pub of_means: Summer,
}

impl Accumulator {
    /// `is_pinned` tells that the gradients come in the same buffers at each batch.
    pub fn add(&mut self, grads: Vec<(Key, DispatchTensor)>, weight: f64, is_pinned: bool) {
        self.batches += 1;
        // The mean loss over nothing is NaN, which a factor of 0 would not take out.
        if weight == 0.0 {
            return;
        }
        self.weight += weight;
        let outlines: Vec<_> = grads
            .iter()
            .map(|(key, grad)| (*key, grad.dtype()))
            .collect();
        let terms = grads.into_iter().map(|(key, source)| Term {
            key,
            dtype: summed_in(source.dtype()),
            earlier: self.sums.remove(&key).map(|sum| sum.tensor),
            source,
        });
        let add = |term: Term| {
            let scaled = Dispatch::float_mul_scalar(cast(term.source, term.dtype), weight.into());
            match term.earlier {
                Some(earlier) => Dispatch::float_add(earlier, scaled),
                None => scaled,
            }
        };
        let sums = (self.of_sums.run(terms.collect(), weight, is_pinned))
            .unwrap_or_else(|terms| terms.into_iter().map(add).collect());
        for ((key, parameter_dtype), tensor) in outlines.into_iter().zip(sums) {
            self.sums.insert(
                key,
                Sum {
                    tensor,
                    parameter_dtype,
                },
            );
        }
    }

    /// The sums stay, for a step that is refused.
    pub fn mean(&mut self, is_pinned: bool) -> Vec<(Key, DispatchTensor)> {
        // A recording needs them in one order.
        let mut keys = Vec::from_iter(self.sums.keys().copied());
        keys.sort_unstable_by_key(|&key| u64::from(key));
        let terms = keys.iter().map(|&key| Term {
            key,
            source: self.sums[&key].tensor.clone(),
            earlier: None,
            dtype: self.sums[&key].parameter_dtype,
        });
        let weight = self.weight;
        let divide = |term: Term| {
            cast(
                Dispatch::float_div_scalar(term.source, weight.into()),
                term.dtype,
            )
        };
        let means = (self
            .of_means
            .run(terms.collect(), weight.recip(), is_pinned))
        .unwrap_or_else(|terms| terms.into_iter().map(divide).collect());
        let means: Vec<_> = keys.into_iter().zip(means).collect();
        if is_pinned {
            self.of_means.reuse(means.iter().cloned());
        }
        means
    }

    /// Ends the group.
    pub fn clear(&mut self, is_pinned: bool) {
        let Self {
            sums,
            of_sums,
            of_means,
            ..
        } = std::mem::take(self);
        if is_pinned {
            (self.of_sums, self.of_means) = (of_sums, of_means);
            (self.of_sums).reuse(sums.into_iter().map(|(key, sum)| (key, sum.tensor)));
        }
    }

    /// Brings the sums from their own loss scale to `scale`.
    pub fn rescale(&mut self, scale: f64) {
        if let Some(own) = self.loss_scale.take().filter(|&own| own != scale) {
            for sum in self.sums.values_mut() {
                sum.tensor = Dispatch::float_mul_scalar(sum.tensor.clone(), (scale / own).into());
            }
        }
    }

    /// Keeps the sums of the parameters that another model still trains. Without any, the group ends.
    pub fn carry_over(&mut self, table: &Parameters) {
        let mut sums = std::mem::take(&mut self.sums);
        for row in table.iter().filter(|row| row.role() == Role::Trainable) {
            let (value, key) = (row.value(), row.key());
            let fits = |sum: &Sum| sum.tensor.shape() == value.shape();
            if let Some(Sum { tensor, .. }) = sums.remove(&key).filter(fits) {
                let device = firebox_adam::params::without_autodiff(value.clone()).device();
                let tensor = Dispatch::float_to_device(tensor, &device);
                let sum = Sum {
                    tensor: cast(tensor, summed_in(value.dtype())),
                    parameter_dtype: value.dtype(),
                };
                self.sums.insert(key, sum);
            }
        }
        if self.sums.is_empty() {
            *self = Self::default();
        }
    }
}

impl fmt::Debug for Accumulator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Accumulator")
            .field("batches", &self.batches)
            .field("weight", &self.weight)
            .finish_non_exhaustive()
    }
}

pub(crate) fn summed_in(parameter_dtype: DType) -> DType {
    match parameter_dtype {
        DType::F16 | DType::BF16 => DType::F32,
        wide => wide,
    }
}

fn cast(tensor: DispatchTensor, dtype: DType) -> DispatchTensor {
    if tensor.dtype() == dtype {
        tensor
    } else {
        Dispatch::float_cast(tensor, dtype.into())
    }
}
