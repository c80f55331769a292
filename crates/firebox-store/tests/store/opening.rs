use std::fs;
use std::path::Path;

use firebox_store::{DType, Error, Field, Store};

use crate::support::*;

#[test]
fn a_foreign_folder_or_a_file_is_refused_untouched() {
    let folder = scratch();
    let file = folder.path().join("thesis.tex");
    fs::write(&file, "draft").unwrap();
    let before = files(&folder);
    let error = Store::open(&folder).unwrap_err();
    assert!(matches!(error, Error::NotAStore { .. }) && error.to_string().contains("thesis.tex"));
    assert!(matches!(Store::open(&file), Err(Error::NotAStore { .. })));
    assert_eq!(files(&folder), before);
}

#[test]
fn other_files_in_a_stores_folder_are_left_alone() {
    let folder = scratch();
    let store = Store::open(&folder).unwrap();
    fs::write(folder.path().join("notes.txt"), "mine").unwrap();
    put(&store, "a", b"1");
    store.compact(|_| {}).unwrap();
    assert_eq!(Store::open(&folder).unwrap().len().unwrap(), 1);
    assert_eq!(files(&folder)["notes.txt"], b"mine");
}

#[test]
fn a_newer_format_is_refused_untouched() {
    let folder = scratch();
    put(&Store::open(&folder).unwrap(), "a", b"1");
    let mut newer = files(&folder);
    newer.remove("firebox.lock");
    for bytes in newer
        .values_mut()
        .filter(|bytes| bytes.starts_with(b"FBOX"))
    {
        bytes[8..12].copy_from_slice(&2_u32.to_le_bytes());
    }
    for _ in ["with its manifest", "without"] {
        let folder = restore(&newer);
        let error = Store::open(&folder).unwrap_err();
        assert!(matches!(error, Error::NewerFormat { found: 2, .. }));
        assert_eq!(files(&folder), newer);
        newer.remove("firebox.manifest");
    }
}

#[test]
fn a_missing_store_is_made_only_when_asked() {
    let folder = scratch();
    let path = folder.path().join("a/b");
    for settings in [
        Store::builder().create(false),
        Store::builder().read_only(true),
    ] {
        assert!(matches!(settings.open(&path), Err(Error::NotFound { .. })));
    }
    assert!(matches!(
        Store::builder().queue_bytes(0).open(&path),
        Err(Error::Invalid { .. })
    ));
    assert!(files(&folder).is_empty());
    assert!(Store::open(&path).unwrap().is_empty().unwrap());
}

#[test]
fn a_read_only_handle_reads_an_unclosed_store_in_a_read_only_folder() {
    let source = scratch();
    let writer = Store::open(&source).unwrap();
    put(&writer, "a", b"1");
    let mut before = files(&source);
    before.remove("firebox.lock");
    let folder = restore(&before);
    let writable = fs::metadata(&folder).unwrap().permissions();
    let mut frozen = writable.clone();
    frozen.set_readonly(true);
    fs::set_permissions(&folder, frozen).unwrap();

    let store = read_only(&folder);
    assert_eq!(get(&store, "a").unwrap(), b"1");
    assert!(matches!(store.delete("a"), Err(Error::ReadOnly { .. })));
    assert!(matches!(store.compact(|_| {}), Err(Error::ReadOnly { .. })));
    store.close().unwrap();
    assert_eq!(files(&folder), before);
    fs::set_permissions(&folder, writable).unwrap();
}

#[test]
#[cfg(unix)]
fn a_handle_notices_that_its_store_was_replaced() {
    let folder = scratch();
    let path = folder.path().join("store");
    let old = Store::open(&path).unwrap();
    fs::remove_dir_all(&path).unwrap();
    assert!(matches!(old.delete("a"), Err(Error::NotFound { .. })));
    let _new = Store::open(&path).unwrap();
    assert!(matches!(old.delete("a"), Err(Error::NotAStore { .. })));
}

fn fixture(name: &str) -> Files {
    files(
        Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("tests/fixtures")
            .join(name),
    )
}

/// The fixture has a sealed segment, a run, a tombstone, and a commit that no run covers.
#[test]
fn a_store_of_format_1_still_opens() {
    let folder = restore(&fixture("format-1"));
    let store = read_only(&folder);
    assert_eq!(store.verify(|_| {}).unwrap().damage, []);
    let keys = Vec::from_iter(store.keys().unwrap().map(Result::unwrap));
    assert_eq!(keys, [&b"dtypes"[..], b"overwritten", b"unindexed"]);
    assert_eq!(get(&store, "overwritten").unwrap(), b"new");
    assert_eq!(get(&store, "unindexed").unwrap(), b"tail");
    assert_eq!(get(&store, "deleted"), None);

    let record = store.get("dtypes").unwrap().unwrap();
    assert_eq!(record.fields().count(), 17);
    for (field, dtype) in record.fields().zip(DType::ALL) {
        let data = Vec::from_iter(0..2 * dtype.size() as u8);
        assert_eq!(field, Field::new(field.name(), *dtype, &[2, 1], &data));
        assert_eq!(field.name(), dtype.to_string());
    }
}

#[test]
fn segments_without_links_lose_nothing_when_they_are_away_with_the_manifest() {
    let sound = fixture("format-1");
    let whole = restore(&sound);
    let expected = contents(&read_only(&whole));
    let mut left = sound.clone();
    left.retain(|name, _| name == "000000002.fbseg");
    let folder = restore(&left);
    let store = Store::open(&folder).unwrap();
    let _ = store.compact(|_| {}).unwrap();
    replace(&folder, "000000001.fbseg", &sound["000000001.fbseg"]);
    assert!(store.repair(|_| {}).unwrap().salvaged > 0);
    let repaired = contents(&store);
    assert!(expected.iter().all(|(key, value)| repaired[key] == *value));
}

/// The fixture was not closed. Its log is segments 3 to 5, and segment 1 is spent.
#[test]
fn the_links_and_the_spent_files_of_format_1_are_still_understood() {
    let sound = fixture("format-1-linked");
    let expected = Contents::from([
        (b"kept".to_vec(), b"new".to_vec()),
        (b"middle".to_vec(), vec![7; 200]),
    ]);
    let folder = restore(&sound);
    assert_holds(&read_only(&folder), &expected);
    Store::open(&folder).unwrap().close().unwrap();
    assert!(!files(&folder).contains_key("000000001.fbseg"));

    let mut left = sound;
    left.retain(|name, _| name == "000000005.fbseg");
    let folder = restore(&left);
    let findings = read_only(&folder).findings();
    for name in ["000000003.fbseg", "000000004.fbseg"] {
        assert!(findings.iter().any(|found| found.path.ends_with(name)));
    }
}
