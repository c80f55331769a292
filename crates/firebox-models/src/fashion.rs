//! Fashion-MNIST from its IDX files.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use flate2::bufread::MultiGzDecoder;

/// The kinds of clothing.
pub const CLASSES: usize = 10;
/// An image's width and height.
pub const SIDE: usize = 28;
/// The pixels of an image.
pub const PIXELS: usize = SIDE * SIDE;
const UNSIGNED_BYTES: u8 = 8;

/// One item.
#[derive(Clone, Debug)]
pub struct Image {
    /// Row after row, with 0 for the background.
    pub pixels: [u8; PIXELS],
    /// Below [`CLASSES`].
    pub label: u8,
}

/// A part of the data set.
#[derive(Clone, Copy, Debug)]
pub enum Split {
    /// 60,000 images.
    Train,
    /// 10,000 images.
    Test,
}

impl Split {
    /// `train` or `test`.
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
