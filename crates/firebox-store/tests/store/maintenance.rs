use firebox_store::{Error, Field, Store};

use crate::support::*;

fn size(folder: impl AsRef<std::path::Path>) -> u64 {
    files(folder).values().map(|bytes| bytes.len() as u64).sum()
}

#[test]
fn compaction_frees_space_while_views_and_readers_go_on() {
    for settings in every_mode() {
        let folder = scratch();
        let store = settings.open(&folder).unwrap();
        for round in 0..200 {
            put(&store, [round as u8 % 20], &pattern(round, 500));
        }
        store.flush().unwrap();
        let open_reader = || settings.clone().read_only(true).open(&folder).unwrap();
        let (reader, idle_reader) = (open_reader(), open_reader());
        let views = [store.get([0]), reader.get([0])].map(|view| view.unwrap().unwrap());
        store.delete([0]).unwrap();
        let expected = contents(&store);

        let compacted = store.compact(|_| {}).unwrap();
        assert_eq!(
            (compacted.records, compacted.bytes_after),
            (19, size(&folder))
        );
        assert!(compacted.bytes_after * 8 < compacted.bytes_before);
        assert_eq!(get(&idle_reader, [1]).unwrap(), pattern(181, 500));
        assert_holds(&reader, &expected);
        drop((store, reader));
        for view in views {
            assert!(view.fields().eq([Field::bytes(&pattern(180, 500))]));
        }
    }
}

#[test]
fn a_store_that_was_emptied_compacts_to_nothing_and_takes_new_records() {
    let folder = scratch();
    let store = Store::open(&folder).unwrap();
    assert_eq!(store.compact(|_| {}).unwrap().records, 0);
    put(&store, "a", &[1; 10_000]);
    store.delete("a").unwrap();
    assert!(store.compact(|_| {}).unwrap().bytes_after < 100);
    put(&store, "b", b"2");
    assert_holds(
        &read_only(&folder),
        &Contents::from([(b"b".to_vec(), b"2".to_vec())]),
    );
}

#[test]
fn the_disk_cap_refuses_puts_and_evicts_nothing() {
    const CAP: u64 = 100_000;
    for settings in every_mode() {
        let folder = scratch();
        let store = settings.disk_cap(CAP).open(&folder).unwrap();
        let try_put = |key: u8| store.put([key], &[Field::bytes(&[key; 1000])]);
        let kept = (0..200).take_while(|&key| try_put(key).is_ok()).count() as u8;
        assert!(matches!(
            try_put(kept),
            Err(Error::DiskCap { cap: CAP, .. })
        ));
        store.clone().close().unwrap();
        assert!(
            (CAP * 9 / 10..=CAP).contains(&size(&folder)),
            "{}",
            size(&folder)
        );
        assert_holds(
            &store,
            &(0..kept).map(|key| (vec![key], vec![key; 1000])).collect(),
        );

        store
            .delete_many(&Vec::from_iter((0..kept / 2).map(|key| [key])))
            .unwrap();
        store.compact(|_| {}).unwrap();
        try_put(kept).unwrap();
    }
}

#[test]
fn a_merge_adds_what_is_missing_and_the_destination_wins_conflicts() {
    let (ours, theirs) = (scratch(), scratch());
    let fill = |folder, records: &[(&str, &str)]| {
        let store = Store::open(folder).unwrap();
        records
            .iter()
            .for_each(|(key, value)| put(&store, key, value.as_bytes()));
    };
    fill(
        &ours,
        &[
            ("same", "1"),
            ("both", "ours"),
            ("ours", "2"),
            ("mended", "broken here"),
        ],
    );
    fill(
        &theirs,
        &[
            ("same", "1"),
            ("both", "theirs"),
            ("new", "3"),
            ("mended", "4"),
            ("bad", "broken there"),
        ],
    );
    damage(&ours, b"broken here");
    damage(&theirs, b"broken there");

    let (store, other) = (Store::open(&ours).unwrap(), read_only(&theirs));
    let merged = store.merge(&other, |_| {}).unwrap();
    assert_eq!(
        (merged.added, merged.identical, merged.conflicts),
        (2, 1, 1)
    );
    assert_eq!(merged.skipped[0].key.as_deref(), Some(&b"bad"[..]));
    let expected = [
        ("same", "1"),
        ("both", "ours"),
        ("ours", "2"),
        ("new", "3"),
        ("mended", "4"),
    ];
    assert_eq!(
        contents(&store),
        expected.map(|(k, v)| (k.into(), v.into())).into()
    );

    assert_eq!(store.merge(&other, |_| {}).unwrap().added, 0);
    assert_eq!(store.merge(&store, |_| {}).unwrap().identical, 5);
}

#[test]
fn a_compaction_that_its_callback_ends_leaves_no_file_and_a_working_handle() {
    let folder = scratch();
    let store = tiny().open(&folder).unwrap();
    (0..50).for_each(|key| put(&store, [key], &[key; 500]));
    let (before, expected) = (files(&folder), contents(&store));
    let compact = || store.compact(|_| std::panic::resume_unwind(Box::new(())));
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(compact)).is_err());
    assert!(files(&folder) == before);
    assert_eq!(store.compact(|_| {}).unwrap().records, 50);
    assert_holds(&store, &expected);
}

#[cfg(unix)]
#[test]
fn new_files_have_the_permissions_of_those_that_they_follow() {
    use std::fs::{self, Permissions};
    use std::os::unix::fs::PermissionsExt;

    for (data, others) in [(0o600, 0o600), (0o664, 0o664), (0o600, 0o640)] {
        let folder = scratch();
        let files = || {
            let paths = fs::read_dir(&folder).unwrap().map(|it| it.unwrap().path());
            paths.map(|path| match path.extension().unwrap() == "fbseg" {
                true => (path, data),
                false => (path, others),
            })
        };
        put(&tiny().open(&folder).unwrap(), "first", b"1");
        for (path, mode) in files() {
            fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
        }
        let store = tiny().open(&folder).unwrap();
        (0..40).for_each(|key| put(&store, key.to_string(), &[0; 500]));
        store.compact(|_| {}).unwrap();
        store.close().unwrap();
        assert!(!folder.path().join("000000001.fbseg").exists());
        for (path, mode) in files() {
            let found = fs::metadata(&path).unwrap().permissions().mode();
            assert_eq!(found & 0o777, mode, "{}", path.display());
        }
    }
}
