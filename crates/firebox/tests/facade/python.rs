//! Rust and Python read each other's caches. The other half is `firebox-py/tests/test_rust.py`.

use std::path::Path;

use burn::data::dataset::Dataset;
use burn::nn::Relu;
use firebox::cache::{FeatureRow, Key, Versioned};
use firebox::prelude::*;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/python");

type Output = (Tensor<2>, Padded<2>);

/// A key of each kind. Row `i` holds `[i, i + 0.5]`, and the first `i % 3` of those.
fn with_keys<T>(work: impl FnOnce(&[&dyn Key]) -> T) -> T {
    let (long, versioned) = ("x".repeat(65_536), Versioned::by_content("cat.png", "meow"));
    work(&[&7, &-3, &u64::MAX, &"né", b"\xff\0", &"", &long, &versioned])
}

fn rows(count: usize) -> (Vec<f32>, Vec<usize>) {
    let values = (0..2 * count).map(|half| half as f32 / 2.0);
    (values.collect(), (0..count).map(|row| row % 3).collect())
}

fn write(folder: &Path) {
    let device = Device::flex();
    let forward = |_: &Relu, values: Tensor<2>| {
        let lengths = rows(values.dims()[0]).1;
        (values.clone(), Padded { values, lengths })
    };
    let cached: Cached<_, Output> =
        Cached::open(folder, "from-rust", Relu::new(), forward).unwrap();
    with_keys(|keys| {
        let values = TensorData::new(rows(keys.len()).0, [keys.len(), 2]);
        cached
            .forward_batch(keys, Tensor::from_data(values, &device))
            .unwrap();
    });
}

#[test]
fn rust_reads_what_python_cached_under_each_kind_of_key() {
    let cache = Cache::open(FIXTURES, "from-python").unwrap();
    let data = with_keys(|keys| cache.features::<Output>(keys)).unwrap();
    let items = data.get_many((0..data.len()).collect()).unwrap();
    let (whole, cut) = FeatureRow::stack(items, &Device::flex()).unwrap();
    assert_eq!((whole.into_data().iter().collect(), cut.lengths), rows(8));
}

#[test]
fn rust_still_writes_the_fixture_that_python_reads() {
    let folder = tempfile::tempdir().unwrap();
    write(folder.path());
    let [now, fixture] = [folder.path(), FIXTURES.as_ref()].map(|folder| {
        let cache = Cache::open(folder, "from-rust").unwrap();
        Vec::from_iter(cache.store().records().unwrap().map(Result::unwrap))
    });
    assert_eq!((now.len(), fixture.len()), (8, 8));
    for (now, fixture) in now.iter().zip(&fixture) {
        // The fixture is older than digests.
        let fields = now.fields().filter(|field| field.name() != "@digest");
        assert!(
            now.key() == fixture.key() && fields.eq(fixture.fields()),
            "{now:?}"
        );
    }
}
