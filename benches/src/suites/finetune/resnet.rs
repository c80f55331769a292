//! ResNet-18 up to its pooled features, with the parameter names of timm and torchvision.

use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use burn::nn::conv::{Conv2d, Conv2dConfig};
use burn::nn::pool::{AdaptiveAvgPool2dConfig, MaxPool2d, MaxPool2dConfig};
use burn::nn::{BatchNorm, BatchNormConfig, Initializer, PaddingConfig2d};
use burn::prelude::*;
use burn::store::{BurnToPyTorchAdapter, ModuleSnapshot, PyTorchToBurnAdapter, SafetensorsStore};
use burn::tensor::activation::relu;
use firebox_nn::prelude::*;

pub const FEATURES: usize = 512;

#[derive(Module, Debug)]
pub struct ResNet18 {
    conv1: Conv2d,
    bn1: BatchNorm,
    pool: MaxPool2d,
    layer1: Vec<Block>,
    layer2: Vec<Block>,
    layer3: Vec<Block>,
    layer4: Vec<Block>,
}

#[derive(Module, Debug)]
struct Block {
    conv1: Conv2d,
    bn1: BatchNorm,
    conv2: Conv2d,
    bn2: BatchNorm,
    downsample: Option<Downsample>,
}

#[derive(Module, Debug)]
struct Downsample {
    conv: Conv2d,
    bn: BatchNorm,
}

impl ResNet18 {
    /// The pretrained model, in evaluation mode.
    pub fn load(weights: &Path, device: &Device) -> Result<Self> {
        let mut store = SafetensorsStore::from_file(weights)
            .with_from_adapter(PyTorchToBurnAdapter)
            .with_key_remapping(r"\.downsample\.0\.", ".downsample.conv.")
            .with_key_remapping(r"\.downsample\.1\.", ".downsample.bn.");
        let mut model = Self::new(device);
        let not_ours = |cause: &str| {
            let words = Vec::from_iter(cause.split_whitespace().take(40)).join(" ");
            anyhow!(
                "{} is not the safetensors file of a ResNet-18: {words}",
                weights.display()
            )
        };
        let applied = model
            .load_from(&mut store)
            .map_err(|error| not_ours(&error.to_string()))?;
        ensure!(applied.missing.is_empty(), not_ours("it lacks parameters"));
        Ok(model.valid())
    }

    /// Writes untrained weights in the file that [`Self::load`] and PyTorch read.
    pub fn save_random(path: &Path) -> Result<()> {
        let mut store = SafetensorsStore::from_file(path)
            .with_to_adapter(BurnToPyTorchAdapter)
            .with_key_remapping(r"\.downsample\.conv\.", ".downsample.0.")
            .with_key_remapping(r"\.downsample\.bn\.", ".downsample.1.");
        let device = Device::flex();
        device.seed(0);
        Ok(Self::new(&device).save_into(&mut store)?)
    }

    fn new(device: &Device) -> Self {
        let layer = |inputs, outputs| {
            vec![
                Block::new(inputs, outputs, device),
                Block::new(outputs, outputs, device),
            ]
        };
        Self {
            conv1: conv([3, 64], 7, 2, device),
            bn1: BatchNormConfig::new(64).init(device),
            pool: MaxPool2dConfig::new([3, 3])
                .with_strides([2, 2])
                .with_padding(padding(1))
                .init(),
            layer1: layer(64, 64),
            layer2: layer(64, 128),
            layer3: layer(128, 256),
            layer4: layer(256, FEATURES),
        }
    }

    fn blocks(&self) -> impl Iterator<Item = &Block> {
        [&self.layer1, &self.layer2, &self.layer3, &self.layer4]
            .into_iter()
            .flatten()
    }

    /// The same function as [`Self::forward`], on fused layers.
    pub fn folded(&self) -> impl Fn(Tensor<4>) -> Tensor<2> + use<> {
        let fold = |conv, norm| FrozenConv::new(conv, Some(norm));
        let (stem, pool) = (fold(&self.conv1, &self.bn1), self.pool.clone());
        let blocks: Vec<_> = (self.blocks())
            .map(|block| {
                let shortcut = block.downsample.as_ref().map(|it| fold(&it.conv, &it.bn));
                (
                    fold(&block.conv1, &block.bn1),
                    fold(&block.conv2, &block.bn2),
                    shortcut,
                )
            })
            .collect();
        let average = AdaptiveAvgPool2dConfig::new([1, 1]).init();
        move |images| {
            let mut x = pool.fused(stem.fused_relu(images));
            for (first, second, shortcut) in &blocks {
                let inner = first.fused_relu(x.clone());
                x = second.fused_add_relu(inner, shortcut.iter().fold(x, |x, conv| conv.fused(x)));
            }
            average.fused(x).flatten(1, 3)
        }
    }

    /// On Burn's own layers.
    pub fn forward(&self, images: Tensor<4>) -> Tensor<2> {
        let stem = self
            .pool
            .forward(relu(self.bn1.forward(self.conv1.forward(images))));
        let maps = self.blocks().fold(stem, |x, block| block.forward(x));
        maps.flatten::<3>(2, 3).mean_dim(2).flatten(1, 2)
    }
}

impl Block {
    fn new(inputs: usize, outputs: usize, device: &Device) -> Self {
        let widens = inputs != outputs;
        let norm = || BatchNormConfig::new(outputs).init(device);
        Self {
            conv1: conv([inputs, outputs], 3, if widens { 2 } else { 1 }, device),
            bn1: norm(),
            conv2: conv([outputs, outputs], 3, 1, device),
            bn2: norm(),
            downsample: widens.then(|| Downsample {
                conv: conv([inputs, outputs], 1, 2, device),
                bn: norm(),
            }),
        }
    }

    fn forward(&self, input: Tensor<4>) -> Tensor<4> {
        let x = relu(self.bn1.forward(self.conv1.forward(input.clone())));
        let x = self.bn2.forward(self.conv2.forward(x));
        relu(
            x + match &self.downsample {
                Some(shortcut) => shortcut.bn.forward(shortcut.conv.forward(input)),
                None => input,
            },
        )
    }
}

fn conv(channels: [usize; 2], kernel: usize, stride: usize, device: &Device) -> Conv2d {
    let config = Conv2dConfig::new(channels, [kernel, kernel]).with_stride([stride, stride]);
    config
        .with_padding(padding(kernel / 2))
        .with_bias(false)
        // With the default gain, untrained features would fade to nothing.
        .with_initializer(Initializer::KaimingUniform {
            gain: 1.0,
            fan_out_only: false,
        })
        .init(device)
}

fn padding(width: usize) -> PaddingConfig2d {
    PaddingConfig2d::Explicit(width, width, width, width)
}
