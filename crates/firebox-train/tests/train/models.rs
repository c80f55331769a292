//! Burn's layers under replay. The tests that draw run alone, since a process has one generator.

use burn::{
    module::{ModuleMapper, Param},
    nn::{
        BatchNorm, BatchNormConfig, DropoutConfig, Embedding, EmbeddingConfig, LayerNorm,
        LayerNormConfig, Linear, LinearConfig, RotaryEncoding, RotaryEncodingConfig,
        conv::{Conv2d, Conv2dConfig},
        pool::MaxPool2dConfig,
    },
    prelude::*,
    tensor::{
        DType, Distribution,
        activation::{gelu, relu, softmax},
    },
};
use firebox_adam::AdamW;
use firebox_train::Recipe;

use crate::support::*;

/// With a smaller epsilon, a gradient that is only rounding error would move its weight by the whole rate.
fn recipe() -> Recipe {
    Recipe::new(AdamW::builder().epsilon(1e-2).build().unwrap())
}

/// Gives each matrix a pattern in place of a draw.
fn filled<M: Module>(model: M) -> M {
    struct Filler(usize);

    impl ModuleMapper for Filler {
        fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
            self.0 += 1;
            match D {
                1 => param,
                _ => Param::from_tensor(
                    patterned(self.0, param.lazy_shape().dims(), &param.lazy_device()).detach(),
                ),
            }
        }
    }

    model.map(&mut Filler(0))
}

fn dropout<const D: usize>(x: Tensor<D>) -> Tensor<D> {
    DropoutConfig::new(0.25).init().forward(x)
}

#[test]
fn each_replay_draws_what_the_eager_step_would() {
    let Some(device) = wgpu() else { return };
    if !alone("each_replay_draws") {
        return;
    }
    let closure = |model: &Linear, (x, y): Batch| {
        let noise = x.random_like(Distribution::Normal(0.0, 0.1));
        let gains = x.random_like(Distribution::Uniform(0.5, 1.5));
        let steps = Tensor::<2, Int>::random([4, 3], Distribution::Default, &x.device());
        let logits = model.forward(dropout(x * gains + noise));
        cross_entropy(dropout(logits) + steps.float() / 255.0, y)
    };
    // The batch stays the same, so only the draws can tell the steps apart.
    let batches = || (0..12).map(|_| (0.01, batch(0, &device)));
    let report = replays_like_eager(|| linear(&device), recipe, closure, batches);
    assert!(report.replayed >= 7, "{report:?}");
}

#[derive(Module, Debug)]
struct Decoder {
    tokens: Embedding,
    norm: LayerNorm,
    attention: Linear,
    rotary: RotaryEncoding,
    head: Linear,
}

#[test]
fn a_decoder_with_dropout_and_burns_rotary_encoding_is_replayed() {
    let Some(device) = wgpu() else { return };
    if !alone("a_decoder_with_dropout") {
        return;
    }
    let model = || {
        filled(Decoder {
            tokens: EmbeddingConfig::new(3, 4).init(&device),
            norm: LayerNormConfig::new(4).init(&device),
            attention: LinearConfig::new(4, 8).with_bias(false).init(&device),
            rotary: RotaryEncodingConfig::new(4, 4).init(&device),
            head: linear(&device),
        })
    };
    let closure = |model: &Decoder, (_, labels): Batch| {
        let ids = labels.clone().cast(DType::U32).cast(DType::I32).flip([0]);
        let x = model.tokens.forward(ids.unsqueeze());
        let both = model.attention.forward(model.norm.forward(x.clone()));
        let [query, key] = [0, 4].map(|at| model.rotary.forward(both.clone().narrow(2, at, 4)));
        let positions = Tensor::<1, Int>::arange(0..4, &x.device());
        let is_later = positions
            .clone()
            .reshape([1, 1, 4])
            .greater(positions.reshape([1, 4, 1]));
        let scores = query.matmul(key.transpose()).mask_fill(is_later, -1e4);
        let x = x.clone() + dropout(softmax(scores, 2)).matmul(x);
        loss(&model.head, (dropout(gelu(x)).squeeze_dim(0), labels))
    };
    let report = replays_like_eager(model, recipe, closure, || steady(6, &device));
    assert_replayed(&report, 3);
}

#[derive(Module, Debug)]
struct Convolutional {
    conv: Conv2d,
    norm: BatchNorm,
    head: Linear,
}

#[test]
fn a_cnn_with_batch_norm_and_dropout_is_replayed() {
    let Some(device) = wgpu() else { return };
    if !alone("a_cnn_with_batch_norm") {
        return;
    }
    let model = || {
        filled(Convolutional {
            conv: Conv2dConfig::new([1, 4], [3, 3])
                .with_bias(false)
                .init(&device),
            norm: BatchNormConfig::new(4).init(&device),
            head: linear(&device),
        })
    };
    let closure = |model: &Convolutional, (images, labels): (Tensor<4>, _)| {
        let maps = relu(model.norm.forward(model.conv.forward(images)));
        let features = MaxPool2dConfig::new([2, 2])
            .init()
            .forward(maps)
            .flatten(1, 3);
        loss(&model.head, (dropout(features), labels))
    };
    let batches = || {
        (0..6).map(|index| {
            (
                0.01,
                (
                    patterned(index, [4, 1, 4, 4], &device),
                    batch(index, &device).1,
                ),
            )
        })
    };
    assert_replayed(&replays_like_eager(model, recipe, closure, batches), 3);
}
