use std::sync::atomic::{AtomicU32, Ordering};

use burn::module::Param;
use burn::tensor::{DType, Device, Tensor};
use firebox_cache::{CachedBuilder, Error};
use tempfile::tempdir;

use crate::support::*;

/// The same weights and tag, with other preprocessing.
fn shifted(builder: CachedBuilder, shift: f32, device: &Device) -> Cached2 {
    builder
        .open(Scale::new(device), move |m, x: Tensor<2>| {
            m.forward(x + shift)
        })
        .unwrap()
}

#[test]
fn the_first_hits_are_computed_again_and_counted_apart_from_misses() {
    for device in devices() {
        let folder = tempdir().unwrap();
        let cached = open(trusting(&folder).checked_hits(2), &device);
        ask(&cached, &[1, 2], &device);
        assert_eq!(ask(&cached, &[3, 2, 1], &device), [3, 2, 1]);
        assert!(ask(&cached, &[1, 2, 3], &device).is_empty());
        let counters = cached.counters();
        assert_eq!((counters.hits, counters.misses, counters.checks), (5, 3, 2));
        drop(cached);

        let cached = open(trusting(&folder).checked_hits(2), &device);
        assert_eq!(ask(&cached, &[1], &device), [1]);
        assert_eq!(ask(&cached, &[3], &device), [3]);
        assert!(ask(&cached, &[1, 2, 3], &device).is_empty());
        assert_eq!((cached.counters().misses, cached.counters().checks), (0, 2));
    }
}

#[test]
fn changed_preprocessing_is_an_error_that_explains_itself_and_stores_nothing() {
    for device in devices() {
        let folder = tempdir().unwrap();
        ask(&open(builder(&folder), &device), &[3], &device);
        let cached = shifted(builder(&folder), 8.0, &device);
        for _ in 0..2 {
            let error = cached
                .forward_batch(&[9, 3], inputs(&[9, 3], &device))
                .unwrap_err();
            let message = error.to_string();
            assert!(matches!(error, Error::Mismatch { key, .. } if key == "3"));
            for part in [
                "value 0 was 2006 and is 2022",
                "forward function",
                "new tag",
            ] {
                assert!(message.contains(part), "{message}");
            }
        }
        assert!(!cached.cache().unwrap().store().contains("9").unwrap());
    }
}

#[test]
fn a_good_hit_of_this_process_does_not_excuse_an_earlier_record() {
    let device = Device::flex();
    let folder = tempdir().unwrap();
    ask(&open(builder(&folder), &device), &[1], &device);
    let cached = shifted(builder(&folder).checked_hits(1), 8.0, &device);
    for _ in 0..3 {
        cached.forward_batch(&[2], inputs(&[2], &device)).unwrap();
    }
    assert_eq!(cached.counters().checks, 1);
    let earlier = cached.forward_batch(&[1], inputs(&[1], &device));
    assert!(matches!(earlier, Err(Error::Mismatch { .. })));
}

#[test]
fn random_augmentation_is_caught_in_the_second_epoch_even_with_a_memory_tier() {
    let device = Device::flex();
    let folder = tempdir().unwrap();
    let calls = AtomicU32::new(0);
    let augment = move |_: &Scale, x: Tensor<2>| x + 50 * calls.fetch_add(1, Ordering::Relaxed);
    let cached = builder(&folder)
        .memory_tier(1000)
        .open(Scale::new(&device), augment)
        .unwrap();
    let epoch = || cached.forward_batch(&[1, 2], inputs(&[1, 2], &device));
    epoch().unwrap();
    assert!(matches!(epoch(), Err(Error::Mismatch { .. })));
}

#[test]
fn the_check_allows_rounding_and_can_be_loosened_or_switched_off() {
    let device = Device::flex();
    let folder = tempdir().unwrap();
    ask(&open(builder(&folder), &device), &[1], &device);
    let passes = |settings, shift| {
        shifted(settings, shift, &device)
            .forward_batch(&[1], inputs(&[1], &device))
            .is_ok()
    };
    assert!(passes(builder(&folder), 0.01));
    assert!(!passes(builder(&folder).tolerance(0.0), 0.01));
    assert!(!passes(builder(&folder), f32::NAN));
    assert!(!passes(builder(&folder), 8.0));
    assert!(passes(builder(&folder).tolerance(0.01), 8.0));
    assert!(passes(builder(&folder).checked_hits(0), 8.0));
}

fn mismatch<T>(result: Result<T, Error>) -> Option<String> {
    match result {
        Err(Error::Mismatch { key, .. }) => Some(key),
        other => other.map(|_| None).unwrap(),
    }
}

#[test]
fn the_checked_hits_vary_from_run_to_run() {
    let device = Device::flex();
    let folder = tempdir().unwrap();
    let ids = Vec::from_iter(0..200);
    let run = || {
        ask(
            &open(builder(&folder).trust_keys(true), &device),
            &ids,
            &device,
        )
    };
    assert_eq!(run(), ids);
    let checked = [run(), run()];
    assert!(checked[0] != checked[1] && checked.iter().all(|ids| ids.len() == 16));
}

#[test]
fn reduced_precision_may_round_by_two_percent_and_no_more() {
    let device = Device::flex();
    for (weights, output) in [
        (DType::F16, DType::F32),
        (DType::BF16, DType::F32),
        (DType::F32, DType::F16),
    ] {
        let folder = tempdir().unwrap();
        let passes = |settings: CachedBuilder, factor: f32| {
            let weight = Param::from_tensor(Scale::new(&device).weight.val().cast(weights));
            let module = move |_: &Scale, x: Tensor<2>| (x * factor).cast(output);
            let cached = settings.open(Scale { weight }, module).unwrap();
            mismatch(cached.forward_batch(&[1], inputs(&[1], &device))).is_none()
        };
        assert!(passes(builder(&folder), 1.0));
        assert!(passes(builder(&folder), 1.015));
        assert!(!passes(builder(&folder), 1.03));
        assert!(!passes(builder(&folder).tolerance(0.001), 1.015));
    }
}
