//! The L2 norm of all gradients together.

use burn::{backend::DispatchTensor, tensor::Tensor};

use crate::{
    Error, Kernel,
    cpu::{self, Precision},
    host, portable,
    state::{computed_in, read},
};

/// The norm of the gradients times `scale`. It is finite only if every gradient is.
pub(crate) fn global_norm<'a>(
    grads: impl Iterator<Item = (&'a mut DispatchTensor, Precision, Kernel)>,
    scale: f64,
) -> Result<f64, Error> {
    let mut on_host = Vec::new();
    let mut partial_sums = Vec::new();
    for (grad, precision, kernel) in grads {
        match kernel {
            Kernel::Avx512 | Kernel::Avx2 | Kernel::Baseline => {
                host::make_dense(grad);
                on_host.push((host::bytes(grad), precision));
            }
            #[cfg(feature = "wgpu")]
            Kernel::CubeCl => {
                partial_sums.push(crate::cube::squares(grad.clone(), scale, precision))
            }
            _ => partial_sums.push(portable::squares(
                grad.clone(),
                scale,
                computed_in(precision),
            )),
        }
    }
    let mut squares = cpu::sum_squares(&on_host) * scale * scale;
    // Every read waits for the device, so neighbours are read together.
    for run in partial_sums.chunk_by(|a, b| a.dtype() == b.dtype() && a.device() == b.device()) {
        squares += read(Tensor::cat(run.to_vec(), 0))?
            .iter::<f64>()
            .sum::<f64>();
    }
    Ok(squares.sqrt())
}
