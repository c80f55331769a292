use std::thread;
use std::time::Duration;

use burn::data::dataloader::DataLoader;
use burn::tensor::Device;
use firebox_loader::{Bottleneck, Builder};

use crate::burn_loader::{AsIs, Doubling};
use crate::{Counter, HOUR, all, counted, every_order, indices};

#[test]
fn workers_collate_ahead_and_the_consumer_uploads_only_what_it_takes() {
    let (builder, reads) = counted(100);
    let uploads = Counter::default();
    let counter = uploads.clone();
    let loader = builder
        .collate(|_| thread::current().id())
        .prefetch_bytes(30, |_| 10)
        .upload(&Device::flex(), move |collated_on, _| {
            counter.add(1);
            (collated_on, thread::current().id())
        })
        .workers(3)
        .timeout(HOUR)
        .build()
        .unwrap();
    let mut batches = loader.epoch(0);
    for (collated_on, uploaded_on) in all(batches.by_ref().take(5)) {
        assert_ne!(collated_on, thread::current().id());
        assert_eq!(uploaded_on, thread::current().id());
    }
    reads.settles_at(5 + 3);
    assert_eq!(uploads.get(), 5);
}

#[test]
fn two_stages_give_the_batches_and_states_of_one() {
    for workers in [0, 3] {
        for (one, two) in every_order(23, 4).into_iter().zip(every_order(23, 4)) {
            let one = one.build().unwrap();
            let two = two
                .upload_with(AsIs, &Device::flex())
                .workers(workers)
                .build()
                .unwrap();
            let mut batches = two.epoch(1);
            let mut found = all(batches.by_ref().take(2));
            found.extend(all(one.resume(&batches.state()).unwrap()));
            assert_eq!(found, all(one.epoch(1)));
            assert_eq!(all(batches), found[2..]);
        }
    }
}

#[test]
fn to_device_moves_the_upload() {
    let builder = indices(2).upload_with(Doubling { width: 1 }, &Device::flex());
    let moved = builder
        .build()
        .unwrap()
        .to_device(&Device::flex().autodiff());
    assert!(
        moved
            .iter()
            .all(|batch| batch.unwrap().device().is_autodiff())
    );
}

#[test]
fn an_item_that_fails_to_upload_is_named_or_skipped() {
    let outcomes = |builder: Builder<usize>| -> Vec<String> {
        let picky = builder
            .collate(|items| items)
            .try_upload(&Device::flex(), |items, _| {
                assert!(!items.contains(&4), "boom");
                if items.contains(&7) && items.contains(&8) {
                    return Err("no room".into());
                }
                Ok(format!("{items:?}"))
            });
        let batches = picky.batch_size(3).build().unwrap().epoch(0);
        batches
            .map(|batch| batch.unwrap_or_else(|error| error.to_string()))
            .collect()
    };
    let whole_batch = "could not upload the batch of items [6, 7, 8]: no room";
    assert_eq!(
        outcomes(indices(9)),
        [
            "[0, 1, 2]",
            "could not upload item 4: panicked: boom",
            whole_batch
        ]
    );
    assert_eq!(
        outcomes(indices(9).skip_bad_items(1)),
        ["[0, 1, 2]", "[3, 5]", whole_batch]
    );
}

#[test]
fn a_slow_upload_is_timed_apart_and_not_blamed_on_the_workers() {
    let pause = Duration::from_millis(100);
    let builder = indices(10)
        .collate(drop)
        .upload(&Device::flex(), move |(), _| thread::sleep(pause));
    let loader = builder.build().unwrap();
    all(loader.epoch(0));
    let stats = loader.stats();
    assert!(stats.upload.total >= 10 * pause, "{stats}");
    assert_eq!(stats.bottleneck(), Some(Bottleneck::Consumer), "{stats}");
}
