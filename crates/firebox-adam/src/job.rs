//! One parameter's update, as both the whole-model step and the drop-in hand it to a kernel.

use burn::backend::DispatchTensor;

use crate::{Kernel, cpu::Precision, host, portable, rule::Coefficients, state::State};

/// The tensors are not empty, are without autodiff, and agree in shape, dtype and device. The
/// kernel runs on that device; for a CPU kernel, the state is on the host.
pub(crate) struct Job {
    pub param: DispatchTensor,
    pub grad: DispatchTensor,
    pub precision: Precision,
    pub state: State,
    pub coefficients: Coefficients<f64>,
    /// Where this update starts in the sequence that stochastic rounding draws from.
    pub noise_start: u32,
    pub kernel: Kernel,
}

/// Runs the jobs, and yields each one's new weights and state in order.
pub(crate) fn run(mut jobs: Vec<Job>) -> impl Iterator<Item = (DispatchTensor, State)> {
    host::update(&mut jobs);
    jobs.into_iter().map(|job| match job.kernel {
        Kernel::Avx512 | Kernel::Avx2 | Kernel::Baseline => (job.param, job.state),
        #[cfg(feature = "wgpu")]
        Kernel::CubeCl => crate::cube::update(job),
        _ => portable::update(job),
    })
}
