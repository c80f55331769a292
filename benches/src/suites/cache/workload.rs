//! The frozen modules, their inputs, and the answers that the cache must give.

use anyhow::{Result, ensure};
use burn::module::Module;
use burn::nn::conv::{Conv2d, Conv2dConfig};
use burn::nn::{Linear, LinearConfig, PaddingConfig2d};
use burn::tensor::activation::relu;
use burn::tensor::{Device, Tensor, TensorData};
use firebox_cache::Cached;
use rand::rngs::{SmallRng, StdRng};
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

use crate::suite::agrees;

/// The width of every extractor's output.
pub const FEATURES: usize = 512;
pub const ROW_BYTES: usize = FEATURES * size_of::<f32>();

/// Another batch size may sum in another order. As a share of a row's largest value.
const TOLERANCE: f32 = 1e-4;

/// Three convolutions, a global average and a projection.
#[derive(Module, Debug)]
pub struct ConvExtractor {
    convolutions: Vec<Conv2d>,
    projection: Linear,
}

impl ConvExtractor {
    pub fn new(device: &Device) -> Self {
        device.seed(0);
        let convolution = |channels, kernel: usize, stride| {
            let side = kernel / 2;
            Conv2dConfig::new(channels, [kernel; 2])
                .with_stride([stride; 2])
                .with_padding(PaddingConfig2d::Explicit(side, side, side, side))
                .init(device)
        };
        Self {
            convolutions: vec![
                convolution([3, 64], 7, 2),
                convolution([64, 128], 3, 1),
                convolution([128, 256], 3, 1),
            ],
            projection: LinearConfig::new(256, FEATURES).init(device),
        }
    }

    pub fn forward(&self, images: Tensor<4>) -> Tensor<2> {
        let maps = self
            .convolutions
            .iter()
            .fold(images, |maps, layer| relu(layer.forward(maps)));
        let pooled = maps.flatten::<3>(2, 3).mean_dim(2).flatten::<2>(1, 2);
        self.projection.forward(pooled)
    }
}

pub type Small = Cached<Tensor<2>, Tensor<2>>;

/// Two linear layers: cheap enough for the cache's own costs to show.
#[derive(Module, Debug)]
pub struct SmallExtractor {
    hidden: Linear,
    output: Linear,
}

impl SmallExtractor {
    pub fn new(width: usize, device: &Device) -> Self {
        device.seed(0);
        Self {
            hidden: LinearConfig::new(width, width).init(device),
            output: LinearConfig::new(width, FEATURES).init(device),
        }
    }

    pub fn forward(&self, inputs: Tensor<2>) -> Tensor<2> {
        self.output.forward(relu(self.hidden.forward(inputs)))
    }

    /// Its outputs for the first `count` ids.
    pub fn answers(&self, count: usize, device: &Device) -> Result<Answers> {
        let (width, mut answers) = (self.hidden.weight.dims()[0], Answers::default());
        for ids in Vec::from_iter(0..count).chunks(256) {
            answers.push(self.forward(inputs(ids, &[width], device)))?;
        }
        Ok(answers)
    }
}

/// Random inputs of the given shape, whose rows depend on their ids alone.
pub fn inputs<const D: usize>(ids: &[usize], row_shape: &[usize], device: &Device) -> Tensor<D> {
    let row = |&id: &usize| {
        let mut rng = SmallRng::seed_from_u64(id as u64);
        (0..row_shape.iter().product::<usize>()).map(move |_| rng.random_range(-1.0..1.0))
    };
    let values: Vec<f32> = ids.iter().flat_map(row).collect();
    Tensor::from_data(
        TensorData::new(values, [&[ids.len()], row_shape].concat()),
        device,
    )
}

/// The ids below `count`, in an order that `seed` fixes.
pub fn shuffled(count: usize, seed: usize) -> Vec<usize> {
    let mut ids = Vec::from_iter(0..count);
    ids.shuffle(&mut StdRng::seed_from_u64(seed as u64));
    ids
}

/// The outputs of the bare module, by id.
#[derive(Default)]
pub struct Answers(Vec<f32>);

impl Answers {
    /// Adds the outputs for the next ids.
    pub fn push(&mut self, outputs: Tensor<2>) -> Result<()> {
        self.0
            .extend_from_slice(outputs.try_into_data()?.as_slice::<f32>()?);
        Ok(())
    }

    pub fn check(&self, ids: &[usize], outputs: Tensor<2>) -> Result<()> {
        let shape = outputs.dims();
        ensure!(shape == [ids.len(), FEATURES], "a batch is {shape:?}");
        let data = outputs.try_into_data()?;
        for (&id, found) in ids.iter().zip(data.as_slice::<f32>()?.chunks(FEATURES)) {
            let expected = &self.0[id * FEATURES..][..FEATURES];
            ensure!(
                agrees(found, expected, TOLERANCE),
                "the output for input {id} is not the module's"
            );
        }
        Ok(())
    }
}
