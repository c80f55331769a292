use burn::module::RunningState;
use burn::nn::BatchNorm;
use burn::nn::pool::MaxPool2d;
use burn::tensor::{DType, Tensor};
use firebox_backend::HostTensor;

use super::pool::max_pool;
use crate::cpu::Layout::{ChannelsLast, RowMajor};
use crate::cpu::{Cpu, LEAST_CHANNELS};
use crate::fused::{Fused, FusedRelu, add_relu, impl_with_relu};
use crate::kernels::batch_norm::{self as kernel, statistics};
use crate::kernels::pool::Pool;
use crate::operation::{Operation, input};

/// A batch norm together with the ReLU and the max pool after it.
pub trait FusedBatchNorm {
    /// `pool.forward(relu(self.forward(x)))`, without that tensor of the input's size between them.
    fn fused_relu_pool(&self, x: Tensor<4>, pool: &MaxPool2d) -> Tensor<4>;
}

impl FusedBatchNorm for BatchNorm {
    fn fused_relu_pool(&self, x: Tensor<4>, pool: &MaxPool2d) -> Tensor<4> {
        max_pool(pool, x.dims())
            .and_then(|pool| on_cpu(self, &x, None, true, Some(pool)))
            .unwrap_or_else(|| pool.fused(self.fused_relu(x)))
    }
}

impl_with_relu!([const D: usize] BatchNorm, D, run);

fn run<const D: usize>(
    norm: &BatchNorm,
    x: Tensor<D>,
    shortcut: Option<Tensor<D>>,
    relu: bool,
) -> Tensor<D> {
    on_cpu(norm, &x, shortcut.as_ref(), relu, None)
        .unwrap_or_else(|| add_relu(norm.forward(x), shortcut, relu))
}

/// None also for shapes that do not fit, so that Burn words the complaint.
fn on_cpu<const D: usize>(
    norm: &BatchNorm,
    x: &Tensor<D>,
    shortcut: Option<&Tensor<D>>,
    relu: bool,
    pool: Option<Pool>,
) -> Option<Tensor<D>> {
    let (shape, gamma, beta) = (x.dims(), norm.gamma.val(), norm.beta.val());
    let channels = *shape
        .get(1)
        .filter(|&&channels| channels >= LEAST_CHANNELS)?;
    let running = [&norm.running_mean, &norm.running_var];
    let fits = !shape.contains(&0)
        && [gamma.dims(), beta.dims()] == [[channels]; 2]
        && running
            .iter()
            .all(|state| state.value().dims() == [channels])
        && shortcut.is_none_or(|shortcut| shortcut.dims() == shape);
    let inputs = fits.then(|| [input(x), input(&gamma), input(&beta), input(shortcut)])?;
    let trains = x.is_autodiff() && norm.training.is_enabled();
    let (operation, [x, gamma, beta, shortcut]) = Operation::start(inputs)?;
    let (cpu, wanted) = (operation.cpu, operation.wanted);
    if pool.is_none() && suits_burn(cpu, x.as_ref()?) {
        return None;
    }
    let (x, gamma, beta) = (
        cpu.dense(x?, ChannelsLast),
        cpu.row_major(gamma?),
        cpu.row_major(beta?),
    );

    let [mean, variance] = match trains {
        true => statistics(cpu.vectors, &x, channels),
        false => running.map(|state| state.value().into_data().iter().collect()),
    };
    if trains {
        update(running[0], &mean, norm.momentum);
        update(running[1], &variance, norm.momentum);
    }
    let values = [&mean, &variance, &*gamma, &*beta];
    let kernel = kernel::BatchNorm::new(cpu.vectors, values, norm.epsilon as f32, relu);
    let shortcut = shortcut.map(|shortcut| cpu.dense(shortcut, ChannelsLast));
    let (out, out_shape, pooled) = match pool {
        Some(pool) => {
            let (out, picks) = kernel.forward_pooled(&x, &pool, wanted[0]);
            (
                out,
                pool.output_shape(shape[0]).to_vec(),
                Some((pool, picks)),
            )
        }
        None => (
            kernel.forward(&x, shortcut.as_deref()),
            shape.to_vec(),
            None,
        ),
    };
    let out = cpu.tensor(out, &out_shape, ChannelsLast);
    let gates = shortcut.map(|_| cpu.dense(out.clone(), ChannelsLast));
    Some(operation.finish(out, move |gradient| {
        let gradient = cpu.dense(gradient, ChannelsLast);
        let [x, gamma, beta, shortcut] = match pooled {
            Some((pool, picks)) => {
                kernel.backward_pooled([&x, &gradient], (&pool, picks), trains, wanted)
            }
            None => kernel.backward([&x, &gradient], gates.as_deref(), trains, wanted),
        };
        let [x, shortcut] = [x, shortcut].map(|it| Some(cpu.tensor(it?, &shape, ChannelsLast)));
        let [gamma, beta] = [gamma, beta].map(|it| Some(cpu.tensor(it?, &[channels], RowMajor)));
        [x, gamma, beta, shortcut]
    }))
}

/// Flex is quick on long planes, as Burn's own layers leave them, and the kernel would first copy them.
fn suits_burn(cpu: Cpu, x: &HostTensor) -> bool {
    let (shape, (_, strides)) = (x.shape(), x.memory());
    let plane: usize = shape[2..].iter().product();
    cpu.host.is_flex() && strides[1] == plane && plane >= 16 * shape[1]
}

/// As Burn does it, with the biased variance.
fn update(state: &RunningState<Tensor<1>>, batch: &[f32], momentum: f64) {
    let old = state.value_sync();
    let batch = Tensor::<1>::from_data(batch, (&old.device(), DType::F32)).cast(old.dtype());
    state.update((old * (1.0 - momentum) + batch * momentum).detach());
}
