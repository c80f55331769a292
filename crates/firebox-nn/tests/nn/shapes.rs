use std::panic::{AssertUnwindSafe, catch_unwind};

use burn::nn::conv::Conv2dConfig;
use burn::nn::pool::MaxPool2dConfig;
use burn::nn::transformer::TransformerEncoderConfig;
use burn::nn::{BatchNormConfig, LayerNormConfig, LinearConfig, RotaryEncodingConfig};
use burn::prelude::*;
use firebox_nn::prelude::*;

use crate::support::{cpus, turn, values};

fn complaint<T>(call: impl FnOnce() -> T) -> String {
    let panic = catch_unwind(AssertUnwindSafe(call))
        .err()
        .expect("it was accepted");
    panic.downcast_ref::<String>().unwrap().clone()
}

#[test]
fn a_wrong_shape_fails_in_burns_words() {
    let _turn = turn();
    let device = Device::flex().autodiff();
    let x = || Tensor::<4>::ones([2, 9, 4, 5], &device);
    let linear = LinearConfig::new(7, 2).init(&device);
    assert_eq!(
        complaint(|| linear.fused(x())),
        complaint(|| linear.forward(x()))
    );
    let norm = LayerNormConfig::new(7).init(&device);
    assert_eq!(
        complaint(|| norm.fused(x())),
        complaint(|| norm.forward(x()))
    );
    let norm = BatchNormConfig::new(7).init(&device);
    assert_eq!(
        complaint(|| norm.fused(x())),
        complaint(|| norm.forward(x()))
    );
    let conv = Conv2dConfig::new([7, 2], [1, 1]).init(&device);
    assert_eq!(
        complaint(|| conv.fused(x())),
        complaint(|| conv.forward(x()))
    );
}

#[test]
fn what_burn_has_no_words_for_names_both_sizes() {
    let device = Device::flex();
    let x = |heads| Tensor::<4>::ones([2, heads, 4, 6], &device);
    let attend = |mask: Mask, heads| {
        Attention::new()
            .mask(mask)
            .forward(x(3), x(heads), x(heads))
    };
    let padding = Tensor::<2, Bool>::full([2, 5], false, &device);
    let labels = Tensor::<1, Int>::zeros([3], &device);
    let rotary = RotaryEncodingConfig::new(3, 6).init(&device);
    for (found, expected) in [
        (
            complaint(|| attend(Mask::new(), 2)),
            "3 heads of queries cannot share 2",
        ),
        (
            complaint(|| attend(padding.into(), 3)),
            "[2, 1, 1, 5] does not fit [2, 3, 4, 4]",
        ),
        (
            complaint(|| cross_entropy(x(1).flatten::<2>(1, 3), labels)),
            "shape [2], got [3]",
        ),
        (
            complaint(|| rotary.fused(x(1))),
            "3 positions, and 4 are needed",
        ),
    ] {
        assert!(found.contains(expected), "{found}");
    }
}

#[test]
fn an_empty_batch_gives_an_empty_output_and_gradients_of_zero() {
    let _turn = turn();
    for device in cpus().map(Device::autodiff) {
        let encoder = TransformerEncoderConfig::new(4, 8, 2, 1).init(&device);
        for shape in [[0, 3, 4], [2, 0, 4]] {
            let out = encoder.fused(Tensor::<3>::zeros(shape, &device).require_grad());
            assert_eq!(out.dims(), shape);
            let loss =
                cross_entropy(out, Tensor::<2, Int>::zeros([shape[0], shape[1]], &device)).unwrap();
            assert_eq!(values(&loss), [0.0]);
            let gradient = encoder.layers[0]
                .mha
                .key
                .weight
                .grad(&loss.backward())
                .unwrap();
            assert_eq!(values(&gradient), [0.0; 16]);
        }

        let conv = Conv2dConfig::new([1, 8], [2, 2]).init(&device);
        let images = Tensor::<4>::zeros([0, 1, 5, 5], &device).require_grad();
        let out = MaxPool2dConfig::new([2, 2])
            .init()
            .fused(conv.fused_relu(images));
        assert_eq!(out.dims(), [0, 8, 2, 2]);
        assert_eq!(
            values(&conv.weight.grad(&out.backward()).unwrap()),
            [0.0; 32]
        );
    }
}

#[test]
fn attention_without_keys_gives_zeros() {
    for device in cpus().map(Device::autodiff) {
        let query = Tensor::<4>::ones([1, 1, 2, 2], &device).require_grad();
        let none = Tensor::<4>::zeros([1, 1, 0, 2], &device);
        let out = Attention::new().forward(query.clone(), none.clone(), none);
        assert_eq!(values(&out), [0.0; 4]);
        assert_eq!(values(&query.grad(&out.backward()).unwrap()), [0.0; 4]);
    }
}
