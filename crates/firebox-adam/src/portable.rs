//! The update for any device, in Burn's tensor operations.

use burn::{
    backend::{Dispatch, DispatchTensor, TensorMetadata, ops::FloatTensorOps},
    tensor::{DType, Device, Tensor, TensorData},
};

use crate::{
    cpu::{self, Planes, Task, Vectors, Weights},
    job::Job,
    rule::Coefficients,
    state::{State, Storage, computed_in, host_zeros, plane_bytes, upload},
};

pub(crate) fn update(job: Job) -> (DispatchTensor, State) {
    let (shape, device) = (job.param.shape(), Device::new(job.param.device()));
    let (param, grad) = (flat(job.param), flat(job.grad));
    let mut state = job.state;
    let param = match &mut state.storage {
        // Tensor operations cannot reach a float's bits, so bf16 moments stay on the host.
        Storage::Host(planes) if planes.second.is_none() => {
            let (param, grad) = (param.into_data(), grad.into_data());
            let mut out = host_zeros(param.num_elements(), param.dtype()).into_bytes();
            cpu::run(vec![Task {
                len: param.num_elements(),
                precision: job.precision,
                weights: Weights::Elsewhere {
                    param: param.as_bytes(),
                    grad: grad.as_bytes(),
                    out: &mut out,
                },
                planes: Planes::as_mut(planes).map(plane_bytes),
                coefficients: &job.coefficients,
                noise_start: job.noise_start,
                vectors: Vectors::widest(),
            }]);
            upload(
                TensorData::from_bytes(out, param.shape().clone(), param.dtype()),
                &device,
            )
        }
        _ => {
            let planes = state.storage.into_device(&device);
            let (param, planes) = advance(
                param,
                cast(grad, computed_in(job.precision)),
                planes,
                &job.coefficients,
            );
            state.storage = Storage::Device(Box::new(planes));
            param
        }
    };
    (Dispatch::float_reshape(param.into_dispatch(), shape), state)
}

fn advance(
    param: Tensor<1>,
    grad: Tensor<1>,
    planes: Planes<Tensor<1>>,
    c: &Coefficients<f64>,
) -> (Tensor<1>, Planes<Tensor<1>>) {
    let (stored, wide) = (param.dtype(), grad.dtype());
    let has_master = planes.master.is_some();
    let weight = match planes.master {
        // A master weight that does not round to its parameter is new, or the user has changed the model.
        Some(master) => {
            let stale = cast(master.clone(), stored).not_equal(param.clone());
            master.mask_where(stale, cast(param, wide))
        }
        None => cast(param, wide),
    };

    let mut grad = grad * c.grad_scale;
    if c.l2 != 0.0 {
        grad = grad + weight.clone() * c.l2;
    }
    let first = planes.first * c.beta1 + grad.clone() * c.gain1;
    let second = planes.second.expect("bf16 moments are on the host") * c.beta2
        + grad.clone() * c.gain2 * grad;
    let max_second = planes
        .max_second
        .map(|largest| largest.max_pair(second.clone()));
    let variance = max_second.as_ref().unwrap_or(&second).clone();
    let change = first.clone() * c.step_size / (variance.sqrt() * c.correction2 + c.epsilon);

    let mut kept = weight.clone() * c.keep_aligned;
    if c.keep_opposed != c.keep_aligned {
        let opposed = weight
            .clone()
            .greater_equal_scalar(0.0)
            .not_equal(first.clone().greater_equal_scalar(0.0));
        kept = kept.mask_where(opposed, weight * c.keep_opposed);
    }
    let weight = kept - change;
    let master = has_master.then(|| weight.clone());
    (
        cast(weight, stored),
        Planes {
            first,
            second: Some(second),
            max_second,
            master,
        },
    )
}

/// The sum of the squares of `grad × scale`, as a tensor of one element.
pub(crate) fn squares(grad: DispatchTensor, scale: f64, wide: DType) -> Tensor<1> {
    (cast(flat(grad), wide) * scale).square().sum()
}

fn flat(tensor: DispatchTensor) -> Tensor<1> {
    let len = tensor.shape().num_elements();
    Tensor::from_dispatch(Dispatch::float_reshape(tensor, [len].into()))
}

fn cast(tensor: Tensor<1>, dtype: DType) -> Tensor<1> {
    if tensor.dtype() == dtype {
        tensor
    } else {
        tensor.cast(dtype)
    }
}
