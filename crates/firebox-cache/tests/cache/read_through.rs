use std::collections::HashSet;

use burn::tensor::{Device, Tensor};
use firebox_cache::store::{ReadMode, Store};
use firebox_cache::{Error, Versioned};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tempfile::tempdir;

use crate::support::*;

#[test]
fn only_misses_are_loaded_each_once_and_rows_come_in_the_callers_order() {
    for device in devices() {
        let folder = tempdir().unwrap();
        let cached = open(trusting(&folder), &device);
        assert_eq!(ask(&cached, &[3, 1], &device), [3, 1]);
        assert_eq!(ask(&cached, &[7, 1, 7, 3, 5, 1], &device), [7, 5]);
        assert!(ask(&cached, &[5, 5, 3], &device).is_empty());

        let counters = cached.counters();
        assert_eq!(
            (counters.hits, counters.misses, counters.module_calls),
            (7, 4, 2)
        );
        assert_eq!(
            (counters.bytes_written, counters.bytes_read),
            (4 * 12, 4 * 12)
        );
    }
}

#[test]
fn random_batches_versions_and_reopenings_agree_with_a_model() {
    let device = Device::flex();
    let folder = tempdir().unwrap();
    let mut rng = StdRng::seed_from_u64(4);
    let mut versions = [0; 40];
    let mut stored = HashSet::new();
    for _ in 0..6 {
        let read_mode = if rng.random() {
            ReadMode::Mapped
        } else {
            ReadMode::Positioned
        };
        let settings = builder(&folder)
            .checked_hits(0)
            .memory_tier(rng.random_range(0..3) * 200);
        let cached = open(
            settings.store_options(Store::builder().read_mode(read_mode)),
            &device,
        );
        for _ in 0..25 {
            versions[rng.random_range(0..40)] += 1;
            let slots: Vec<usize> = (0..rng.random_range(1..9))
                .map(|_| rng.random_range(0..40))
                .collect();
            let keys: Vec<_> = slots
                .iter()
                .map(|&slot| Versioned::new(slot, versions[slot] as u64))
                .collect();
            let ids: Vec<_> = slots
                .iter()
                .map(|&slot| slot + 100 * versions[slot])
                .collect();
            let new: Vec<_> = ids
                .iter()
                .copied()
                .filter(|&id| stored.insert(id))
                .collect();
            assert_eq!(ask_as(&cached, &keys, &ids, &device), new);
        }
    }
}

#[test]
fn a_loaded_batch_is_cut_to_its_misses_and_answered_on_its_own_device() {
    let folder = tempdir().unwrap();
    let cached = open(trusting(&folder), &Device::flex());
    for (round, device) in devices().into_iter().enumerate() {
        let ids = [10 + round, 0, 20 + round];
        let output = cached.forward_batch(&ids, inputs(&ids, &device)).unwrap();
        assert_eq!(output.device(), device);
        assert_eq!(values(output), expected(&ids));
        assert_eq!(cached.counters().misses, 3 + 2 * round as u64);
    }
}

#[test]
fn a_new_version_of_a_key_is_computed_again_and_replaces_the_old() {
    for device in devices() {
        let folder = tempdir().unwrap();
        let cached = open(trusting(&folder), &device);
        let caption = |text| [Versioned::by_content("caption", text)];
        assert_eq!(ask_as(&cached, &["caption"], &[1], &device), [1]);
        assert_eq!(ask_as(&cached, &caption("a cat"), &[2], &device), [2]);
        assert!(ask_as(&cached, &caption("a cat"), &[2], &device).is_empty());
        assert_eq!(ask_as(&cached, &caption("a dog"), &[3], &device), [3]);
        assert!(ask_as(&cached, &["caption"], &[3], &device).is_empty());
        assert_eq!(cached.counters().stale, 2);
    }
}

#[test]
fn a_damaged_record_is_computed_again_counted_and_mended() {
    for device in devices() {
        let folder = tempdir().unwrap();
        let reopen = || open(trusting(&folder), &device);
        let cached = reopen();
        ask(&cached, &[1, 2, 3], &device);
        let path = path_of(&cached);
        drop(cached);
        damage(&path, 2);

        let cached = reopen();
        assert_eq!(ask(&cached, &[1, 2, 3], &device), [2]);
        assert_eq!(
            (cached.counters().damaged, cached.counters().misses),
            (1, 1)
        );
        drop(cached);
        assert!(ask(&reopen(), &[1, 2, 3], &device).is_empty());
    }
}

#[test]
fn switched_off_it_runs_every_row_and_touches_no_file() {
    for device in devices() {
        let folder = tempdir().unwrap();
        let cached = open(builder(&folder).enabled(false), &device);
        for _ in 0..2 {
            assert_eq!(ask(&cached, &[1, 2, 1], &device), [1, 2, 1]);
        }
        cached.flush().unwrap();
        assert!(cached.cache().is_none());
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    }
}

#[test]
fn a_store_that_refuses_writes_still_gives_answers_and_counts_them() {
    let device = Device::flex();
    let folder = tempdir().unwrap();
    ask(&open(builder(&folder), &device), &[1], &device);
    for options in [
        Store::builder().read_only(true),
        Store::builder().disk_cap(1),
    ] {
        let cached = open(trusting(&folder).store_options(options), &device);
        for _ in 0..2 {
            assert_eq!(ask(&cached, &[1, 2], &device), [2]);
        }
        assert_eq!(
            (cached.counters().unstored, cached.counters().bytes_written),
            (2, 0)
        );
    }
}

#[test]
fn threads_share_one_cache_through_its_clones() {
    for device in devices() {
        let folder = tempdir().unwrap();
        let cached = open(trusting(&folder).memory_tier(48), &device);
        std::thread::scope(|scope| {
            for thread in 0..3 {
                let (cached, device) = (cached.clone(), &device);
                scope.spawn(move || ask(&cached, &[thread, thread + 3, 9], device));
            }
        });
        assert!(ask(&cached, &[0, 1, 2, 3, 4, 5, 9], &device).is_empty());
    }
}

#[test]
fn a_wrong_call_is_an_error_and_stores_nothing() {
    let device = Device::flex();
    let folder = tempdir().unwrap();
    let cached = open(builder(&folder), &device);

    let failed = cached.forward(&[1], &device, |_| Err("no such file".into()));
    assert!(failed.unwrap_err().to_string().contains("no such file"));
    let short = cached.forward(&[1, 2], &device, |_| Ok(inputs(&[1], &device)));
    assert!(matches!(
        short,
        Err(Error::RowCount {
            expected: 2,
            found: 1,
            ..
        })
    ));
    let long = cached.forward_batch(&[1], inputs(&[1, 2], &device));
    assert!(matches!(
        long,
        Err(Error::RowCount {
            expected: 1,
            found: 2,
            ..
        })
    ));
    let empty = cached.forward::<usize>(&[], &device, |_| unreachable!());
    assert!(matches!(empty, Err(Error::Invalid { name: "batch", .. })));

    let pooling = builder(&folder).open(Scale::new(&device), |_, x: Tensor<2>| x.mean_dim(0));
    let pooled = pooling
        .unwrap()
        .forward_batch(&[1, 2], inputs(&[1, 2], &device));
    assert!(matches!(
        pooled,
        Err(Error::RowCount {
            expected: 2,
            found: 1,
            ..
        })
    ));
    assert_eq!(cached.cache().unwrap().store().len().unwrap(), 0);

    let settings = builder(&folder)
        .tolerance(f64::NAN)
        .open(Scale::new(&device), Scale::forward);
    assert!(matches!(
        settings,
        Err(Error::Invalid {
            name: "tolerance",
            ..
        })
    ));
}

#[test]
fn an_output_that_the_gpu_failed_to_compute_is_an_error_and_is_not_stored() {
    for device in devices().into_iter().skip(cpu_devices().len()) {
        let folder = tempdir().unwrap();
        // No adapter has a buffer of a terabyte.
        let too_large =
            |_: &Scale, x: Tensor<2>| Tensor::<2>::empty([1, 1usize << 38], &x.device());
        let cached = builder(&folder)
            .open(Scale::new(&device), too_large)
            .unwrap();
        let failed = cached.forward_batch(&[1], inputs(&[1], &device));
        assert!(matches!(failed, Err(Error::Device(_))));
        assert_eq!(cached.counters().bytes_written, 0);
    }
}
