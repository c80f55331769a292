use burn::nn::Dropout;
use burn::tensor::{DType, Device, Distribution, Tensor};
use firebox_backend::{Host, dropout_factors};

use crate::cpu::Layout::RowMajor;
use crate::fused::Fused;
use crate::kernels::dropout::{Mask, drop_and_add};
use crate::operation::{Operation, input};

/// Dropout together with the residual after it.
pub trait FusedDropout {
    /// `residual + self.forward(x)`.
    fn fused_add<const D: usize>(&self, x: Tensor<D>, residual: Tensor<D>) -> Tensor<D>;
}

impl FusedDropout for Dropout {
    fn fused_add<const D: usize>(&self, x: Tensor<D>, residual: Tensor<D>) -> Tensor<D> {
        let on_cpu = (x.shape() == residual.shape()).then(|| on_cpu(self, &x, Some(&residual)));
        on_cpu.flatten().unwrap_or_else(|| residual + self.fused(x))
    }
}

impl<const D: usize> Fused<Tensor<D>> for Dropout {
    type Output = Tensor<D>;

    fn fused(&self, x: Tensor<D>) -> Tensor<D> {
        let device = x.device();
        if !is_active(self, &device) {
            return x;
        }
        if let Some(dropped) = on_cpu(self, &x, None) {
            return dropped;
        }
        if let Some(factors) = dropout_factors(&x, self.prob) {
            return x * factors;
        }
        // Another dtype on a CPU gets the mask that f32 would.
        let is_on_cpu = Host::of_device(device.as_dispatch().clone()).is_some();
        let ones = is_on_cpu.then(|| Tensor::ones(x.shape(), (&device, DType::F32)));
        match ones.and_then(|ones| on_cpu(self, &ones, None)) {
            Some(factors) => factors.cast(x.dtype()) * x,
            None => self.forward(x),
        }
    }
}

/// Burn's own rule.
fn is_active(dropout: &Dropout, device: &Device) -> bool {
    dropout.training.is_enabled() && device.is_autodiff() && dropout.prob != 0.0
}

/// A new mask, if the dropout is active. Its key is drawn from the device's generator, so seeding
/// the device repeats it.
pub(super) fn draw(dropout: Option<&Dropout>, device: &Device) -> Option<Mask> {
    let dropout = dropout.filter(|dropout| is_active(dropout, device))?;
    let device = device.clone().without_autodiff();
    let draws = Tensor::<1>::random([4], Distribution::Default, (&device, DType::F32)).into_data();
    let quarters = draws.iter().map(|draw: f32| (draw * 65_536.0) as u64);
    let key = quarters.fold(0, |key, quarter| key << 16 | quarter);
    Some(Mask::new([key as u32, (key >> 32) as u32], dropout.prob))
}

fn on_cpu<const D: usize>(
    dropout: &Dropout,
    x: &Tensor<D>,
    residual: Option<&Tensor<D>>,
) -> Option<Tensor<D>> {
    let (operation, inputs) = Operation::start([input(x), input(residual)])?;
    let (cpu, wanted, shape) = (operation.cpu, operation.wanted, x.dims());
    let mask = draw(Some(dropout), &x.device());
    let apply = move |x, residual: Option<_>| {
        let (x, residual) = (cpu.row_major(x), residual.map(|it| cpu.row_major(it)));
        let out = drop_and_add(cpu.vectors, mask, &x, residual.as_deref(), shape[D - 1]);
        cpu.tensor(out, &shape, RowMajor)
    };
    let [x, residual] = inputs;
    Some(operation.finish(apply(x?, residual), move |gradient| {
        let of_x = match mask {
            Some(_) if wanted[0] => apply(gradient.clone(), None),
            _ => gradient.clone(),
        };
        [Some(of_x), Some(gradient)]
    }))
}
