//! A run on several ranks, which are threads here. `firebox`'s test `mpi` starts processes.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use burn::{nn::Linear, prelude::*};
use firebox_adam::AdamW;
use firebox_fit::{Fit, Fitted, Schedule, accuracy};
use firebox_loader::{Loader, Shard};
use firebox_ranks::Ranks;
use tempfile::tempdir;

use crate::support::*;

/// Its last batches have one item, so most ranks get none.
fn job<'a>(train: Loader<Batch>, ranks: &Ranks, device: &Device) -> Fit<'a, Linear, Batch> {
    let closure = |model: &Linear, (features, labels): Batch| {
        let logits = model.forward(features);
        (
            cross_entropy(logits.clone(), labels.clone()),
            accuracy(logits, labels),
        )
    };
    Fit::new(linear(device), train, closure)
        .optimizer(AdamW::builder().epsilon(0.01).clip_global_norm(0.5))
        .rate(Schedule::cosine(0.1))
        .accumulate(2)
        .validate(loader(9, device))
        .log_steps(2)
        .ranks(ranks.clone())
        .silent()
}

#[track_caller]
fn assert_same_run(found: &[Fitted<Linear>], expected: &Fitted<Linear>) {
    assert!(found.iter().all(|run| outcome(run) == outcome(&found[0])));
    assert_eq!(steps(&found[0]), steps(expected));
    let numbers = |run: &Fitted<Linear>| {
        let metrics = run
            .history
            .iter()
            .flat_map(|entry| entry.metrics().map(|it| it.1));
        Vec::from_iter(metrics.chain(weights(&run.model)).chain(weights(&run.last)))
    };
    let (found, expected) = (numbers(&found[0]), numbers(expected));
    assert_eq!(found.len(), expected.len());
    (found.into_iter().zip(expected)).for_each(|(found, expected)| assert_close(found, expected));
}

#[test]
fn any_number_of_ranks_makes_the_run_of_one_process() {
    let _turn = turn();
    for device in devices() {
        let run = |ranks: &Ranks| {
            job(loader(17, &device), ranks, &device)
                .replay()
                .epochs(3)
                .unwrap()
        };
        let expected = run(&Ranks::alone());
        for size in [2, 5] {
            assert_same_run(&Ranks::simulate(size, run), &expected);
        }
    }
}

#[test]
fn a_loader_with_a_shard_keeps_its_batch_size_for_each_rank() {
    let (_turn, device) = (turn(), flex());
    let found = Ranks::simulate(2, |ranks| {
        let items = Loader::builder(0..17).shard(Shard::new(ranks.rank(), 2).unwrap());
        let batches = items.batch_size(2).shuffle(1).collate(|items| items);
        let train = batches.upload(&device, |items, device| batch(&items, device));
        job(train.build().unwrap(), ranks, &device)
            .epochs(2)
            .unwrap()
    });
    assert_same_run(
        &found,
        &job(loader(17, &device), &Ranks::alone(), &device)
            .epochs(2)
            .unwrap(),
    );
}

#[test]
fn a_run_resumes_on_other_numbers_of_ranks_from_rank_0s_folder_alone() {
    let (_turn, device, root) = (turn(), flex(), tempdir().unwrap());
    let hooked = AtomicUsize::new(0);
    let run = |ranks: &Ranks, stop: u64| {
        let fit = job(loader(17, &device), ranks, &device).checkpoint_steps(1);
        let hook = |entry: &firebox_fit::LogEntry| {
            hooked.fetch_add(1 << (8 * ranks.rank()), Relaxed);
            if entry.step == stop {
                Err("enough".into())
            } else {
                Ok(())
            }
        };
        fit.folder(root.path().join(ranks.rank().to_string()))
            .on_log(hook)
            .epochs(4)
    };
    for (size, stop) in [(3, 2), (1, 6), (2, 8)] {
        for outcome in Ranks::simulate(size, |ranks| run(ranks, stop)) {
            assert_says(outcome, "the hook of `on_log` failed: enough");
        }
    }
    let found = Ranks::simulate(4, |ranks| run(ranks, 0).unwrap());
    assert_same_run(
        &found,
        &job(loader(17, &device), &Ranks::alone(), &device)
            .epochs(4)
            .unwrap(),
    );
    assert!((1..256).contains(&hooked.load(Relaxed)));
    assert_eq!(root.path().read_dir().unwrap().count(), 1);
    assert_eq!(
        table_in(&root.path().join("0")).lines().count(),
        1 + found[0].history.len()
    );
}

#[test]
fn ranks_with_other_data_or_settings_are_refused_by_name() {
    let (_turn, device) = (turn(), flex());
    Ranks::simulate(2, |ranks| {
        let (rank, fit) = (ranks.rank(), |items| {
            job(loader(items, &device), ranks, &device)
        });
        assert_says(fit(17 + rank).epochs(1), "`loader` is 17 items");
        assert_says(
            fit(17).epochs(1 + rank),
            "`epochs` is 1 on rank 0 and 2 there",
        );
        assert_says(
            fit(17).log_steps(rank as u64).epochs(1),
            "invalid `log_steps`",
        );
        fit(17).epochs(1).unwrap();
    });
}
