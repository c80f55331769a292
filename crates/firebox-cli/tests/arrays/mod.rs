//! Importing npy, npz and safetensors files as other programs write them.

use std::fs;

use firebox_store::{DType, Field};

use crate::desk::{Desk, floats, integers};

pub fn npy(header: &str, data: &[u8]) -> Vec<u8> {
    let len = (header.len() as u16).to_le_bytes();
    [b"\x93NUMPY\x01\x00", &len[..], header.as_bytes(), data].concat()
}

pub fn integer_npy(values: std::ops::Range<i64>) -> Vec<u8> {
    let len = values.end - values.start;
    let header = format!("{{'descr': '<i8', 'fortran_order': False, 'shape': ({len},)}}");
    npy(&header, &integers(values))
}

#[test]
fn every_spelling_of_a_header_that_numpy_reads_gives_the_same_array() {
    let desk = Desk::new();
    let data = floats(0..12);
    for header in [
        "{'descr': '<f4', 'fortran_order': False, 'shape': (3L, 4L), }\n",
        "{'descr': '=f4', 'fortran_order': False, 'shape': (3, 4)}",
        "  \t{'descr': 'f4', 'fortran_order': False, 'shape': (3, 4,)}  \n  ",
        "{\"shape\":(3,4),\r\n \"fortran_order\":False,\"descr\":\"float32\"}\n",
    ] {
        desk.write("a.npy", npy(header, &data));
        desk.run("import s a.npy", 0);
        desk.assert_record("s", "a", &[Field::new("data", DType::F32, &[3, 4], &data)]);
        desk.run("rm s a", 0);
    }
}

#[test]
fn a_file_that_is_not_what_it_seems_is_named_for_what_it_is() {
    let desk = Desk::new();
    let nested = npy(&format!("{{'shape': {}", "(".repeat(20_000)), &[]);
    let pointer = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n";
    for (bytes, cause) in [
        (
            &b"\x93NUMPY\x02\x00\xff\xff\xff\xff{}"[..],
            "claims 4294967295 bytes",
        ),
        (b"\x93NUMPY\x01\x00\xff\x00{}", "the file ends inside it"),
        (&nested, "header is unreadable"),
        (pointer, "it is a Git LFS pointer"),
        (
            b"{\"hidden_size\": 4}",
            "not the index of a sharded checkpoint",
        ),
        (br#"{"weight_map": {"emb": "../a"}}"#, "outside its folder"),
        (br#"{"weight_map": {"emb": "absent"}}"#, "its shard absent"),
        (
            br#"{"weight_map": {"emb": "model-2.safetensors"}}"#,
            "does not hold it",
        ),
    ] {
        desk.write("file", bytes);
        desk.assert_refused("import s file", cause);
    }
    desk.assert_refused("import s e4m3.npy", "which 8-bit type");
    desk.assert_refused("import s .", "only a folder of tables");
}

#[test]
fn ml_dtypes_side_members_shards_and_padded_headers_are_read() {
    let desk = Desk::new();
    let header = br#"  {"x":{"dtype":"U8","shape":[1],"data_offsets":[0,1]}}"#;
    let len = (header.len() as u64).to_le_bytes();
    desk.write("padded.safetensors", [&len[..], header, &[7]].concat());
    let text = desk.run("import s brain.npy e5m2.npy side.npz padded.safetensors", 0);
    assert!(text.contains("warning: left out what is no array in side.npz: `meta.json`"));
    desk.run("import shards model.safetensors.index.json", 0);
    desk.run("import chosen late_pickle.npz --columns good", 0);

    let expect = |store, key, dtype, shape: &[usize], data: &[u8]| {
        desk.assert_record(store, key, &[Field::new("data", dtype, shape, data)]);
    };
    expect(
        "s",
        "brain",
        DType::BF16,
        &[3],
        &[0, 0, 0x80, 0x3f, 0, 0x40],
    );
    expect("s", "e5m2", DType::F8E5M2, &[3], &[0, 0x3c, 0x40]);
    expect("s", "x", DType::U8, &[1], &[7]);
    expect("shards", "label", DType::I64, &[3], &integers(0..3));
    for (store, key) in [("s", "emb"), ("shards", "emb"), ("chosen", "good")] {
        expect(store, key, DType::F32, &[3, 4], &floats(0..12));
    }
}

#[test]
fn a_column_major_array_of_several_chunks_arrives_row_major() {
    let desk = Desk::new();
    // Rows so long that the array is rewritten first, and rows short enough to be read in place.
    for [rows, height, width] in [[40, 170, 180], [1100, 30, 37]] {
        let value = |at: i64| {
            let (row, column) = (at % rows, at / rows);
            (row * height + column % height) * width + column / height
        };
        let header = format!(
            "{{'descr': '<i8', 'fortran_order': True, 'shape': ({rows}, {height}, {width})}}"
        );
        let row_len = height * width;
        desk.write(
            "f.npy",
            npy(&header, &integers((0..rows * row_len).map(value))),
        );
        desk.run("import s f.npy --replace", 0);
        desk.run("import s f.npy --rows --replace", 0);

        let store = desk.open("s");
        let data = |key: String| {
            store
                .get(key)
                .unwrap()
                .unwrap()
                .field("data")
                .unwrap()
                .data()
                .to_vec()
        };
        let expected = integers(0..rows * row_len);
        assert!(data("f".to_owned()) == expected);
        assert!(Vec::from_iter((0..rows).map(|row| data(row.to_string()))).concat() == expected);
    }
}

#[test]
fn named_files_are_fields_however_their_parts_are_cut() {
    let desk = Desk::new();
    desk.write("six.npy", integer_npy(10..16));
    desk.write("keys.txt", "a\nb\nc\nd\ne\nf\n");
    desk.run(
        "import s --rows --keys keys.txt emb=version1.npy label=six.npy emb=version2.npy",
        0,
    );
    let (emb, label) = (floats(4..8), integers([14]));
    let fields = [
        Field::new("emb", DType::F32, &[4], &emb),
        Field::new("label", DType::I64, &[], &label),
    ];
    desk.assert_record("s", "e", &fields);

    fs::create_dir(desk.path("split=train")).unwrap();
    fs::copy(desk.path("six.npy"), desk.path("split=train/six.npy")).unwrap();
    desk.run("import t split=train/six.npy", 0);
    for (words, cause) in [
        (
            "--rows emb=version1.npy label=six.npy",
            "`emb` has 3 rows and `label` has 6",
        ),
        ("--rows a=compressed.npz", "it holds 2 tensors"),
        (
            "--rows compressed.npz label=label.npy",
            "two fields are named `label`",
        ),
        ("emb=version1.npy", "needs --rows"),
    ] {
        desk.assert_refused(&format!("import new {words}"), cause);
    }
}

#[test]
fn a_long_key_file_is_read_across_its_buffers() {
    let desk = Desk::new();
    desk.write("rows.npy", integer_npy(0..9000));
    let keys = String::from_iter((0..9000).map(|row| format!("🔥{row}\n")));
    let text = format!("\u{feff}{}", keys.replace('\n', "\r\n"));
    let utf16 = Vec::from_iter(text.encode_utf16().flat_map(u16::to_be_bytes));
    for (store, bytes) in [("utf8", text.as_bytes()), ("utf16", &utf16)] {
        desk.write("keys.txt", bytes);
        desk.run(
            &format!("import {store} rows.npy --rows --keys keys.txt"),
            0,
        );
        assert!(desk.run(&format!("ls {store}"), 0) == keys);
    }
    for (bytes, cause) in [
        (&utf16[..utf16.len() - 1], "line 9001 is not UTF-16"),
        (&[b'k'; 100_000], "line 1 is past the limit"),
    ] {
        desk.write("keys.txt", bytes);
        desk.assert_refused("import s rows.npy --rows --keys keys.txt", cause);
    }
}
