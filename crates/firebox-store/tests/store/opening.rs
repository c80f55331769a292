use std::fs;
use std::path::Path;

use firebox_store::{DType, Error, FORMAT_VERSION, Field, Store};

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
        bytes[8..12].copy_from_slice(&(FORMAT_VERSION + 1).to_le_bytes());
    }
    for _ in ["with its manifest", "without"] {
        let folder = restore(&newer);
        let error = Store::open(&folder).unwrap_err();
        assert!(matches!(error, Error::NewerFormat { found, .. } if found == FORMAT_VERSION + 1));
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

/// The fixture has a sealed segment, a run, a tombstone, and a commit that no run covers.
#[test]
fn a_store_of_format_1_still_opens() {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-1");
    let folder = restore(&files(fixture));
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
