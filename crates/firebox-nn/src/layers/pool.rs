use burn::nn::pool::{AdaptiveAvgPool2d, AvgPool2d, MaxPool2d};
use burn::tensor::Tensor;
use firebox_backend::Vectors;

use super::conv::windows;
use crate::cpu::LEAST_CHANNELS;
use crate::cpu::Layout::ChannelsLast;
use crate::fused::Fused;
use crate::kernels::pool::{Axis, Pool, Take};
use crate::kernels::window::Window;
use crate::operation::{Operation, input};

impl Fused<Tensor<4>> for MaxPool2d {
    type Output = Tensor<4>;

    fn fused(&self, x: Tensor<4>) -> Tensor<4> {
        on_cpu(&x, max_pool(self, x.dims()), Take::Largest).unwrap_or_else(|| self.forward(x))
    }
}

impl Fused<Tensor<4>> for AvgPool2d {
    type Output = Tensor<4>;

    fn fused(&self, x: Tensor<4>) -> Tensor<4> {
        let axis = |window| sliding(window, self.count_include_pad);
        let pool = windows(
            x.dims(),
            [self.kernel_size, self.stride, [1, 1]],
            &self.padding,
        )
        .filter(|_| !self.ceil_mode)
        .and_then(|both| kernel(x.dims(), both.map(axis)));
        on_cpu(&x, pool, Take::Average).unwrap_or_else(|| self.forward(x))
    }
}

impl Fused<Tensor<4>> for AdaptiveAvgPool2d {
    type Output = Tensor<4>;

    fn fused(&self, x: Tensor<4>) -> Tensor<4> {
        let axes = [0, 1].map(|axis| {
            let (inputs, outputs) = (x.dims()[2 + axis], self.output_size[axis]);
            let window = |at: usize| at * inputs / outputs..((at + 1) * inputs).div_ceil(outputs);
            Axis {
                inputs,
                windows: (0..outputs).map(|at| window(at).collect()).collect(),
                divisor: None,
            }
        });
        on_cpu(&x, kernel(x.dims(), axes), Take::Average).unwrap_or_else(|| self.forward(x))
    }
}

/// None where the kernel does not serve.
pub(super) fn max_pool(pool: &MaxPool2d, shape: [usize; 4]) -> Option<Pool> {
    let settings = [pool.kernel_size, pool.stride, pool.dilation];
    let both = windows(shape, settings, &pool.padding).filter(|_| !pool.ceil_mode)?;
    kernel(shape, both.map(|window| sliding(window, false)))
}

fn sliding(window: Window, counts_padding: bool) -> Axis {
    let inputs = |output| (0..window.kernel).filter_map(move |tap| window.input(output, tap));
    Axis {
        inputs: window.inputs,
        windows: (0..window.outputs)
            .map(|output| inputs(output).collect())
            .collect(),
        divisor: counts_padding.then_some(window.kernel),
    }
}

fn kernel([_, channels, ..]: [usize; 4], axes: [Axis; 2]) -> Option<Pool> {
    let is_filled =
        |axis: &Axis| !axis.windows.is_empty() && !axis.windows.iter().any(Vec::is_empty);
    (channels >= LEAST_CHANNELS && axes.iter().all(is_filled)).then(|| Pool {
        vectors: Vectors::current(),
        channels,
        axes,
    })
}

fn on_cpu(x: &Tensor<4>, pool: Option<Pool>, take: Take) -> Option<Tensor<4>> {
    let (shape, pool) = (x.dims(), pool?);
    let (operation, [x]) = Operation::start([input(x)])?;
    let cpu = operation.cpu;
    let (out, places) = pool.forward(&cpu.dense(x?, ChannelsLast), take, operation.trains());
    let out = cpu.tensor(out, &pool.output_shape(shape[0]), ChannelsLast);
    Some(operation.finish(out, move |gradient| {
        let gradient = cpu.dense(gradient, ChannelsLast);
        let of_input = pool.backward(&gradient, places.as_deref(), &|_, image| image.fill(0.0));
        [Some(cpu.tensor(of_input, &shape, ChannelsLast))]
    }))
}
