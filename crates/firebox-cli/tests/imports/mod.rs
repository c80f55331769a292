//! What an import does to the records that a store has, and in which order it takes files.

use std::fs;
use std::process::Stdio;

use firebox_store::{DType, Field};

use crate::arrays::integer_npy;
use crate::desk::{Desk, floats, integers};

#[test]
fn records_are_replaced_only_when_that_is_asked_for() {
    let desk = Desk::new();
    for (store, words) in [
        ("numbered", "version1.npy --rows"),
        ("keyed", "polars.parquet"),
        ("whole", "version1.npy version2.npy label.npy"),
    ] {
        desk.run(&format!("import {store} {words}"), 0);
        let before = desk.files(store);
        desk.assert_refused(&format!("import {store} {words}"), "already has record");
        assert!(desk.files(store) == before);
        assert_eq!(
            desk.run(&format!("import {store} {words} --replace"), 0),
            format!("imported 3 records into {store}, replacing 3\n")
        );
    }
    desk.write("keys.txt", "x\ny\né\n");
    desk.assert_refused("import keyed label.npy --rows --keys keys.txt", "`é`");
    assert_eq!(desk.run("ls keyed", 0), "a\nb\né\n");
}

#[test]
fn an_append_numbers_on_from_the_highest_key() {
    let desk = Desk::new();
    desk.run("import s version1.npy --rows", 0);
    desk.run("rm s 0", 0);
    assert_eq!(
        desk.run("import s label.npy --rows --append", 0),
        "imported 3 records into s\n"
    );
    desk.write("keys.txt", "x\ny\n4\n");
    desk.assert_refused(
        "import s version1.npy --rows --keys keys.txt --append",
        "already has record `4`",
    );
    assert_eq!(desk.run("ls s", 0), "1\n2\n3\n4\n5\n");
}

#[test]
fn appends_at_the_same_time_keep_every_row() {
    let desk = Desk::new();
    let start = |part: i64| {
        desk.write(
            &format!("{part}.npy"),
            integer_npy(part * 100..part * 100 + 100),
        );
        let mut command = desk.command(&format!("store import s {part}.npy --rows --append"));
        command.stdout(Stdio::null()).spawn().unwrap()
    };
    for mut child in [0, 1, 2, 3].map(start) {
        assert!(child.wait().unwrap().success());
    }
    let records = desk.open("s").records().unwrap().map(Result::unwrap);
    let mut values = Vec::from_iter(
        records.map(|it| i64::from_le_bytes(it.field("data").unwrap().data().try_into().unwrap())),
    );
    values.sort_unstable();
    assert_eq!(values, Vec::from_iter(0..400));
}

#[test]
fn fields_are_added_to_the_records_that_are_there() {
    let desk = Desk::new();
    desk.run("import s --rows emb=version1.npy", 0);
    desk.write("two.npy", integer_npy(7..9));
    let expect = |label| {
        let (emb, label) = (floats(8..12), integers([label]));
        let fields = [
            Field::new("emb", DType::F32, &[4], &emb),
            Field::new("label", DType::I64, &[], &label),
        ];
        desk.assert_record("s", "2", &fields);
    };
    assert_eq!(
        desk.run("import s --rows label=label.npy --add-fields", 0),
        "added fields to 3 records of s\n"
    );
    desk.write("some.txt", "2\n0\n");
    desk.write("other.txt", "2\n3\n");
    for (words, cause) in [
        ("s label=label.npy", "record `0` already has `label`"),
        ("s x=two.npy", "2 rows for the store's 3 numbered records"),
        ("s x=two.npy --keys other.txt", "no record `3` to add"),
        ("absent x=two.npy", "there is no store"),
    ] {
        desk.assert_refused(&format!("import {words} --rows --add-fields"), cause);
    }
    expect(2);
    desk.run(
        "import s --rows label=two.npy --keys some.txt --add-fields --replace",
        0,
    );
    expect(7);
}

#[test]
fn parts_in_a_shells_order_are_refused_until_their_order_is_stated() {
    let desk = Desk::new();
    for (name, value) in [
        ("train_1", 1),
        ("train_2", 2),
        ("train_10", 10),
        ("test_1", 11),
    ] {
        desk.write(&format!("{name}.npy"), integer_npy(value..value + 1));
    }
    desk.write("keys.txt", "1\n2\n10\n11\n");
    let files = "--rows train_1.npy train_10.npy train_2.npy test_1.npy";
    for keys in ["", " --keys keys.txt"] {
        desk.assert_refused(
            &format!("import s {files}{keys}"),
            "train_10.npy comes before train_2.npy",
        );
    }
    for (order, values) in [("numeric", [1, 2, 10, 11]), ("given", [1, 10, 2, 11])] {
        desk.run(
            &format!("import {order} {files} --keys keys.txt --order {order}"),
            0,
        );
        for (key, value) in ["1", "2", "10", "11"].into_iter().zip(values) {
            desk.assert_record(
                order,
                key,
                &[Field::new("data", DType::I64, &[], &integers([value]))],
            );
        }
    }
}

#[test]
fn a_folder_gives_its_tables_in_natural_order_without_markers() {
    let desk = Desk::new();
    for part in [
        "t/n=10/part",
        "t/n=9/sub/part",
        "t/_temporary/part",
        "t/n=%2D1/part",
    ] {
        fs::create_dir_all(desk.path(part).parent().unwrap()).unwrap();
        fs::copy(desk.path("plain.parquet"), desk.path(part)).unwrap();
    }
    desk.write("t/_SUCCESS", "");
    desk.write("t/n=10/.part.crc", "");
    desk.run("import s t --columns n", 0);
    for (key, value) in [("0", 9), ("1", 10), ("2", -1)] {
        desk.assert_record(
            "s",
            key,
            &[Field::new("n", DType::I64, &[], &integers([value]))],
        );
    }
    desk.write("keys.txt", "x\ny\nz\n");
    desk.assert_refused("import u t --keys keys.txt", "have lost their order");

    for (renamed, cause) in [
        ("t/n=ten", "column `n`: it holds text"),
        (
            "t/n=__HIVE_DEFAULT_PARTITION__",
            "column `n`: row 0 is null",
        ),
    ] {
        fs::rename(desk.path("t/n=10"), desk.path(renamed)).unwrap();
        desk.assert_refused("import u t", cause);
        fs::rename(desk.path(renamed), desk.path("t/n=10")).unwrap();
    }
    desk.write("t/README.md", "Words");
    desk.assert_refused("import u t", "name the files in it");
    fs::create_dir(desk.path("t/_delta_log")).unwrap();
    desk.assert_refused("import u t", "Delta table");
}

#[test]
fn a_partition_is_a_column_whether_its_folder_or_its_files_are_named() {
    let desk = Desk::new();
    let fields = [
        Field::new("x", DType::F32, &[], &[0; 4]),
        Field::new("label", DType::I8, &[], &[10]),
        Field::new("flag", DType::Bool, &[], &[1]),
    ];
    for (store, files, keys) in [
        ("all", "by-label", "b\na\nc\n"),
        ("some", "by-label/label=10 by-label/label=2", "a\nb\n"),
        ("one", "by-label/label=10/flag=true/0.parquet", "a\n"),
    ] {
        desk.run(&format!("import {store} {files}"), 0);
        assert_eq!(desk.run(&format!("ls {store}"), 0), keys);
        desk.assert_record(store, "a", &fields);
    }

    // Without pandas' word for it, a folder above the table counts only if the files differ in it.
    for folder in ["seed=1", "seed=2"] {
        fs::create_dir(desk.path(folder)).unwrap();
        fs::copy(desk.path("plain.parquet"), desk.path(folder).join("x")).unwrap();
    }
    desk.run("import alone seed=1/x", 0);
    desk.assert_record("alone", "0", &fields[..1]);
    desk.run("import both seed=1/x seed=2/x", 0);
    let seed = integers([2]);
    desk.assert_record(
        "both",
        "1",
        &[
            fields[0].clone(),
            Field::new("seed", DType::I64, &[], &seed),
        ],
    );
}
