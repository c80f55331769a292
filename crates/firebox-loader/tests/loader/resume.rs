use firebox_loader::{Builder, Error, Loader, Shard, State};

use crate::{all, counted, every_order, indices, sorted};

fn through_json(state: &State) -> State {
    serde_json::from_str(&serde_json::to_string(state).unwrap()).unwrap()
}

fn state_after(loader: &Loader<Vec<usize>>, epoch: usize, steps: usize) -> State {
    let mut batches = loader.epoch(epoch);
    assert_eq!(all(batches.by_ref().take(steps)).len(), steps);
    through_json(&batches.state())
}

#[test]
fn resuming_at_every_position_gives_the_rest_with_other_workers() {
    for (saved, resumed) in every_order(23, 4).into_iter().zip(every_order(23, 4)) {
        let (saved, resumed) = (
            saved.workers(3).build().unwrap(),
            resumed.workers(1).prefetch(2).build().unwrap(),
        );
        let unbroken = all(saved.epoch(2));
        for steps in 0..=unbroken.len() {
            let state = state_after(&saved, 2, steps);
            assert_eq!((state.epoch(), state.step()), (2, steps));
            let mut rest = resumed.resume(&state).unwrap();
            assert_eq!(rest.items_done(), unbroken[..steps].concat().len());
            assert_eq!(all(rest.by_ref()), unbroken[steps..]);
            assert_eq!(
                all(resumed.resume(&rest.state()).unwrap()),
                all(saved.epoch(3))
            );
        }
    }
}

#[test]
fn resuming_twice_in_one_epoch_loses_and_repeats_nothing() {
    let fresh = |workers| {
        indices(23)
            .shuffle(1)
            .batch_size(4)
            .workers(workers)
            .build()
            .unwrap()
    };
    let unbroken = all(fresh(0).epoch(1));
    for first in 0..=6 {
        for second in first..=6 {
            let mut middle = fresh(0).resume(&state_after(&fresh(2), 1, first)).unwrap();
            assert_eq!(
                all(middle.by_ref().take(second - first)),
                unbroken[first..second]
            );
            assert_eq!(
                all(fresh(3).resume(&through_json(&middle.state())).unwrap()),
                unbroken[second..]
            );
        }
    }
}

#[test]
fn after_a_resume_next_epoch_goes_on_and_a_new_run_still_starts_at_the_start() {
    for steps in [0, 2, 6] {
        let fresh = || indices(23).shuffle(1).batch_size(4).build().unwrap();
        let loader = fresh();
        all(loader.resume(&state_after(&fresh(), 5, steps)).unwrap());
        assert_eq!(loader.initial_state().epoch(), 0);
        for epoch in [6, 7] {
            assert_eq!(all(loader.next_epoch()), all(fresh().epoch(epoch)));
        }
    }
}

#[test]
fn a_state_that_is_only_checked_skips_no_epoch() {
    let fresh = |seed| {
        indices(23)
            .shuffle(seed)
            .batch_size(4)
            .start_epoch(5)
            .build()
            .unwrap()
    };
    let (loader, state) = (fresh(1), state_after(&fresh(1), 5, 0));
    loader.check(&state).unwrap();
    drop(loader.resume(&state).unwrap());
    assert_eq!(all(loader.next_epoch()), all(fresh(1).epoch(5)));
    assert!(fresh(2).check(&state).is_err());
}

#[test]
fn resuming_does_not_read_the_skipped_batches() {
    let set = |builder: Builder<usize>| builder.shuffle(1).batch_size(10).build().unwrap();
    let (builder, reads) = counted(100);
    all(set(builder)
        .resume(&state_after(&set(indices(100)), 0, 7))
        .unwrap());
    reads.settles_at(30);
}

#[test]
fn a_state_moves_to_another_world_size_at_the_same_global_batch_size() {
    let rank = |rank, world: usize| {
        indices(53)
            .shuffle(4)
            .batch_size(12 / world)
            .shard(Shard::new(rank, world).unwrap())
            .build()
            .unwrap()
    };
    let unbroken = all(rank(0, 1).epoch(1));
    let state = state_after(&rank(1, 2), 1, 2);
    assert_eq!(state, state_after(&rank(0, 2), 1, 2));
    for world in [1, 3, 4] {
        let ranks: Vec<_> = (0..world)
            .map(|r| all(rank(r, world).resume(&state).unwrap()))
            .collect();
        let steps: Vec<Vec<_>> = (0..3)
            .map(|step| ranks.iter().flat_map(|rank| rank[step].clone()).collect())
            .collect();
        assert_eq!(steps, unbroken[2..]);
        assert_eq!(
            sorted(ranks.concat().concat()),
            sorted(unbroken[2..].concat())
        );
    }
}

#[test]
fn a_state_of_other_batches_is_refused_with_what_differs() {
    let like_saved = |len| indices(len).shuffle(1).batch_size(4);
    let state = state_after(&like_saved(20).build().unwrap(), 0, 2);
    for (other, expected) in [
        (
            like_saved(21),
            "data set length is 20, but this loader's is 21",
        ),
        (
            like_saved(20).shuffle(2),
            "seed is 1, but this loader's is 2",
        ),
        (
            like_saved(20).shuffle_blocks(1, 4, 2),
            "order is shuffle, but this loader's is blocks(4, 2)",
        ),
        (
            like_saved(20).batch_size(5),
            "global batch size is 4, but this loader's is 5",
        ),
        (
            like_saved(20).shard(Shard::new(0, 2).unwrap()),
            "global batch size is 4, but this loader's is 8",
        ),
        (like_saved(20).drop_last(true), "drop_last is false"),
    ] {
        let error = other
            .build()
            .unwrap()
            .resume(&state)
            .unwrap_err()
            .to_string();
        assert!(error.contains(expected), "{error}");
    }
    let weighted = |weights: [f64; 2]| indices(2).weighted(1, weights, 9).build().unwrap();
    let refused = weighted([1.0, 2.0]).resume(&weighted([2.0, 1.0]).initial_state());
    assert!(matches!(
        refused,
        Err(Error::StateMismatch { what: "order", .. })
    ));
}

const FIXTURE: &str = include_str!("../fixtures/state-v1.json");

fn resume_json(json: &str) -> Result<Vec<Vec<usize>>, Error> {
    let loader = indices(12).shuffle(42).batch_size(5).build()?;
    loader
        .resume(&serde_json::from_str(json).unwrap())?
        .collect()
}

#[test]
fn a_state_of_format_1_still_resumes_and_is_still_what_is_written() {
    let loader = indices(12).shuffle(42).batch_size(5).build().unwrap();
    assert_eq!(resume_json(FIXTURE).unwrap(), all(loader.epoch(1))[1..]);
    assert_eq!(
        serde_json::to_string(&state_after(&loader, 1, 1)).unwrap(),
        FIXTURE.trim()
    );
}

#[test]
fn a_newer_format_or_a_step_past_the_end_is_refused() {
    let newer = resume_json(&FIXTURE.replace("\"format\":1", "\"format\":2"));
    assert!(matches!(
        newer,
        Err(Error::UnsupportedFormat { found: 2, .. })
    ));
    let past = resume_json(&FIXTURE.replace("\"step\":1", "\"step\":4"));
    assert!(matches!(
        past,
        Err(Error::StateMismatch { what: "step", .. })
    ));
}
