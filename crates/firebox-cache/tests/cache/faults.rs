//! Outputs that are not finite, and keys and settings as people really use them.

use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use burn::data::dataloader::batcher::Batcher;
use burn::data::dataset::{Dataset, InMemDataset};
use burn::tensor::{Device, Tensor};
use firebox_cache::store::{MAX_KEY_LEN, Store, WriteMode};
use firebox_cache::{Cache, CachedBuilder, Error, RowBatcher, Storage};
use tempfile::tempdir;

use crate::support::*;

/// While `is_broken`, the output for id 0 has `fault` as its last value.
fn breakable(
    settings: CachedBuilder,
    fault: f32,
    is_broken: &Arc<AtomicBool>,
    device: &Device,
) -> Cached2 {
    let is_broken = Arc::clone(is_broken);
    let module = move |scale: &Scale, x: Tensor<2>| match is_broken.load(Ordering::Relaxed) {
        true => scale.forward(x.clone()).mask_fill(x.equal_elem(0.0), fault),
        false => scale.forward(x),
    };
    settings.open(Scale::new(device), module).unwrap()
}

#[test]
fn a_row_that_is_not_finite_does_not_outlive_its_cause() {
    for device in devices() {
        for (fault, budget) in [(f32::NAN, 0), (f32::NAN, 100), (f32::INFINITY, 100)] {
            let folder = tempdir().unwrap();
            let is_broken = Arc::new(AtomicBool::new(true));
            let settings = trusting(&folder).memory_tier(budget);
            let cached = breakable(settings, fault, &is_broken, &device);
            for _ in 0..3 {
                let output = values(
                    cached
                        .forward_batch(&[0, 1], inputs(&[0, 1], &device))
                        .unwrap(),
                );
                assert!(!output[2].is_finite() && output[3..] == expected(&[1]));
            }
            let counters = cached.counters();
            assert_eq!(
                (counters.non_finite, counters.misses, counters.bytes_written),
                (3, 4, 12)
            );

            is_broken.store(false, Ordering::Relaxed);
            assert_eq!(ask(&cached, &[1, 0], &device), [0]);
            assert!(ask(&cached, &[1, 0], &device).is_empty());
        }
    }
}

#[test]
fn precompute_refuses_such_a_row_and_mends_one_that_was_kept_in_every_storage() {
    let device = Device::flex();
    for storage in [Storage::Exact, Storage::F16, Storage::BF16] {
        let folder = tempdir().unwrap();
        let last_value = |is_broken: bool, keep: bool| {
            let settings = builder(&folder).storage(storage).keep_non_finite(keep);
            let cached = breakable(settings, f32::NAN, &Arc::new(is_broken.into()), &device);
            let source = InMemDataset::new(vec![1, 0, 2]);
            let features = cached.precompute(&source, &Inputs, [1, 0, 2]).build()?;
            Ok(values(RowBatcher.batch(features.get_many(vec![1]).unwrap(), &device))[2])
        };
        let is_refused = |result| matches!(result, Err(Error::NonFinite { key }) if key == "0");
        assert!(is_refused(last_value(true, false)));
        assert!(last_value(true, true).unwrap().is_nan());
        assert!(is_refused(last_value(true, false)));
        assert_eq!(last_value(false, false).unwrap(), 0.0);
    }
}

#[test]
fn masks_and_rows_that_are_to_be_kept_are_served() {
    let device = Device::flex();
    let is_broken = Arc::new(AtomicBool::new(true));
    for (fault, keep) in [(f32::NEG_INFINITY, false), (f32::NAN, true)] {
        let folder = tempdir().unwrap();
        let settings = trusting(&folder).keep_non_finite(keep);
        let cached = breakable(settings, fault, &is_broken, &device);
        cached.forward_batch(&[0], inputs(&[0], &device)).unwrap();
        let hit = cached.forward(&[0], &device, |_| Err("the inputs are gone".into()));
        assert_eq!(values(hit.unwrap())[2].to_bits(), fault.to_bits());
        let counters = cached.counters();
        assert_eq!((counters.hits, counters.non_finite), (1, keep.into()));
    }
}

#[test]
fn captions_of_any_length_are_keys_and_ordinary_ones_are_stored_as_they_are() {
    let device = Device::flex();
    let folder = tempdir().unwrap();
    let longest = "a".repeat(MAX_KEY_LEN);
    let captions = [
        String::new(),
        " ".into(),
        longest.clone() + "b",
        longest.clone() + "c",
        longest,
    ];
    let ids = [0, 1, 2, 3, 4];
    let reopen = || open(trusting(&folder).memory_tier(24), &device);
    assert_eq!(ask_as(&reopen(), &captions, &ids, &device), ids);
    assert!(ask_as(&reopen(), &captions, &ids, &device).is_empty());

    let cache = Cache::open(&folder, "scale").unwrap();
    assert_eq!(
        cache
            .store()
            .contains_many(&[&captions[1], &captions[4]])
            .unwrap(),
        [true; 2]
    );
    let features = cache.features::<Tensor<2>>(&captions).unwrap();
    let batch = RowBatcher.batch(features.get_many(ids.to_vec()).unwrap(), &device);
    assert_eq!(values(batch), expected(&ids));
}

#[test]
fn store_options_keep_background_writes_unless_they_name_a_mode() {
    let device = Device::flex();
    let options = Store::builder()
        .disk_cap(1 << 20)
        .lock_timeout(std::time::Duration::from_millis(20));
    for (options, waits) in [
        (options.clone(), false),
        (options.write_mode(WriteMode::Sync), true),
    ] {
        let folder = tempdir().unwrap();
        let cached = open(builder(&folder).store_options(options), &device);
        // While another writer has the store, only a queued write can return.
        let lock = File::open(path_of(&cached).join("firebox.lock")).unwrap();
        lock.lock().unwrap();
        assert_eq!(
            cached.forward_batch(&[1], inputs(&[1], &device)).is_err(),
            waits
        );
    }
}

#[test]
fn a_cache_is_marked_as_in_use_while_anything_reads_it() {
    let device = Device::flex();
    let folder = tempdir().unwrap();
    let cached = open(builder(&folder), &device);
    ask(&cached, &[1], &device);
    let marker = path_of(&cached).join("firebox.in-use");
    // A child of another test shares this process's locks until it has started its program.
    let is_in_use = || {
        (0..50).all(|_| {
            let is_locked = File::open(&marker).unwrap().try_lock().is_err();
            std::thread::sleep(std::time::Duration::from_millis(2));
            is_locked
        })
    };
    assert!(is_in_use());
    drop(cached);
    assert!(!is_in_use());
    let features = Cache::open(&folder, "scale")
        .unwrap()
        .features::<Tensor<2>>([1]);
    assert!(is_in_use());
    drop(features.unwrap());
    assert!(!is_in_use());
}
