use burn::nn::activation::ActivationConfig;
use burn::nn::attention::{MhaInput, MultiHeadAttentionConfig};
use burn::nn::transformer::{TransformerEncoderConfig, TransformerEncoderInput};
use burn::nn::{DropoutConfig, RotaryEncodingConfig, SwiGluConfig};
use burn::prelude::*;
use firebox_nn::prelude::*;

use crate::support::{Results, Run, agree, assert_close, cpus, turn, values, wgpu};

/// Burn has nothing to compare this with, so here the twin stands against the kernel alone.
fn attention(run: &mut Run, [queries, keys]: [usize; 2], depth: usize) -> Results {
    let (batch, shared, value_depth) = (run.size(1..=2), run.size(1..=2), run.pick(&[depth, 3]));
    let heads = shared * run.size(1..=2);
    let query = run.input([batch, heads, queries, depth]) * 3.0;
    let (key, value) = (
        run.input([batch, shared, keys, depth]),
        run.input([batch, shared, keys, value_depth]),
    );
    let mut mask = if run.chance(0.4) {
        Mask::new().causal()
    } else {
        Mask::new()
    };
    if run.chance(0.5) {
        let lengths: Vec<_> = (0..batch).map(|_| run.size(0..=keys)).collect();
        let flags = lengths
            .iter()
            .flat_map(|&len| (0..keys).map(move |key| key >= len));
        mask = mask.padding(Tensor::from_data(
            TensorData::new(flags.collect(), [batch, keys]),
            &run.device,
        ));
    }
    if run.chance(0.4) {
        let [batch, heads, queries] = [batch, heads, queries].map(|size| run.pick(&[1, size]));
        mask = mask.pairs_by_head(run.flags([batch, heads, queries, keys], 0.5));
    }
    let dropout = DropoutConfig::new(run.dropout()).init();
    // From a CPU, because a GPU's sines are less exact.
    let encoding = RotaryEncodingConfig::new(queries + keys + 2, depth).init(&Device::flex());
    let encoding = encoding.to_device(&run.device.clone().without_autodiff());
    let mut attention = Attention::new()
        .mask(mask)
        .dropout(&dropout)
        .quiet_softmax(run.chance(0.2));
    if run.chance(0.5) {
        let rotary = run.pick(&[Rotary::neighbours(&encoding), Rotary::halves(&encoding)]);
        attention = attention.rotary(rotary.start(run.size(0..=2)));
    }
    if run.chance(0.3) {
        attention = attention.scale(run.pick(&[1.0, -0.5]));
    }
    run.results(|| attention.forward(query, key, value))
}

#[test]
fn attention_agrees_under_every_mask() {
    agree(60, |run| {
        let (sizes, depth) = (
            [run.size(1..=12), run.size(1..=20)],
            run.pick(&[2, 6, 16, 20]),
        );
        attention(run, sizes, depth)
    });
}

#[test]
fn attention_agrees_over_several_blocks_and_panels() {
    agree(8, |run| {
        let (sizes, depth) = run.pick(&[([70, 70], 4), ([70, 20], 4), ([5, 140], 4), ([7, 9], 72)]);
        attention(run, sizes, depth)
    });
}

#[test]
fn a_wholly_masked_row_gives_zeros_and_finite_gradients() {
    let _turn = turn();
    for device in cpus().into_iter().chain(wgpu()).map(Device::autodiff) {
        let x = Tensor::<4>::ones([2, 1, 2, 1], &device).require_grad();
        let padding = Tensor::<2, Bool>::from_data([[false, true], [true, true]], &device);
        let out = Attention::new()
            .mask(padding)
            .forward(x.clone(), x.clone(), x.clone());
        assert_eq!(values(&out), [1.0, 1.0, 0.0, 0.0]);
        assert_close(
            &values(&x.grad(&out.backward()).unwrap()),
            &[2.0, 0.0, 0.0, 0.0],
            "gradient",
        );
    }
}

#[test]
fn rotary_positions_are_burns() {
    let _turn = turn();
    for device in cpus() {
        let encoding = RotaryEncodingConfig::new(9, 6).init(&device);
        let x = Tensor::<4>::random([2, 3, 5, 6], burn::tensor::Distribution::Default, &device);
        assert_close(
            &values(&encoding.fused(x.clone())),
            &values(&encoding.forward(x.clone())),
            "from 0",
        );
        let later = Rotary::neighbours(&encoding).start(4).fused(x.clone());
        assert_close(&values(&later), &values(&encoding.apply(x, 4)), "from 4");
    }
}

/// Hides any keys but the first, since Burn attends to all keys of a row that has none left.
fn flags<const D: usize>(run: &mut Run, shape: [usize; D]) -> Tensor<D, Bool> {
    let mut flags: Vec<bool> = run.flags(shape, 0.4).into_data().iter().collect();
    flags
        .iter_mut()
        .step_by(shape[D - 1])
        .for_each(|first| *first = false);
    Tensor::from_data(TensorData::new(flags, shape), &run.device)
}

#[test]
fn cross_attention_agrees() {
    agree(8, |run| {
        let config = MultiHeadAttentionConfig::new(6, 2).with_dropout(run.dropout());
        let module = run.adapted(config.with_key_bias(false).init(&run.device));
        let [query, key, value] = [3, 5, 5].map(|len| run.input([2, len, 6]));
        let (padding, is_burn) = (flags(run, [2, 5]), run.is_burn);
        run.results(|| match is_burn {
            true => {
                module
                    .forward(MhaInput::new(query, key, value).mask_pad(padding))
                    .context
            }
            false => module.fused((query, key, value, padding)),
        })
    });
}

#[test]
fn the_encoder_agrees() {
    agree(24, |run| {
        let (heads, batch, len) = (run.size(1..=3), run.size(1..=2), run.size(1..=7));
        let activations = [
            ActivationConfig::Gelu,
            ActivationConfig::GeluApproximate,
            ActivationConfig::Relu,
            ActivationConfig::Tanh,
        ];
        let config = TransformerEncoderConfig::new(heads * 5, 19, heads, run.size(1..=2))
            .with_dropout(run.dropout())
            .with_norm_first(run.chance(0.5))
            .with_quiet_softmax(run.chance(0.2))
            .with_layer_norm_eps(0.01)
            .with_activation(run.pick(&activations));
        let (encoder, x) = (
            run.adapted(config.init(&run.device)),
            run.input([batch, len, heads * 5]),
        );
        let (mut input, mut mask) = (TransformerEncoderInput::new(x.clone()), Mask::new());
        if run.chance(0.5) {
            let padding = flags(run, [batch, len]);
            (input, mask) = (input.mask_pad(padding.clone()), mask.padding(padding));
        }
        if run.chance(0.3) {
            let hidden = flags(run, [batch, len, len]);
            (input, mask) = (input.mask_attn(hidden.clone()), mask.pairs(hidden));
        }
        let is_burn = run.is_burn;
        run.results(|| {
            if is_burn {
                encoder.forward(input)
            } else {
                encoder.fused((x, mask))
            }
        })
    });
}

#[test]
fn an_encoder_with_swiglu_evaluates_as_burns() {
    let _turn = turn();
    let device = Device::flex();
    let config = TransformerEncoderConfig::new(4, 6, 2, 1);
    let encoder = config
        .with_activation(ActivationConfig::SwiGlu(SwiGluConfig::new(6, 6)))
        .init(&device);
    let x = Tensor::<3>::random([2, 3, 4], burn::tensor::Distribution::Default, &device);
    let found = encoder.fused(x.clone());
    assert!(!found.is_autodiff());
    assert_close(
        &values(&found),
        &values(&encoder.forward(TransformerEncoderInput::new(x))),
        "output",
    );
}
