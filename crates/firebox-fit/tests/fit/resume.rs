use std::{
    fs,
    path::{Path, PathBuf},
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use burn::{module::ParamGroup, prelude::*};
use firebox_adam::{AdamW, Group};
use firebox_fit::{Best, Error, Fit, Fitted, Schedule};
use firebox_train::Checkpoint;
use tempfile::tempdir;

use crate::support::*;

/// Fails at the batch that follows `batches` others, of training or of validation.
fn attempt(device: &Device, folder: &Path, batches: usize) -> Result<Fitted<Net>, Error> {
    let seen = AtomicUsize::new(0);
    let watch = move |_| match seen.fetch_add(1, Ordering::Relaxed) < batches {
        true => Ok(()),
        false => Err("it broke".into()),
    };
    let fit = eventful(device, watch).folder(folder).silent();
    fit.checkpoint_every(Duration::ZERO).epochs(EVENTFUL_EPOCHS)
}

fn checkpoints_in(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|it| it.unwrap().path());
    let mut paths = Vec::from_iter(paths.filter(|it| it.join("checkpoint.json").exists()));
    paths.sort();
    paths
}

#[test]
fn a_run_that_breaks_again_and_again_equals_the_unbroken_one() {
    let _turn = turn();
    for device in devices() {
        let whole = tempdir().unwrap();
        let unbroken = eventful(&device, |_| Ok(())).folder(whole.path()).silent();
        let unbroken = unbroken.epochs(EVENTFUL_EPOCHS).unwrap();
        assert!(unbroken.stopped_early, "{:?}", unbroken.history);

        let (folder, mut breaks) = (tempdir().unwrap(), 0);
        // The last batch of an epoch and its validation are three.
        let resumed = [2, 1, 3].into_iter().cycle().take(100).find_map(|batches| {
            match attempt(&device, folder.path(), batches) {
                Ok(run) => return Some(run),
                broken => assert_says(broken, "it broke"),
            }
            breaks += 1;
            None
        });
        assert!(breaks >= 8, "{breaks}");
        assert_eq!(outcome(&resumed.unwrap()), outcome(&unbroken));
        assert_eq!(table_in(folder.path()), table_in(whole.path()));

        let before = checkpoints_in(folder.path());
        let finished = attempt(&device, folder.path(), 0).unwrap();
        assert_eq!(outcome(&finished), outcome(&unbroken));
        assert_eq!(checkpoints_in(folder.path()), before);
    }
}

#[test]
fn checkpoints_come_by_steps_and_at_the_end() {
    let (_turn, folder) = (turn(), tempdir().unwrap());
    let fit = plain()
        .folder(folder.path())
        .checkpoint_steps(2)
        .keep_last(3);
    fit.steps(7).unwrap();
    let batches = |path| Checkpoint::open(path).unwrap().batches();
    assert_eq!(
        Vec::from_iter(checkpoints_in(folder.path()).into_iter().map(batches)),
        [4, 6, 7]
    );
}

#[test]
fn a_damaged_checkpoint_costs_only_its_steps() {
    let (_turn, folder) = (turn(), tempdir().unwrap());
    let unbroken = attempt(&flex(), folder.path(), usize::MAX).unwrap();
    let newest = checkpoints_in(folder.path()).pop().unwrap();
    fs::write(newest.join("values.cbor"), "damaged").unwrap();
    assert_says(attempt(&flex(), folder.path(), 0), "it broke");
    let resumed = attempt(&flex(), folder.path(), usize::MAX).unwrap();
    assert_eq!(outcome(&resumed), outcome(&unbroken));
}

#[test]
fn a_folder_with_other_settings_is_refused_by_their_names_and_left_alone() {
    let (_turn, folder) = (turn(), tempdir().unwrap());
    let fit_of = |model: nn::Linear, items| {
        // By id, which is new for each model.
        let bias = ParamGroup::from_ids(vec![model.bias.as_ref().unwrap().id]);
        let adam = AdamW::builder().group(Group::new(bias).lr_scale(2.0));
        let fit = Fit::new(model, loader(items, &flex()), loss).optimizer(adam.clone());
        let fit = fit.validate(loader(4, &flex())).setting("data", "v1");
        (fit.folder(folder.path()).silent(), adam)
    };
    let fit = || fit_of(linear(&flex()), 10).0;
    let broken = |fit: Fit<'_, _, _>| {
        fit.checkpoint_steps(1)
            .log_steps(2)
            .on_log(|_| Err("".into()))
            .epochs(2)
    };
    assert_says(broken(fit()), "hook");
    let table = table_in(folder.path());

    let (other_decay, adam) = fit_of(linear(&flex()), 10);
    let frozen = linear(&flex()).freeze_group(ParamGroup::from_path("weight"));
    for (outcome, words) in [
        (fit().epochs(3), "`epochs` was 2 and is 3"),
        (
            fit().steps(6),
            "`epochs` was 2 and is not set; `steps` was not set and is 6",
        ),
        (
            fit().rate(Schedule::linear(0.001)).epochs(2),
            "`rate` was 0.001 and is linear from",
        ),
        (
            fit().accumulate(2).seed(3).epochs(2),
            "`accumulate` was 1 and is 2; `seed` was not set",
        ),
        (
            fit().keep_best("loss", Best::Highest).epochs(2),
            "was lowest loss and is highest loss",
        ),
        (fit().patience(1).epochs(2), "`patience`"),
        (
            fit().validate(loader(5, &flex())).epochs(2),
            "was 4 items and is 5 items",
        ),
        (
            fit().setting("data", "v\x1b2").epochs(2),
            r"`setting: data` was v1 and is v\u{1b}2",
        ),
        (
            fit().optimizer(AdamW::builder()).epochs(2),
            "`optimizer: group 1`",
        ),
        (
            other_decay.optimizer(adam.weight_decay(0.0)).epochs(2),
            "weight_decay` was 0.01 and is 0",
        ),
        (fit_of(frozen, 10).0.epochs(2), "`trained parameters` was 2"),
        (
            fit_of(linear(&flex()), 11).0.epochs(2),
            "data set length was 10 and is 11",
        ),
    ] {
        assert_says(outcome, words);
        assert_eq!(table_in(folder.path()), table);
    }
    assert_eq!(
        steps(&fit().log_steps(5).keep_last(1).epochs(2).unwrap()),
        [3, 5, 6]
    );
}

#[test]
fn a_folder_that_was_trained_on_other_frozen_weights_is_refused() {
    let (_turn, folder) = (turn(), tempdir().unwrap());
    let run = |factor: f32| {
        let mut model = linear(&flex()).freeze_group(ParamGroup::from_path("weight"));
        model.weight = model.weight.map(|weight| weight * factor);
        let fit = Fit::new(model, loader(4, &flex()), loss).folder(folder.path());
        fit.silent().epochs(1)
    };
    assert_eq!(outcome(&run(1.0).unwrap()), outcome(&run(1.0).unwrap()));
    assert_says(
        run(2.0),
        "1 frozen weights had other values, the first of them `weight`",
    );
}

fn fixture_run<'a>(folder: &Path) -> Fit<'a, nn::Linear, Batch> {
    let fit = plain()
        .rate(Schedule::cosine(0.1).warm_up(0.25))
        .accumulate(2);
    let fit = fit
        .optimizer(AdamW::builder().clip_global_norm(1.0))
        .setting("data", 1);
    fit.validate(loader(5, &flex())).patience(5).folder(folder)
}

/// The fixture was written in its second epoch, and is never made again.
#[test]
fn a_run_of_format_1_goes_on() {
    let (_turn, folder, whole) = (turn(), tempdir().unwrap(), tempdir().unwrap());
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/run-v1");
    for saved in checkpoints_in(&fixture) {
        let copy = folder.path().join(saved.file_name().unwrap());
        fs::create_dir(&copy).unwrap();
        for file in fs::read_dir(saved).unwrap().map(Result::unwrap) {
            fs::copy(file.path(), copy.join(file.file_name())).unwrap();
        }
    }
    let mut logged = Vec::new();
    let resumed = fixture_run(folder.path()).on_log(|entry| {
        logged.push(entry.step);
        Ok(())
    });
    let (resumed, unbroken) = (
        resumed.epochs(3).unwrap(),
        fixture_run(whole.path()).epochs(3).unwrap(),
    );
    assert_eq!((logged, steps(&resumed)), (vec![4, 6], vec![2, 4, 6]));
    let numbers = |run: &Fitted<_>| {
        let metrics = run.history.iter().flat_map(|entry| entry.metrics());
        [
            weights(&run.model),
            metrics.map(|(_, value)| value).collect(),
        ]
        .concat()
    };
    for (found, expected) in numbers(&resumed).into_iter().zip(numbers(&unbroken)) {
        assert_close(found, expected);
    }
}
