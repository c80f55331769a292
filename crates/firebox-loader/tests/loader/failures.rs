use std::time::Duration;

use firebox_loader::{BoxError, Builder, Error, Loader, Source, Stage, from_fn};

use crate::{HOUR, all, indices};

fn bad_at(len: usize, bad: &'static [usize]) -> Builder<usize> {
    Loader::builder(from_fn(len, |index| {
        if bad.contains(&index) {
            Err("torn file".into())
        } else {
            Ok(index)
        }
    }))
}

fn outcomes(batches: impl Iterator<Item = Result<Vec<usize>, Error>>) -> Vec<String> {
    batches
        .map(|batch| batch.map_or_else(|error| error.to_string(), |items| format!("{items:?}")))
        .collect()
}

#[test]
fn an_error_or_panic_of_any_stage_arrives_in_order_with_its_index() {
    let explode = |index: usize| {
        assert!(index != 4, "boom");
        index
    };
    let refuse = |index: usize| {
        if index == 4 {
            Err("no".into())
        } else {
            Ok(index)
        }
    };
    for workers in [0, 1, 4] {
        let collated = |builder: Builder<usize>| builder.collate(|items| items);
        for (builder, expected) in [
            (
                collated(bad_at(9, &[4, 5])),
                "could not read item 4: torn file",
            ),
            (
                collated(Loader::builder(from_fn(9, move |i| Ok(explode(i))))),
                "could not read item 4: panicked: boom",
            ),
            (
                collated(indices(9).map(move |i, _, _| explode(i))),
                "could not map item 4: panicked: boom",
            ),
            (
                collated(indices(9).try_map(move |i, _, _| refuse(i))),
                "could not map item 4: no",
            ),
            (
                indices(9).collate(move |items| items.into_iter().map(explode).collect()),
                "could not collate item 4: panicked: boom",
            ),
            (
                indices(9).try_collate(move |items| items.into_iter().map(refuse).collect()),
                "could not collate item 4: no",
            ),
        ] {
            let loader = builder.batch_size(3).workers(workers).build().unwrap();
            for epoch in 0..2 {
                assert_eq!(
                    outcomes(loader.epoch(epoch)),
                    ["[0, 1, 2]", expected, "[6, 7, 8]"]
                );
            }
        }
    }
}

#[test]
fn the_data_sets_own_error_can_be_downcast() {
    let source = from_fn::<u8>(1, |_| {
        Err(std::io::Error::from(std::io::ErrorKind::NotFound).into())
    });
    let error = Loader::builder(source)
        .build()
        .unwrap()
        .epoch(0)
        .next()
        .unwrap()
        .unwrap_err();
    assert!(
        matches!(error, Error::Item { index: 0, stage: Stage::Read, source, .. } if source.is::<std::io::Error>())
    );
}

#[test]
fn a_failure_that_no_single_item_explains_names_the_batch_and_is_never_skipped() {
    let only_together = |items: Vec<usize>| {
        if items.len() > 1 {
            Err("shapes differ".into())
        } else {
            Ok(items)
        }
    };
    let always = |_| Err("shapes differ".into());
    for builder in [
        indices(10).try_collate(only_together),
        indices(10).try_collate(always),
    ] {
        let loader = builder.batch_size(10).skip_bad_items(100).build().unwrap();
        let expected = "could not collate the batch of items [0, 1, 2, 3, 4, 5, 6, 7] and 2 more: shapes differ";
        assert_eq!(outcomes(loader.epoch(0)), [expected]);
    }
}

#[test]
fn a_source_that_returns_too_few_items_is_an_error() {
    struct Short;
    impl Source for Short {
        type Item = usize;
        fn len(&self) -> usize {
            3
        }
        fn read(&self, indices: &[usize]) -> Result<Vec<usize>, BoxError> {
            Ok(indices
                .iter()
                .copied()
                .filter(|&index| index != 1)
                .collect())
        }
    }
    let loader = Loader::builder(Short).batch_size(3).build().unwrap();
    assert_eq!(
        outcomes(loader.epoch(0)),
        ["could not read item 1: asked for 1 items and got 0"]
    );
}

#[test]
fn a_bad_batch_of_the_callers_own_is_an_error_in_its_place() {
    let loader = indices(3)
        .batches(|_| vec![vec![3], vec![], vec![2]])
        .build()
        .unwrap();
    let expected = [
        "invalid `batches`: batch 0 of epoch 0 holds index 3, but the data set has 3 items",
        "invalid `batches`: batch 1 of epoch 0 is empty",
        "[2]",
    ];
    assert_eq!(outcomes(loader.epoch(0)), expected);
}

#[test]
fn skipped_items_are_listed_and_counted_and_the_limit_starts_anew_each_epoch() {
    for workers in [0, 3] {
        let loader = bad_at(8, &[1, 2, 3])
            .try_collate(|items| {
                if items.contains(&6) {
                    Err("no".into())
                } else {
                    Ok(items)
                }
            })
            .batch_size(2)
            .skip_bad_items(4)
            .workers(workers)
            .build()
            .unwrap();
        for epoch in 0..2 {
            let mut batches = loader.epoch(epoch);
            assert_eq!(all(batches.by_ref()), [vec![0], vec![4, 5], vec![7]]);
            assert_eq!(batches.items_done(), batches.items_total());
            let listed = batches.skipped().iter().map(|error| match error {
                Error::Item { index, .. } => *index,
                other => panic!("{other}"),
            });
            assert_eq!(listed.collect::<Vec<_>>(), [1, 2, 3, 6]);
        }
        assert_eq!(loader.stats().skipped_items, 8);
    }
}

#[test]
fn one_bad_item_too_many_is_an_error_even_across_a_resume() {
    let loader = bad_at(6, &[0, 2, 5])
        .batch_size(2)
        .skip_bad_items(2)
        .workers(3)
        .build()
        .unwrap();
    let expected = [
        "[1]",
        "[3]",
        "more than 2 bad items in one epoch: could not read item 5: torn file",
    ];
    assert_eq!(outcomes(loader.epoch(0)), expected);
    let mut batches = loader.epoch(0);
    batches.next();
    assert_eq!(
        outcomes(loader.resume(&batches.state()).unwrap()),
        expected[1..]
    );
}

#[test]
fn a_batch_that_panics_as_it_is_thrown_away_is_an_error_and_no_hang() {
    struct Brittle;
    impl Drop for Brittle {
        fn drop(&mut self) {
            panic!("boom");
        }
    }
    let builder = indices(2).try_collate(|items| match items.len() {
        1 => Ok(Brittle),
        _ => Err("too many".into()),
    });
    let loader = builder.batch_size(2).timeout(HOUR).build().unwrap();
    let error = loader.epoch(0).find_map(Result::err).unwrap();
    assert!(matches!(error, Error::Batch { .. }), "{error}");
}

/// Item 3 waits until the sender is dropped.
fn stalling() -> (Loader<Vec<usize>>, crossbeam_channel::Sender<()>) {
    let (release, gate) = crossbeam_channel::bounded::<()>(0);
    let builder = indices(6).map(move |item, _, _| {
        if item == 3 {
            let _ = gate.recv();
        }
        item
    });
    (
        builder
            .batch_size(2)
            .timeout(Duration::from_millis(30))
            .build()
            .unwrap(),
        release,
    )
}

#[test]
fn a_timeout_names_the_stalled_batch_and_does_not_lose_it() {
    let (loader, release) = stalling();
    let mut batches = loader.epoch(7);
    // A busy machine can time out on any batch.
    assert_eq!(batches.find_map(Result::ok).unwrap(), [0, 1]);
    let error = batches.next().unwrap().unwrap_err();
    assert_eq!(
        error.to_string(),
        "batch 1 of epoch 7 (items [2, 3]) did not arrive within 30ms"
    );
    assert_eq!(batches.state().step(), 1);
    drop(release);
    assert_eq!(batches.flatten().collect::<Vec<_>>(), [[2, 3], [4, 5]]);
}

#[test]
fn a_loader_with_a_timeout_can_be_dropped_while_a_worker_is_stalled() {
    let (loader, release) = stalling();
    let mut batches = loader.epoch(0);
    batches.find_map(Result::ok);
    assert!(matches!(
        batches.next(),
        Some(Err(Error::Timeout { batch: 1, .. }))
    ));
    // The release comes last, so waiting for the worker here would hang.
    drop((batches, loader, release));
}
