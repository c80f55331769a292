use std::fs;

use burn::module::{Param, ParamId};
use tempfile::tempdir;

use super::*;

/// A large frozen table, of which the loss uses a corner, and a small head.
#[derive(Module, Debug)]
struct Adapted {
    table: Param<Tensor<2>>,
    head: Linear,
}

fn table(salt: usize, device: &Device) -> Param<Tensor<2>> {
    let rows = patterned(salt, [4, 4], device).repeat_dim(0, 1100);
    Param::initialized(ParamId::new(), rows)
}

fn adapted(salt: usize, device: &Device) -> Step<Adapted, Batch> {
    let (table, head) = (table(salt, device), linear(device));
    Step::new(
        Adapted { table, head },
        recipe(),
        |model: &Adapted, (x, y): Batch| {
            loss(&model.head, (x.matmul(model.table.val().slice(0..4)), y))
        },
    )
}

fn shared_in(folder: &Path) -> Vec<PathBuf> {
    let names = names_in(folder).into_iter();
    (names
        .filter(|name| name.starts_with("frozen-"))
        .map(|name| folder.join(name)))
    .collect()
}

/// The fixture's run, after four batches.
fn trained(device: &Device) -> Step<Adapted, Batch> {
    let mut step = adapted(1, device);
    train_to(&mut step, 4, device);
    step
}

#[test]
fn frozen_weights_are_written_once_across_restarts() {
    for device in devices() {
        let (folder, mut unbroken) = (tempdir().unwrap(), trained(&device));
        saved(folder.path(), unbroken.snapshot());
        let [file] = &shared_in(folder.path())[..] else {
            panic!("{:?}", names_in(folder.path()))
        };
        let written = fs::metadata(file).unwrap().modified().unwrap();
        for batches in 5..9 {
            let mut checkpoints = Checkpoints::open(&folder).unwrap().keep_last(1);
            let mut step = resumed(&mut checkpoints, adapted(1, &device));
            train_to(&mut step, batches, &device);
            train_to(&mut unbroken, batches, &device);
            assert_eq!(outcome(&step), outcome(&unbroken));
            let path = checkpoints.save(step.snapshot()).unwrap();
            assert!(fs::metadata(path.join("model.safetensors")).unwrap().len() < 1000);
        }
        assert_eq!(shared_in(folder.path()), std::slice::from_ref(file));
        assert_eq!(fs::metadata(file).unwrap().modified().unwrap(), written);
    }
}

#[test]
fn a_model_with_other_frozen_weights_gets_those_of_the_run() {
    let (folder, step) = (tempdir().unwrap(), trained(&flex()));
    let saved = saved(folder.path(), step.snapshot());
    for device in devices() {
        for (salt, replaced) in [(1, &[][..]), (2, &["table"])] {
            let mut resumed = adapted(salt, &device);
            assert_eq!(saved.restore(&mut resumed).unwrap().other_frozen, replaced);
            assert_eq!(weights(&resumed.model()), weights(&step.model()));
            assert!(!resumed.model().table.is_require_grad());
            let loaded = saved.load_model(&adapted(salt, &device).model()).unwrap();
            assert_eq!(weights(&loaded), weights(&step.model()));
        }
    }
}

#[test]
fn a_lost_file_stops_only_a_model_that_needs_it_and_the_next_save_mends_it() {
    let spoilers: [fn(&Path); 2] = [
        |path| fs::remove_file(path).unwrap(),
        |path| fs::write(path, vec![0; fs::read(path).unwrap().len()]).unwrap(),
    ];
    for spoil in spoilers {
        let (folder, step) = (tempdir().unwrap(), trained(&flex()));
        let first = saved(folder.path(), step.snapshot());
        spoil(&shared_in(folder.path())[0]);
        let error = first
            .restore(&mut adapted(2, &flex()))
            .unwrap_err()
            .to_string();
        assert!(
            error.contains("`table`") && error.contains("frozen-"),
            "{error}"
        );

        let mut checkpoints = Checkpoints::open(&folder).unwrap();
        let same = resumed(&mut checkpoints, adapted(1, &flex()));
        assert_eq!(outcome(&same), outcome(&step));
        checkpoints.save(same.snapshot()).unwrap();
        first.restore(&mut adapted(2, &flex())).unwrap();
    }
}

#[test]
fn frozen_weights_that_change_are_saved_anew_and_kept_while_a_checkpoint_needs_them() {
    let (folder, mut step) = (tempdir().unwrap(), trained(&flex()));
    let mut checkpoints = Checkpoints::open(&folder).unwrap().keep_last(2);
    let renamed = folder.path().join("to-keep");
    fs::rename(checkpoints.save(step.snapshot()).unwrap(), &renamed).unwrap();
    for salt in 2..7 {
        let table = table(salt, &flex());
        step.set_model(Adapted {
            table,
            ..step.model()
        });
        checkpoints.save_in_background(step.snapshot()).unwrap();
    }
    let newest = checkpoints.newest().unwrap().unwrap();
    assert_eq!(shared_in(folder.path()).len(), 3);
    for (saved, salt) in [(newest, 6), (Checkpoint::open(renamed).unwrap(), 1)] {
        let loaded = saved.load_model(&adapted(0, &flex()).model()).unwrap();
        assert_eq!(weights(&loaded.table), weights(&table(salt, &flex())));
    }
}

#[test]
fn a_checkpoint_can_take_the_file_along_and_one_without_trained_weights_has_all() {
    let (folder, elsewhere, step) = (tempdir().unwrap(), tempdir().unwrap(), trained(&flex()));
    let (moved, first) = (
        elsewhere.path().join("moved"),
        saved(folder.path(), step.snapshot()),
    );
    let file = shared_in(folder.path()).remove(0);
    fs::rename(first.path(), &moved).unwrap();
    fs::rename(&file, moved.join(file.file_name().unwrap())).unwrap();
    let whole = saved(
        folder.path(),
        Snapshot::new(&step.model().valid(), &recipe()),
    );
    assert!(shared_in(folder.path()).is_empty());
    for saved in [Checkpoint::open(moved).unwrap(), whole] {
        let loaded = saved.load_model(&adapted(2, &flex()).model()).unwrap();
        assert_eq!(weights(&loaded), weights(&step.model()));
    }
}

/// These files are never made again.
#[test]
fn the_fixture_with_a_shared_file_continues_its_run() {
    let saved = Checkpoint::open(fixture("frozen-v2/checkpoint-000001")).unwrap();
    for (salt, replaced) in [(1, 0), (2, 1)] {
        let (mut resumed, mut unbroken) = (adapted(salt, &flex()), trained(&flex()));
        assert_eq!(
            saved.restore(&mut resumed).unwrap().other_frozen.len(),
            replaced
        );
        train_to(&mut resumed, 9, &flex());
        train_to(&mut unbroken, 9, &flex());
        assert_close(&outcome(&resumed), &outcome(&unbroken));
    }
}
