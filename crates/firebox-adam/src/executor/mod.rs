//! Runs all of a step's jobs at once: on the CPU, through CubeCL, or in Burn's tensor operations.
//!
//! Both ways in call [`place`], which can fail and changes no value, and then [`run`], which cannot.

mod cpu;
#[cfg(feature = "cubecl")]
mod cube;
mod host;
mod job;
mod norm;
mod placement;
mod portable;

use crate::encoding::Variant;
pub(crate) use job::{Job, Pass, Scaling};
pub(crate) use norm::global_norm;
pub(crate) use placement::place;

/// Whether one device can take the norm of these gradients and decide the step by itself.
#[cfg_attr(not(feature = "cubecl"), expect(unused_variables))]
pub(crate) fn can_decide(jobs: &[Job<'_>], variant: Variant) -> bool {
    #[cfg(feature = "cubecl")]
    return cube::can_decide(jobs, variant);
    #[cfg(not(feature = "cubecl"))]
    false
}

/// Leaves each job's new weights in its `param`, and frees its gradient. The tensors must be
/// without autodiff by now.
pub(crate) fn run(jobs: &mut [Job<'_>], pass: Pass<'_>) {
    for job in jobs.iter_mut() {
        job.count_step();
    }
    if let Scaling::Known(grad_scale) = pass.scaling {
        host::update(jobs, grad_scale);
        portable::update(jobs, grad_scale);
    }
    #[cfg(feature = "cubecl")]
    cube::update(jobs, pass);
}
