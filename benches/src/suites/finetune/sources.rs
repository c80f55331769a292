//! The images and the backbone's weights: Fashion-MNIST and a pretrained ResNet-18, or made-up ones.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use burn::data::dataloader::batcher::Batcher;
use burn::prelude::*;
use firebox_models::fashion::{CLASSES, Image, PIXELS, SIDE, Split};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use tempfile::NamedTempFile;

use super::resnet::ResNet18;
use crate::args::Inputs;

const MODEL: &str = "timm/resnet18.a1_in1k";
const FILE: &str = "model.safetensors";
const INPUT_SIDE: usize = 2 * SIDE;
const MEANS: [f32; 3] = [0.485, 0.456, 0.406];
const DEVIATIONS: [f32; 3] = [0.229, 0.224, 0.225];

pub struct Sources {
    /// For training, and for testing.
    pub images: [Vec<Image>; 2],
    pub weights: PathBuf,
}

impl Sources {
    /// The first so many images of each split in `--data`, and the weights that were given or fetched.
    pub fn read(inputs: &Inputs, counts: [usize; 2]) -> Result<Self> {
        Ok(Self {
            images: images(inputs, counts)?,
            weights: inputs.weights.clone().context("no --weights")?,
        })
    }

    /// Random weights in `folder`, and images whose class is the direction and width of their stripes.
    pub fn generate(folder: &Path, counts: [usize; 2]) -> Result<Self> {
        let mut rng = StdRng::seed_from_u64(0);
        let mut image = |index: usize| {
            let label = index % CLASSES;
            let pixels = std::array::from_fn::<_, PIXELS, _>(|at| {
                let across = if label < 5 { at / SIDE } else { at % SIDE };
                let is_bright = (across / (1 + label % 5)).is_multiple_of(2);
                160 * u8::from(is_bright) + rng.random_range(0..96)
            });
            Image {
                pixels,
                label: label as u8,
            }
        };
        let weights = folder.join(FILE);
        ResNet18::save_random(&weights)?;
        let images = counts.map(|count| (0..count).map(&mut image).collect());
        Ok(Self { images, weights })
    }
}

pub fn images(inputs: &Inputs, [train, test]: [usize; 2]) -> Result<[Vec<Image>; 2]> {
    let data = inputs.data.as_ref().context(
        "the finetune suite needs --data DIR, a folder with Fashion-MNIST's IDX \
         files (Debian: dataset-fashion-mnist)",
    )?;
    ensure!(data.is_dir(), "--data {} is not a folder", data.display());
    Ok([
        Split::Train.read(data, train)?,
        Split::Test.read(data, test)?,
    ])
}

pub fn check_weights(path: &Path) -> Result<()> {
    ensure!(path.is_file(), "--weights {} is not a file", path.display());
    ResNet18::load(path, &Device::flex()).map(drop)
}

pub fn fetch_weights() -> Result<PathBuf> {
    fetch().with_context(|| {
        format!("cannot get the weights; download {FILE} of {MODEL} from Hugging Face and pass --weights FILE")
    })
}

fn fetch() -> Result<PathBuf> {
    let folder = dirs::cache_dir().context("this user has no cache folder")?;
    let folder = folder.join("firebox");
    let kept = folder.join("resnet18.a1_in1k.safetensors");
    if check_weights(&kept).is_ok() {
        return Ok(kept);
    }
    fs::create_dir_all(&folder)?;
    let mut download = NamedTempFile::new_in(&folder)?;
    firebox_models::hub::download(MODEL, FILE, &mut download)?;
    check_weights(download.path()).context("the download is not the weights")?;
    download.persist(&kept)?;
    Ok(kept)
}

/// Makes `[images, 3, 56, 56]` inputs: each pixel doubled both ways and normalised as for ImageNet.
#[derive(Clone, Copy, Debug)]
pub struct ImageBatcher;

impl Batcher<Image, Tensor<4>> for ImageBatcher {
    fn batch(&self, images: Vec<Image>, device: &Device) -> Tensor<4> {
        let shape = [images.len(), MEANS.len(), INPUT_SIDE, INPUT_SIDE];
        let mut values = Vec::with_capacity(shape.iter().product());
        for image in &images {
            for (mean, deviation) in MEANS.into_iter().zip(DEVIATIONS) {
                for row in image.pixels.chunks_exact(SIDE).flat_map(|row| [row, row]) {
                    values.extend(
                        row.iter()
                            .flat_map(|&pixel| [(f32::from(pixel) / 255.0 - mean) / deviation; 2]),
                    );
                }
            }
        }
        Tensor::from_data(TensorData::new(values, shape), device)
    }
}

#[cfg(test)]
mod tests {

    use super::*;

    #[test]
    fn each_pixel_fills_two_by_two_in_three_normalised_channels() {
        let mut image = Image {
            pixels: [0; PIXELS],
            label: 0,
        };
        image.pixels[SIDE + 2] = 255;
        let values: Vec<f32> = ImageBatcher
            .batch(vec![image], &Device::flex())
            .into_data()
            .iter()
            .collect();
        let bright: Vec<_> = (0..56 * 56)
            .filter(|&i| values[i] > 0.0)
            .map(|i| (i / 56, i % 56))
            .collect();
        assert_eq!(bright, [(2, 4), (2, 5), (3, 4), (3, 5)]);
        assert_eq!(values[2 * 56 * 56], -0.406 / 0.225);
    }
}
