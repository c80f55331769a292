use burn::tensor::{Device, Tensor};
use firebox_cache::{Error, Versioned};
use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use tempfile::tempdir;

use crate::support::*;

#[test]
fn room_for_half_the_data_serves_half_of_each_shuffled_epoch() {
    for device in devices() {
        let folder = tempdir().unwrap();
        let cached = open(
            builder(&folder).checked_hits(0).memory_tier(8 * 12 + 11),
            &device,
        );
        let mut ids = Vec::from_iter(0..16);
        let mut rng = StdRng::seed_from_u64(1);
        for epoch in 0..3 {
            ids.shuffle(&mut rng);
            for batch in ids.chunks(4) {
                ask(&cached, batch, &device);
            }
            let counters = cached.counters();
            assert_eq!(
                (counters.tier_hits, counters.tier_bytes),
                (8 * epoch, 8 * 12)
            );
            assert_eq!(counters.bytes_read, 8 * 12 * epoch);
        }
    }
}

#[test]
fn each_device_has_its_own_tier_until_it_is_cleared() {
    let folder = tempdir().unwrap();
    let cached = open(
        builder(&folder).checked_hits(0).memory_tier(24),
        &Device::flex(),
    );
    for device in cpu_devices() {
        for _ in 0..2 {
            ask(&cached, &[1, 2], &device);
        }
    }
    assert_eq!(
        (cached.counters().tier_hits, cached.counters().tier_bytes),
        (4, 48)
    );
    cached.clear_memory_tier();
    assert_eq!(cached.counters().tier_bytes, 0);
}

#[test]
fn changing_an_output_in_place_leaves_the_tier_as_it_was() {
    for device in devices() {
        let folder = tempdir().unwrap();
        let cached = open(builder(&folder).checked_hits(0).memory_tier(100), &device);
        ask(&cached, &[1], &device);
        let output = cached.forward_batch(&[1], inputs(&[1], &device)).unwrap();
        assert_eq!(values(output * 0.0), [0.0; 3]);
        ask(&cached, &[1], &device);
        assert_eq!(cached.counters().tier_hits, 2);
    }
}

#[test]
fn batches_of_several_shapes_share_the_tier_but_not_a_batch() {
    for device in devices() {
        let folder = tempdir().unwrap();
        let settings = trusting(&folder).memory_tier(1000);
        let cached = settings
            .open(Scale::new(&device), |_, x: Tensor<2>| x)
            .unwrap();
        let batch = |keys: &[&str], width: usize| {
            cached.forward_batch(
                keys,
                Tensor::full([keys.len(), width], width as f32, &device),
            )
        };
        for _ in 0..2 {
            assert_eq!(values(batch(&["a", "b"], 2).unwrap()), [2.0; 4]);
            assert_eq!(values(batch(&["c"], 3).unwrap()), [3.0; 3]);
        }
        assert_eq!(cached.counters().tier_hits, 3);
        let mixed = batch(&["a", "c"], 2);
        assert!(matches!(mixed, Err(Error::Layout { key, .. }) if key == "c"));
    }
}

#[test]
fn edited_inputs_do_not_use_the_tier_up() {
    for device in devices() {
        let folder = tempdir().unwrap();
        let cached = open(
            builder(&folder).checked_hits(0).memory_tier(8 * 12),
            &device,
        );
        for version in 0..20 {
            let key = [Versioned::new("a", version as u64)];
            assert_eq!(ask_as(&cached, &key, &[version], &device), [version]);
            assert!(ask_as(&cached, &key, &[version], &device).is_empty());
        }
        assert!(cached.counters().tier_hits >= 12);
    }
}
