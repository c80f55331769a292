//! The model that a step is timed on, through Burn's layers and through ours.

use burn::{
    module::{Lora, ModuleMapper, Param},
    nn::{
        BatchNorm, BatchNormConfig, Dropout, DropoutConfig, Linear, LinearConfig, PaddingConfig2d,
        conv::{Conv2d, Conv2dConfig},
        loss::CrossEntropyLossConfig,
        pool::MaxPool2dConfig,
        transformer::{TransformerEncoder, TransformerEncoderConfig, TransformerEncoderInput},
    },
    prelude::*,
    tensor::activation::{gelu, relu},
};
use firebox_nn::prelude::*;
use serde::Serialize;

use super::shape::{Shape, pattern};

/// An adapter's alpha over its rank.
pub const LORA_SCALE: f64 = 2.0;

pub type Batch = (Tensor<2>, Tensor<1, Int>);

#[derive(Module, Debug)]
pub struct Net {
    encoder: Option<TransformerEncoder>,
    convs: Vec<Conv2d>,
    norms: Vec<BatchNorm>,
    /// Of a model without an encoder.
    dropout: Option<Dropout>,
    layers: Vec<Linear>,
    width: usize,
    gelu: bool,
}

#[derive(Serialize)]
pub struct Parameter {
    path: String,
    shape: Vec<usize>,
    trains: bool,
}

impl Net {
    /// Also lists the parameters, in the order of the patterns that fill them.
    pub fn new(shape: &Shape, device: &Device) -> (Self, Vec<Parameter>) {
        let (device, width) = (device.clone().autodiff(), shape.widths[0]);
        let encoder = TransformerEncoderConfig::new(width, 4 * width, shape.heads, shape.blocks)
            .with_dropout(shape.dropout);
        let conv = |(&from, &to)| {
            let config = Conv2dConfig::new([from, to], [3, 3]).with_bias(false);
            config.with_padding(PaddingConfig2d::Same).init(&device)
        };
        let channels = shape.channels.iter();
        let mut net = Self {
            encoder: (shape.blocks > 0).then(|| encoder.init(&device)),
            convs: ([&1]
                .into_iter()
                .chain(channels.clone())
                .zip(channels.clone()))
            .map(conv)
            .collect(),
            norms: channels
                .map(|&each| BatchNormConfig::new(each).init(&device))
                .collect(),
            dropout: (shape.blocks == 0 && shape.dropout > 0.0)
                .then(|| DropoutConfig::new(shape.dropout).init()),
            layers: (shape.head_widths().zip(shape.head_widths().skip(1)))
                .map(|(from, to)| LinearConfig::new(from, to).init(&device))
                .collect(),
            width,
            gelu: shape.gelu,
        };
        if shape.lora > 0 {
            net = net.apply_lora(Lora::new(shape.lora, LORA_SCALE * shape.lora as f64));
        }
        let mut filler = Filler {
            is_adapted: shape.lora > 0,
            ..Filler::default()
        };
        (net.map(&mut filler), filler.listed)
    }

    pub fn loss(&self, (x, labels): Batch) -> Tensor<1> {
        let pool = MaxPool2dConfig::new([2, 2]).init();
        let mut x = self.features(
            x,
            |encoder, tokens| encoder.forward(TransformerEncoderInput::new(tokens)),
            |x, (conv, norm)| pool.forward(relu(norm.forward(conv.forward(x)))),
        );
        if let Some(dropout) = &self.dropout {
            x = dropout.forward(x);
        }
        let (head, hidden) = self.head_and_hidden();
        for layer in hidden {
            x = if self.gelu { gelu } else { relu }(layer.forward(x));
        }
        let loss = CrossEntropyLossConfig::new().init(&x.device());
        loss.forward(head.forward(x), labels)
    }

    pub fn fused_loss(&self, (x, labels): Batch) -> Result<Tensor<1>, firebox_nn::Error> {
        let pool = MaxPool2dConfig::new([2, 2]).init();
        let mut x = self.features(
            x,
            |encoder, tokens| encoder.fused(tokens),
            |x, (conv, norm)| norm.fused_relu_pool(conv.fused(x), &pool),
        );
        if let Some(dropout) = &self.dropout {
            x = dropout.fused(x);
        }
        let (head, hidden) = self.head_and_hidden();
        for layer in hidden {
            x = layer.fused_with(
                x,
                if self.gelu {
                    Activation::Gelu
                } else {
                    Activation::Relu
                },
            );
        }
        let loss = CrossEntropyLossConfig::new().init(&x.device());
        loss.fused_projection(head, x, labels)
    }

    /// What the linear layers take.
    fn features(
        &self,
        x: Tensor<2>,
        encode: impl Fn(&TransformerEncoder, Tensor<3>) -> Tensor<3>,
        convolve: impl Fn(Tensor<4>, (&Conv2d, &BatchNorm)) -> Tensor<4>,
    ) -> Tensor<2> {
        let [batch, columns] = x.dims();
        if let Some(encoder) = &self.encoder {
            let tokens = x.reshape([batch, columns / self.width, self.width]);
            encode(encoder, tokens).mean_dim(1).squeeze_dim(1)
        } else if self.convs.is_empty() {
            x
        } else {
            let images = x.reshape([batch, 1, self.width, self.width]);
            (self.convs.iter().zip(&self.norms))
                .fold(images, convolve)
                .flatten(1, 3)
        }
    }

    fn head_and_hidden(&self) -> (&Linear, &[Linear]) {
        self.layers.split_last().expect("a shape has a width")
    }
}

/// Weights get a pattern over the root of their inputs, norms' gains 1, and other vectors 0.
#[derive(Default)]
struct Filler {
    is_adapted: bool,
    path: Vec<String>,
    listed: Vec<Parameter>,
}

impl ModuleMapper for Filler {
    fn enter_module(&mut self, name: &str, _: &str) {
        self.path.push(name.to_owned());
    }

    fn exit_module(&mut self, _: &str, _: &str) {
        self.path.pop();
    }

    fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        let (path, shape) = (self.path.join("."), param.lazy_shape());
        if path.contains("running") {
            return param;
        }
        let inputs = if D == 4 {
            shape.num_elements() / shape[0]
        } else {
            shape[0]
        };
        let values = match D {
            1 => vec![f32::from(path.ends_with("gamma")); shape[0]],
            _ => (pattern(self.listed.len(), shape.num_elements()).iter())
                .map(|value| value / (inputs as f32).sqrt())
                .collect(),
        };
        let trains = !self.is_adapted || path.contains("lora");
        self.listed.push(Parameter {
            path,
            shape: shape.to_vec(),
            trains,
        });
        Param::from_data(TensorData::new(values, shape), &param.lazy_device())
            .set_require_grad(trains)
    }
}
