//! The executor for Burn's CubeCL backend. All the jobs on a device become one operation, which
//! launches a few dispatches.

mod batch;
mod buffers;
mod grid;
mod kernels;
mod norm;
mod update;

use std::sync::Arc;

use burn::{
    backend::{
        BackendTensor, Cube, DispatchDevice, DispatchTensor, DispatchTensorKind,
        tensor::FloatTensor,
    },
    cubecl::client::Client,
    tensor::{DType, Device, Tensor},
};
use firebox_backend::cube::Queue;

use super::job::{Job, Pass, Scaling};
use crate::{
    encoding::{Planes, Variant},
    kernel::Kernel,
    params::FILLED,
    precision::Precision,
    scaling::DeviceScaleState,
    state::{Bucket, BucketTensors, BucketView},
};
use batch::{batches, most_updated};
use grid::{Grid, bindings};
use norm::{Decision, Squares};
use update::{Dispatch, Segment, Update};

const MOVED: &str = "the scale state was moved to the device";

/// Says why a device cannot bind the buffers of even one tensor.
pub(super) fn check_bindings(
    device: &Device,
    planes: &Planes<DType>,
    device_decides: bool,
) -> Result<(), String> {
    let bindings = bindings(&client(device));
    match most_updated(bindings, planes.as_ref().present().count(), device_decides) {
        0 => Err(format!(
            "these settings need more than the {bindings} buffers that {device:?} binds at once; \
             leave out `amsgrad` or `average`"
        )),
        _ => Ok(()),
    }
}

/// A device decides in f32, sees only its own gradients, and binds two more buffers for it.
pub(super) fn can_decide(jobs: &[Job<'_>], variant: Variant) -> bool {
    let Some(first) = jobs.first().filter(|job| job.kernel == Kernel::CubeCl) else {
        return false;
    };
    let device = first.device();
    let bindings = bindings(&client(&device));
    jobs.iter().all(|job| {
        let planes = variant.planes(job.precision).present().count();
        job.kernel == Kernel::CubeCl
            && job.precision != Precision::F64
            && job.device() == device
            && most_updated(bindings, planes, true) > 0
    })
}

/// Partial sums of the squares of `grad × scale`, for the jobs that have the CubeCL kernel.
pub(super) fn squares(jobs: &mut [Job<'_>], scale: f64) -> Vec<Tensor<1>> {
    let groups = grouped(jobs, |job| (job.device(), job.precision.computed_in()));
    let sums = groups.into_iter().flat_map(|((device, _), jobs)| {
        let grads = jobs
            .iter()
            .map(|job| primitive(job.grad.clone().expect(FILLED)));
        Cube::submit(
            plan_squares(&client(&device), &jobs, scale),
            grads.collect(),
        )
    });
    sums.map(Tensor::from_primitive::<Cube>).collect()
}

pub(super) fn update(jobs: &mut [Job<'_>], mut pass: Pass<'_>) {
    for (device, mut jobs) in grouped(jobs, Job::device) {
        let (update, buckets) = plan_update(&client(&device), &jobs, &pass);
        let mut inputs = Vec::with_capacity(2 * jobs.len() + 8);
        inputs.extend(jobs.iter_mut().map(|job| job.param.take().expect(FILLED)));
        inputs.extend(jobs.iter_mut().map(|job| job.grad.take().expect(FILLED)));
        for BucketTensors { planes, skips } in buckets.iter().map(|bucket| bucket.take()) {
            inputs.extend(planes.present().chain(skips).map(Tensor::into_dispatch));
        }
        if let Scaling::OnDevice(_, scaler) = &mut pass.scaling {
            let DeviceScaleState { verdict, scale, .. } = scaler.device.take().expect(MOVED);
            inputs.extend(
                [verdict]
                    .into_iter()
                    .chain(scale)
                    .map(Tensor::into_dispatch),
            );
        }

        let graphs = (update.decision.as_ref()).map(|decision| decision.graphs.clone());
        let outputs = Cube::submit(update, inputs.into_iter().map(primitive).collect());
        let mut outputs = outputs.into_iter().map(Tensor::<1>::from_primitive::<Cube>);
        let mut next = || outputs.next().expect("the outputs follow `Update`'s order");
        for job in jobs {
            *job.param = Some(next().into_dispatch());
        }
        for bucket in buckets {
            bucket.put_back(BucketTensors {
                planes: bucket.dtypes.clone().map(|_| next()),
                skips: bucket.counts_skips.then(&mut next),
            });
        }
        if let (Scaling::OnDevice(policy, scaler), Some(graphs)) = (&mut pass.scaling, graphs) {
            scaler.device = Some(DeviceScaleState {
                verdict: next(),
                scale: policy.dynamic.map(|_| next()),
                is_pinned: pass.overwrite,
                graphs,
            });
        }
    }
}

fn plan_squares(client: &Client, jobs: &[&mut Job<'_>], scale: f64) -> Squares {
    let (lens, precisions): (Vec<_>, Vec<_>) =
        jobs.iter().map(|job| (job.len(), job.precision)).unzip();
    Squares::new(client, &lens, &precisions, scale)
}

fn plan_update(
    client: &Client,
    jobs: &[&mut Job<'_>],
    pass: &Pass<'_>,
) -> (Update, Vec<Arc<Bucket>>) {
    let (grad_scale, decision) = match &pass.scaling {
        Scaling::Known(grad_scale) => (*grad_scale, None),
        Scaling::OnDevice(policy, scaler) => {
            let decision = Decision {
                squares: plan_squares(client, jobs, scaler.host.scale.recip()),
                policy: *policy,
                fixed_scale: scaler.host.scale,
                graphs: scaler.device.as_ref().expect(MOVED).graphs.clone(),
            };
            (1.0, Some(decision))
        }
    };
    let views: Vec<&BucketView> = (jobs.iter())
        .map(|job| job.view().expect("a CubeCL job's state is on its device"))
        .collect();
    let position = |(job, view): (&&mut Job<'_>, &&BucketView)| Segment {
        start: view.start,
        position: view.position,
        // Only the device knows the step count that the noise follows.
        noise: match decision {
            Some(_) => job.noise_seed.unwrap_or(0) as u32,
            None => job.noise_start(),
        },
    };

    let lens: Vec<_> = views.iter().map(|view| view.len).collect();
    let shared = |member: usize| {
        let job = &jobs[member];
        (
            Arc::as_ptr(&views[member].bucket),
            job.precision,
            job.steps(),
            job.lr,
            job.rule,
        )
    };
    let most = |member: usize| {
        let planes = views[member].bucket.dtypes.as_ref().present().count();
        most_updated(bindings(client), planes, decision.is_some())
    };
    let mut buckets: Vec<Arc<Bucket>> = Vec::new();
    let mut dispatches = Vec::new();
    for batch in batches(&lens, shared, most) {
        let (job, bucket) = (&jobs[batch.members[0]], &views[batch.members[0]].bucket);
        let known = buckets.iter().rposition(|known| Arc::ptr_eq(known, bucket));
        dispatches.push(Dispatch {
            grid: Grid::new(
                client,
                &batch,
                &lens,
                job.precision.computed_in(),
                usize::MAX,
            ),
            batch,
            bucket: known.unwrap_or(buckets.len()),
            precision: job.precision,
            coefficients: job.coefficients(grad_scale),
            steps: job.steps(),
            rate: job.lr * job.rule.lr_scale,
            average: job.rule.average,
        });
        buckets.extend(known.is_none().then(|| bucket.clone()));
    }
    let update = Update {
        segments: jobs.iter().zip(&views).map(position).collect(),
        buckets: (buckets
            .iter()
            .map(|bucket| bucket.dtypes.as_ref().map(|_| ())))
        .collect(),
        dispatches,
        decision,
        overwrite: pass.overwrite,
    };
    (update, buckets)
}

/// The jobs that have the CubeCL kernel, by `key`.
fn grouped<'a, 'b, K: PartialEq>(
    jobs: &'a mut [Job<'b>],
    key: impl Fn(&Job<'b>) -> K,
) -> Vec<(K, Vec<&'a mut Job<'b>>)> {
    let mut groups: Vec<(K, Vec<_>)> = Vec::new();
    for job in jobs.iter_mut().filter(|job| job.kernel == Kernel::CubeCl) {
        let key = key(job);
        match groups.iter_mut().find(|(known, _)| *known == key) {
            Some((_, group)) => group.push(job),
            None => groups.push((key, vec![job])),
        }
    }
    groups
}

fn client(device: &Device) -> Client {
    match device.as_dispatch() {
        DispatchDevice::Cube(device) => device.client(),
        _ => unreachable!("not a device of the CubeCL backend"),
    }
}

fn primitive(tensor: DispatchTensor) -> FloatTensor<Cube> {
    match tensor.kind {
        DispatchTensorKind::Cube(BackendTensor::Float(tensor)) => tensor,
        _ => unreachable!("not a float tensor of the CubeCL backend"),
    }
}
