//! Each test starts this binary again, as the run that fails.

use std::{
    env,
    io::{BufRead, BufReader},
    process::{Command, Stdio},
    thread,
    time::Duration,
};

use tempfile::tempdir;

use super::*;

const FOLDER: &str = "FIREBOX_TRAIN_CHECKPOINTS";

/// Saves after each batch and keeps only one, so that a kill nearly always meets a save.
fn train_until_killed(folder: &Path) {
    let mut checkpoints = Checkpoints::open(folder).unwrap().keep_last(1);
    let mut step = new_step(&flex());
    if let Some(saved) = checkpoints.newest().unwrap() {
        saved.restore(&mut step).unwrap();
    }
    for end in step.recipe().batches() + 1.. {
        train_to(&mut step, end, &flex());
        if end % 2 == 0 {
            checkpoints.save_in_background(step.snapshot()).unwrap();
        } else {
            checkpoints.save(step.snapshot()).unwrap();
            println!("\nsaved {end}");
        }
    }
}

#[test]
fn a_kill_at_any_moment_leaves_a_whole_checkpoint() {
    if let Some(folder) = env::var_os(FOLDER) {
        return train_until_killed(folder.as_ref());
    }
    let (folder, mut unbroken) = (tempdir().unwrap(), new_step(&flex()));
    let mut unfinished = 0;
    for kill in 0..40 {
        let mut child = Command::new(env::current_exe().unwrap())
            .args(["a_kill_at_any_moment", "--nocapture"])
            .env(FOLDER, folder.path())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let mut promised = lines.filter_map(|line| line.ok()?.strip_prefix("saved ")?.parse().ok());
        let first: u64 = promised.next().expect("the run saved nothing");
        thread::sleep(Duration::from_micros(kill * 7919 % 20_000));
        child.kill().unwrap();
        child.wait().unwrap();
        unfinished += usize::from(names_in(folder.path()).len() > 1);

        let mut checkpoints = Checkpoints::open(&folder).unwrap();
        let saved = checkpoints.newest().unwrap().unwrap();
        assert!(checkpoints.damaged().is_empty());
        assert!(saved.batches() >= promised.last().unwrap_or(first));
        let mut resumed = new_step(&flex());
        saved.restore(&mut resumed).unwrap();
        train_to(&mut unbroken, saved.batches(), &flex());
        assert_eq!(outcome(&resumed), outcome(&unbroken));
    }
    assert!(unfinished > 0, "no kill met a save");
    let step = resumed(&mut Checkpoints::open(&folder).unwrap(), unbroken);
    saved(folder.path(), step.snapshot());
    let names = names_in(folder.path());
    assert!(
        names.iter().all(|name| name.starts_with("checkpoint-")),
        "{names:?}"
    );
}

/// Runs `test` where no file can be larger than a few kilobytes.
#[cfg(unix)]
fn without_room(test: &str, folder: &Path) -> std::process::Output {
    Command::new("sh")
        .args(["-c", r#"trap '' XFSZ; ulimit -f 16; exec "$0" "$@""#])
        .arg(env::current_exe().unwrap())
        .args([test, "--nocapture"])
        .env(FOLDER, folder)
        .output()
        .unwrap()
}

#[test]
#[cfg(unix)]
fn a_last_write_that_fails_unawaited_fails_the_program() {
    if let Some(folder) = env::var_os(FOLDER) {
        let (mut checkpoints, step) = (Checkpoints::open(folder).unwrap(), new_step(&flex()));
        let snapshot = step.snapshot().value("large", &"x".repeat(1 << 16));
        return checkpoints.save_in_background(snapshot).unwrap();
    }
    let folder = tempdir().unwrap();
    let child = without_room("a_last_write_that_fails", folder.path());
    let message = String::from_utf8_lossy(&child.stderr);
    assert!(
        !child.status.success() && message.contains("values.cbor"),
        "{message}"
    );
}

#[test]
#[cfg(unix)]
fn a_write_that_runs_out_of_room_is_reported_and_loses_nothing() {
    let step = new_step(&flex());
    if let Some(folder) = env::var_os(FOLDER) {
        let mut checkpoints = Checkpoints::open(folder).unwrap().keep_last(1);
        let step = resumed(&mut checkpoints, step);
        let snapshot = step.snapshot().value("large", &"x".repeat(1 << 16));
        checkpoints.save_in_background(snapshot).unwrap();
        let error = checkpoints.save(step.snapshot().metric(1.0)).unwrap_err();
        return println!("{error}");
    }
    let folder = tempdir().unwrap();
    saved(folder.path(), step.snapshot());
    let child = without_room("a_write_that_runs_out_of_room", folder.path());
    let output = String::from_utf8_lossy(&child.stdout);
    assert!(
        output.contains("in the background") && output.contains("values.cbor"),
        "{output}"
    );
    assert_eq!(names_in(folder.path()), ["checkpoint-000002"]);
    let newest = Checkpoints::open(&folder).unwrap().newest().unwrap();
    assert_eq!(newest.unwrap().metric(), Some(1.0));
}
