//! An MLP, a CNN and a transformer encoder, and their sizes.

use burn::module::Module;
use burn::nn::conv::{Conv2d, Conv2dConfig};
use burn::nn::transformer::{
    TransformerEncoder, TransformerEncoderConfig, TransformerEncoderInput,
};
use burn::nn::{Linear, LinearConfig, PaddingConfig2d};
use burn::tensor::activation::relu;
use burn::tensor::{Device, Tensor};
use serde::{Deserialize, Serialize};

use crate::suite::Limits;

pub const CLASSES: usize = 10;
const COLOURS: usize = 3;

/// Four bytes a value, with room for the reference's copy and for intermediate results.
const BYTES_PER_VALUE: usize = 32;

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct MlpSize {
    inputs: usize,
    width: usize,
    layers: usize,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct CnnSize {
    image: usize,
    channels: usize,
    layers: usize,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct TransformerSize {
    tokens: usize,
    width: usize,
    heads: usize,
    layers: usize,
}

/// A model as a profile names it.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Mlp,
    Cnn,
    Transformer,
}

/// A kind of model with its sizes.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(untagged)]
pub enum Architecture {
    Mlp(MlpSize),
    Cnn(CnnSize),
    Transformer(TransformerSize),
}

impl Kind {
    pub fn sized(
        kinds: &[Self],
        mlp: MlpSize,
        cnn: CnnSize,
        transformer: TransformerSize,
    ) -> Vec<Architecture> {
        let sized = |kind: &Self| match kind {
            Self::Mlp => Architecture::Mlp(mlp),
            Self::Cnn => Architecture::Cnn(cnn),
            Self::Transformer => Architecture::Transformer(transformer),
        };
        kinds.iter().map(sized).collect()
    }
}

impl std::fmt::Display for Architecture {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name())
    }
}

impl Architecture {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Mlp(_) => "mlp",
            Self::Cnn(_) => "cnn",
            Self::Transformer(_) => "transformer",
        }
    }

    /// The number of values in one sample.
    pub fn inputs(&self) -> usize {
        match self {
            Self::Mlp(size) => size.inputs,
            Self::Cnn(size) => COLOURS * size.image * size.image,
            Self::Transformer(size) => size.tokens * size.width,
        }
    }

    pub fn limit_all(models: &[Self], batch: usize, limits: &mut Limits) {
        limits.list("models", &Vec::from_iter(models.iter().map(Self::name)));
        models.iter().for_each(|model| model.limit(batch, limits));
    }

    fn limit(&self, batch: usize, limits: &mut Limits) {
        let key = self.name();
        // The two widths of its largest layer, and the places at which a sample has such values.
        let (layers, widths, places) = match *self {
            Self::Mlp(it) => (it.layers, [it.width, it.inputs], [1, 1]),
            Self::Cnn(it) => (
                it.layers,
                [it.channels, it.channels.saturating_mul(9)],
                [it.image; 2],
            ),
            Self::Transformer(it) => {
                let advice = "needs a `width` that is a multiple of its `heads`";
                limits.require(key, it.width.is_multiple_of(it.heads), advice);
                limits.memory(
                    key,
                    &[batch, it.heads, it.tokens, it.tokens, BYTES_PER_VALUE],
                );
                (
                    it.layers,
                    [it.width, it.width.saturating_mul(12)],
                    [it.tokens, 1],
                )
            }
        };
        for size in widths.into_iter().chain(places) {
            limits.count(key, size, 1..=1 << 20);
        }
        let widest = widths[0].max(widths[1]);
        limits
            .count(key, layers, 1..=256)
            .memory(key, &[layers, widths[0], widest, BYTES_PER_VALUE])
            .memory(
                key,
                &[batch, places[0], places[1], widest, size_of::<f32>() * 2],
            );
    }

    pub fn init(&self, device: &Device) -> Network {
        let (body, features) = match *self {
            Self::Mlp(size) => {
                let inputs = |layer| if layer == 0 { size.inputs } else { size.width };
                let layer = |layer| LinearConfig::new(inputs(layer), size.width).init(device);
                (Body::Mlp((0..size.layers).map(layer).collect()), size.width)
            }
            Self::Cnn(size) => {
                let inputs = |layer| if layer == 0 { COLOURS } else { size.channels };
                let layer = |layer| {
                    let config = Conv2dConfig::new([inputs(layer), size.channels], [3, 3]);
                    let config = config.with_padding(PaddingConfig2d::Explicit(1, 1, 1, 1));
                    config.with_stride([2, 2]).init(device)
                };
                (
                    Body::Cnn((0..size.layers).map(layer).collect()),
                    size.channels,
                )
            }
            Self::Transformer(it) => {
                let config =
                    TransformerEncoderConfig::new(it.width, 4 * it.width, it.heads, it.layers);
                (
                    Body::Transformer(config.with_dropout(0.0).init(device)),
                    it.width,
                )
            }
        };
        let head = LinearConfig::new(features, CLASSES).init(device);
        Network { body, head }
    }
}

/// A body and a linear head. It takes each sample as one flat row.
#[derive(Module, Debug)]
pub struct Network {
    body: Body,
    head: Linear,
}

#[derive(Module, Debug)]
enum Body {
    Mlp(Vec<Linear>),
    /// 3×3 convolutions of stride 2, and a global average.
    Cnn(Vec<Conv2d>),
    Transformer(TransformerEncoder),
}

impl Network {
    pub fn forward(&self, batch: Tensor<2>) -> Tensor<2> {
        let [samples, values] = batch.dims();
        self.head.forward(match &self.body {
            Body::Mlp(layers) => layers.iter().fold(batch, |x, it| relu(it.forward(x))),
            Body::Cnn(layers) => {
                let side = (values / COLOURS).isqrt();
                let images = batch.reshape([samples, COLOURS, side, side]);
                let maps = layers.iter().fold(images, |x, it| relu(it.forward(x)));
                maps.flatten::<3>(2, 3).mean_dim(2).flatten(1, 2)
            }
            Body::Transformer(encoder) => {
                let tokens = batch.reshape([samples, values / encoder.d_model, encoder.d_model]);
                let encoded = encoder.forward(TransformerEncoderInput::new(tokens));
                encoded.mean_dim(1).flatten(1, 2)
            }
        })
    }
}
