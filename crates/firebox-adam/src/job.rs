//! One parameter's update, as both the whole-model step and the drop-in hand it to a kernel.

use burn::backend::DispatchTensor;

use crate::{Kernel, cpu::Precision, host, portable, rule::Coefficients, state::State};

pub(crate) const FILLED: &str = "a place is empty only while its kernel runs";

/// Where the caller keeps a tensor. A tensor's handle has hundreds of bytes, so the CPU kernels leave
/// it there, and only the others take it out.
pub(crate) type Place<'a> = &'a mut Option<DispatchTensor>;

/// The tensors are not empty, are without autodiff, and agree in shape, dtype and device. The
/// kernel runs on that device; for a CPU kernel, the state is on the host.
pub(crate) struct Job<T = DispatchTensor> {
    pub param: T,
    pub grad: T,
    pub precision: Precision,
    pub state: State,
    pub coefficients: Coefficients<f64>,
    /// Where this update starts in the sequence that stochastic rounding draws from.
    pub noise_start: u32,
    pub kernel: Kernel,
}

/// Runs the jobs and frees their gradients. Yields each one's new weights and state, in order.
pub(crate) fn run(mut jobs: Vec<Job<Place<'_>>>) -> impl Iterator<Item = (Place<'_>, State)> {
    host::update(&mut jobs);
    jobs.into_iter().map(Job::complete)
}

impl<'a> Job<Place<'a>> {
    /// What is left after `host::update`: nothing for a CPU kernel, and the whole update for another.
    fn complete(self) -> (Place<'a>, State) {
        let update = match self.kernel {
            Kernel::Avx512 | Kernel::Avx2 | Kernel::Baseline => {
                *self.grad = None;
                return (self.param, self.state);
            }
            #[cfg(feature = "wgpu")]
            Kernel::CubeCl => crate::cube::update,
            _ => portable::update,
        };
        let (param, state) = update(Job {
            param: self.param.take().expect(FILLED),
            grad: self.grad.take().expect(FILLED),
            precision: self.precision,
            state: self.state,
            coefficients: self.coefficients,
            noise_start: self.noise_start,
            kernel: self.kernel,
        });
        *self.param = Some(param);
        (self.param, state)
    }
}
