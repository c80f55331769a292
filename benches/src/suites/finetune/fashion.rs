//! Fashion-MNIST from its IDX files, and its images as the backbone takes them.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use burn::data::dataloader::batcher::Batcher;
use burn::prelude::*;
use flate2::bufread::MultiGzDecoder;

pub const CLASSES: usize = 10;
const SIDE: usize = 28;
const PIXELS: usize = SIDE * SIDE;
const INPUT_SIDE: usize = 2 * SIDE;
const MEANS: [f32; 3] = [0.485, 0.456, 0.406];
const DEVIATIONS: [f32; 3] = [0.229, 0.224, 0.225];
const UNSIGNED_BYTES: u8 = 8;

#[derive(Clone, Debug)]
pub struct Image {
    pub pixels: [u8; PIXELS],
    pub label: u8,
}

#[derive(Clone, Copy, Debug)]
pub enum Split {
    Train,
    Test,
}

impl Split {
    pub fn name(self) -> &'static str {
        match self {
            Self::Train => "train",
            Self::Test => "test",
        }
    }

    /// The split's first `count` images.
    pub fn read(self, folder: &Path, count: usize) -> Result<Vec<Image>> {
        let prefix = match self {
            Self::Train => "train",
            Self::Test => "t10k",
        };
        let pixels = read_idx(folder, &format!("{prefix}-images"), &[SIDE, SIDE], count)?;
        let labels = read_idx(folder, &format!("{prefix}-labels"), &[], count)?;
        if let Some(label) = labels.iter().find(|&&label| usize::from(label) >= CLASSES) {
            bail!(
                "{prefix}-labels in {} holds the label {label}; Fashion-MNIST has 0 to 9",
                folder.display()
            );
        }
        Ok(pixels
            .as_chunks()
            .0
            .iter()
            .zip(labels)
            .map(|(&pixels, label)| Image { pixels, label })
            .collect())
    }
}

/// The first `count` items of an IDX file of bytes, each of the shape `item`.
fn read_idx(folder: &Path, stem: &str, item: &[usize], count: usize) -> Result<Vec<u8>> {
    let rank = item.len() + 1;
    // Some unpacking tools name the file inside `.idx3-ubyte`.
    let names = ["-", "."]
        .into_iter()
        .flat_map(|dash| ["", ".gz"].map(|gz| format!("{stem}{dash}idx{rank}-ubyte{gz}")));
    let path = names.map(|name| folder.join(name)).find(|path| path.is_file()).with_context(|| {
        format!(
            "{} has no {stem}-idx{rank}-ubyte, gzipped or not; Debian's dataset-fashion-mnist puts it in \
             /usr/share/datasets/fashion-mnist",
            folder.display()
        )
    })?;
    let read = || {
        let mut file = BufReader::new(File::open(&path)?);
        let gzipped = file.fill_buf()?.starts_with(&[0x1F, 0x8B]);
        if gzipped {
            parse_idx(MultiGzDecoder::new(file), item, count)
        } else {
            parse_idx(file, item, count)
        }
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

fn parse_idx(mut file: impl Read, item: &[usize], count: usize) -> Result<Vec<u8>> {
    let mut word = || {
        let mut bytes = [0; 4];
        file.read_exact(&mut bytes)
            .context("its header is cut short")
            .map(|()| bytes)
    };
    let rank = item.len() + 1;
    ensure!(
        word()? == [0, 0, UNSIGNED_BYTES, rank as u8],
        "it is not an IDX file of bytes in {rank} dimensions"
    );
    let shape = (0..rank)
        .map(|_| Ok(u32::from_be_bytes(word()?) as usize))
        .collect::<Result<Vec<_>>>()?;
    ensure!(
        shape[1..] == *item,
        "its items have the shape {:?}, not {item:?}",
        &shape[1..]
    );
    ensure!(
        shape[0] >= count,
        "it holds {} items, and the run needs {count}",
        shape[0]
    );

    let item_bytes: usize = item.iter().product();
    let mut bytes = vec![0; count * item_bytes];
    file.read_exact(&mut bytes)
        .context("it is cut short or damaged")?;
    // Gzip checks its checksum only at the end.
    let rest =
        std::io::copy(&mut file, &mut std::io::sink()).context("it is cut short or damaged")?;
    let promised = (shape[0] - count) as u64 * item_bytes as u64;
    ensure!(
        rest == promised,
        "its length differs from the {} items that its header promises",
        shape[0]
    );
    Ok(bytes)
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
    use std::io::Write;

    use flate2::{Compression, write::GzEncoder};

    use super::*;

    fn idx(shape: &[u32], byte: impl Fn(u32) -> u8) -> Vec<u8> {
        let header = [0, 0, UNSIGNED_BYTES, shape.len() as u8].into_iter();
        let sizes = shape.iter().flat_map(|size| size.to_be_bytes());
        header
            .chain(sizes)
            .chain((0..shape.iter().product()).map(byte))
            .collect()
    }

    fn gzip(bytes: &[u8]) -> Vec<u8> {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    }

    fn read(images: &[u8], labels: &[u8], count: usize) -> Result<Vec<Image>> {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("t10k-images-idx3-ubyte.gz"), images).unwrap();
        std::fs::write(folder.path().join("t10k-labels.idx1-ubyte"), labels).unwrap();
        Split::Test.read(folder.path(), count)
    }

    #[test]
    fn files_are_read_gzipped_or_not_whatever_their_names_say() {
        let (images, labels) = (
            idx(&[3, 28, 28], |i| (i / 784) as u8 + 7),
            idx(&[3], |i| 9 - i as u8),
        );
        for read in [
            read(&gzip(&images), &labels, 2),
            read(&images, &gzip(&labels), 2),
        ] {
            let seen: Vec<_> = read
                .unwrap()
                .iter()
                .map(|image| (image.pixels[783], image.label))
                .collect();
            assert_eq!(seen, [(7, 9), (8, 8)]);
        }
    }

    #[test]
    fn bad_files_are_refused_with_the_cause() {
        let (images, labels) = (idx(&[3, 28, 28], |i| i as u8), idx(&[3], |_| 1));
        let mut bad_checksum = gzip(&images);
        let checksum = bad_checksum.len() - 8;
        bad_checksum[checksum] ^= 1;
        for (outcome, cause) in [
            (read(&images, &labels, 4), "holds 3 items"),
            (read(&images[..2000], &labels, 1), "its length differs"),
            (read(&bad_checksum, &labels, 1), "damaged"),
            (read(&labels, &labels, 1), "not an IDX file"),
            (read(&idx(&[3, 32, 32], |_| 0), &labels, 1), "[32, 32]"),
            (read(&images, &idx(&[3], |_| 10), 1), "label 10"),
        ] {
            let message = format!("{:#}", outcome.unwrap_err());
            assert!(message.contains(cause), "{message}");
        }
    }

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
