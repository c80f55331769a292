use std::fs;

use burn::lr_scheduler::module_lr_scheduler::ModuleLrScheduler;
use firebox_train::{Best, CheckpointError};
use tempfile::{TempDir, tempdir};

use super::*;

const FILES: [&str; 7] = [
    "checkpoint.json",
    "checkpoint.xxh3",
    "gradients.safetensors",
    "model.safetensors",
    "optimizer.safetensors",
    "schedule.bpk",
    "values.cbor",
];

/// Checkpoints after four and five batches, with every file. The newer is the best, and is returned.
fn two_checkpoints() -> (TempDir, Checkpoints, PathBuf) {
    let (folder, mut step) = (tempdir().unwrap(), new_step(&flex()));
    let checkpoints = Checkpoints::open(&folder).unwrap();
    let mut checkpoints = checkpoints.keep_last(2).keep_best(Best::Highest);
    let [_, newer] = [4, 5].map(|batches| {
        train_to(&mut step, batches, &flex());
        let snapshot = step.snapshot().schedule(&ModuleLrScheduler::new(0.1));
        (checkpoints.save(snapshot.value("n", &batches).metric(batches as f64))).unwrap()
    });
    assert_eq!(names_in(&newer), FILES);
    (folder, checkpoints, newer)
}

fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

fn flip(path: &Path) {
    edit(path, |bytes| *bytes.iter_mut().nth_back(2).unwrap() ^= 1);
}

#[test]
fn the_last_few_and_the_best_are_kept_across_restarts() {
    let metrics = [0.5, 0.2, f64::NAN, 0.9, 0.2, f64::INFINITY, 0.6];
    for (best, number, metric) in [(Best::Lowest, 2, 0.2), (Best::Highest, 4, 0.9)] {
        let (folder, step) = (tempdir().unwrap(), new_step(&flex()));
        fs::create_dir(folder.path().join("checkpoint-5")).unwrap();
        let open = || {
            Checkpoints::open(&folder)
                .unwrap()
                .keep_last(2)
                .keep_best(best)
        };
        assert!(open().newest().unwrap().is_none() && open().best().unwrap().is_none());
        for metric in metrics {
            open()
                .save_in_background(step.snapshot().metric(metric))
                .unwrap();
        }
        let kept = [number, 6, 7].map(|number| format!("checkpoint-00000{number}"));
        assert_eq!(
            names_in(folder.path()),
            [&kept[..], &["checkpoint-5".to_owned()]].concat()
        );
        assert_eq!(open().best().unwrap().unwrap().metric(), Some(metric));
        assert_eq!(open().newest().unwrap().unwrap().metric(), Some(0.6));
        let unranked = Checkpoints::open(&folder).unwrap().keep_best(None).best();
        assert!(matches!(unranked, Err(CheckpointError::NoRanking)));
    }
}

#[test]
fn damage_to_any_file_falls_back_to_the_checkpoint_before() {
    let spoilers: [fn(&Path); 3] = [
        flip,
        |path| edit(path, |bytes| bytes.truncate(bytes.len() / 2)),
        |path| fs::remove_file(path).unwrap(),
    ];
    for (file, spoil) in FILES
        .into_iter()
        .flat_map(|file| spoilers.map(|spoil| (file, spoil)))
    {
        let (folder, mut checkpoints, newer) = two_checkpoints();
        spoil(&newer.join(file));
        assert_eq!(
            checkpoints.newest().unwrap().unwrap().batches(),
            4,
            "{file}"
        );
        let [error] = checkpoints.damaged() else {
            panic!("{file} went unnoticed")
        };
        assert!(error.to_string().contains(file), "{error}");

        let step = resumed(&mut checkpoints, new_step(&flex()));
        checkpoints.save(step.snapshot()).unwrap();
        let kept = ["checkpoint-000001", "checkpoint-000003", "damaged-000002"];
        assert_eq!(names_in(folder.path()), kept);
    }
}

#[test]
fn a_damaged_best_falls_back_to_the_second_best() {
    for file in ["model.safetensors", "checkpoint.json"] {
        let (_folder, mut checkpoints, newer) = two_checkpoints();
        flip(&newer.join(file));
        assert_eq!(checkpoints.best().unwrap().unwrap().metric(), Some(4.0));
        assert_eq!(checkpoints.damaged().len(), 1);
    }
}

#[test]
fn a_folder_of_nothing_but_damage_is_never_taken_for_a_new_one() {
    let (folder, mut checkpoints, _) = two_checkpoints();
    for name in names_in(folder.path()) {
        flip(&folder.path().join(name).join("model.safetensors"));
    }
    for _ in 0..2 {
        let error = checkpoints.newest().unwrap_err();
        assert!(matches!(error, CheckpointError::Damaged { .. }), "{error}");
    }
}

#[test]
fn a_newer_format_is_neither_passed_over_nor_deleted() {
    let (_folder, mut checkpoints, newer) = two_checkpoints();
    let step = resumed(&mut checkpoints, new_step(&flex()));
    let manifest = r#"{"format": 3}"#;
    let checksum = format!("{:016x}", xxhash_rust::xxh3::xxh3_64(manifest.as_bytes()));
    fs::write(newer.join("checkpoint.json"), manifest).unwrap();
    fs::write(newer.join("checkpoint.xxh3"), checksum).unwrap();
    let error = checkpoints.newest().unwrap_err();
    assert!(
        matches!(error, CheckpointError::NewerFormat { found: 3, .. }),
        "{error}"
    );
    for _ in 0..3 {
        checkpoints.save(step.snapshot()).unwrap();
    }
    assert_eq!(names_in(&newer), FILES);
}

#[test]
fn a_failure_in_the_background_reaches_whichever_call_comes_next() {
    type Call = fn(&mut Checkpoints, Snapshot<'_>) -> Result<(), CheckpointError>;
    let calls: [Call; 4] = [
        |checkpoints, _| checkpoints.wait().map(drop),
        |checkpoints, _| checkpoints.newest().map(drop),
        |checkpoints, snapshot| checkpoints.save_in_background(snapshot),
        |checkpoints, snapshot| checkpoints.save(snapshot).map(drop),
    ];
    for call in calls {
        let (folder, mut checkpoints, _) = two_checkpoints();
        let step = resumed(&mut checkpoints, new_step(&flex()));
        let obstacle = folder.path().join(".checkpoint-draft");
        fs::write(&obstacle, "a file where a folder must go").unwrap();
        checkpoints.save_in_background(step.snapshot()).unwrap();
        let error = call(&mut checkpoints, step.snapshot()).unwrap_err();
        assert!(error.to_string().contains(".checkpoint-draft"), "{error}");

        let _ = checkpoints.wait();
        assert_eq!(checkpoints.newest().unwrap().unwrap().batches(), 5);
        fs::remove_file(obstacle).unwrap();
        checkpoints.save_in_background(step.snapshot()).unwrap();
        assert!(
            checkpoints
                .wait()
                .unwrap()
                .unwrap()
                .ends_with("checkpoint-000003")
        );
    }
}

#[test]
fn a_second_run_is_kept_out_but_a_reader_is_not() {
    let (folder, checkpoints, newer) = two_checkpoints();
    let error = Checkpoints::open(&folder).unwrap_err();
    assert!(matches!(error, CheckpointError::Locked { .. }), "{error}");
    assert_eq!(Checkpoint::open(&newer).unwrap().batches(), 5);
    let missing = Checkpoint::open(newer.join("missing")).unwrap_err();
    assert!(matches!(missing, CheckpointError::Io { .. }), "{missing}");
    drop(checkpoints);
    Checkpoints::open(&folder).unwrap();
}
