//! Hands the buffers of Burn's CPU backends to the CPU kernels.

mod buffer;

use std::mem::swap;

use burn::backend::{Dispatch, DispatchTensor, TensorMetadata, ops::FloatTensorOps};

pub(crate) use buffer::{bytes, make_dense};

use crate::{
    cpu::{self, Task, Vectors, Weights},
    job::{FILLED, Job, Place},
    state::{Storage, host_zeros, plane_bytes, reshaped},
};
use buffer::{bytes_mut, is_unshared};

/// The buffer that receives the new weights.
enum Target {
    Param,
    Grad,
    New(Box<DispatchTensor>),
}

/// Runs, all together, the jobs that have a CPU kernel. Each one's `param` then holds its new weights.
pub(crate) fn update(jobs: &mut [Job<Place<'_>>]) {
    let mut prepared = Vec::with_capacity(jobs.len());
    for job in jobs {
        if let Some(vectors) = job.kernel.vectors() {
            prepared.push((choose_target(job.param, job.grad), job, vectors));
        }
    }
    let tasks = prepared
        .iter_mut()
        .map(|(target, job, vectors)| task(job, target, *vectors));
    cpu::run(tasks.collect());
    for (target, job, _) in prepared {
        match target {
            Target::Param => {}
            Target::Grad => swap(job.param, job.grad),
            Target::New(out) => *job.param = Some(*out),
        }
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

fn task<'a>(job: &'a mut Job<Place<'_>>, target: &'a mut Target, vectors: Vectors) -> Task<'a> {
    let param = job.param.as_mut().expect(FILLED);
    let grad = job.grad.as_mut().expect(FILLED);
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
    let Storage::Host(planes) = &mut job.state.storage else {
        unreachable!("a CPU job's state is on the host");
    };
    Task {
        len: planes.first.num_elements(),
        precision: job.precision,
        weights,
        planes: (**planes).as_mut().map(plane_bytes),
        coefficients: &job.coefficients,
        noise_start: job.noise_start,
        vectors,
    }
}
