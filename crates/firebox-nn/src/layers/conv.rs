use std::sync::Arc;

use burn::module::Param;
use burn::nn::conv::Conv2d;
use burn::nn::{BatchNorm, PaddingConfig2d};
use burn::tensor::{Tensor, assert_shape};

use crate::cpu::LEAST_CHANNELS;
use crate::cpu::Layout::{ChannelsLast, RowMajor};
use crate::fused::{add_relu, impl_with_relu};
use crate::kernels::activation::relu_backward;
use crate::kernels::conv::{Convolution, Filters, Finish};
use crate::kernels::rows::column_sums;
use crate::kernels::window::Window;
use crate::operation::{Operation, input};

/// A convolution that no longer trains, with the batch norm after it folded in and its weights
/// packed once. It is a copy: it does not follow later changes to the modules.
#[derive(Clone, Debug)]
pub struct FrozenConv {
    conv: Conv2d,
    filters: Option<Arc<Filters>>,
}

impl FrozenConv {
    /// `norm` counts with its running statistics, as in evaluation.
    ///
    /// # Panics
    /// If `norm` has another number of channels than `conv` gives.
    pub fn new(conv: &Conv2d, norm: Option<&BatchNorm>) -> Self {
        let constant = |parameter: &Param<Tensor<1>>| parameter.val().without_autodiff();
        let mut weight = conv.weight.val().without_autodiff();
        let mut bias = conv.bias.as_ref().map(constant);
        if let Some(norm) = norm {
            let (gamma, channels) = (constant(&norm.gamma), weight.dims()[0]);
            assert_shape!(gamma, [channels]);
            let [mean, variance] = [&norm.running_mean, &norm.running_var]
                .map(|running| running.value_sync().without_autodiff());
            let scale = gamma / (variance + norm.epsilon).sqrt();
            let centered = bias.into_iter().fold(-mean, Tensor::add);
            bias = Some(centered * scale.clone() + constant(&norm.beta));
            weight = weight * scale.reshape([channels, 1, 1, 1]);
        }
        let filters = Operation::start([input(&weight)]).and_then(|(operation, [values])| {
            let (cpu, [outputs, inputs, height, width]) = (operation.cpu, weight.dims());
            let values = cpu.row_major(values?);
            let is_served = conv.groups == 1 && !values.is_empty();
            is_served
                .then(|| Filters::pack(cpu.vectors, &values, [outputs, inputs, height * width]))
        });
        Self {
            conv: Conv2d {
                weight: Param::initialized(conv.weight.id, weight),
                bias: bias.map(|bias| Param::initialized(Default::default(), bias)),
                ..conv.clone()
            },
            filters: filters.map(Arc::new),
        }
    }
}

impl_with_relu!([] Conv2d, 4, |conv, x, shortcut, relu| run(conv, None, x, shortcut, relu));
impl_with_relu!([] FrozenConv, 4, |frozen: &FrozenConv, x, shortcut, relu| {
    run(&frozen.conv, frozen.filters.as_ref(), x, shortcut, relu)
});

fn run(
    conv: &Conv2d,
    filters: Option<&Arc<Filters>>,
    x: Tensor<4>,
    shortcut: Option<Tensor<4>>,
    relu: bool,
) -> Tensor<4> {
    on_cpu(conv, filters, &x, shortcut.as_ref(), relu)
        .unwrap_or_else(|| add_relu(conv.forward(x), shortcut, relu))
}

/// Down and across, by Burn's rules of padding. None where the kernel does not fit.
pub(super) fn windows(
    [_, _, height, width]: [usize; 4],
    [kernel, stride, dilation]: [[usize; 2]; 3],
    padding: &PaddingConfig2d,
) -> Option<[Window; 2]> {
    let window = |axis: usize, inputs: usize| {
        let padding = match *padding {
            PaddingConfig2d::Valid => [0, 0],
            PaddingConfig2d::Explicit(top, left, bottom, right) => {
                [[top, bottom], [left, right]][axis]
            }
            PaddingConfig2d::Same => {
                let last = inputs.checked_sub(1)?.checked_div(stride[axis])? * stride[axis];
                let total = (last + kernel[axis]).saturating_sub(inputs);
                [total / 2, total - total / 2]
            }
        };
        Window::new(
            inputs,
            [kernel[axis], stride[axis], dilation[axis]],
            padding,
        )
    };
    Some([window(0, height)?, window(1, width)?])
}

/// None also for shapes that do not fit, so that Burn words the complaint.
fn on_cpu(
    conv: &Conv2d,
    filters: Option<&Arc<Filters>>,
    x: &Tensor<4>,
    shortcut: Option<&Tensor<4>>,
    relu: bool,
) -> Option<Tensor<4>> {
    let (weight, bias) = (conv.weight.val(), conv.bias.as_ref().map(Param::val));
    let (shape, weight_shape @ [outputs, inputs, height, width]) = (x.dims(), weight.dims());
    let windows = windows(
        shape,
        [conv.kernel_size, conv.stride, conv.dilation],
        &conv.padding,
    )?;
    let out_shape = [shape[0], outputs, windows[0].outputs, windows[1].outputs];
    let fits = conv.groups == 1
        && inputs * outputs > 0
        && (inputs.max(outputs) >= LEAST_CHANNELS || x.is_autodiff())
        && (inputs, [height, width]) == (shape[1], conv.kernel_size)
        && bias.as_ref().is_none_or(|bias| bias.dims() == [outputs])
        && shortcut.is_none_or(|shortcut| shortcut.dims() == out_shape);
    let tensors = fits.then(|| {
        [
            input(x),
            input(&weight),
            input(bias.as_ref()),
            input(shortcut),
        ]
    })?;
    let (operation, [x, weight, bias, shortcut]) = Operation::start(tensors)?;
    let (cpu, wanted, weight) = (operation.cpu, operation.wanted, weight?);
    let convolution = Convolution {
        vectors: cpu.vectors,
        images: shape[0],
        inputs,
        outputs,
        windows,
    };
    let filters = filters.cloned().unwrap_or_else(|| {
        let sizes = [outputs, inputs, height * width];
        Arc::new(Filters::pack(cpu.vectors, &cpu.row_major(weight), sizes))
    });
    let (x, bias) = (
        cpu.dense(x?, ChannelsLast),
        bias.map(|bias| cpu.row_major(bias)),
    );
    let shortcut = shortcut.map(|shortcut| cpu.dense(shortcut, ChannelsLast));
    let finish = Finish {
        bias: bias.as_deref(),
        residual: shortcut.as_deref(),
        relu,
    };
    let out = cpu.tensor(
        convolution.forward(&x, &filters, finish),
        &out_shape,
        ChannelsLast,
    );

    let (x, filters) = (wanted[1].then_some(x), wanted[0].then_some(filters));
    let gates = relu.then(|| cpu.dense(out.clone(), ChannelsLast));
    Some(operation.finish(out, move |mut gradient| {
        if let Some(gates) = gates {
            let gated = relu_backward(cpu.vectors, &gates, &cpu.dense(gradient, ChannelsLast));
            gradient = cpu.tensor(gated, &out_shape, ChannelsLast);
        }
        let values = cpu.dense(gradient.clone(), ChannelsLast);
        let of_bias = wanted[2].then(|| column_sums(cpu.vectors, &values, outputs));
        let of_weight = x.map(|x| convolution.gradient_of_weight(&x, &values));
        let of_input = filters.map(|filters| convolution.gradient_of_input(&values, &filters));
        [
            of_input.map(|it| cpu.tensor(it, &shape, ChannelsLast)),
            of_weight.map(|it| cpu.tensor(it, &weight_shape, RowMajor)),
            of_bias.map(|it| cpu.tensor(it, &[outputs], RowMajor)),
            Some(gradient),
        ]
    }))
}
