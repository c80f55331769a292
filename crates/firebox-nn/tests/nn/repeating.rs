use burn::nn::conv::Conv2dConfig;
use burn::nn::pool::MaxPool2dConfig;
use burn::nn::transformer::TransformerEncoderConfig;
use burn::nn::{BatchNormConfig, LinearConfig, PaddingConfig2d};
use burn::prelude::*;
use burn::tensor::DType;
use firebox_nn::prelude::*;

use crate::support::{Results, Run, turn};

/// Large enough that every kernel is shared out.
fn step() -> Results {
    let mut run = Run::new(3, &Device::flex(), DType::F32, false);
    let device = run.device.clone();
    let conv = Conv2dConfig::new([3, 48], [3, 3]).with_padding(PaddingConfig2d::Same);
    let (conv, norm) = (
        run.module(conv.init(&device)),
        BatchNormConfig::new(48).init(&device),
    );
    let encoder = run.module(TransformerEncoderConfig::new(48, 96, 3, 1).init(&device));
    let head = run.module(LinearConfig::new(48, 200).init(&device));
    let images = run.constant([12, 3, 16, 16]);
    let labels = Tensor::arange(0..12 * 64, &device)
        .remainder_scalar(200)
        .reshape([12, 64]);
    run.results(|| {
        let maps = MaxPool2dConfig::new([2, 2])
            .init()
            .fused(norm.fused_relu(conv.fused(images)));
        let states = encoder.fused(maps.flatten::<3>(2, 3).swap_dims(1, 2));
        let loss = nn::loss::CrossEntropyLossConfig::new().init(&device);
        loss.fused_projection(&head, states, labels).unwrap()
    })
}

#[test]
fn results_repeat_bit_for_bit_on_any_number_of_threads() {
    let _turn = turn();
    let on = |threads| {
        rayon::ThreadPoolBuilder::new()
            .num_threads(threads)
            .build()
            .unwrap()
            .install(step)
    };
    let expected = on(1);
    assert!(
        expected.len() > 10
            && expected
                .iter()
                .flat_map(|it| &it.1)
                .all(|it| it.is_finite())
    );
    for threads in [2, 5] {
        assert!(on(threads) == expected, "{threads} threads");
    }
}
