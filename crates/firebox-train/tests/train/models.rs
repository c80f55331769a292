//! Burn's layers and ours under replay. The tests that draw run alone, since a process has one generator.

use std::sync::Arc;

use burn::{
    module::{Lora, ModuleMapper, Param},
    nn::{
        BatchNorm, BatchNormConfig, DropoutConfig, Embedding, EmbeddingConfig, LayerNorm,
        LayerNormConfig, Linear, LinearConfig, RmsNorm, RmsNormConfig, RotaryEncoding,
        RotaryEncodingConfig, SwiGlu, SwiGluConfig,
        conv::{Conv2d, Conv2dConfig},
        loss::CrossEntropyLossConfig,
        pool::{AdaptiveAvgPool2dConfig, AvgPool2dConfig, MaxPool2dConfig},
    },
    prelude::*,
    tensor::{
        DType, Distribution,
        activation::{gelu, relu, softmax},
    },
};
use firebox_adam::AdamW;
use firebox_nn::{Projection, prelude::*};
use firebox_train::{Recipe, Step};

use crate::support::{cross_entropy, *};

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

#[test]
fn our_dropout_draws_independent_masks_at_its_rate_which_a_replay_repeats() {
    let Some(device) = wgpu() else { return };
    if !alone("our_dropout_draws_independent") {
        return;
    }
    const LEN: usize = 40_000;
    let closure = |model: &Linear, batch: Batch| {
        let ones = Tensor::<2>::ones([200, 200], &batch.0.device());
        let masks = [(); 2].map(|()| DropoutConfig::new(0.25).init().fused(ones.clone()));
        (loss(model, batch), masks)
    };
    let [eager, replayed] = [0, 1].map(|recordings| {
        let step = Step::new(linear(&device), recipe().seed(3), closure).replay();
        let mut step = step.max_recordings(recordings);
        let masks = steady(5, &device).flat_map(|(rate, batch)| step.run(rate, batch).unwrap().1);
        let masks: Vec<_> = masks.map(values).collect();
        assert_eq!(step.report().replayed, 2 * recordings as u64);
        masks
    });
    assert!(eager == replayed);
    let share = |chance: f64, holds: &dyn Fn(usize) -> bool| {
        let share = (0..LEN).filter(|&at| holds(at)).count() as f64 / LEN as f64;
        assert!((share - chance).abs() < 0.01, "{share}, not {chance}");
    };
    for (index, mask) in eager.iter().enumerate() {
        share(0.25, &|at| mask[at] == 0.0);
        share(0.75, &|at| mask[at] == f64::from(4f32 / 3.0));
        for shift in [1, 200] {
            share(0.0625, &|at| mask[at] + mask[(at + shift) % LEN] == 0.0);
        }
        for other in &eager[..index] {
            share(0.0625, &|at| mask[at] + other[at] == 0.0);
        }
    }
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

fn images(device: &Device) -> impl Iterator<Item = (f64, (Tensor<4>, Tensor<1, Int>))> {
    (0..6).map(|index| {
        (
            0.01,
            (
                patterned(index, [4, 1, 4, 4], device),
                batch(index, device).1,
            ),
        )
    })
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
    let batches = || images(&device);
    assert_replayed(&replays_like_eager(model, recipe, closure, batches), 3);
}

#[derive(Module, Debug)]
struct Layers {
    stem: Conv2d,
    images: Convolutional,
    norm: RmsNorm,
    rotary: RotaryEncoding,
    gate: SwiGlu,
    adapted: Linear,
}

#[test]
fn our_layers_are_replayed() {
    let Some(device) = wgpu() else { return };
    if !alone("our_layers_are_replayed") {
        return;
    }
    let conv = |channels| {
        Conv2dConfig::new(channels, [1, 1])
            .with_bias(false)
            .init(&device)
    };
    let model = || {
        filled(Layers {
            stem: conv([1, 4]),
            images: Convolutional {
                conv: conv([4, 4]),
                norm: BatchNormConfig::new(4).init(&device),
                head: linear(&device),
            },
            norm: RmsNormConfig::new(4).init(&device),
            rotary: RotaryEncodingConfig::new(4, 2).init(&device),
            gate: SwiGluConfig::new(4, 4).init(&device),
            adapted: (LinearConfig::new(4, 4).with_bias(false).init(&device))
                .apply_lora(Lora::new(2, 4.0)),
        })
    };
    let frozen = Arc::new(FrozenConv::new(&model().stem, None));
    let closure = move |model: &Layers, (images, labels): (Tensor<4>, Tensor<1, Int>)| {
        let Convolutional { conv, norm, head } = &model.images;
        let (dropout, pool) = (
            DropoutConfig::new(0.25).init(),
            MaxPool2dConfig::new([2, 2]).init(),
        );
        let maps = norm.fused_relu_pool(conv.fused(frozen.fused_relu(images)), &pool);
        let maps = AvgPool2dConfig::new([1, 1]).init().fused(maps);
        let x = AdaptiveAvgPool2dConfig::new([1, 1])
            .init()
            .fused(maps)
            .reshape([1, 4, 4]);
        let x = model
            .norm
            .fused_add(model.adapted.fused(x.clone()), Some(&dropout), x);
        let query = x.clone().reshape([1, 4, 2, 2]).swap_dims(1, 2);
        let shared = query.clone().narrow(1, 0, 1);
        let attention = Attention::new()
            .mask(Mask::new().causal())
            .dropout(&dropout);
        let mixed = (attention.rotary(Rotary::halves(&model.rotary))).forward(
            query,
            shared.clone(),
            shared,
        );
        let x = dropout.fused_add(
            model.gate.fused(mixed.swap_dims(1, 2).flatten::<3>(2, 3)),
            x,
        );
        let loss = CrossEntropyLossConfig::new()
            .with_smoothing(Some(0.1))
            .init(&x.device());
        let head = Projection::from(head).rows_at_once(2);
        loss.fused_projection(head, x.squeeze_dim::<2>(0), labels)
            .unwrap()
    };
    let batches = || images(&device);
    assert_replayed(&replays_like_eager(model, recipe, closure, batches), 3);
}

/// The interpreter has code of its own for these.
#[test]
fn quantized_weights_and_products_of_integers_are_replayed() {
    let Some(device) = wgpu() else { return };
    let plain = device.clone().without_autodiff();
    let base = patterned(7, [4, 4], &plain).quantize_dynamic(&plain.settings().quantization.scheme);
    let closure = move |model: &Linear, (x, y): Batch| {
        let column = y.clone().unsqueeze_dim::<2>(1);
        let products = column.clone().matmul(column.transpose()).float();
        loss(model, (x.matmul(base.clone().dequantize()) + products, y))
    };
    assert_replayed(
        &replays_like_eager(|| linear(&device), recipe, closure, || steady(6, &device)),
        3,
    );
}
