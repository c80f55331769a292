use burn::nn::pool::{AdaptiveAvgPool2d, AvgPool2d, MaxPool2d};
use burn::tensor::Tensor;

use super::conv::windows;
use crate::cpu::LEAST_CHANNELS;
use crate::cpu::Layout::ChannelsLast;
use crate::fused::Fused;
use crate::kernels::pool::{Axis, Pool};
use crate::kernels::window::Window;
use crate::operation::{Operation, input};

impl Fused<Tensor<4>> for MaxPool2d {
    type Output = Tensor<4>;

    fn fused(&self, x: Tensor<4>) -> Tensor<4> {
        windows(
            x.dims(),
            [self.kernel_size, self.stride, self.dilation],
            &self.padding,
        )
        .filter(|_| !self.ceil_mode)
        .and_then(|both| on_cpu(&x, both.map(|window| sliding(window, false)), true))
        .unwrap_or_else(|| self.forward(x))
    }
}

impl Fused<Tensor<4>> for AvgPool2d {
    type Output = Tensor<4>;

    fn fused(&self, x: Tensor<4>) -> Tensor<4> {
        let axis = |window| sliding(window, self.count_include_pad);
        windows(
            x.dims(),
            [self.kernel_size, self.stride, [1, 1]],
            &self.padding,
        )
        .filter(|_| !self.ceil_mode)
        .and_then(|both| on_cpu(&x, both.map(axis), false))
        .unwrap_or_else(|| self.forward(x))
    }
}

impl Fused<Tensor<4>> for AdaptiveAvgPool2d {
    type Output = Tensor<4>;

    fn fused(&self, x: Tensor<4>) -> Tensor<4> {
        let axes = [0, 1].map(|axis| {
            let (inputs, outputs) = (x.dims()[2 + axis], self.output_size[axis]);
            let window = |at: usize| {
                (at * inputs / outputs..((at + 1) * inputs).div_ceil(outputs)).collect()
            };
            Axis {
                inputs,
                windows: (0..outputs).map(window).collect(),
                divisor: None,
            }
        });
        on_cpu(&x, axes, false).unwrap_or_else(|| self.forward(x))
    }
}

fn sliding(window: Window, counts_padding: bool) -> Axis {
    let inputs = |output| {
        (0..window.kernel)
            .filter_map(|tap| window.input(output, tap))
            .collect()
    };
    Axis {
        inputs: window.inputs,
        windows: (0..window.outputs).map(inputs).collect(),
        divisor: counts_padding.then_some(window.kernel),
    }
}

fn on_cpu(x: &Tensor<4>, axes: [Axis; 2], picks: bool) -> Option<Tensor<4>> {
    let shape @ [images, channels, ..] = x.dims();
    let out_shape = [
        images,
        channels,
        axes[0].windows.len(),
        axes[1].windows.len(),
    ];
    let fits = channels >= LEAST_CHANNELS
        && !out_shape[2..].contains(&0)
        && !axes
            .iter()
            .flat_map(|axis| &axis.windows)
            .any(Vec::is_empty);
    let (operation, [x]) = Operation::start([input(fits.then_some(x))])?;
    let cpu = operation.cpu;
    let pool = Pool {
        vectors: cpu.vectors,
        channels,
        axes,
        picks,
    };
    let (out, places) = pool.forward(&cpu.dense(x?, ChannelsLast), operation.trains());
    Some(
        operation.finish(cpu.tensor(out, &out_shape, ChannelsLast), move |gradient| {
            let of_input = pool.backward(&cpu.dense(gradient, ChannelsLast), places.as_deref());
            [Some(cpu.tensor(of_input, &shape, ChannelsLast))]
        }),
    )
}
