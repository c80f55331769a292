use burn::module::RunningState;
use burn::nn::conv::{Conv2d, Conv2dConfig};
use burn::nn::pool::{AdaptiveAvgPool2dConfig, AvgPool2dConfig, MaxPool2dConfig};
use burn::nn::{BatchNorm, BatchNormConfig, PaddingConfig2d};
use burn::prelude::*;
use burn::tensor::activation::relu;
use firebox_nn::prelude::*;

use crate::support::{Results, Run, agree, cpus, turn, values};

fn padding(run: &mut Run, [height, width]: [usize; 2]) -> PaddingConfig2d {
    let [top, bottom, left, right] = [height, height, width, width].map(|most| run.size(0..=most));
    let explicit = PaddingConfig2d::Explicit(top, left, bottom, right);
    run.pick(&[
        PaddingConfig2d::Same,
        PaddingConfig2d::Valid,
        explicit.clone(),
        explicit,
    ])
}

/// A convolution, and an input that it fits.
fn convolution(run: &mut Run) -> (Conv2d, Tensor<4>) {
    let groups = run.pick(&[1, 1, 1, 1, 1, 2]);
    let channels = run
        .pick(&[[1, 16], [3, 5], [7, 18], [17, 3], [2, 70]])
        .map(|each| each * groups);
    let [kernel, stride] = [(); 2].map(|()| [run.size(1..=3), run.size(1..=3)]);
    let dilation = [run.pick(&[1, 1, 2]), run.pick(&[1, 1, 2])];
    let config = Conv2dConfig::new(channels, kernel)
        .with_stride(stride)
        .with_dilation(dilation)
        .with_groups(groups)
        .with_padding(padding(run, [2, 2]))
        .with_bias(run.chance(0.5));
    let [height, width] = [0, 1].map(|axis| (kernel[axis] - 1) * dilation[axis] + run.size(1..=4));
    let images = run.pick(&[1, 2, 7]);
    (
        run.module(config.init(&run.device)),
        run.input([images, channels[0], height, width]),
    )
}

/// `layer` alone, with ReLU, or with a shortcut and ReLU. `in_burn` is its `forward`.
fn with_relu<const D: usize, L: FusedRelu<D> + Fused<Tensor<D>, Output = Tensor<D>>>(
    run: &mut Run,
    layer: &L,
    (x, out_shape): (Tensor<D>, [usize; D]),
    in_burn: impl FnOnce(Tensor<D>) -> Tensor<D>,
) -> Results {
    let (kind, is_burn) = (run.size(0..=2), run.is_burn);
    let shortcut = (kind == 2).then(|| run.input(out_shape));
    run.results(|| match (shortcut, kind, is_burn) {
        (Some(shortcut), _, true) => relu(in_burn(x) + shortcut),
        (Some(shortcut), _, false) => layer.fused_add_relu(x, shortcut),
        (None, 1, true) => relu(in_burn(x)),
        (None, 1, false) => layer.fused_relu(x),
        (None, _, true) => in_burn(x),
        (None, _, false) => layer.fused(x),
    })
}

fn with_out_shape(conv: &Conv2d, x: Tensor<4>) -> (Tensor<4>, [usize; 4]) {
    let shape = conv.fused(x.clone()).dims();
    (x, shape)
}

#[test]
fn convolution_agrees() {
    agree(54, |run| {
        let (conv, x) = convolution(run);
        with_relu(run, &conv, with_out_shape(&conv, x), |x| conv.forward(x))
    });
}

#[test]
fn convolutions_that_are_split_into_passes_and_tasks_agree() {
    agree(8, |run| {
        let (shape, outputs) = run.pick(&[
            ([1, 190, 3, 3], 4),
            ([1, 4, 3, 3], 190),
            ([1, 2, 45, 30], 3),
            ([13, 2, 9, 9], 3),
        ]);
        let config =
            Conv2dConfig::new([shape[1], outputs], [3, 3]).with_padding(PaddingConfig2d::Same);
        let (conv, x) = (run.module(config.init(&run.device)), run.input(shape));
        with_relu(run, &conv, with_out_shape(&conv, x), |x| conv.forward(x))
    });
}

#[test]
fn a_convolution_of_patches_agrees() {
    agree(6, |run| {
        let (conv, patches) = (
            Conv2dConfig::new([3, 5], [2, 4]).with_stride([2, 4]),
            run.size(1..=3),
        );
        let (conv, x) = (
            run.module(conv.init(&run.device)),
            run.input([2, 3, 4, 4 * patches]),
        );
        with_relu(run, &conv, with_out_shape(&conv, x), |x| conv.forward(x))
    });
}

/// With running statistics that are not those of any batch.
fn batch_norm(run: &mut Run, channels: usize) -> BatchNorm {
    let config = BatchNormConfig::new(channels)
        .with_epsilon(0.01)
        .with_momentum(0.3);
    let mut norm = config.init(&run.device);
    (norm.gamma, norm.beta) = (run.module(norm.gamma), run.module(norm.beta));
    norm.running_mean = RunningState::new(run.constant([channels]));
    norm.running_var = RunningState::new(run.constant([channels]) + 1.5);
    norm
}

fn normalized<const D: usize>(run: &mut Run, shape: [usize; D]) -> Results {
    let mut norm = batch_norm(run, shape[1]);
    if run.chance(0.3) {
        norm.training = norm.training.freeze();
    }
    let x = run.input(shape);
    let mut results = with_relu(run, &norm, (x, shape), |x| norm.forward(x));
    for (name, running) in [
        ("mean", &norm.running_mean),
        ("variance", &norm.running_var),
    ] {
        results.push((name.into(), values(&running.value_sync())));
    }
    results
}

#[test]
fn batch_norm_agrees_and_keeps_burns_running_statistics() {
    agree(42, |run| {
        let (batch, channels, side) = (
            run.size(2..=4),
            run.pick(&[3, 9, 16, 16, 37]),
            run.pick(&[1, 3, 14]),
        );
        match run.size(0..=3) {
            0 => normalized(run, [batch, channels]),
            1 => normalized(run, [batch, channels, side]),
            _ => normalized(run, [batch, channels, side, side + 1]),
        }
    });
}

#[test]
fn batch_norm_with_a_pool_agrees_also_for_negative_gains() {
    agree(24, |run| {
        let shape = [
            run.size(1..=3),
            run.pick(&[9, 16, 35]),
            run.size(4..=7),
            run.size(4..=7),
        ];
        let mut norm = batch_norm(run, shape[1]);
        if run.chance(0.3) {
            norm.training = norm.training.freeze();
        }
        let kernel = [run.size(2..=3); 2];
        let pool = MaxPool2dConfig::new(kernel).with_strides([2, 2]);
        let pool = pool.with_padding(padding(run, [1, 1])).init();
        let (x, is_burn) = (run.input(shape), run.is_burn);
        run.results(|| match is_burn {
            true => pool.forward(relu(norm.forward(x))),
            false => norm.fused_relu_pool(x, &pool),
        })
    });
}

#[test]
fn a_frozen_convolution_is_the_convolution_and_its_norm_in_evaluation() {
    agree(18, |run| {
        let (conv, x) = convolution(run);
        let norm = run
            .chance(0.8)
            .then(|| batch_norm(run, conv.weight.dims()[0]));
        let frozen = FrozenConv::new(&conv, norm.as_ref());
        let (conv, norm) = (conv.freeze(), norm.freeze());
        with_relu(run, &frozen, with_out_shape(&conv, x), |x| {
            norm.iter().fold(conv.forward(x), |x, norm| norm.forward(x))
        })
    });
}

#[test]
fn pools_agree() {
    agree(60, |run| {
        let shape = [
            run.size(1..=3),
            run.pick(&[3, 9, 16, 16, 35]),
            run.size(5..=8),
            run.size(5..=9),
        ];
        let [kernel, stride] = [(); 2].map(|()| [run.size(1..=3), run.size(1..=3)]);
        let (padding, ceil_mode) = (padding(run, kernel.map(|size| size / 2)), run.chance(0.1));
        let max = MaxPool2dConfig::new(kernel)
            .with_strides(stride)
            .with_padding(padding.clone());
        let max = max
            .with_dilation([1, run.pick(&[1, 1, 2])])
            .with_ceil_mode(ceil_mode)
            .init();
        let average = AvgPool2dConfig::new(kernel)
            .with_strides(stride)
            .with_padding(padding);
        let average = average.with_count_include_pad(run.chance(0.5)).init();
        let adaptive = AdaptiveAvgPool2dConfig::new([run.size(1..=3), run.size(1..=7)]).init();
        let (x, kind, is_burn) = (run.input(shape), run.size(0..=3), run.is_burn);
        run.results(|| match (kind, is_burn) {
            (0, true) => average.forward(x),
            (0, false) => average.fused(x),
            (1, true) => adaptive.forward(x),
            (1, false) => adaptive.fused(x),
            (_, true) => max.forward(x),
            (_, false) => max.fused(x),
        })
    });
}

#[test]
fn a_max_pool_passes_nan_on() {
    let _turn = turn();
    for device in cpus() {
        let x = Tensor::<4>::from_floats([[[[f32::NAN, 1.0, 1.0, f32::NAN, 1.0, 2.0]]]], &device);
        let pooled = values(
            &MaxPool2dConfig::new([1, 2])
                .init()
                .fused(x.repeat_dim(1, 8)),
        );
        assert!(
            pooled[0].is_nan() && pooled[1].is_nan() && pooled[2] == 2.0,
            "{pooled:?}"
        );
    }
}
