use burn::data::dataloader::DataLoaderBuilder;
use burn::data::dataloader::batcher::Batcher;
use burn::data::dataset::Dataset;
use burn::tensor::{self, Device, FloatDType, Int, Tensor};
use firebox_cache::store::{DType, Field, Store, WriteMode};
use firebox_cache::{
    Batch, Error, FeatureRow, Features, Labeled, LeftPadded, Padded, RowBatcher, Versioned,
};
use tempfile::tempdir;

use crate::support::*;

#[test]
fn joined_stores_batch_together_with_padding_lengths_and_labels() {
    let folder = tempdir().unwrap();
    let texts = Store::open(folder.path().join("texts")).unwrap();
    put(&texts, "a cat", &[2, 1], &[1.0, 2.0]);
    put(&texts, "dog", &[1, 1], &[3.0]);
    let images =
        Features::<Tensor<2>>::new(latents(&folder.path().join("images")), [3, 0, 1]).unwrap();
    let captions = Features::<Padded<3>>::new(texts, ["dog", "a cat", "dog"]).unwrap();
    let data = Labeled::new(images.join(captions).unwrap(), vec![0.5f32, 1.5, 2.5]).unwrap();

    for device in devices() {
        let loader = DataLoaderBuilder::new(RowBatcher)
            .batch_size(2)
            .set_device(device.clone());
        let batches: Vec<_> = loader
            .build(data.clone())
            .iter()
            .map(Result::unwrap)
            .collect();
        let shown: Vec<_> = (batches.into_iter())
            .map(
                |Batch {
                     features: (images, texts),
                     labels,
                 }| {
                    assert_eq!(images.device(), device);
                    (
                        values(images),
                        values(texts.values),
                        texts.lengths,
                        values(labels),
                    )
                },
            )
            .collect();
        let first = (
            expected(&[3, 0]),
            vec![3.0, 0.0, 1.0, 2.0],
            vec![1, 2],
            vec![0.5, 1.5],
        );
        assert_eq!(
            shown,
            [first, (expected(&[1]), vec![3.0], vec![1], vec![2.5])]
        );
    }
}

#[test]
fn rows_may_be_reordered_dropped_kept_or_mixed_before_batching() {
    let device = Device::flex();
    let folder = tempdir().unwrap();
    let features = Features::<Tensor<2>>::new(latents(folder.path()), 0..4).unwrap();
    let rows = features.get_many(vec![2, 0, 2, 3]).unwrap();
    let other = features.get(1).unwrap();
    let batch = |rows: Vec<&FeatureRow<_>>| {
        values(RowBatcher.batch(rows.into_iter().cloned().collect(), &device))
    };
    assert_eq!(batch(rows.iter().collect()), expected(&[2, 0, 2, 3]));
    assert_eq!(batch(rows.iter().rev().collect()), expected(&[3, 2, 0, 2]));
    assert_eq!(batch(rows.iter().take(2).collect()), expected(&[2, 0]));
    assert_eq!(
        batch(vec![&rows[0], &rows[1], &rows[2], &other]),
        expected(&[2, 0, 2, 1])
    );
    assert!(features.get_many(Vec::new()).unwrap().is_empty());
    assert!(FeatureRow::<Tensor<2>>::stack(Vec::new(), &device).is_err());
}

#[test]
fn missing_keys_and_wrong_lengths_are_reported_up_front() {
    let folder = tempdir().unwrap();
    let store = latents(folder.path());
    let missing = Features::<Tensor<2>>::new(store.clone(), 2..1002).unwrap_err();
    let expected = r#"998 of 1000 keys are not in the store, among them ["4", "5", "6", "7", "8"]"#;
    assert_eq!(missing.to_string(), expected);

    let features = |count| Features::<Tensor<2>>::new(store.clone(), 0..count).unwrap();
    assert!(matches!(
        features(4).join(features(3)),
        Err(Error::RowCount { .. })
    ));
    assert!(matches!(
        features(4).with_labels(vec![1]),
        Err(Error::RowCount { .. })
    ));
    assert!(features(4).get(4).is_err());
    assert!(matches!(
        Features::<Tensor<3>>::new(store.clone(), 0..4),
        Err(Error::Layout { .. })
    ));
    assert!(matches!(
        Features::<Tensor<2, Int>>::new(store, 0..4),
        Err(Error::Layout { .. })
    ));
}

#[test]
fn a_record_that_changes_under_a_data_set_is_an_error_that_names_it() {
    let folder = tempdir().unwrap();
    let store = latents(folder.path());
    let features = Features::<Tensor<2>>::new(store.clone(), 0..4).unwrap();
    put(&store, "1", &[2], &[0.0; 2]);
    store.delete("2").unwrap();
    let message = |index| features.get_many(vec![0, index]).unwrap_err().to_string();
    assert!(message(1).contains(r#""1" does not fit"#), "{}", message(1));
    assert!(message(2).contains(r#""2" is missing"#), "{}", message(2));
}

#[test]
fn a_data_set_of_versioned_keys_never_gives_another_version() {
    let device = Device::flex();
    let folder = tempdir().unwrap();
    let cached = open(builder(&folder).checked_hits(0), &device);
    let key = |version| [Versioned::new("a", version)];
    let features = |version| cached.cache().unwrap().features::<Tensor<2>>(key(version));
    ask_as(&cached, &key(1), &[1], &device);
    assert!(matches!(features(2), Err(Error::Missing { count: 1, .. })));

    let first = features(1).unwrap();
    assert_eq!(
        values(RowBatcher.batch(first.get_many(vec![0]).unwrap(), &device)),
        expected(&[1])
    );
    ask_as(&cached, &key(2), &[2], &device);
    assert!(
        first
            .get(0)
            .unwrap_err()
            .to_string()
            .contains("another version")
    );
}

#[test]
fn a_stored_type_is_kept_where_the_device_has_it_and_widened_elsewhere_or_on_request() {
    let folder = tempdir().unwrap();
    let store = Store::open(&folder).unwrap();
    let half = tensor::bf16::from_f32(1.5).to_le_bytes();
    store
        .put("a", &[Field::new("x", DType::BF16, &[1], &half)])
        .unwrap();
    let features = Features::<Tensor<2>>::new(store, ["a"]).unwrap();
    for device in devices() {
        for default_float in [false, true] {
            let rows = features
                .clone()
                .default_float(default_float)
                .get_many(vec![0])
                .unwrap();
            let batch = RowBatcher.batch(rows, &device);
            let kept = !default_float && device.supports_dtype(tensor::DType::BF16);
            assert_eq!(
                batch.dtype(),
                if kept {
                    tensor::DType::BF16
                } else {
                    tensor::DType::F32
                }
            );
            assert_eq!(values(batch), [1.5]);
        }
    }
}

#[test]
fn an_integer_is_converted_for_a_device_that_lacks_its_type() {
    let folder = tempdir().unwrap();
    let store = Store::open(&folder).unwrap();
    store.put("pixels", &[Field::bytes(&[0, 255])]).unwrap();
    let features = Features::<Tensor<2, Int>>::new(store, ["pixels"]).unwrap();
    for device in devices() {
        let batch = RowBatcher.batch(features.get_many(vec![0]).unwrap(), &device);
        assert!(device.supports_dtype(batch.dtype()));
        assert_eq!(values(batch), [0.0, 255.0]);
    }
}

#[test]
fn fields_are_read_by_name_and_cast_on_the_way() {
    let folder = tempdir().unwrap();
    let store = Store::open(&folder).unwrap();
    let (half, large) = (
        tensor::f16::from_f32(1.5).to_le_bytes(),
        1e9f32.to_le_bytes(),
    );
    let fields = [
        Field::new("large", DType::F32, &[1], &large),
        Field::new("label", DType::U8, &[], &[7]),
        Field::new("emb", DType::F16, &[1], &half),
    ];
    store.put("a", &fields).unwrap();
    let named = |names: &[&str]| {
        Features::<(Tensor<2>, Tensor<1, Int>)>::named(store.clone(), ["a"], names)
    };
    let features = named(&["emb", "label"]).unwrap().cast(FloatDType::F32);
    for device in devices() {
        let read = RowBatcher.batch(features.get_many(vec![0]).unwrap(), &device);
        let kept = features
            .resident(&device)
            .unwrap()
            .batch(&[0], &device)
            .unwrap();
        for (emb, label) in [read, kept] {
            assert_eq!(emb.dtype(), tensor::DType::F32);
            assert_eq!((values(emb), values(label)), (vec![1.5], vec![7.0]));
        }
    }

    let narrowed = named(&["large", "label"]).unwrap().cast(FloatDType::F16);
    assert!(
        narrowed
            .get(0)
            .unwrap_err()
            .to_string()
            .contains("beyond the range of f16")
    );
    let unknown = named(&["embedding", "label"]).unwrap_err().to_string();
    assert!(
        unknown.contains(r#""emb"], and no "embedding""#),
        "{unknown}"
    );
    for names in [&["emb"][..], &["emb", "emb"], &["", "label"]] {
        assert!(matches!(named(names), Err(Error::Invalid { .. })));
    }
}

#[test]
fn lengths_come_from_the_headers_and_not_from_the_rows() {
    let folder = tempdir().unwrap();
    let store = Store::open(&folder).unwrap();
    put(&store, "three", &[3], &expected(&[1]));
    put(&store, "none", &[0], &[]);
    store.close().unwrap();
    damage(folder.path(), 1);

    let store = Store::builder()
        .write_mode(WriteMode::Background)
        .open(&folder)
        .unwrap();
    put(&store, "new", &[1], &[0.5]);
    let keys = ["none", "three", "new", "three"];
    let features = Features::<Padded<2>>::new(store.clone(), keys).unwrap();
    assert_eq!(features.lengths().unwrap(), [0, 3, 1, 3]);
    assert!(features.get(1).unwrap_err().to_string().contains("damaged"));

    store.delete("new").unwrap();
    assert!(matches!(features.lengths(), Err(Error::Unusable { key, .. }) if key == "new"));
    let fixed = Features::<Tensor<2>>::new(store, ["none"]).unwrap();
    assert!(matches!(fixed.lengths(), Err(Error::Invalid { .. })));
}

#[test]
fn batches_are_padded_on_either_side_to_a_few_lengths_and_give_their_mask() {
    let folder = tempdir().unwrap();
    let store = Store::open(&folder).unwrap();
    put(&store, "0", &[1], &[1.0]);
    put(&store, "1", &[4], &[2.0; 4]);
    let right = Features::<Padded<2>>::new(store.clone(), 0..2).unwrap();
    let left = Features::<LeftPadded<2>>::new(store, 0..2).unwrap();
    for device in devices() {
        let show = |(padded, mask)| [values::<2, _>(padded), values::<2, tensor::Bool>(mask)];
        let rows = right.clone().pad_to(&[3, 2]).get_many(vec![0]).unwrap();
        assert_eq!(
            show(RowBatcher.batch(rows, &device).into_masked()),
            [[1.0, 0.0], [0.0, 1.0]]
        );

        let kept = left.resident(&device).unwrap().pad_to(&[3]);
        let batch = |index| show(kept.batch(&[index], &device).unwrap().into_masked());
        assert_eq!(batch(0), [[0.0, 0.0, 1.0], [1.0, 1.0, 0.0]]);
        assert_eq!(batch(1), [[2.0; 4], [0.0; 4]]);
    }
}
