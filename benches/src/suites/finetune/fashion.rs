//! Fashion-MNIST's images as the backbone takes them.

use burn::data::dataloader::batcher::Batcher;
use burn::prelude::*;
use firebox_models::fashion::SIDE;
pub use firebox_models::fashion::{CLASSES, Image, Split};

const INPUT_SIDE: usize = 2 * SIDE;
const MEANS: [f32; 3] = [0.485, 0.456, 0.406];
const DEVIATIONS: [f32; 3] = [0.229, 0.224, 0.225];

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
    use firebox_models::fashion::PIXELS;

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
