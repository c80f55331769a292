//! The update for any device, in Burn's tensor operations.

use burn::{
    backend::{Dispatch, DispatchTensor, TensorMetadata, ops::FloatTensorOps},
    tensor::{DType, Tensor, TensorData},
};
use firebox_backend::Vectors;

use super::{
    cpu::{self, Task, Weights},
    job::{Job, host_planes},
};
use crate::{
    encoding::{Moments, Planes},
    kernel::Kernel,
    params::FILLED,
    rule::Coefficients,
    state::{BucketTensors, cast, flat, host_zeros, plane_bytes, upload},
};

pub(super) fn update(jobs: &mut [Job<'_>], grad_scale: f64) {
    for job in jobs.iter_mut().filter(|job| job.kernel == Kernel::Portable) {
        let coefficients = job.coefficients(grad_scale);
        let [param, grad] = [job.param.take(), job.grad.take()].map(|tensor| tensor.expect(FILLED));
        let shape = param.shape();
        let (param, grad) = (flat(param), flat(grad));
        let param = match job.view() {
            Some(view) => {
                let grad = cast(grad, job.precision.computed_in());
                let (param, planes) =
                    advance(param, grad, view.bucket.take().planes, &coefficients);
                view.bucket.put_back(BucketTensors {
                    planes,
                    skips: None,
                });
                param
            }
            None => advance_on_host(job, param, grad, &coefficients),
        };
        *job.param = Some(Dispatch::float_reshape(param.into_dispatch(), shape));
    }
}

fn advance_on_host(
    job: &mut Job<'_>,
    param: Tensor<1>,
    grad: Tensor<1>,
    coefficients: &Coefficients<f64>,
) -> Tensor<1> {
    let device = param.device();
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
        noise_start: job.noise_start(),
        planes: host_planes(job.state).map(plane_bytes),
        coefficients,
        vectors: Vectors::widest(),
    }]);
    let out = TensorData::from_bytes(out, param.shape().clone(), param.dtype());
    upload(out, &device)
}

fn advance(
    param: Tensor<1>,
    grad: Tensor<1>,
    planes: Planes<Tensor<1>>,
    c: &Coefficients<f64>,
) -> (Tensor<1>, Planes<Tensor<1>>) {
    let Moments::Wide { first, second } = planes.moments else {
        unreachable!("packed moments stay on the host");
    };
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
    let first = first * c.beta1 + grad.clone() * c.gain1;
    let second = second * c.beta2 + grad.clone() * c.gain2 * grad;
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
    let average = planes
        .average
        .map(|average| average.clone() + (weight.clone() - average) * c.average_gain);
    (
        cast(weight, stored),
        Planes {
            moments: Moments::Wide { first, second },
            max_second,
            master,
            average,
        },
    )
}

/// The sum of the squares of `grad × scale`, as a tensor of one element.
pub(crate) fn squares(grad: DispatchTensor, scale: f64, wide: DType) -> Tensor<1> {
    (cast(flat(grad), wide) * scale).square().sum()
}
