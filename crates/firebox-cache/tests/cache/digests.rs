//! A hit needs the key and the digest of its input.

use std::path::PathBuf;

use burn::data::dataset::{Dataset, InMemDataset};
use burn::tensor::{Device, Int, Tensor, TensorData};
use firebox_cache::{Error, FeatureRow, Features, Key, LeftPadded, Padded, Versioned};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tempfile::tempdir;

use crate::support::*;

fn precompute(
    cached: &Cached2,
    ids: &[usize],
    keys: impl IntoIterator<Item = impl Key>,
) -> Result<Features<Tensor<2>>, Error> {
    let source = InMemDataset::new(ids.to_vec());
    cached
        .precompute(&source, &Inputs, keys)
        .batch_size(50)
        .build()
}

fn read(features: &Features<Tensor<2>>) -> Vec<f32> {
    let rows = features.get_many((0..features.len()).collect()).unwrap();
    values(FeatureRow::stack(rows, &Device::flex()).unwrap())
}

fn conflict<T>(result: Result<T, Error>) -> String {
    match result.map(drop).unwrap_err() {
        Error::KeyConflict(conflict) => conflict.key,
        other => panic!("{other}"),
    }
}

#[test]
fn validation_under_the_keys_of_training_is_an_error_after_any_number_of_epochs() {
    for device in devices() {
        let folder = tempdir().unwrap();
        let cached = open(builder(&folder).checked_hits(1).memory_tier(100), &device);
        for _ in 0..3 {
            ask(&cached, &[0, 1], &device);
            let validation = || inputs(&[0, 501], &device);
            assert_eq!(conflict(cached.forward_batch(&[0, 1], validation())), "1");
            assert_eq!(
                conflict(cached.forward(&[0, 1], &device, |_| Ok(validation()))),
                "1"
            );
            assert_eq!(conflict(precompute(&cached, &[0, 501], 0..2)), "1");
        }
        assert_eq!(cached.counters().misses, 2);
    }
}

#[test]
fn exactly_the_ten_edited_items_of_two_thousand_are_computed_again() {
    let device = Device::flex();
    let folder = tempdir().unwrap();
    let mut ids = Vec::from_iter(0..2000);
    precompute(&open(builder(&folder), &device), &ids, 0..2000).unwrap();
    for id in ids.iter_mut().skip(7).step_by(200) {
        *id += 5000;
    }
    for edited in [10, 0] {
        let cached = open(builder(&folder), &device);
        assert_eq!(
            read(&precompute(&cached, &ids, 0..2000).unwrap()),
            expected(&ids)
        );
        let counters = cached.counters();
        assert_eq!(
            (counters.misses, counters.stale, counters.hits),
            (edited, edited, 2000 - edited)
        );
    }
}

#[test]
fn a_key_may_stand_twice_for_one_input_and_never_for_two() {
    let device = Device::flex();
    for twin in [1, 180] {
        let folder = tempdir().unwrap();
        let (ids, mut keys) = (Vec::from_iter(0..200), Vec::from_iter(0..200));
        keys[twin] = 0;
        // In an empty cache, and in one that has the key.
        for _ in 0..2 {
            assert_eq!(
                conflict(precompute(&open(builder(&folder), &device), &ids, &keys)),
                "0"
            );
            let cached = open(builder(&folder), &device);
            assert_eq!(
                read(&precompute(&cached, &keys, &keys).unwrap()),
                expected(&keys)
            );
        }
    }
    let folder = tempdir().unwrap();
    let cached = open(builder(&folder), &device);
    assert_eq!(
        conflict(cached.forward_batch(&["a", "a"], inputs(&[1, 2], &device))),
        "a"
    );
    let versions = [1, 2].map(|version| Versioned::new("b", version));
    assert_eq!(conflict(precompute(&cached, &[1, 2], versions)), "b");
}

#[test]
fn a_data_set_refuses_a_record_that_another_run_has_replaced() {
    let device = Device::flex();
    let folder = tempdir().unwrap();
    let first = open(builder(&folder), &device);
    let training = precompute(&first, &[0, 1, 2], 0..3).unwrap();
    precompute(&open(builder(&folder), &device), &[0, 501], 0..2).unwrap();
    first.cache().unwrap().store().refresh().unwrap();
    assert!(training.get_many(vec![0, 2]).is_ok());
    let error = training.get_many(vec![0, 1]).unwrap_err().to_string();
    assert!(
        error.contains(r#""1" is of another version or input"#),
        "{error}"
    );
}

#[test]
fn whatever_was_edited_between_runs_every_way_gives_the_modules_output() {
    let device = Device::flex();
    let folder = tempdir().unwrap();
    let mut rng = StdRng::seed_from_u64(20);
    let (mut ids, mut stored) = (Vec::from_iter(0..30), [None; 30]);
    for _run in 0..12 {
        (0..5).for_each(|_| ids[rng.random_range(0..30)] = rng.random_range(0..40));
        let cached = open(
            builder(&folder).memory_tier(rng.random_range(0..2) * 200),
            &device,
        );
        let mut misses = 0;
        for _ in 0..6 {
            let keys = Vec::from_iter((0..8).map(|_| rng.random_range(0..30usize)));
            let batch = Vec::from_iter(keys.iter().map(|&key| ids[key]));
            let output = match rng.random() {
                true => read(&precompute(&cached, &batch, &keys).unwrap()),
                false => values(
                    cached
                        .forward_batch(&keys, inputs(&batch, &device))
                        .unwrap(),
                ),
            };
            assert_eq!(output, expected(&batch));
            let is_new = |&&key: &&usize| stored[key].replace(ids[key]) != Some(ids[key]);
            misses += keys.iter().filter(is_new).count() as u64;
        }
        assert_eq!(cached.counters().misses, misses);
    }
}

#[test]
fn trusted_keys_and_versions_spare_the_loading_and_still_leave_digests() {
    let device = Device::flex();
    let folder = tempdir().unwrap();
    let reopen = || open(builder(&folder).checked_hits(0), &device);
    let versioned = [Versioned::new(2, 0)];
    for loaded in [1, 0] {
        assert_eq!(
            ask(&open(trusting(&folder), &device), &[1], &device).len(),
            loaded
        );
        assert_eq!(ask_as(&reopen(), &versioned, &[2], &device).len(), loaded);
    }
    let cached = reopen();
    assert_eq!(ask(&cached, &[1, 2], &device), [1, 2]);
    assert_eq!(cached.counters().misses, 0);

    // An input that is at hand is compared, whatever its version says.
    let edited = reopen().forward_batch(&versioned, inputs(&[9], &device));
    assert_eq!(values(edited.unwrap()), expected(&[9]));
}

#[test]
fn padding_is_no_part_of_a_digest_and_every_other_part_is() {
    type Input = (Padded<2, Int>, LeftPadded<2>, Vec<String>);
    for device in devices() {
        let folder = tempdir().unwrap();
        let misses = |right: &[i32], left: &[f32], length: usize, role: &str| {
            let right = TensorData::new(right.to_vec(), [1, right.len()]);
            let left = TensorData::new(left.to_vec(), [1, left.len()]);
            let input = (
                Padded::new(Tensor::from_data(right, &device), vec![length]),
                LeftPadded::new(Tensor::from_data(left, &device), vec![1]),
                vec![role.to_owned()],
            );
            let forward = |_: &Scale, (_, left, _): Input| left;
            let cached = builder(&folder).open(Scale::new(&device), forward).unwrap();
            cached.forward_batch(&["a"], input).unwrap();
            cached.counters().misses
        };
        assert_eq!(misses(&[4, 5], &[1.0], 2, "query"), 1);
        assert_eq!(misses(&[4, 5, 9], &[8.0, 1.0], 2, "query"), 0);
        assert_eq!(misses(&[4, 5, 0], &[1.0], 3, "query"), 1);
        assert_eq!(misses(&[4, 5, 0], &[2.0], 3, "query"), 1);
        assert_eq!(misses(&[4, 5, 0], &[2.0], 3, "document"), 1);
    }
}

#[test]
fn a_large_input_has_one_digest_in_any_batch_and_reaches_the_module_whole() {
    const WIDTH: usize = 9000;
    for device in cpu_devices() {
        let folder = tempdir().unwrap();
        let all = Vec::from_iter((0..2 * WIDTH).map(|value| value as f32));
        let batch = Tensor::<2>::from_data(TensorData::new(all.clone(), [2, WIDTH]), &device);
        let cached = builder(&folder)
            .open(Scale::new(&device), |_, x: Tensor<2>| x)
            .unwrap();
        assert_eq!(
            values(cached.forward_batch(&[0, 1], batch.clone()).unwrap()),
            all
        );
        cached
            .forward_batch(&[1], batch.clone().slice(1..2))
            .unwrap();
        assert_eq!((cached.counters().misses, values(batch)), (2, all));
    }
}

#[test]
fn an_edited_file_behind_a_path_is_computed_again() {
    let device = Device::flex();
    let folder = tempdir().unwrap();
    let file = folder.path().join("id.txt");
    let forward = |scale: &Scale, paths: Vec<PathBuf>| {
        let id = std::fs::read_to_string(&paths[0]).unwrap().parse().unwrap();
        scale.forward(inputs(&[id], &Device::flex()))
    };
    for (id, misses) in [(1, 1), (1, 0), (2, 1)] {
        std::fs::write(&file, id.to_string()).unwrap();
        let cached = builder(&folder).open(Scale::new(&device), forward).unwrap();
        let output = cached.forward_batch(&["a"], vec![file.clone()]).unwrap();
        assert_eq!(
            (values(output), cached.counters().misses),
            (expected(&[id]), misses)
        );
    }
}
