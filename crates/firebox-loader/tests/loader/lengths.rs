use std::collections::BTreeSet;

use firebox_loader::rand::rngs::SmallRng;
use firebox_loader::rand::{RngExt, SeedableRng};
use firebox_loader::{Builder, PaddedLengths, Shard, Sharding};

use crate::{all, indices, sorted, uneven_lengths};

fn by_length(lengths: &[usize]) -> Builder<usize> {
    indices(lengths.len())
        .shuffle_by_length(7, lengths)
        .workers(0)
}

fn epoch_of(builder: Builder<usize>, epoch: usize) -> Vec<Vec<usize>> {
    all(builder.build().unwrap().epoch(epoch))
}

fn longest(batch: &[usize], lengths: &[usize]) -> usize {
    batch.iter().map(|&item| lengths[item]).max().unwrap()
}

#[test]
fn for_random_lengths_and_limits_ranks_take_equal_steps_within_the_limits_and_lose_nothing() {
    let mut rng = SmallRng::seed_from_u64(1);
    for _ in 0..200 {
        let lengths: Vec<usize> = (0..rng.random_range(0..60))
            .map(|_| rng.random_range(0..40))
            .collect();
        let sizes =
            PaddedLengths::new((0..rng.random_range(0..4)).map(|_| rng.random_range(0..45)));
        let (items, budget) = (rng.random_range(1..12), rng.random_range(45..200));
        let world = rng.random_range(1..5);
        let ranks = |sharding| -> Vec<_> {
            let rank = |rank| {
                let limited = by_length(&lengths)
                    .batch_size(items)
                    .token_budget(budget)
                    .padded_lengths(sizes.clone());
                epoch_of(
                    limited
                        .shard(Shard::new(rank, world).unwrap())
                        .sharding(sharding),
                    3,
                )
            };
            (0..world).map(rank).collect()
        };
        let once = ranks(Sharding::ExactlyOnce).concat();
        assert_eq!(sorted(once.concat()), Vec::from_iter(0..lengths.len()));
        for batch in &once {
            assert!(batch.len() <= items);
            assert!(batch.len() * sizes.round(longest(batch, &lengths)) <= budget);
        }
        let equal = ranks(Sharding::EqualSteps);
        assert!(
            equal
                .iter()
                .all(|steps| steps.len() == once.len().div_ceil(world))
        );
        assert_eq!(
            BTreeSet::from_iter(equal.concat()),
            BTreeSet::from_iter(once)
        );
    }
}

#[test]
fn buckets_pad_little_and_come_in_a_random_order_with_new_neighbours_each_epoch() {
    // No two are equal, so only the stretch can mix them.
    let lengths = Vec::from_iter(1000..3000);
    let [first, second] = [0, 1].map(|epoch| epoch_of(by_length(&lengths).batch_size(8), epoch));
    let padded: Vec<_> = first.iter().map(|batch| longest(batch, &lengths)).collect();
    assert!(8 * padded.iter().sum::<usize>() < lengths.iter().sum::<usize>() * 105 / 100);
    let rises = padded.windows(2).filter(|pair| pair[0] < pair[1]).count();
    assert!((100..150).contains(&rises), "{rises} of 249");
    let groups: BTreeSet<_> = first.into_iter().chain(second).map(sorted).collect();
    assert_eq!(groups.len(), 500);
}

#[test]
fn padded_lengths_give_one_full_shape_for_each_size_and_one_for_the_rest() {
    let lengths = uneven_lengths(1001);
    let sizes = PaddedLengths::new([32, 8, 16, 8]);
    let rounded = || by_length(&lengths).padded_lengths(sizes.clone());
    for (builder, full) in [
        (rounded().token_budget(128), [(16, 8), (8, 16), (4, 32)]),
        (rounded().batch_size(10), [(10, 8), (10, 16), (10, 32)]),
    ] {
        let shapes: Vec<_> = epoch_of(builder, 0)
            .iter()
            .map(|batch| (batch.len(), sizes.round(longest(batch, &lengths))))
            .collect();
        assert!(full.iter().all(|shape| shapes.contains(shape)));
        assert!(shapes.iter().filter(|shape| !full.contains(shape)).count() <= 1);
    }
}

#[test]
fn collate_padded_is_told_the_size_that_the_budget_was_counted_with() {
    let lengths = uneven_lengths(200);
    for sizes in [PaddedLengths::new([8, 16]), PaddedLengths::default()] {
        let loader = indices(200)
            .collate_padded(|items, length| (items, length))
            .shuffle_by_length(7, lengths.clone())
            .padded_lengths(sizes.clone())
            .token_budget(64);
        let batches = all(loader.build().unwrap().epoch(0));
        assert_eq!(batches.iter().flat_map(|(items, _)| items).count(), 200);
        for (items, length) in batches {
            assert_eq!(length, sizes.round(longest(&items, &lengths)));
        }
    }
    let without_lengths = indices(2).collate_padded(|_, length| length).build();
    let error = without_lengths.unwrap_err().to_string();
    assert!(
        error.contains("`collate_padded`: it needs the lengths"),
        "{error}"
    );
}

#[test]
fn drop_last_leaves_out_any_item_and_not_always_the_shortest() {
    let lengths = Vec::from_iter((0..7).map(|item| 1 << item));
    let loader = by_length(&lengths)
        .batch_size(3)
        .drop_last(true)
        .build()
        .unwrap();
    let left_out = |epoch| {
        let batches = all(loader.epoch(epoch));
        assert_eq!(batches.iter().map(Vec::len).collect::<Vec<_>>(), [3, 3]);
        (0..7).find(|item| !batches.concat().contains(item))
    };
    assert_eq!(BTreeSet::from_iter((0..100).map(left_out)).len(), 7);
}

#[test]
fn fitted_sizes_pad_no_more_than_any_other_choice() {
    let mut rng = SmallRng::seed_from_u64(2);
    for _ in 0..40 {
        let lengths: Vec<usize> = (0..30).map(|_| rng.random_range(0..8)).collect();
        let top = *lengths.iter().max().unwrap();
        let slots = |sizes: &PaddedLengths| {
            lengths
                .iter()
                .map(|&length| sizes.round(length))
                .sum::<usize>()
        };
        for count in 1..=4 {
            let fitted = PaddedLengths::fitted(&lengths, count);
            assert!(fitted.sizes().len() <= count && fitted.sizes().last() == Some(&top));
            let least = (0..1u32 << top)
                .filter(|chosen| (chosen.count_ones() as usize) < count)
                .map(|chosen| {
                    PaddedLengths::new((0..top).filter(|size| chosen >> size & 1 == 1).chain([top]))
                })
                .map(|sizes| slots(&sizes))
                .min();
            assert_eq!(Some(slots(&fitted)), least);
        }
    }
    assert_eq!(
        PaddedLengths::fitted(&Vec::from_iter(1..=2048), 4).sizes(),
        [512, 1024, 1536, 2048]
    );
    assert_eq!(PaddedLengths::fitted(&[], 4), PaddedLengths::default());
    assert_eq!(
        [0, 8, 9, 17].map(|length| PaddedLengths::new([16, 8]).round(length)),
        [8, 8, 16, 17]
    );
}

/// Saved states and reproduced runs depend on these values: they must never change.
#[test]
fn the_order_by_length_and_its_state_are_pinned() {
    let lengths: Vec<_> = uneven_lengths(12)
        .iter()
        .map(|length| length + 100)
        .collect();
    let budgeted = || {
        by_length(&lengths)
            .token_budget(400)
            .padded_lengths(PaddedLengths::new([110, 130]))
    };
    let found = serde_json::json!({
        "batch_size": epoch_of(by_length(&lengths).batch_size(5), 1),
        "token_budget": epoch_of(budgeted(), 1),
        "state": budgeted().build().unwrap().initial_state(),
    });
    let pinned: serde_json::Value =
        serde_json::from_str(include_str!("../fixtures/by-length.json")).unwrap();
    assert_eq!(found, pinned, "{found}");
}
