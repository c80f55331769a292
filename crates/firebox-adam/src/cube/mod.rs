//! The kernels for Burn's CubeCL backend.

mod kernels;
mod launch;
mod queue;

use burn::{
    backend::{
        BackendTensor, Cube, DispatchTensor, DispatchTensorKind, TensorMetadata,
        tensor::FloatTensor,
    },
    tensor::{Device, Tensor},
};

use crate::{
    cpu::Precision,
    job::Job,
    state::{State, Storage},
};
use launch::{Squares, Update};
use queue::Queue;

pub(crate) fn update(job: Job) -> (DispatchTensor, State) {
    let planes = job
        .state
        .storage
        .into_device(&Device::new(job.param.device()));
    let layout = planes.as_ref().map(|_| ());
    let inputs = [job.param, job.grad]
        .into_iter()
        .chain(planes.present().map(Tensor::into_dispatch));
    let update = Update {
        layout: layout.clone(),
        precision: job.precision,
        coefficients: job.coefficients,
        noise_start: job.noise_start,
    };
    let mut outputs = Cube::submit(update, inputs.map(primitive).collect()).into_iter();
    let mut next = || {
        Tensor::<1>::from_primitive::<Cube>(outputs.next().expect("the weights, then each plane"))
    };
    let param = next().into_dispatch();
    let storage = Storage::Device(Box::new(layout.map(|()| next())));
    (
        param,
        State {
            steps: job.state.steps,
            storage,
        },
    )
}

/// Partial sums of the squares of `grad × scale`.
pub(crate) fn squares(grad: DispatchTensor, scale: f64, precision: Precision) -> Tensor<1> {
    let mut outputs = Cube::submit(Squares { scale, precision }, vec![primitive(grad)]);
    Tensor::from_primitive::<Cube>(outputs.remove(0))
}

fn primitive(tensor: DispatchTensor) -> FloatTensor<Cube> {
    match tensor.kind {
        DispatchTensorKind::Cube(BackendTensor::Float(tensor)) => tensor,
        _ => unreachable!("not a float tensor of the CubeCL backend"),
    }
}
