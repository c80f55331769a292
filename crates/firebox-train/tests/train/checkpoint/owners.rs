//! Whose checkpoints a folder holds, and by what rule it keeps them.

use std::fs;

use firebox_train::{Best, CheckpointError};
use tempfile::tempdir;

use super::*;

#[path = "../../../src/checkpoint/sync.rs"]
mod sync;

/// A run of a program that resumes if it can, and saves once for each metric.
fn run(mut checkpoints: Checkpoints, metrics: &[f64]) {
    let mut step = new_step(&flex());
    if let Some(saved) = checkpoints.newest().unwrap() {
        saved.restore(&mut step).unwrap();
    }
    for &metric in metrics {
        checkpoints.save(step.snapshot().metric(metric)).unwrap();
    }
}

fn numbers_in(folder: &Path) -> Vec<u64> {
    let number = |name: String| name.strip_prefix("checkpoint-").unwrap().parse().unwrap();
    names_in(folder).into_iter().map(number).collect()
}

#[test]
fn a_run_that_was_not_resumed_from_a_folder_cannot_save_to_it() {
    let (folder, elsewhere) = (tempdir().unwrap(), tempdir().unwrap());
    let start = saved(elsewhere.path(), new_step(&flex()).snapshot());
    let warm_started = || {
        let mut step = new_step(&flex());
        start.restore(&mut step).unwrap();
        step
    };
    saved(folder.path(), warm_started().snapshot());

    let mut checkpoints = Checkpoints::open(&folder).unwrap().keep_last(1);
    // Looking is not resuming.
    checkpoints.newest().unwrap().unwrap();
    for step in [new_step(&flex()), warm_started()] {
        let blocking = checkpoints.save(step.snapshot()).unwrap_err();
        let background = checkpoints.save_in_background(step.snapshot()).unwrap_err();
        for error in [blocking, background] {
            assert!(matches!(error, CheckpointError::OtherRun { .. }), "{error}");
        }
    }
    assert_eq!(numbers_in(folder.path()), [1]);
    run(checkpoints, &[0.5]);
    assert_eq!(numbers_in(folder.path()), [2]);
}

#[test]
fn a_folder_remembers_its_rule_until_another_is_stated() {
    let folder = tempdir().unwrap();
    let open = || Checkpoints::open(&folder).unwrap();
    run(
        open().keep_last(5).keep_best(Best::Highest),
        &[0.9, 0.1, 0.2],
    );
    run(open(), &[0.3; 3]);
    run(open(), &[0.4; 2]);
    assert_eq!(numbers_in(folder.path()), [1, 4, 5, 6, 7, 8]);
    assert_eq!(open().best().unwrap().unwrap().metric(), Some(0.9));

    run(open().keep_last(1), &[0.5]);
    assert_eq!(numbers_in(folder.path()), [1, 9]);
    run(open().keep_best(None), &[0.5]);
    assert_eq!(numbers_in(folder.path()), [10]);
}

#[test]
fn checkpoints_of_format_1_stay_until_a_rule_is_stated() {
    let folder = tempdir().unwrap();
    for number in 1..=2 {
        let copy = folder.path().join(format!("checkpoint-00000{number}"));
        fs::create_dir(&copy).unwrap();
        for name in names_in(&fixture("checkpoint-v1")) {
            fs::copy(fixture("checkpoint-v1").join(&name), copy.join(name)).unwrap();
        }
    }
    let open = || Checkpoints::open(&folder).unwrap();
    assert!(open().save(new_step(&flex()).snapshot()).is_err());
    run(open(), &[0.5; 4]);
    assert_eq!(numbers_in(folder.path()), [1, 2, 4, 5, 6]);
    run(open().keep_last(1), &[0.5]);
    assert_eq!(numbers_in(folder.path()), [1, 7]);
    run(open().keep_best(Best::Highest), &[0.5]);
    assert_eq!(numbers_in(folder.path()), [7, 8]);
}

#[test]
fn another_trainers_checkpoints_are_left_alone() {
    let folder = tempdir().unwrap();
    for name in ["checkpoint-000002", "checkpoint-100000"] {
        fs::create_dir(folder.path().join(name)).unwrap();
        fs::write(folder.path().join(name).join("model.safetensors"), "theirs").unwrap();
    }
    let open = || Checkpoints::open(&folder).unwrap().keep_last(1);
    assert!(open().newest().unwrap().is_none());
    run(open(), &[0.1, 0.2]);
    assert_eq!(open().newest().unwrap().unwrap().metric(), Some(0.2));
    assert_eq!(numbers_in(folder.path()), [2, 3, 100_000]);
}

/// Like some network file systems, procfs answers EINVAL.
#[test]
#[cfg(target_os = "linux")]
fn a_folder_that_cannot_be_synced_is_no_error() {
    let folder = Path::new("/proc/self");
    assert!(fs::File::open(folder).unwrap().sync_all().is_err());
    sync::sync_folder(folder).unwrap();
    assert!(sync::sync_folder(&folder.join("missing")).is_err());
}
