//! The cases of `fixtures/make_pytorch.py`.

use std::cell::RefCell;

use burn::module::Param;
use burn::module::{Lora, ModuleMapper};
use burn::nn::conv::Conv2dConfig;
use burn::nn::loss::CrossEntropyLossConfig;
use burn::nn::pool::{AdaptiveAvgPool2dConfig, MaxPool2dConfig};
use burn::nn::{
    BatchNormConfig, LayerNormConfig, Linear, PaddingConfig2d, RmsNormConfig, RotaryEncodingConfig,
    SwiGlu,
};
use burn::prelude::*;
use burn::tensor::Gradients;
use firebox_nn::Projection;
use firebox_nn::prelude::*;
use serde_json::Value;

use crate::support::{all_vectors, assert_close, cpus, turn, values};

type Reader = Box<dyn Fn(&Gradients) -> Vec<f64>>;

/// Hands out a case's inputs in their order.
struct Inputs<'a> {
    case: &'a Value,
    device: Device,
    taken: RefCell<Vec<Reader>>,
}

fn listed<T: serde::de::DeserializeOwned>(tensor: &Value, part: &str) -> Vec<T> {
    serde_json::from_value(tensor[part].clone()).unwrap()
}

impl Inputs<'_> {
    fn tensor<const D: usize>(&self, tensor: &Value) -> Tensor<D> {
        let data = TensorData::new(
            listed::<f32>(tensor, "values"),
            listed::<usize>(tensor, "shape"),
        );
        Tensor::from_data(data, &self.device)
    }

    fn next<const D: usize>(&self) -> Tensor<D> {
        let mut taken = self.taken.borrow_mut();
        let tensor = self
            .tensor::<D>(&self.case["inputs"][taken.len()])
            .require_grad();
        let own = tensor.clone();
        taken.push(Box::new(move |all| values(&own.grad(all).unwrap())));
        tensor
    }

    fn param<const D: usize>(&self) -> Param<Tensor<D>> {
        Param::initialized(Default::default(), self.next())
    }

    fn unbiased(&self) -> Linear {
        Linear {
            weight: self.param(),
            bias: None,
        }
    }
}

impl ModuleMapper for &Inputs<'_> {
    fn map_float<const D: usize>(&mut self, _: Param<Tensor<D>>) -> Param<Tensor<D>> {
        self.param()
    }
}

fn check<const D: usize>(name: &str, layer: impl Fn(&Inputs) -> Tensor<D>) {
    let _turn = turn();
    let cases: Value = serde_json::from_str(include_str!("../fixtures/pytorch.json")).unwrap();
    for (device, vectors) in cpus().into_iter().cycle().zip(all_vectors()) {
        let inputs = Inputs {
            case: &cases[name],
            device: device.autodiff(),
            taken: RefCell::default(),
        };
        let output = vectors.scope(|| layer(&inputs));
        let gradients = (output.clone() * inputs.tensor(&inputs.case["upstream"])).backward();
        let mut found = vec![values(&output)];
        found.extend(inputs.taken.take().iter().map(|read| read(&gradients)));
        let expected = inputs.case["results"].as_array().unwrap();
        assert_eq!(found.len(), expected.len());
        for (index, (found, expected)) in found.iter().zip(expected).enumerate() {
            assert_close(
                found,
                &listed(expected, "values"),
                &format!("result {index}, {vectors:?}"),
            );
        }
    }
}

#[test]
fn lora_with_gelu() {
    check("lora", |mut inputs| {
        let (x, layer) = (
            inputs.next::<2>(),
            nn::LinearConfig::new(5, 4).init(&inputs.device),
        );
        let layer = layer.apply_lora(Lora::new(2, 3.0)).map(&mut inputs);
        layer.fused_with(x, Activation::Gelu)
    });
}

#[test]
fn rms_norm_and_swiglu() {
    check("llama", |mut inputs| {
        let x = inputs.next::<2>();
        let norm = Module::map(RmsNormConfig::new(5).init(&inputs.device), &mut inputs);
        let gate = SwiGlu {
            linear_inner: inputs.unbiased(),
            linear_outer: inputs.unbiased(),
        };
        gate.fused(norm.fused(x))
    });
}

#[test]
fn layer_norm_and_gelu_with_tanh() {
    check("gpt", |mut inputs| {
        let (x, residual) = (inputs.next::<2>(), inputs.next());
        let norm = LayerNormConfig::new(5)
            .init(&inputs.device)
            .map(&mut inputs);
        inputs
            .unbiased()
            .fused_with(norm.fused_add(x, None, residual), Activation::GeluTanh)
    });
}

#[test]
fn causal_attention_with_grouped_heads_and_rotary_positions() {
    check("attention", |inputs| {
        let encoding = RotaryEncodingConfig::new(3, 4).init(&inputs.device);
        let attention = Attention::new()
            .mask(Mask::new().causal())
            .rotary(Rotary::halves(&encoding));
        attention.forward(inputs.next(), inputs.next(), inputs.next())
    });
}

#[test]
fn a_projected_loss_with_weights_smoothing_and_an_ignored_label() {
    check("loss", |inputs| {
        let (x, weight, bias) = (inputs.next::<2>(), inputs.param(), Some(inputs.param()));
        let weights = (1..=7).map(|weight| weight as f32).collect();
        let loss = CrossEntropyLossConfig::new()
            .with_weights(Some(weights))
            .with_smoothing(Some(0.1));
        let labels = Tensor::<1, Int>::from_data([2, -100, 0, 6, 2], &inputs.device);
        let head = Projection::from(&Linear { weight, bias }).rows_at_once(3);
        loss.init(&inputs.device)
            .fused_projection(head, x, labels)
            .unwrap()
    });
}

#[test]
fn convolution_batch_norm_relu_and_pools() {
    check("cnn", |mut inputs| {
        let (x, padding) = (inputs.next::<4>(), PaddingConfig2d::Explicit(1, 1, 1, 1));
        let conv = Conv2dConfig::new([2, 8], [3, 3])
            .with_stride([2, 1])
            .with_padding(padding.clone());
        let conv = conv.with_bias(false).init(&inputs.device).map(&mut inputs);
        let mut norm = BatchNormConfig::new(8).init(&inputs.device);
        (norm.gamma, norm.beta) = (inputs.param(), inputs.param());
        let pool = MaxPool2dConfig::new([3, 3])
            .with_strides([2, 2])
            .with_padding(padding)
            .init();
        AdaptiveAvgPool2dConfig::new([1, 1])
            .init()
            .fused(pool.fused(norm.fused_relu(conv.fused(x))))
    });
}
