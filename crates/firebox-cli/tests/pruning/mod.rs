//! Removing records, and old caches.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use firebox_cache_policy::InUse;
use firebox_store::{Field, Store};

use crate::desk::Desk;

#[test]
fn rm_removes_the_named_records_or_none() {
    let desk = Desk::new();
    let keys: [&[u8]; 6] = [b"a", b"b", b"c", br"x\y", br"x\\y", b"\xff\n"];
    desk.open("s")
        .put_many(&keys.map(|key| (key, [Field::bytes(b"1")])))
        .unwrap();
    desk.assert_refused(
        "rm s a typo",
        "there is no record `typo`, so nothing was removed",
    );
    desk.assert_refused("rm absent a", "there is no store at");
    desk.assert_refused(r"rm s \xff\x0a", "--escaped");

    desk.write("keys.txt", "b\r\na\r\n");
    assert!(
        desk.run("rm s a --keys keys.txt", 0)
            .starts_with("removed 2 records")
    );
    assert!(
        desk.run("rm s a c --ignore-missing", 0)
            .starts_with("removed 1 record ")
    );
    desk.run(r"rm s \xff\x0a x\\y --escaped", 0);
    let left = Vec::from_iter(desk.open("s").keys().unwrap().map(Result::unwrap));
    assert_eq!(left, [br"x\\y"]);
}

/// Makes a cache of one record in the folder `c`, last used so many days ago, and returns its path.
fn cache(desk: &Desk, tag: &str, days: u64) -> String {
    cache_of(desk, tag, days, 1)
}

fn cache_of(desk: &Desk, tag: &str, days: u64, records: u8) -> String {
    let path = format!("c/{tag}.v1.{days:032x}.exact");
    let records = Vec::from_iter((0..records).map(|key| ([key], [Field::bytes(b"1")])));
    desk.open(&path).put_many(&records).unwrap();
    desk.write(&format!("{path}/firebox.in-use"), "");
    let used = SystemTime::now() - Duration::from_secs(days * 24 * 60 * 60 + 60);
    for (file, _) in desk.files(&path) {
        File::options()
            .append(true)
            .open(file)
            .unwrap()
            .set_modified(used)
            .unwrap();
    }
    path
}

#[test]
fn prune_names_old_versions_and_deletes_them_only_when_told() {
    let desk = Desk::new();
    let caches = [("a%2Fb", 1), ("a%2Fb", 5), ("a%2Fb", 40), ("other", 50)];
    let caches = caches.map(|(tag, days)| cache(&desk, tag, days));
    let left = || caches.each_ref().map(|path| desk.path(path).exists());
    let listing = desk.firebox("cache ls c", 0);
    let second = Vec::from_iter(listing.lines().nth(2).unwrap().split_whitespace());
    assert_eq!(second[..2], [&caches[1][2..], "1"]);
    assert_eq!(second[4..], ["5", "days", "ago"]);

    let plan = desk.firebox("cache prune c", 0);
    let named = caches
        .each_ref()
        .map(|path| plan.contains(&format!("would delete {}", &path[2..])));
    assert_eq!((named, left()), ([false, true, true, false], [true; 4]));
    desk.firebox("cache prune c --older-than 30 --yes", 0);
    assert_eq!(left(), [true, true, false, true]);
    desk.firebox("cache prune c --tag a/b --keep 0 --yes", 0);
    assert_eq!(left(), [false, false, false, true]);
    assert_eq!(desk.files("c").len(), 1);
    assert!(
        desk.firebox("cache prune c --tag typo", 2)
            .contains("`typo`")
    );
}

#[test]
fn prune_spares_a_cache_in_use_and_whatever_is_not_only_a_cache() {
    let desk = Desk::new();
    let [read, noted, later, killed] = [1, 2, 3, 4].map(|days| cache(&desk, "tag", days));
    let reader = File::open(desk.path(&format!("{read}/firebox.in-use"))).unwrap();
    reader.lock_shared().unwrap();
    desk.write(&format!("{noted}/notes.txt"), "mine");
    fs::rename(desk.path(&later), desk.path("c/tag.v2.anything")).unwrap();
    fs::rename(
        desk.path(&killed),
        desk.path(&killed.replace("c/", "c/.pruned-")),
    )
    .unwrap();
    desk.open("c/model.v1.final.copy");

    assert!(desk.firebox("cache ls c", 0).contains("in use"));
    let text = desk.firebox("cache prune c --keep 0 --yes", 0);
    for reason in [
        "in use",
        "`notes.txt`",
        "later release",
        "interrupted prune",
    ] {
        assert!(text.contains(reason), "{text}");
    }
    assert_eq!(desk.files("c").len(), 4);

    // Unlocked by hand, because a child that another test is starting may share the descriptor.
    reader.unlock().unwrap();
    desk.firebox("cache prune c --keep 0 --yes", 0);
    assert!(!desk.path(&read).exists());
}

#[test]
fn prune_keeps_no_empty_or_partial_cache_over_a_full_one() {
    let desk = Desk::new();
    let caches = [(1, 0), (2, 3), (3, 50), (4, 3)];
    let caches = caches.map(|(days, records)| cache_of(&desk, "tag", days, records));
    let left = || caches.each_ref().map(|path| desk.path(path).exists());
    let text = desk.firebox("cache prune c --yes", 0);
    assert!(
        text.contains("it has 50 records, and what stays has 3"),
        "{text}"
    );
    assert_eq!(left(), [false, true, true, false]);
    desk.firebox("cache prune c --yes --even-if-fuller", 0);
    assert_eq!(left(), [false, true, false, false]);
}

#[test]
fn prune_spares_a_cache_at_every_moment_of_its_opening() {
    let desk = Desk::new();
    let prune = || desk.firebox("cache prune c --keep 0 --yes", 0);
    let old = cache(&desk, "old", 9);
    let new = old.replace("old", "new");
    for (path, reason) in [(old, "in use"), (new, "being opened")] {
        let path = desk.path(&path);
        let spared = format!("sparing {}", path.file_name().unwrap().display());
        let prune_meanwhile = || {
            let text = prune();
            let says_why = |line: &str| line.starts_with(&spared) && line.contains(reason);
            assert!(text.lines().any(says_why), "{text}");
        };
        let opened = InUse::open(&path, || {
            fs::create_dir_all(&path).unwrap();
            prune_meanwhile();
            Store::open(&path).inspect(|_| prune_meanwhile())
        });
        let (store, _in_use) = opened.unwrap();
        prune();
        store.put("key", &[Field::bytes(b"2")]).unwrap();
    }
}
