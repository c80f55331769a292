//! The L2 norm of all gradients together, on the host.

use burn::tensor::Tensor;

use super::{cpu, host, job::Job, portable};
use crate::{error::Error, kernel::Kernel, params::FILLED, state::read};

/// The norm of the gradients times `scale`. It is finite only if every gradient is.
pub(crate) fn global_norm(jobs: &mut [Job<'_>], scale: f64) -> Result<f64, Error> {
    let mut on_host = Vec::new();
    let mut partial_sums = Vec::new();
    #[cfg(feature = "cubecl")]
    partial_sums.extend(super::cube::squares(jobs, scale));
    for job in jobs {
        let grad = job.grad.as_mut().expect(FILLED);
        if job.kernel.vectors().is_some() {
            host::make_dense(grad);
            on_host.push((host::bytes(grad), job.precision));
        } else if job.kernel == Kernel::Portable {
            let wide = job.precision.computed_in();
            partial_sums.push(portable::squares(grad.clone(), scale, wide));
        }
    }
    let mut squares = cpu::sum_squares(&on_host) * scale * scale;
    // Every read waits for the device, so neighbours are read together.
    for run in partial_sums.chunk_by(|a, b| a.dtype() == b.dtype() && a.device() == b.device()) {
        let sums = match run {
            [sums] => sums.clone(),
            _ => Tensor::cat(run.to_vec(), 0),
        };
        squares += read(sums)?.iter::<f64>().sum::<f64>();
    }
    Ok(squares.sqrt())
}
