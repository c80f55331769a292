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

const CLASSES: usize = 10;
const COLOURS: usize = 3;
const FEED_FORWARD_FACTOR: usize = 4;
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
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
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
    pub fn sized(self, mlp: MlpSize, cnn: CnnSize, transformer: TransformerSize) -> Architecture {
        match self {
            Self::Mlp => Architecture::Mlp(mlp),
            Self::Cnn => Architecture::Cnn(cnn),
            Self::Transformer => Architecture::Transformer(transformer),
        }
    }

    pub fn limit_list(kinds: &[Self], limits: &mut Limits) {
        let distinct = kinds
            .iter()
            .enumerate()
            .all(|(index, kind)| !kinds[..index].contains(kind));
        let advice = "must name one or more of mlp, cnn and transformer, each once";
        limits.require("models", !kinds.is_empty() && distinct, advice);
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

    pub fn limit(&self, batch: usize, limits: &mut Limits) {
        let key = self.name();
        let mut at_most = |field: &str, value: usize, most: usize| {
            let advice = format!("has {field} = {value}; use 1 to {most}");
            limits.require(key, (1..=most).contains(&value), advice);
        };
        let (weights, activations) = match *self {
            Self::Mlp(MlpSize {
                inputs,
                width,
                layers,
            }) => {
                at_most("inputs", inputs, 1 << 20);
                at_most("width", width, 1 << 16);
                at_most("layers", layers, 256);
                (
                    [layers, width, width.max(inputs), 1],
                    [1, 1, width.max(inputs)],
                )
            }
            Self::Cnn(CnnSize {
                image,
                channels,
                layers,
            }) => {
                at_most("image", image, 4096);
                at_most("channels", channels, 4096);
                at_most("layers", layers, 256);
                (
                    [layers, channels, channels, 3 * 3],
                    [image, image, channels.max(COLOURS)],
                )
            }
            Self::Transformer(TransformerSize {
                tokens,
                width,
                heads,
                layers,
            }) => {
                at_most("tokens", tokens, 1 << 16);
                at_most("width", width, 1 << 14);
                at_most("heads", heads, 256);
                at_most("layers", layers, 256);
                let advice = format!("has width = {width}; use a multiple of its {heads} heads");
                limits.require(key, width.is_multiple_of(heads), advice);
                let widest = heads
                    .saturating_mul(tokens)
                    .max(width.saturating_mul(FEED_FORWARD_FACTOR));
                (
                    [layers, width, width, 4 + 2 * FEED_FORWARD_FACTOR],
                    [1, tokens, widest],
                )
            }
        };
        limits.memory(key, &[&weights[..], &[BYTES_PER_VALUE]].concat());
        limits.memory(key, &[&activations[..], &[batch, BYTES_PER_VALUE]].concat());
    }

    pub fn init(&self, device: &Device) -> Network {
        let (body, features) = match *self {
            Self::Mlp(size) => (Body::Mlp(Mlp::new(size, device)), size.width),
            Self::Cnn(size) => (Body::Cnn(Cnn::new(size, device)), size.channels),
            Self::Transformer(TransformerSize {
                width,
                heads,
                layers,
                ..
            }) => {
                let config = TransformerEncoderConfig::new(
                    width,
                    FEED_FORWARD_FACTOR * width,
                    heads,
                    layers,
                );
                (
                    Body::Transformer(config.with_dropout(0.0).init(device)),
                    width,
                )
            }
        };
        Network {
            body,
            head: LinearConfig::new(features, CLASSES).init(device),
        }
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
    Mlp(Mlp),
    Cnn(Cnn),
    Transformer(TransformerEncoder),
}

impl Network {
    pub fn forward(&self, batch: Tensor<2>) -> Tensor<2> {
        let features = match &self.body {
            Body::Mlp(mlp) => mlp.forward(batch),
            Body::Cnn(cnn) => cnn.forward(batch),
            Body::Transformer(encoder) => {
                let [samples, values] = batch.dims();
                let tokens = batch.reshape([samples, values / encoder.d_model, encoder.d_model]);
                encoder
                    .forward(TransformerEncoderInput::new(tokens))
                    .mean_dim(1)
                    .flatten(1, 2)
            }
        };
        self.head.forward(features)
    }
}

#[derive(Module, Debug)]
struct Mlp {
    layers: Vec<Linear>,
}

impl Mlp {
    fn new(size: MlpSize, device: &Device) -> Self {
        let inputs = |layer| if layer == 0 { size.inputs } else { size.width };
        let layer = |layer| LinearConfig::new(inputs(layer), size.width).init(device);
        Self {
            layers: (0..size.layers).map(layer).collect(),
        }
    }

    fn forward(&self, batch: Tensor<2>) -> Tensor<2> {
        self.layers
            .iter()
            .fold(batch, |x, layer| relu(layer.forward(x)))
    }
}

/// 3×3 convolutions of stride 2, and a global average.
#[derive(Module, Debug)]
struct Cnn {
    layers: Vec<Conv2d>,
    image: usize,
}

impl Cnn {
    fn new(size: CnnSize, device: &Device) -> Self {
        let inputs = |layer| if layer == 0 { COLOURS } else { size.channels };
        let layer = |layer| {
            let config = Conv2dConfig::new([inputs(layer), size.channels], [3, 3]);
            config
                .with_stride([2, 2])
                .with_padding(PaddingConfig2d::Explicit(1, 1, 1, 1))
                .init(device)
        };
        Self {
            layers: (0..size.layers).map(layer).collect(),
            image: size.image,
        }
    }

    fn forward(&self, batch: Tensor<2>) -> Tensor<2> {
        let [samples, _] = batch.dims();
        let images = batch.reshape([samples, COLOURS, self.image, self.image]);
        let maps = self
            .layers
            .iter()
            .fold(images, |x, layer| relu(layer.forward(x)));
        maps.flatten::<3>(2, 3).mean_dim(2).flatten(1, 2)
    }
}
