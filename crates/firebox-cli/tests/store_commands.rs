//! `firebox store` and `firebox cache`, run as a user runs them.

mod arrays;
mod desk;
mod exports;
mod frames;
mod imports;
mod pruning;
mod tables;
mod terminal;

use std::fs;

use firebox_store::{DType, Field, Store};

use desk::{Desk, floats};

#[test]
fn every_layout_that_numpy_and_safetensors_write_arrives_little_endian_and_row_major() {
    let desk = Desk::new();
    let files = "version1.npy version2.npy version3.npy fortran_big.npy plain.npz compressed.npz torch.safetensors";
    assert_eq!(
        desk.run(&format!("import s {files}"), 0),
        "imported 12 records into s\n"
    );

    let expect = |key, dtype, shape: &[usize], data: &[u8]| {
        desk.assert_record("s", key, &[Field::new("data", dtype, shape, data)]);
    };
    for key in [
        "version1",
        "version2",
        "version3",
        "features",
        "layer.weight",
    ] {
        expect(key, DType::F32, &[3, 4], &floats(0..12));
    }
    expect(
        "fortran_big",
        DType::I16,
        &[2, 3, 4],
        &Vec::from_iter((0..24).flat_map(i16::to_le_bytes)),
    );
    expect("scalar", DType::F64, &[], &[0; 8]);
    expect("empty", DType::U8, &[0, 3], &[]);
    expect("flags", DType::Bool, &[2], &[0, 1]);
    expect("complex", DType::C64, &[2], &floats(0..4));
    expect("brain", DType::BF16, &[3], &[0, 0, 0x80, 0x3f, 0, 0x40]);
}

#[test]
fn rows_take_a_files_tensors_as_fields_and_count_on_through_files() {
    let desk = Desk::new();
    desk.run("import table compressed.npz --rows", 0);
    let (features, label) = (floats(8..12), 2i64.to_le_bytes());
    let fields = [
        Field::new("features", DType::F32, &[4], &features),
        Field::new("label", DType::I64, &[], &label),
    ];
    desk.assert_record("table", "2", &fields);

    desk.run("import shards version1.npy version2.npy --rows", 0);
    assert_eq!(desk.run("ls shards", 0), "0\n1\n2\n3\n4\n5\n");
    desk.assert_record(
        "shards",
        "4",
        &[Field::new("data", DType::F32, &[4], &floats(4..8))],
    );
}

#[test]
fn key_files_may_have_any_line_ending_and_a_byte_order_mark() {
    let desk = Desk::new();
    let utf16 = "\u{feff}a\r\nb b\r\né\r\n"
        .encode_utf16()
        .flat_map(u16::to_le_bytes);
    let utf8 = [
        "a\nb b\né",
        "\u{feff}a\r\nb b\r\né\r\n \r\n\r\n",
        "a\rb b\ré\r",
    ]
    .map(|text| text.into());
    for (number, bytes) in utf8.into_iter().chain([Vec::from_iter(utf16)]).enumerate() {
        fs::write(desk.path("keys.txt"), bytes).unwrap();
        desk.run(
            &format!("import s{number} version1.npy --rows --keys keys.txt"),
            0,
        );
        assert_eq!(desk.run(&format!("ls s{number}"), 0), "a\nb b\né\n");
    }
}

#[test]
fn space_around_the_lines_of_a_key_file_gives_the_clean_files_result() {
    let desk = Desk::new();
    desk.write("clean.txt", "a\nb b\nc\n");
    desk.write("typed.txt", "a  \r\n  b b\t\r\nc\u{a0}");
    for input in ["version1.npy --rows", "kinds.parquet --columns flag"] {
        let [clean, typed] = ["clean", "typed"].map(|name| {
            let said = desk.run(&format!("import s {input} --keys {name}.txt"), 0);
            let listing = desk.run("ls s --long", 0);
            desk.run(&format!("rm s --keys {name}.txt"), 0);
            assert_eq!(desk.run("ls s", 0), "");
            (said, listing)
        });
        assert!(clean.1.starts_with("a\t"), "{clean:?}");
        assert_eq!(typed, clean);
    }
}

#[test]
fn space_that_may_belong_to_a_key_is_refused() {
    let desk = Desk::new();
    desk.write("twice.txt", "a\na \nb\n");
    desk.assert_refused(
        "import s version1.npy --rows --keys twice.txt",
        "lines 1 and 2 both hold the key `a`; space around a line is no part of its key",
    );

    for key in ["a", "a ", "b", "c"] {
        desk.open("s").put(key, &[Field::bytes(b"old")]).unwrap();
    }
    desk.write("keys.txt", "a \nb\nc\n");
    let cause = r"the store has a record `a\x20` with that space";
    desk.assert_refused(
        "import s version1.npy --rows --keys keys.txt --replace",
        cause,
    );
    desk.assert_refused("rm s --keys keys.txt", cause);
    desk.assert_refused("export s out.npz --rows", r"`a\x20` cannot be a line");
    for key in ["a", "a ", "b", "c"] {
        desk.assert_record("s", key, &[Field::bytes(b"old")]);
    }
}

#[test]
fn a_refused_import_names_the_cause_and_changes_nothing() {
    let desk = Desk::new();
    desk.run("import s version1.npy", 0);
    for (name, text) in [
        ("short.txt", &b"a\nb\n"[..]),
        ("twice.txt", b"a\nb\na\n"),
        ("gap.txt", b"a\n\nb\n"),
        ("latin.txt", b"a\n\xe9\nb\n"),
    ] {
        fs::write(desk.path(name), text).unwrap();
    }
    for name in ["version1.npy", "compressed.npz", "torch.safetensors"] {
        let bytes = fs::read(desk.path(name)).unwrap();
        fs::write(
            desk.path(&format!("cut-{name}")),
            &bytes[..bytes.len() - 30],
        )
        .unwrap();
    }
    fs::copy(desk.path("plain.npz"), desk.path("flipped.npz")).unwrap();
    desk.damage("flipped.npz", &3f32.to_be_bytes());

    let before = (desk.files("."), desk.files("s"));
    for (words, cause) in [
        (
            "pickled.npy",
            "pickled.npy: it holds pickled Python objects",
        ),
        ("late_pickle.npz", "array `bad`: it holds pickled"),
        ("structured.npy", "structured.npy: it is a structured array"),
        ("text.npy", "its dtype is `<U1`"),
        ("make.py", "not an npy, npz or safetensors file"),
        ("absent.npy", "cannot import absent.npy"),
        ("cut-version1.npy", "cut short"),
        ("cut-compressed.npz", "incomplete zip"),
        ("cut-torch.safetensors", "cut short"),
        ("flipped.npz", "array `complex`"),
        ("compressed.npz version2.npy", "both give record `version2`"),
        ("fortran_big.npy --rows", "puts files one after another"),
        ("plain.npz --rows", "rows"),
        ("--rows --keys short.txt", "short.txt has 2 keys for 3 rows"),
        (
            "--rows --keys twice.txt",
            "lines 1 and 3 both hold the key `a`",
        ),
        ("--rows --keys gap.txt", "line 2 is blank"),
        ("--rows --keys latin.txt", "line 2 is not UTF-8"),
        ("--keys short.txt", "--rows"),
    ] {
        for store in ["s", "new"] {
            let text = desk.run(&format!("import {store} version2.npy {words}"), 2);
            assert!(text.contains(cause), "{words}: {text}");
        }
        assert!(
            (desk.files("."), desk.files("s")) == before,
            "{words} changed a file"
        );
    }
}

#[test]
fn importing_an_export_restores_every_record() {
    let desk = Desk::new();
    let store = desk.open("s");
    let data = Vec::from_iter(0..48);
    let names = Vec::from_iter(DType::ALL.iter().map(DType::to_string));
    let every_dtype = DType::ALL.iter().zip(&names);
    let every_dtype =
        every_dtype.map(|(&dtype, name)| Field::new(name, dtype, &[3], &data[..3 * dtype.size()]));
    let records: [(&[u8], Vec<Field>); 7] = [
        (b"plain", vec![Field::new("x", DType::U8, &[], &[1])]),
        (b"all", every_dtype.collect()),
        (b"all:f32", vec![Field::bytes(b"collides")]),
        (
            b"__metadata__",
            vec![Field::new("x", DType::F32, &[0, 2], &[])],
        ),
        (b"\xff\0", vec![Field::new("x", DType::U8, &[], &[2])]),
        (br"\xff\x00", vec![Field::new("x", DType::U8, &[], &[3])]),
        (b"flex", vec![Field::new("x", DType::Flex32, &[], &[4; 4])]),
    ];
    store.put_many(&records).unwrap();
    desk.run("export s out.safetensors", 0);

    let bytes = fs::read(desk.path("out.safetensors")).unwrap();
    let file = safetensors::SafeTensors::deserialize(&bytes).unwrap();
    let (_, header) = safetensors::SafeTensors::read_metadata(&bytes).unwrap();
    assert_eq!(header.metadata().as_ref().unwrap()["format"], "pt");
    assert_eq!(file.tensor("plain").unwrap().data(), [1]);
    assert_eq!(file.tensor("all:f32").unwrap().data(), &data[..12]);
    for (name, tensor) in file.iter() {
        let offset = tensor.data().as_ptr().addr() - bytes.as_ptr().addr();
        assert_eq!(
            offset % (tensor.dtype().bitsize() / 8),
            0,
            "{name} is not aligned"
        );
    }

    assert_eq!(
        desk.run("import copy out.safetensors", 0),
        "imported 7 records into copy\n"
    );
    for (key, fields) in &records {
        desk.assert_record("copy", key, fields);
    }
}

#[test]
fn an_export_of_format_1_still_imports() {
    let desk = Desk::new();
    desk.run("import s export-format-1.safetensors", 0);
    assert_eq!(desk.run("ls s --long", 0).lines().count(), 3);
    let (features, label) = (floats(4..8), 1i64.to_le_bytes());
    let fields = [
        Field::new("features", DType::F32, &[4], &features),
        Field::new("label", DType::I64, &[], &label),
    ];
    desk.assert_record("s", "1", &fields);
}

#[test]
fn damage_is_named_with_status_1_until_a_compaction_drops_it() {
    let desk = Desk::new();
    desk.run("import s fortran_big.npy version1.npy", 0);
    assert!(desk.run("verify s", 0).starts_with("ok: 2 sound records"));
    desk.damage("s/000000001.fbseg", &floats(5..9));

    for command in [
        "verify s",
        "verify s --positioned",
        "ls s --long",
        "export s out.safetensors",
        "merge other s",
        "compact s",
    ] {
        assert!(
            desk.run(command, 1)
                .contains("record `version1` is damaged"),
            "{command}"
        );
    }
    assert!(!desk.path("out.safetensors").exists());
    desk.run("verify s", 0);
    for store in ["s", "other"] {
        assert_eq!(
            desk.run(&format!("ls {store} -l"), 0),
            "fortran_big\tdata: i16 [2, 3, 4]\n"
        );
    }
}

#[test]
fn a_merge_counts_conflicts_and_keeps_the_destinations_record() {
    let desk = Desk::new();
    desk.run("import s fortran_big.npy --rows", 0);
    desk.run("import other version1.npy --rows", 0);
    assert!(
        desk.run("merge s other absent", 2)
            .contains("there is no store at")
    );
    assert!(desk.run("info s", 0).contains("records  2\n"));

    assert!(
        desk.run("merge s other", 0)
            .contains("1 added, 0 identical, 2 conflicts")
    );
    assert!(
        desk.run("info s", 0)
            .contains("first    0 (data: i16 [3, 4])")
    );
}

#[test]
fn commands_that_read_make_no_store_and_refuse_a_foreign_folder() {
    let desk = Desk::new();
    let before = desk.files(".");
    for command in ["info", "ls", "verify", "compact"] {
        assert!(
            desk.run(&format!("{command} absent"), 2)
                .contains("there is no store at")
        );
        assert!(
            desk.run(&format!("{command} ."), 2)
                .contains("is not a Firebox store")
        );
    }
    assert!(
        desk.run("import . version1.npy", 2)
            .contains("is not a Firebox store")
    );
    assert!(desk.files(".") == before);
}

#[test]
fn every_command_names_an_older_manifest_and_keeps_the_records() {
    for command in [
        "verify s",
        "info s",
        "ls s",
        "export s out.safetensors",
        "import s version2.npy --replace",
        "rm s absent --ignore-missing",
        "merge other s",
        "compact s",
        "repair s",
    ] {
        let desk = Desk::new();
        desk.run("import s version1.npy --rows", 0);
        let manifest = fs::read(desk.path("s/firebox.manifest")).unwrap();
        desk.run("compact s", 0);
        fs::write(desk.path("s/firebox.manifest"), manifest).unwrap();
        let said = desk.run(command, 1);
        assert_eq!(said.matches("the manifest is older").count(), 1, "{said}");
        assert_eq!(
            desk.open("s").contains_many(&["0", "1", "2"]).unwrap(),
            [true; 3]
        );
        desk.run("verify s", 0);
    }
}

#[test]
fn a_repair_says_what_is_in_doubt_and_what_it_salvages() {
    let desk = Desk::new();
    let store = Store::builder()
        .segment_bytes(100)
        .open(desk.path("live"))
        .unwrap();
    for key in ["old", "new"] {
        store.put(key, &[Field::bytes(b"1")]).unwrap();
    }
    fs::create_dir(desk.path("s")).unwrap();
    let copy = |name| fs::copy(desk.path("live").join(name), desk.path("s").join(name)).unwrap();
    copy("firebox.manifest");
    copy("000000001.fbseg");

    assert!(desk.run("verify s", 1).contains("`firebox store repair`"));
    assert!(desk.run("compact s", 1).contains("nothing was compacted"));
    let said = desk.run("import s version1.npy --rows --append", 2);
    assert!(said.contains("cannot tell which keys are taken"), "{said}");
    assert!(
        desk.run("repair s", 1)
            .contains("1 record kept that a lost file")
    );
    desk.run("verify s", 0);

    copy("000000002.fbseg");
    assert!(desk.run("compact s", 1).contains("does not list the file"));
    let said = desk.run("repair s", 1);
    assert!(
        said.contains("1 record salvaged") && said.contains("set aside"),
        "{said}"
    );
    assert_eq!(desk.run("ls s", 0), "old\nnew\n");
}
