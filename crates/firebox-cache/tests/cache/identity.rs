use std::path::Path;

use burn::data::dataset::Dataset;
use burn::module::{Module, Param};
use burn::nn::BatchNormConfig;
use burn::tensor::{Bool, DType, Device, Int, Tensor};
use firebox_cache::store::Store;
use firebox_cache::{Cache, Cached, Error, FeatureRow, Padded, Storage, Versioned, impl_output};
use tempfile::tempdir;

use crate::support::*;

fn name_for(folder: &Path, tag: &str, module: impl Module + 'static) -> std::path::PathBuf {
    path_of(&Cached::open(folder, tag, module, |_, x: Tensor<2>| x).unwrap())
}

#[test]
fn any_change_of_a_weight_a_path_a_shape_a_type_or_the_tag_is_another_cache() {
    let device = Device::flex();
    let folder = tempdir().unwrap();
    let folder = folder.path();
    let weight = || Scale::new(&device).weight.val();
    let scale = |weight| Scale {
        weight: Param::from_tensor(weight),
    };
    let mut names = vec![
        name_for(folder, "a", Scale::new(&device)),
        name_for(folder, "A", Scale::new(&device)),
        name_for(
            folder,
            "a",
            Scale::with([2.0, -1.0, 0.25f32.next_up()], &device),
        ),
        name_for(folder, "a", vec![Scale::new(&device)]),
        name_for(folder, "a", scale(weight().reshape([3, 1]))),
        name_for(folder, "a", scale(weight().cast(DType::F64))),
    ];
    assert_eq!(
        names[0],
        name_for(folder, "a", Scale::new(&device.clone().autodiff()))
    );
    names.sort();
    names.dedup_by_key(|name| name.to_string_lossy().to_lowercase());
    assert_eq!(names.len(), 6);
}

#[test]
fn running_statistics_are_part_of_the_identity() {
    let device = Device::flex().autodiff();
    let folder = tempdir().unwrap();
    let norm = BatchNormConfig::new(3).init(&device);
    let before = name_for(folder.path(), "norm", norm.clone());
    let _ = norm.forward(inputs(&[1, 2], &device).reshape([2, 3, 1]));
    assert_ne!(before, name_for(folder.path(), "norm", norm));
}

#[test]
fn the_same_weights_hit_on_every_backend() {
    let folder = tempdir().unwrap();
    let mut names = Vec::new();
    for (round, device) in devices().into_iter().enumerate() {
        let cached = open(builder(&folder), &device);
        ask(&cached, &[1, 2], &device);
        assert_eq!(cached.counters().misses, if round == 0 { 2 } else { 0 });

        let mask = Tensor::<1, Bool>::from_data([true, false], &device);
        let ids = Tensor::<1, Int>::from_data([4, 5], &device);
        let id = burn::module::ParamId::new;
        let buffers = (
            Param::initialized(id(), mask),
            Param::initialized(id(), ids),
        );
        names.push(name_for(folder.path(), "buffers", buffers));
    }
    assert!(names.iter().all(|name| *name == names[0]), "{names:?}");
}

#[test]
fn reduced_storage_is_its_own_cache_and_a_miss_gives_what_a_hit_will() {
    for device in devices() {
        let folder = tempdir().unwrap();
        let input = || Tensor::<2>::from_data([[0.1, 0.2, 0.3]], &device);
        let exact = values(Scale::new(&device).forward(input()));
        let f16: Vec<_> = exact
            .iter()
            .map(|&x| burn::tensor::f16::from_f32(x).to_f32())
            .collect();
        let bf16: Vec<_> = exact
            .iter()
            .map(|&x| burn::tensor::bf16::from_f32(x).to_f32())
            .collect();
        for (storage, rounded, bytes) in [
            (Storage::Exact, exact, 12),
            (Storage::F16, f16, 6),
            (Storage::BF16, bf16, 6),
        ] {
            let cached = open(
                builder(&folder)
                    .checked_hits(1)
                    .storage(storage)
                    .memory_tier(100),
                &device,
            );
            for _miss_then_store_then_tier in 0..3 {
                let output = cached.forward_batch(&["a"], input()).unwrap();
                assert_eq!(
                    (output.dtype(), values(output)),
                    (DType::F32, rounded.clone())
                );
            }
            let counters = cached.counters();
            assert_eq!(
                (counters.misses, counters.tier_hits, counters.bytes_written),
                (1, 1, bytes)
            );

            let features = cached
                .cache()
                .unwrap()
                .features::<Tensor<2>>(["a"])
                .unwrap();
            let batch = FeatureRow::stack(features.get_many(vec![0]).unwrap(), &device).unwrap();
            assert_eq!((batch.dtype(), values(batch)), (DType::F32, rounded));
        }
    }
}

#[test]
fn a_value_beyond_f16_is_refused_and_not_stored_as_infinity() {
    let device = Device::flex();
    let folder = tempdir().unwrap();
    let cached = open(builder(&folder).storage(Storage::F16), &device);
    let error = cached
        .forward_batch(&[1], inputs(&[50_000], &device))
        .unwrap_err();
    assert!(
        error
            .to_string()
            .contains("102000 is beyond the range of f16"),
        "{error}"
    );
    assert_eq!(cached.counters().bytes_written, 0);
}

#[test]
fn any_tag_stays_inside_the_folder_and_opens_without_the_model() {
    let device = Device::flex();
    let folder = tempdir().unwrap();
    for tag in ["../up", "resnet18.a1 56×56", "a", "a.v1"] {
        let path = name_for(folder.path(), tag, Scale::new(&device));
        assert_eq!(
            path.parent().unwrap().file_name(),
            folder.path().file_name()
        );
        assert_eq!(Cache::open(&folder, tag).unwrap().path(), path);
        assert!(Store::builder().create(false).open(path).is_ok());
    }
    for tag in ["", " ", &"long".repeat(60)] {
        let opened = Cached::open(&folder, tag, Scale::new(&device), Scale::forward);
        assert!(matches!(opened, Err(Error::Invalid { name: "tag", .. })));
    }
}

#[test]
fn opening_by_tag_names_the_candidates_when_there_is_not_exactly_one() {
    let device = Device::flex();
    let folder = tempdir().unwrap();
    let first = name_for(folder.path(), "pooled", Scale::new(&device));
    let unknown = Cache::open(&folder, "poled");
    assert!(matches!(unknown, Err(Error::UnknownTag { found, .. }) if found == ["pooled"]));

    name_for(folder.path(), "pooled", Scale::with([0.0; 3], &device));
    let ambiguous = Cache::open(&folder, "pooled");
    assert!(matches!(ambiguous, Err(Error::AmbiguousTag { paths, .. }) if paths.len() == 2));
    assert!(Cache::open_path(first).unwrap().store().is_read_only());
    assert!(matches!(
        Cache::open_path(&folder),
        Err(Error::Invalid { .. })
    ));
    assert!(matches!(
        Cache::open(folder.path().join("none"), "a"),
        Err(Error::Folder { .. })
    ));
}

#[test]
fn a_newer_format_is_refused_untouched() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("pooled.v2.anything");
    std::fs::create_dir(&path).unwrap();
    assert!(matches!(
        Cache::open(&folder, "pooled"),
        Err(Error::NewerFormat { found: 2, .. })
    ));
    assert_eq!(path.read_dir().unwrap().count(), 0);
}

struct Encoded {
    pooled: Tensor<2>,
    steps: Padded<2>,
}
impl_output!(Encoded { pooled, steps });

fn open_fixture(folder: &Path, read_only: bool, device: &Device) -> Cached<Tensor<2>, Encoded> {
    let settings = Cached::builder(folder, "fixture 1").storage(Storage::F16);
    let encode = |scale: &Scale, x: Tensor<2>| Encoded {
        steps: Padded::new(x.clone(), vec![1, 3]),
        pooled: scale.forward(x),
    };
    let settings = settings.store_options(Store::builder().read_only(read_only));
    settings.open(Scale::new(device), encode).unwrap()
}

fn fixture(name: &str) -> std::path::PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/fixtures")
        .join(name)
}

fn assert_is_fixture(output: Encoded) {
    assert_eq!(values(output.pooled), expected(&[1, 2]));
    assert_eq!(
        values(output.steps.values),
        [1001.0, 0.0, 0.0, 1002.0, 2.5, -2.0]
    );
}

/// The fixture pins the fingerprint, the folder's name and the records of format 1.
#[test]
fn a_cache_without_digests_still_hits_by_versions_and_reads_as_a_data_set() {
    let device = Device::flex();
    let cached = open_fixture(&fixture("format-1"), true, &device);
    let keys = [Versioned::new("one", 7), Versioned::new("two", 8)];
    let output = cached.forward(&keys, &device, |_| Ok(inputs(&[1, 2], &device)));
    assert_is_fixture(output.unwrap());
    assert_eq!((cached.counters().misses, cached.counters().checks), (0, 2));

    let features = cached.cache().unwrap().features(["one", "two"]).unwrap();
    assert_is_fixture(FeatureRow::stack(features.get_many(vec![0, 1]).unwrap(), &device).unwrap());
}

#[test]
fn a_record_without_a_digest_is_computed_once_more_where_one_is_needed() {
    let device = Device::flex();
    let folder = tempdir().unwrap();
    let cached = open_fixture(folder.path(), false, &device);
    let old = Cache::open(fixture("format-1"), "fixture 1").unwrap();
    let store = cached.cache().unwrap().store();
    store.merge(old.store(), |_| ()).unwrap();
    for _ in 0..3 {
        let output = cached.forward_batch(&["one", "two"], inputs(&[1, 2], &device));
        assert_is_fixture(output.unwrap());
    }
    assert_eq!((cached.counters().misses, cached.counters().stale), (2, 2));
}

type Mixed = (
    Tensor<2>,
    Padded<2, Int>,
    Tensor<1, Bool>,
    Vec<String>,
    Vec<usize>,
);

/// The fixture pins the digest of each kind of input, which must be the same on every backend.
#[test]
fn a_cache_with_digests_still_hits() {
    for device in devices() {
        let settings = Cached::builder(fixture("format-1-digests"), "fixture");
        let settings = settings.store_options(Store::builder().read_only(true));
        let forward = |scale: &Scale, input: Mixed| scale.forward(input.0);
        let cached = settings.open(Scale::new(&device), forward).unwrap();
        let input = (
            inputs(&[1, 2], &device),
            Padded::new(Tensor::from_data([[5, 0], [-6, 7]], &device), vec![1, 2]),
            Tensor::from_data([true, false], &device),
            vec!["né".to_owned(), String::new()],
            vec![3, 4],
        );
        let output = cached.forward_batch(&["one", "two"], input).unwrap();
        assert_eq!(values(output), expected(&[1, 2]));
        assert_eq!((cached.counters().misses, cached.counters().checks), (0, 2));
    }
}
