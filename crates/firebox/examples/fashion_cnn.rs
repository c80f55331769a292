//! A small CNN from scratch on Fashion-MNIST, with random shifts and flips.
//!
//! ```sh
//! cargo run --release -p firebox --example fashion_cnn -- /usr/share/datasets/fashion-mnist run
//! ```
//!
//! That folder is Debian's `dataset-fashion-mnist`. Stop the program at any moment and start it
//! again: it goes on from its last checkpoint. Built with `--features mpi`, it also runs under `mpirun`.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, bail};
use firebox::loader::{ItemRng, rand::RngExt};
use firebox::prelude::*;
use firebox_models::fashion::{CLASSES, Image, SIDE, Split};
use nn::conv::{Conv2d, Conv2dConfig};
use nn::pool::MaxPool2dConfig;
use nn::{BatchNorm, BatchNormConfig, Linear, LinearConfig, PaddingConfig2d};

const CHANNELS: [usize; 4] = [1, 32, 64, 128];
const SEED: u64 = 1;

#[derive(Module, Debug)]
struct Cnn {
    convs: Vec<Conv2d>,
    norms: Vec<BatchNorm>,
    head: Linear,
}

impl Cnn {
    fn new(device: &Device) -> Self {
        let conv = |&channels: &[usize; 2]| {
            let config = Conv2dConfig::new(channels, [3, 3]).with_bias(false);
            config.with_padding(PaddingConfig2d::Same).init(device)
        };
        let norm = |&channels| BatchNormConfig::new(channels).init(device);
        // Three pools leave 3 × 3 of 28 × 28.
        let features = CHANNELS[3] * (SIDE / 8).pow(2);
        Self {
            convs: CHANNELS.array_windows().map(conv).collect(),
            norms: CHANNELS[1..].iter().map(norm).collect(),
            head: LinearConfig::new(features, CLASSES).init(device),
        }
    }

    fn forward(&self, mut maps: Tensor<4>) -> Tensor<2> {
        let pool = MaxPool2dConfig::new([2, 2]).init();
        for (conv, norm) in self.convs.iter().zip(&self.norms) {
            maps = norm.fused_relu_pool(conv.fused(maps), &pool);
        }
        self.head.fused(maps.flatten(1, 3))
    }
}

/// Moves the image by up to a pixel each way, and mirrors every second one.
fn augmented(image: Image, rng: &mut ItemRng) -> Image {
    let [down, right] = [(); 2].map(|()| rng.random_range(-1..=1_i8));
    let is_mirrored: bool = rng.random();
    let moved = |at: usize, by: i8| at.checked_add_signed(by.into()).filter(|&at| at < SIDE);
    let pixel = |index: usize| {
        let (y, x) = (moved(index / SIDE, down)?, moved(index % SIDE, right)?);
        Some(image.pixels[y * SIDE + if is_mirrored { SIDE - 1 - x } else { x }])
    };
    let pixels = std::array::from_fn(|index| pixel(index).unwrap_or(0));
    Image { pixels, ..image }
}

struct ImageBatcher;

impl Batcher<Image, (Tensor<4>, Tensor<1, Int>)> for ImageBatcher {
    fn batch(&self, images: Vec<Image>, device: &Device) -> (Tensor<4>, Tensor<1, Int>) {
        let pixels = images.iter().flat_map(|image| image.pixels);
        let pixels = pixels.map(|pixel| f32::from(pixel) / 255.0).collect();
        let labels = Vec::from_iter(images.iter().map(|image| i32::from(image.label)));
        (
            Tensor::from_data(
                TensorData::new(pixels, [images.len(), 1, SIDE, SIDE]),
                device,
            ),
            Tensor::from_data(&labels[..], device),
        )
    }
}

fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args_os().skip(1).map(PathBuf::from));
    let [data, run] = &arguments[..] else {
        bail!("usage: fashion_cnn DATA_FOLDER RUN_FOLDER");
    };
    let device = Device::flex().autodiff();
    device.seed(SEED);

    let train = Loader::builder(Split::Train.read(data, 60_000)?)
        .map(|image, _, rng| augmented(image, rng))
        .upload_with(ImageBatcher, &device)
        .batch_size(64)
        .shuffle(SEED);
    let test = Loader::builder(Split::Test.read(data, 10_000)?)
        .upload_with(ImageBatcher, &device)
        .batch_size(250);

    let fit = Fit::new(
        Cnn::new(&device),
        train.build()?,
        |cnn, (images, labels)| {
            let logits = cnn.forward(images);
            let loss = cross_entropy(logits.clone(), labels.clone());
            (loss, accuracy(logits, labels))
        },
    )
    .rate(Schedule::cosine(3e-3).warm_up(0.05))
    .validate(test.build()?)
    .folder(run)
    .checkpoint_every(Duration::from_secs(10));
    #[cfg(feature = "mpi")]
    let fit = fit.ranks(firebox::mpi::world()?);
    let fitted = fit.epochs(4)?;

    // The last model's, because the best would have been picked by the test images.
    let last = fitted.history.last().context("nothing was logged")?;
    println!("test accuracy {:.4}", last.valid["accuracy"]);
    Ok(())
}
