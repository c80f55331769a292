use std::collections::HashSet;
use std::sync::{Arc, Barrier, Mutex};
use std::thread;
use std::time::Duration;

use firebox_loader::{Bottleneck, Builder, Error, Prefetch};

use crate::{Counter, HOUR, all, counted, every_order, indices};

#[test]
fn workers_stop_at_the_depth_under_a_slow_consumer() {
    let (builder, reads) = counted(100);
    let loader = builder.workers(4).prefetch(3).build().unwrap();
    let mut batches = loader.epoch(0);
    reads.settles_at(3);
    for taken in 1..=10 {
        batches.next();
        thread::sleep(Duration::from_millis(5));
        assert!(reads.get() <= taken + 3);
    }
}

#[test]
fn the_default_depth_grows_for_cheap_batches_only() {
    let reads = Counter::default();
    let counter = reads.clone();
    let builder = indices(100_000).map(move |_, _, _| counter.add(1));
    let builder = builder.timeout(HOUR);
    let ahead = |taken: usize| reads.get() - taken;
    let mut batches = builder.build().unwrap().epoch(0);
    let deeper = (1..)
        .zip(batches.by_ref())
        .find(|&(taken, _)| ahead(taken) > 8);
    thread::sleep(Duration::from_millis(30));
    assert!(ahead(deeper.unwrap().0) <= 64);

    // The first batch promises cheap ones, and the others break the promise.
    let reads = Counter::default();
    let counter = reads.clone();
    let builder = indices(100).map(move |item, _, _| {
        counter.add(1);
        thread::sleep(Duration::from_millis(20 * item.min(1) as u64));
    });
    let builder = builder.timeout(HOUR);
    let mut batches = builder.build().unwrap().epoch(0);
    for taken in 1..=3 {
        batches.next();
        reads.settles_at(taken + 4);
    }
}

#[test]
fn prefetch_stays_within_the_byte_limit_and_uses_it() {
    let (builder, reads) = counted(100);
    let builder = builder
        .collate(|_| vec![0u8; 100])
        .prefetch_bytes(350, Vec::len);
    let loader = builder.workers(4).prefetch(50).build().unwrap();
    let mut batches = loader.epoch(0);
    for taken in 1..=5 {
        batches.next();
        reads.settles_at(taken + 3);
    }
    assert_eq!(batches.count(), 95);
}

#[test]
fn batches_larger_than_the_byte_limit_still_arrive() {
    let builder = indices(200)
        .collate(|items| items[0])
        .prefetch_bytes(10, |item| item % 7 * 4);
    let loader = builder.workers(3).prefetch(6).build().unwrap();
    for epoch in 0..3 {
        assert_eq!(all(loader.epoch(epoch)), Vec::from_iter(0..200));
    }
}

/// Whether each batch was loaded by this thread. A worker takes `pause` longer.
fn loaded_here(builder: Builder<usize>, pause: Duration) -> Vec<bool> {
    let consumer = thread::current().id();
    let builder = builder.map(move |_, _, _| {
        let is_consumer = thread::current().id() == consumer;
        if !is_consumer && !pause.is_zero() {
            thread::sleep(pause);
        }
        is_consumer
    });
    all(builder.build().unwrap().epoch(0)).concat()
}

#[test]
fn a_consumer_loads_instead_of_waiting_unless_it_must_keep_a_timeout() {
    let pause = Duration::from_millis(50);
    assert!(loaded_here(indices(8), pause).contains(&true));
    assert_eq!(loaded_here(indices(8).timeout(HOUR), pause), [false; 8]);
}

#[test]
fn batches_that_cost_less_than_a_wake_up_stay_with_the_consumer_until_they_get_slow() {
    const CHEAP: usize = 200;
    let consumer = thread::current().id();
    let builder = indices(CHEAP + 20).map(move |item, _, _| {
        if item >= CHEAP {
            thread::sleep(Duration::from_millis(2));
        }
        thread::current().id() == consumer
    });
    let loader = builder.prefetch(1).build().unwrap();
    // Each step leaves a worker time to get there first. A busy machine makes any batch look slow.
    let steps = |micros| move |_: &_| thread::sleep(Duration::from_micros(micros));
    let adapts = |epoch| {
        let mut batches = loader.epoch(epoch);
        let cheap = all(batches.by_ref().take(CHEAP).inspect(steps(100))).concat();
        let slow = all(batches.inspect(steps(5000))).concat();
        !cheap[CHEAP - 20..].contains(&false) && !slow[10..].contains(&true)
    };
    assert!((0..100).any(adapts));
}

#[test]
fn a_consumer_that_loads_gets_the_same_batches() {
    for (workers, depth) in [(1, 1), (1, 4), (3, 2)] {
        for (alone, helping) in every_order(200, 3).into_iter().zip(every_order(200, 3)) {
            let alone = alone.workers(0).build().unwrap();
            let helping = helping.workers(workers).prefetch(depth);
            let helping = helping.prefetch_next_epoch(depth > 1).build().unwrap();
            for epoch in 0..3 {
                assert_eq!(all(helping.epoch(epoch)), all(alone.epoch(epoch)));
            }
        }
    }
}

#[test]
fn a_consumer_that_loads_keeps_to_the_bounds_and_gets_panics_as_errors() {
    let (builder, reads) = counted(100);
    let builder = builder.map(|item, _, _| assert_ne!(item, 6));
    let builder = builder.collate(|_| vec![0u8; 100]);
    let builder = builder.prefetch_bytes(350, Vec::len).prefetch(50);
    let loader = builder.build().unwrap();
    let mut batches = loader.epoch(0);
    for taken in 1..=3 {
        batches.next().unwrap().unwrap();
        reads.settles_at(taken + 3);
    }
    let error = batches.find_map(Result::err).unwrap();
    assert!(matches!(error, Error::Item { index: 6, .. }), "{error}");
}

#[test]
fn workers_load_at_the_same_time() {
    let everyone = Barrier::new(3);
    let builder = indices(3).map(move |_, _, _| everyone.wait().is_leader());
    let loader = builder.workers(3).build().unwrap();
    assert_eq!(
        all(loader.epoch(0))
            .concat()
            .into_iter()
            .filter(|&leader| leader)
            .count(),
        1
    );
}

#[test]
fn on_request_the_next_epoch_is_prefetched_and_not_read_again() {
    let (builder, reads) = counted(2);
    let builder = builder.shuffle(1).prefetch(10);
    let loader = builder.prefetch_next_epoch(true).build().unwrap();
    all(loader.epoch(0));
    reads.settles_at(4);
    all(loader.epoch(1));
    reads.settles_at(6);
}

#[test]
fn a_prefetched_epoch_is_not_handed_to_another() {
    let build = |workers| {
        indices(30)
            .shuffle(1)
            .batch_size(4)
            .workers(workers)
            .prefetch_next_epoch(true)
            .build()
            .unwrap()
    };
    let (threaded, plain) = (build(2), build(0));
    for epoch in [0, 0, 5, 6, 2, 3, 3] {
        assert_eq!(all(threaded.epoch(epoch)), all(plain.epoch(epoch)));
    }
}

#[test]
fn two_iterators_alive_at_once_both_finish() {
    let loader = indices(60)
        .shuffle(1)
        .workers(1)
        .prefetch(2)
        .build()
        .unwrap();
    let expected = [all(loader.epoch(0)), all(loader.epoch(1))];

    let (first, second) = (loader.epoch(0), loader.epoch(1));
    assert_eq!(all(second), expected[1]);
    assert_eq!(all(first), expected[0]);

    let (first, second): (Vec<_>, Vec<_>) = loader.epoch(0).zip(loader.epoch(1)).unzip();
    assert_eq!([all(first.into_iter()), all(second.into_iter())], expected);

    let threads = [0, 1]
        .map(|epoch| loader.epoch(epoch))
        .map(|batches| thread::spawn(|| all(batches)));
    assert_eq!(threads.map(|thread| thread.join().unwrap()), expected);
}

#[test]
fn a_worker_takes_turns_between_iterators() {
    let (builder, reads) = counted(10_000);
    let loader = builder.prefetch(4096).timeout(HOUR).build().unwrap();
    let (_unread, read) = (loader.epoch(0), loader.epoch(1));
    assert_eq!(all(read.take(2)), [[0], [1]]);
    assert!(reads.get() < 4096);
}

#[test]
fn an_iterator_outlives_its_loader() {
    let batches = indices(20).workers(2).build().unwrap().epoch(0);
    assert_eq!(all(batches).concat(), Vec::from_iter(0..20));
}

#[test]
fn the_same_threads_serve_100_epochs() {
    let threads = Arc::new(Mutex::new(HashSet::new()));
    let seen = threads.clone();
    let builder =
        indices(8).map(move |_, _, _| seen.lock().unwrap().insert(thread::current().id()));
    let loader = builder.workers(3).timeout(HOUR).build().unwrap();
    assert_eq!(
        all((0..100).flat_map(|epoch| loader.epoch(epoch))).len(),
        800
    );
    let threads = threads.lock().unwrap().clone();
    assert!(threads.len() <= 3 && !threads.contains(&thread::current().id()));
}

#[test]
fn stats_name_loading_when_the_consumer_waits() {
    let pause = Duration::from_millis(20);
    let builder = indices(8)
        .map(move |_, _, _| thread::sleep(pause))
        .collate(move |_| thread::sleep(pause / 2));
    let loader = builder.build().unwrap();
    assert_eq!(loader.stats().bottleneck(), None);
    all(loader.epoch(0));
    let stats = loader.stats();
    assert_eq!(
        (stats.batches, stats.bottleneck()),
        (8, Some(Bottleneck::Loading))
    );
    assert!(stats.read.total >= 8 * pause && stats.collate.total >= 4 * pause);
    assert!(stats.consumer_wait.total > stats.producer_wait.total);
    assert!(stats.to_string().ends_with("loading is the bottleneck"));
    loader.reset_stats();
    assert_eq!(loader.stats().batches, 0);
}

#[test]
fn stats_name_the_consumer_when_the_workers_wait() {
    let loader = counted(12).0.prefetch(2).build().unwrap();
    for _ in loader.epoch(0) {
        thread::sleep(Duration::from_millis(100));
    }
    let stats = loader.stats();
    assert_eq!(stats.bottleneck(), Some(Bottleneck::Consumer), "{stats}");
    assert!(
        stats.producer_wait.total > stats.consumer_wait.total,
        "{stats}"
    );
}

#[test]
fn a_plain_iterator_is_prefetched_in_order_up_to_the_depth() {
    let made = Counter::default();
    let counter = made.clone();
    let mut items = Prefetch::new((0..).inspect(move |_| counter.add(1)), 3).unwrap();
    made.settles_at(3);
    assert_eq!(all(items.by_ref().take(5)), [0, 1, 2, 3, 4]);
    made.settles_at(8);
    assert_eq!(all(Prefetch::new(vec!['a', 'b'], 1).unwrap()), ['a', 'b']);
}

#[test]
fn a_plain_iterators_panic_arrives_after_the_items_before_it() {
    let mut items = Prefetch::new((0..5).inspect(|&item| assert!(item < 2, "boom")), 4).unwrap();
    assert_eq!(all(items.by_ref().take(2)), [0, 1]);
    let error = items.next().unwrap().unwrap_err();
    assert_eq!(
        error.to_string(),
        "the prefetched iterator failed at item 2: panicked: boom"
    );
    assert!(items.next().is_none());
}

#[test]
fn a_stalled_plain_iterator_times_out_and_goes_on() {
    let (sender, receiver) = std::sync::mpsc::channel();
    let mut items = Prefetch::new(receiver, 2)
        .unwrap()
        .timeout(Duration::from_millis(10));
    assert!(matches!(
        items.next(),
        Some(Err(Error::Iterator { index: 0, .. }))
    ));
    sender.send(7).unwrap();
    assert_eq!(items.find_map(Result::ok), Some(7));
}

#[test]
fn the_byte_limit_alone_bounds_a_huge_data_set() {
    let (builder, reads) = counted(1_000_000_000);
    let builder = builder.collate(|_| ()).prefetch_bytes(20, |()| 2);
    let mut batches = builder
        .prefetch(usize::MAX)
        .workers(2)
        .build()
        .unwrap()
        .epoch(0);
    batches.next();
    reads.settles_at(1 + 10);
}

#[test]
fn batches_that_grow_pass_the_byte_limit_by_at_most_one_for_each_thread() {
    let (builder, reads) = counted(1000);
    let size_of = |&item: &usize| if item == 0 { 1 } else { 1000 };
    let builder = builder
        .collate(|items| items[0])
        .prefetch_bytes(500, size_of);
    let mut batches = builder.prefetch(100).workers(2).build().unwrap().epoch(0);
    for taken in 1..=5 {
        batches.next();
        thread::sleep(Duration::from_millis(20));
        assert!(reads.get() <= taken + 3);
    }
}
