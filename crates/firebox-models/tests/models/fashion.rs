use std::io::Write;

use anyhow::Result;
use firebox_models::fashion::{Image, Split};
use flate2::{Compression, write::GzEncoder};

const UNSIGNED_BYTES: u8 = 8;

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
