//! Brings each job's state to where its kernel wants it, and makes the state of a first step.

use burn::tensor::Device;

use super::job::Job;
use crate::{
    encoding::Variant,
    error::Error,
    kernel::Kernel,
    state::{Bucket, HostState, State, Storage, host_zeros},
};

/// The most values in a bucket of several parameters: well within any device's buffer limit.
const SHARED_BUCKET: usize = 4 << 20;

/// `device_decides` tells that skipped steps will be counted on the device.
pub(crate) fn place(
    jobs: &mut [Job<'_>],
    variant: Variant,
    device_decides: bool,
) -> Result<(), Error> {
    let mut placed = Vec::new();
    let mut buckets: Vec<Vec<usize>> = Vec::new();
    let mut filled = 0;
    for (index, job) in jobs.iter().enumerate() {
        if is_at_home(job, variant, device_decides) {
            continue;
        }
        if stays_on_host(job.kernel, variant) {
            placed.push((index, on_host(job, variant)?));
            continue;
        }
        filled += job.len();
        match buckets.last_mut() {
            Some(bucket) if filled <= SHARED_BUCKET && can_share(&jobs[bucket[0]], job) => {
                bucket.push(index)
            }
            _ => {
                buckets.push(vec![index]);
                filled = job.len();
            }
        }
    }
    for members in buckets {
        let states = on_device(jobs, &members, variant, device_decides)?;
        placed.extend(members.into_iter().zip(states));
    }
    for (index, state) in placed {
        *jobs[index].state = Some(state);
    }
    Ok(())
}

fn stays_on_host(kernel: Kernel, variant: Variant) -> bool {
    match kernel {
        Kernel::CubeCl => false,
        // Tensor operations cannot reach a float's bits.
        Kernel::Portable => variant.bf16_moments,
        _ => true,
    }
}

fn is_at_home(job: &Job<'_>, variant: Variant, device_decides: bool) -> bool {
    let wants_host = stays_on_host(job.kernel, variant);
    match job.view() {
        None => wants_host && job.state.is_some(),
        Some(view) => {
            !wants_host
                && view.bucket.device == job.device()
                && view.bucket.counts_skips == device_decides
                && (view.bucket.segments == 1 || job.kernel == Kernel::CubeCl)
        }
    }
}

fn can_share(a: &Job<'_>, b: &Job<'_>) -> bool {
    [a.kernel, b.kernel] == [Kernel::CubeCl; 2]
        && a.precision == b.precision
        && a.device() == b.device()
}

fn read<'a>(job: &'a Job<'_>) -> Result<Option<HostState<'a>>, Error> {
    job.state.as_ref().map(State::read).transpose()
}

fn on_host(job: &Job<'_>, variant: Variant) -> Result<State, Error> {
    Ok(match read(job)? {
        Some(state) => State::on_host(state.updates, state.planes.into_owned()),
        None => {
            let dtypes = variant.planes(job.precision);
            State::on_host(0, dtypes.map(|dtype| host_zeros(job.len(), dtype)))
        }
    })
}

fn on_device(
    jobs: &[Job<'_>],
    members: &[usize],
    variant: Variant,
    device_decides: bool,
) -> Result<Vec<State>, Error> {
    let earlier: Vec<_> = (members.iter())
        .map(|&index| read(&jobs[index]))
        .collect::<Result<_, _>>()?;
    let contents: Vec<_> = (members.iter().zip(&earlier))
        .map(|(&index, state)| {
            (
                jobs[index].len(),
                state.as_ref().map(|state| &*state.planes),
            )
        })
        .collect();

    let job = &jobs[members[0]];
    let (dtypes, device): (_, Device) = (variant.planes(job.precision), job.device());
    let unfit = |reason| Error::Parameter {
        parameter: job.path.to_owned(),
        reason,
    };
    #[cfg(feature = "cubecl")]
    if job.kernel == Kernel::CubeCl {
        super::cube::check_bindings(&device, &dtypes, device_decides).map_err(unfit)?;
    }
    let views = Bucket::allocate(&contents, dtypes, device, device_decides).map_err(|cause| {
        let bytes = job.len() * job.precision.computed_in().size();
        unfit(format!(
            "its state needs buffers of {bytes} bytes, which {:?} cannot hold; split the \
             parameter, or freeze it ({cause})",
            job.device()
        ))
    })?;
    let state = |(view, earlier): (_, &Option<HostState<'_>>)| State {
        steps: earlier.as_ref().map_or(0, |state| state.updates),
        storage: Storage::Device(view),
    };
    Ok(views.into_iter().zip(&earlier).map(state).collect())
}
