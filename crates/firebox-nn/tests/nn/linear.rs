use burn::module::Lora;
use burn::nn::{LinearConfig, SwiGluConfig};
use burn::prelude::*;
use burn::tensor::activation::{gelu, gelu_approximate, relu, silu};
use firebox_nn::prelude::*;

use crate::support::{Results, Run, agree, assert_close, cpus, turn, values};

const ACTIVATIONS: [Activation; 4] = [
    Activation::Relu,
    Activation::Gelu,
    Activation::GeluTanh,
    Activation::Silu,
];

fn in_burn<const D: usize>(x: Tensor<D>, activation: Activation) -> Tensor<D> {
    match activation {
        Activation::Relu => relu(x),
        Activation::Gelu => gelu(x),
        Activation::GeluTanh => gelu_approximate(x),
        _ => silu(x),
    }
}

fn layer<const D: usize>(run: &mut Run, shape: [usize; D], outputs: usize) -> Results {
    let config = LinearConfig::new(shape[D - 1], outputs).with_bias(run.chance(0.7));
    let (layer, x) = (run.adapted(config.init(&run.device)), run.input(shape));
    let (activation, is_burn) = (run.chance(0.7).then(|| run.pick(&ACTIVATIONS)), run.is_burn);
    run.results(|| match activation {
        Some(activation) if is_burn => in_burn(layer.forward(x), activation),
        Some(activation) => layer.fused_with(x, activation),
        None if is_burn => layer.forward(x),
        None => layer.fused(x),
    })
}

#[test]
fn a_linear_layer_agrees_at_any_rank() {
    agree(72, |run| {
        let (inputs, outputs) = (run.size(1..=40), run.pick(&[1, 7, 16, 33, 64, 70, 130]));
        let (batch, rows) = (run.size(1..=3), run.size(1..=19));
        match run.size(0..=4) {
            0 => layer(run, [inputs], outputs),
            1 => layer(run, [batch, rows, inputs], outputs),
            _ => layer(run, [rows, inputs], outputs),
        }
    });
}

#[test]
fn products_that_are_split_into_stretches_and_tasks_agree() {
    agree(9, |run| {
        let [rows, inputs, outputs] =
            run.pick(&[[3, 1700, 18], [1700, 3, 18], [18, 3, 1700], [100, 90, 80]]);
        layer(run, [rows, inputs], outputs)
    });
}

#[test]
fn a_few_rows_by_a_weight_that_is_streamed_agree() {
    agree(6, |run| {
        let (rows, outputs) = (run.size(2..=6), run.pick(&[496, 512]));
        layer(run, [rows, 535], outputs)
    });
}

#[test]
fn swiglu_agrees() {
    agree(12, |run| {
        let (rows, inputs, outputs) = (run.size(1..=9), run.size(1..=20), run.size(1..=40));
        let config = SwiGluConfig::new(inputs, outputs).with_bias(run.chance(0.5));
        let (layer, x, is_burn) = (
            run.adapted(config.init(&run.device)),
            run.input([rows, inputs]),
            run.is_burn,
        );
        run.results(|| {
            if is_burn {
                layer.forward(x)
            } else {
                layer.fused(x)
            }
        })
    });
}

#[test]
fn activations_are_right_far_from_zero_and_keep_nan() {
    let _turn = turn();
    let device = Device::flex().autodiff();
    let identity = LinearConfig::new(1, 1).with_bias(false);
    let identity = identity
        .with_initializer(nn::Initializer::Ones)
        .init(&device);
    let points = (-400..=400)
        .map(|step| step as f32 / 20.0)
        .chain([-1e6, 1e6]);
    for activation in ACTIVATIONS {
        let x = Tensor::<1>::from_floats(&*Vec::from_iter(points.clone()), &device)
            .unsqueeze_dim::<2>(1);
        let (x, exact) = (
            x.clone().require_grad(),
            x.cast(burn::tensor::DType::F64).require_grad(),
        );
        let (found, expected) = (
            identity.fused_with(x.clone(), activation),
            in_burn(exact.clone(), activation),
        );
        for (found, expected) in values(&found).into_iter().zip(values(&expected)) {
            assert!(
                (found - expected).abs() <= 1e-6 * expected.abs().max(1.0),
                "{activation:?}: {found}, {expected}"
            );
        }
        let slopes =
            [(x, found), (exact, expected)].map(|(x, y)| values(&x.grad(&y.backward()).unwrap()));
        assert_close(&slopes[0], &slopes[1], "slopes");

        let nan = identity.fused_with(Tensor::<1>::from_floats([f32::NAN], &device), activation);
        assert!(values(&nan)[0].is_nan(), "{activation:?}");
    }
}

#[test]
fn lora_trains_its_factors_and_nothing_else() {
    let _turn = turn();
    for device in cpus().map(Device::autodiff) {
        let layer = LinearConfig::new(5, 3)
            .init(&device)
            .apply_lora(Lora::new(2, 4.0));
        let gradients = layer
            .fused(Tensor::<2>::ones([4, 5], &device))
            .sum()
            .backward();
        let adapter = layer.weight.adapter().unwrap();
        assert!(layer.weight.base().grad(&gradients).is_none());
        assert!(adapter.a.grad(&gradients).is_some());
        assert!(
            values(&adapter.b.grad(&gradients).unwrap())
                .iter()
                .all(|&slope| slope != 0.0)
        );
    }
}
