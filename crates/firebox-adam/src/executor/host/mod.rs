//! Hands the buffers of Burn's CPU backends to the CPU kernels.

mod buffer;

use std::mem::swap;

use burn::backend::{Dispatch, DispatchTensor, TensorMetadata, ops::FloatTensorOps};

pub(crate) use buffer::{bytes, make_dense};
use firebox_backend::Vectors;

use super::{
    cpu::{self, Task, Weights},
    job::{Job, host_planes},
};
use crate::{
    params::{FILLED, Place},
    rule::Coefficients,
    state::{host_zeros, plane_bytes, reshaped},
};
use buffer::{bytes_mut, is_unshared};

/// The buffer that receives the new weights.
enum Target {
    Param,
    Grad,
    New(Box<DispatchTensor>),
}

/// Runs, all together, the jobs that have a CPU kernel.
pub(super) fn update(jobs: &mut [Job<'_>], grad_scale: f64) {
    let mut prepared: Vec<(_, _, &mut Job<'_>, _)> = Vec::with_capacity(jobs.len());
    for job in jobs {
        if let Some(vectors) = job.kernel.vectors() {
            let target = choose_target(job.param, job.grad);
            // Neighbours nearly always have the same, and two powers are dear beside a small tensor.
            let coefficients = match prepared.last() {
                Some((_, known, last, _)) if last.has_coefficients_of(job) => *known,
                _ => job.coefficients(grad_scale),
            };
            prepared.push((target, coefficients, job, vectors));
        }
    }
    let tasks = prepared
        .iter_mut()
        .map(|(target, coefficients, job, vectors)| task(job, target, coefficients, *vectors));
    cpu::run(tasks.collect());
    for (target, _, job, _) in prepared {
        match target {
            Target::Param => {}
            Target::Grad => swap(job.param, job.grad),
            Target::New(out) => *job.param = Some(*out),
        }
        *job.grad = None;
    }
}

fn choose_target(param: Place<'_>, grad: Place<'_>) -> Target {
    let [param, grad] = [param, grad].map(|place| place.as_mut().expect(FILLED));
    make_dense(param);
    make_dense(grad);
    if is_unshared(param) {
        Target::Param
    } else if is_unshared(grad) {
        Target::Grad
    } else {
        let shape = param.shape();
        let zeros = reshaped(host_zeros(shape.num_elements(), param.dtype()), &shape);
        Target::New(Box::new(Dispatch::float_from_data(zeros, &param.device())))
    }
}

fn task<'a>(
    job: &'a mut Job<'_>,
    target: &'a mut Target,
    coefficients: &'a Coefficients<f64>,
    vectors: Vectors,
) -> Task<'a> {
    let noise_start = job.noise_start();
    let param = job.param.as_mut().expect(FILLED);
    let grad = job.grad.as_mut().expect(FILLED);
    let len = bytes(grad).len() / job.precision.size();
    let weights = match target {
        Target::Param => Weights::InPlace {
            param: bytes_mut(param),
            grad: bytes(grad),
        },
        Target::Grad => Weights::OverGradient {
            param: bytes(param),
            grad: bytes_mut(grad),
        },
        Target::New(out) => Weights::Elsewhere {
            param: bytes(param),
            grad: bytes(grad),
            out: bytes_mut(out),
        },
    };
    Task {
        len,
        precision: job.precision,
        weights,
        planes: host_planes(job.state).map(plane_bytes),
        coefficients,
        noise_start,
        vectors,
    }
}
