//! Data sets and lists of batches that are not the same in every epoch, or in every run.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use firebox_loader::{BoxError, Builder, Error, Loader, Source, State, from_fn};

use crate::{Counter, all, counted, every_order, indices, sorted, uneven_lengths};

/// As many items as the counter says.
struct Growing(Counter);

impl Source for Growing {
    type Item = usize;

    fn len(&self) -> usize {
        self.0.get()
    }

    fn read(&self, indices: &[usize]) -> Result<Vec<usize>, BoxError> {
        Ok(indices.to_vec())
    }
}

fn growing(len: usize) -> (Builder<usize>, Counter) {
    let counter = Counter::default();
    counter.add(len);
    (
        Loader::builder(Growing(counter.clone()))
            .shuffle(1)
            .batch_size(4),
        counter,
    )
}

fn stopped(builder: Builder<usize>, steps: usize) -> State {
    let mut batches = builder.build().unwrap().epoch(2);
    all(batches.by_ref().take(steps));
    batches.state()
}

#[test]
fn each_epoch_has_the_length_of_its_day() {
    let (builder, len) = growing(6);
    let loader = builder.build().unwrap();
    let mut state = loader.initial_state();
    for expected in [6, 11, 16] {
        assert_eq!(loader.num_items(), expected);
        let mut batches = loader.resume(&state).unwrap();
        assert_eq!(
            sorted(all(batches.by_ref()).concat()),
            Vec::from_iter(0..expected)
        );
        state = batches.state();
        len.add(5);
    }
}

#[test]
fn items_that_change_between_epochs_are_never_served_stale() {
    let version = Counter::default();
    let read = version.clone();
    let source = from_fn(100, move |_| {
        std::thread::sleep(Duration::from_micros(50));
        Ok(read.get())
    });
    let loader = Loader::builder(source).batch_size(25).workers(2);
    let loader = loader.build().unwrap();
    for epoch in 0..3 {
        assert_eq!(all(loader.epoch(epoch)).concat(), [epoch; 100]);
        std::thread::sleep(Duration::from_millis(30));
        version.add(1);
    }
}

#[test]
fn nothing_of_an_epoch_is_read_before_it_begins() {
    let (builder, reads) = counted(3);
    let loader = builder.prefetch(10).build().unwrap();
    reads.settles_at(0);
    all(loader.epoch(0));
    reads.settles_at(3);
}

#[test]
fn an_epoch_that_was_prefetched_over_another_length_starts_anew() {
    let (builder, len) = growing(10);
    let loader = builder.prefetch_next_epoch(true).build().unwrap();
    all(loader.epoch(0));
    len.add(90);
    assert_eq!(
        sorted(all(loader.epoch(1)).concat()),
        Vec::from_iter(0..100)
    );
}

#[test]
fn weights_or_lengths_of_fewer_items_than_there_are_now_are_an_error() {
    let orders: [fn(Builder<usize>) -> Builder<usize>; 2] = [
        |builder| builder.weighted(1, [1.0; 6], 6),
        |builder| builder.shuffle_by_length(1, [3; 6]),
    ];
    for order in orders {
        let (builder, len) = growing(6);
        let loader = order(builder).build().unwrap();
        let mut batches = loader.epoch(0);
        assert_eq!(all(batches.by_ref()).concat().len(), 6);
        len.add(1);
        let errors = [
            loader.epoch(1).next().unwrap().unwrap_err(),
            loader.resume(&batches.state()).unwrap_err(),
        ];
        for error in errors.map(|error| error.to_string()) {
            assert!(error.contains("has 7 items now"), "{error}");
        }
    }
}

/// Its length is what the function says.
struct Asking<F>(F);

impl<F: Fn() -> usize + Send + Sync + 'static> Source for Asking<F> {
    type Item = usize;

    fn len(&self) -> usize {
        self.0()
    }

    fn read(&self, indices: &[usize]) -> Result<Vec<usize>, BoxError> {
        Ok(indices.to_vec())
    }
}

#[test]
fn a_length_that_stalls_times_out_and_one_that_panics_is_an_error() {
    let (release, gate) = crossbeam_channel::bounded::<()>(0);
    let stalling = Loader::builder(Asking(move || (gate.recv(), 2).1));
    let loader = stalling.timeout(Duration::from_millis(20)).build().unwrap();
    let mut batches = loader.epoch(0);
    assert!(matches!(batches.next(), Some(Err(Error::Timeout { .. }))));
    let checked = loader.check(&batches.state());
    assert!(matches!(checked, Err(Error::Timeout { .. })));
    drop(release);
    assert_eq!(batches.flatten().collect::<Vec<_>>(), [[0], [1]]);

    let loader = Loader::builder(Asking(|| panic!("boom"))).build().unwrap();
    let error = loader.epoch(0).next().unwrap().unwrap_err();
    assert_eq!(error.to_string(), "invalid `len`: it panicked: boom");
}

#[test]
fn on_grown_data_the_interrupted_epoch_ends_unchanged_and_the_next_has_every_item() {
    let orders: [fn(usize) -> Builder<usize>; 4] = [
        |len| indices(len).batch_size(4),
        |len| indices(len).batch_size(4).shuffle(3),
        |len| indices(len).batch_size(4).shuffle_blocks(3, 4, 2),
        |len| {
            indices(len)
                .shuffle_by_length(3, uneven_lengths(len))
                .token_budget(64)
        },
    ];
    for order in orders {
        let grown = |len| order(len).resume_on_grown_data(true).build().unwrap();
        let unbroken = all(grown(23).epoch(2));
        for steps in 1..unbroken.len() {
            let mut rest = grown(30).resume(&stopped(order(23), steps)).unwrap();
            assert_eq!(rest.next().unwrap().unwrap(), unbroken[steps]);
            // Stopped again in the same epoch, and grown again.
            let loader = grown(41);
            let mut rest = loader.resume(&rest.state()).unwrap();
            assert_eq!(all(rest.by_ref()), unbroken[steps + 1..]);
            let strict = order(41).build().unwrap();
            let next = all(loader.resume(&rest.state()).unwrap());
            assert_eq!(next, all(strict.resume(&rest.state()).unwrap()));
            assert_eq!(sorted(next.concat()), Vec::from_iter(0..41));
        }
    }
}

#[test]
fn an_epoch_that_had_not_begun_runs_over_the_grown_data() {
    for (saved, grown) in every_order(23, 4).into_iter().zip(every_order(30, 4)) {
        let loader = grown.resume_on_grown_data(true).build().unwrap();
        assert_eq!(
            all(loader.resume(&stopped(saved, 0)).unwrap()),
            all(loader.epoch(2))
        );
    }
}

#[test]
fn weighted_draws_go_on_under_the_new_weights() {
    let weighted = |len| {
        indices(len)
            .weighted(1, vec![1.0; len], 2 * len)
            .batch_size(4)
    };
    let loader = weighted(20).resume_on_grown_data(true).build().unwrap();
    assert_eq!(
        all(loader.resume(&stopped(weighted(10), 3)).unwrap()),
        all(loader.epoch(2))[3..]
    );
}

#[test]
fn growth_excuses_no_other_difference() {
    let shuffled = |len| indices(len).shuffle(1).batch_size(2);
    let by_length = |lengths: &[usize]| indices(lengths.len()).shuffle_by_length(1, lengths);
    let own = |len| indices(len).batches(move |_| (0..len).map(|item| vec![item]).collect());
    for (saved, current, expected) in [
        (
            shuffled(8),
            shuffled(7),
            "length is 8, but this loader's is 7",
        ),
        (shuffled(8), shuffled(9).shuffle(2), "seed"),
        (shuffled(8), shuffled(9).batch_size(3), "batch size"),
        (shuffled(8), shuffled(9).weighted(1, [1.0; 9], 9), "order"),
        (by_length(&[1, 2]), by_length(&[1, 3, 4]), "order"),
        (
            by_length(&[1, 2]),
            by_length(&[1, 2]).token_budget(9),
            "order",
        ),
        (own(8), own(9), "resume from the start of an epoch"),
    ] {
        let loader = current.resume_on_grown_data(true).build().unwrap();
        let error = loader.resume(&stopped(saved, 1)).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn batches_is_called_only_for_epochs_that_run() {
    let asked = Arc::new(Mutex::new(Vec::new()));
    let record = asked.clone();
    let builder = indices(2).batches(move |epoch| {
        record.lock().unwrap().push(epoch);
        vec![vec![0], vec![1]]
    });
    let loader = builder.workers(2).build().unwrap();
    assert_eq!(all((0..3).flat_map(|epoch| loader.epoch(epoch))).len(), 6);
    drop(loader);
    assert_eq!(*asked.lock().unwrap(), [0, 1, 2]);
}

#[test]
fn a_stalled_batches_function_times_out_and_loses_nothing() {
    let (release, gate) = crossbeam_channel::bounded::<()>(0);
    let listed = || vec![vec![1], vec![0]];
    let builder = indices(2).batches(move |_| {
        let _ = gate.recv();
        listed()
    });
    let loader = builder.timeout(Duration::from_millis(20)).build().unwrap();
    let mut batches = loader.epoch(4);
    for _ in 0..2 {
        assert_eq!(
            batches.next().unwrap().unwrap_err().to_string(),
            "batch 0 of epoch 4 (still waiting for `len` or `batches`) did not arrive within 20ms"
        );
    }
    assert_eq!((batches.state().epoch(), batches.state().step()), (4, 0));
    let half_way = stopped(indices(2).batches(move |_| listed()), 1);
    assert!(matches!(
        loader.resume(&half_way),
        Err(Error::Timeout { epoch: 2, .. })
    ));
    drop(release);
    assert_eq!(batches.flatten().collect::<Vec<_>>(), listed());
}

#[test]
fn a_panic_of_the_batches_function_is_the_epochs_only_result() {
    let loader = indices(2).batches(|_| panic!("boom")).build().unwrap();
    let errors: Vec<_> = loader
        .epoch(3)
        .map(|batch| batch.unwrap_err().to_string())
        .collect();
    assert_eq!(errors, ["invalid `batches`: for epoch 3 it panicked: boom"]);
}
