//! The weighted mean of several batches' gradients.

use std::{collections::HashMap, fmt};

use burn::{
    backend::{Dispatch, DispatchTensor, TensorMetadata, ops::FloatTensorOps},
    lr_scheduler::module_lr_scheduler::ModuleLearningRate,
    tensor::DType,
};
use firebox_adam::params::{Key, Parameters, Role};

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
}

impl Accumulator {
    pub fn add(&mut self, grads: Vec<(Key, DispatchTensor)>, weight: f64) {
        self.batches += 1;
        // The mean loss over nothing is NaN, which a factor of 0 would not take out.
        if weight == 0.0 {
            return;
        }
        self.weight += weight;
        for (key, grad) in grads {
            let parameter_dtype = grad.dtype();
            let wide = cast(grad, summed_in(parameter_dtype));
            let mut tensor = Dispatch::float_mul_scalar(wide, weight.into());
            if let Some(earlier) = self.sums.remove(&key) {
                tensor = Dispatch::float_add(earlier.tensor, tensor);
            }
            let sum = Sum {
                tensor,
                parameter_dtype,
            };
            self.sums.insert(key, sum);
        }
    }

    /// The sums stay, for a step that is refused.
    pub fn mean(&self) -> impl Iterator<Item = (Key, DispatchTensor)> {
        self.sums.iter().map(|(&key, sum)| {
            let mean = Dispatch::float_div_scalar(sum.tensor.clone(), self.weight.into());
            (key, cast(mean, sum.parameter_dtype))
        })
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
