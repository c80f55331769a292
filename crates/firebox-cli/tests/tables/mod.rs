//! Importing Parquet and Arrow files as pyarrow, Polars and pandas write them.

use std::fs;

use firebox_store::{DType, Field};

use crate::desk::{Desk, floats, integers};

#[test]
fn one_table_gives_the_same_records_whoever_wrote_it() {
    let desk = Desk::new();
    let files = desk.files(".").into_iter();
    let names = files.map(|(path, _)| path.file_name().unwrap().to_str().unwrap().to_owned());
    let names = Vec::from_iter(names.filter(|name| {
        ["pyarrow", "polars", "pandas"]
            .iter()
            .any(|by| name.starts_with(by))
    }));
    assert_eq!(names.len(), 14);
    for name in names {
        let store = format!("{name}.store");
        desk.run(&format!("import {store} {name}"), 0);
        assert_eq!(desk.run(&format!("ls {store}"), 0), "a\nb\né\n");
        for (row, (key, tokens)) in (0..).zip([("a", &[1, 2][..]), ("b", &[]), ("é", &[3])]) {
            let (emb, label) = (floats(row * 4..row * 4 + 4), integers([row.into()]));
            let (shape, tokens) = ([tokens.len()], integers(tokens.to_vec()));
            let fields = [
                Field::new("emb", DType::F32, &[4], &emb),
                Field::new("tokens", DType::I64, &shape, &tokens),
                Field::new("label", DType::I64, &[], &label),
            ];
            desk.assert_record(&store, key, &fields);
        }
    }
}

#[test]
fn tensors_nested_lists_bytes_and_dictionaries_become_fields_under_integer_keys() {
    let desk = Desk::new();
    desk.run(
        "import s kinds.parquet --key-column id --columns tensor,boxes,flag,half,image,class",
        0,
    );
    assert_eq!(desk.run("ls s", 0), "-5\n0\n1099511627776\n");
    let fields = [
        Field::new("tensor", DType::U8, &[2, 3], &[12, 13, 14, 15, 16, 17]),
        Field::new("boxes", DType::U8, &[1, 2], &[5, 6]),
        Field::new("flag", DType::Bool, &[], &[1]),
        Field::new("half", DType::F16, &[], &[0, 0x42]),
        Field::new("image", DType::U8, &[4], b"jpeg"),
        Field::new("class", DType::U8, &[], &[7]),
    ];
    desk.assert_record("s", "1099511627776", &fields);
    assert!(desk.run("ls s -l", 0).contains("boxes: u8 [0, 2], flag"));
}

#[test]
fn a_table_without_keys_is_numbered_or_keyed_by_a_file_and_joins_other_rows() {
    let desk = Desk::new();
    desk.run(
        "import numbered kinds.parquet kinds.parquet --columns flag",
        0,
    );
    assert_eq!(desk.run("ls numbered", 0), "0\n1\n2\n3\n4\n5\n");

    desk.write("keys.txt", "x\ny\nz\n");
    desk.run(
        "import s kinds.parquet label=label.npy --rows --columns flag --keys keys.txt",
        0,
    );
    let label = integers([2]);
    let fields = [
        Field::new("flag", DType::Bool, &[], &[1]),
        Field::new("label", DType::I64, &[], &label),
    ];
    desk.assert_record("s", "z", &fields);
}

#[test]
fn a_pandas_index_gives_the_keys_even_where_it_is_only_a_range_in_the_metadata() {
    let desk = Desk::new();
    desk.run("import s range.parquet", 0);
    assert_eq!(desk.run("ls s", 0), "30\n20\n10\n");
    desk.assert_refused(
        "import t range-stale.parquet",
        "another number of rows than 2",
    );
    desk.run(
        "import t pandas-filtered.parquet --key-column __index_level_0__ --columns emb",
        0,
    );
    assert_eq!(desk.run("ls t", 0), "7\n3\n9\n");
    desk.write("keys.txt", "x\ny\nz\n");
    for words in ["pandas-filtered.parquet", "range.parquet --keys keys.txt"] {
        assert!(
            desk.run(&format!("import u {words}"), 0)
                .contains("the pandas index of")
        );
    }
}

#[test]
fn a_null_or_a_column_that_is_no_tensor_is_named() {
    let desk = Desk::new();
    for (words, cause) in [
        (
            "",
            "column `text`: it holds text, which cannot be a tensor; take it for the keys with --key-column text",
        ),
        (" --columns date", "column `date`: it holds Date32"),
        (" --columns gap", "column `gap`: row 1 is null"),
        (" --columns hole", "column `hole`: row 2: it holds a null"),
        (
            " --columns jagged",
            "column `jagged`: row 1: it holds lists of 1 and of 2",
        ),
        (
            " --columns turned",
            "column `turned`: its tensors are not row-major",
        ),
        (" --columns Flag", "it has no `Flag`, only `id`, `tensor`"),
        (" --columns flag --key-column ID", "it has no `ID`"),
        (
            " --columns flag --key-column half",
            "column `half` holds Float16",
        ),
        (
            " --columns flag --key-column image",
            "key column `image`: row 1: it has 0 bytes",
        ),
        (
            " --columns flag --key-column text",
            "row 0 of kinds.parquet and row 2 of kinds.parquet both have the key `x`",
        ),
        (
            " label.npy --columns flag",
            "--columns has nothing to choose",
        ),
    ] {
        desk.assert_refused(&format!("import s kinds.parquet{words}"), cause);
    }
    desk.assert_refused("import s polars.parquet label.npy", "add --rows");
    desk.assert_refused(
        "import s polars.parquet polars.arrow",
        "of polars.arrow both have the key",
    );
    desk.assert_refused(
        "import s label.npy --rows --key-column id",
        "only Parquet and Arrow",
    );
}

#[test]
fn a_table_that_is_cut_short_is_refused() {
    let desk = Desk::new();
    let cut = |name, bytes| {
        let whole = fs::read(desk.path(name)).unwrap();
        desk.write("cut", &whole[..whole.len() - bytes]);
    };
    for name in ["polars.parquet", "polars.arrow", "pyarrow-stream.arrow"] {
        cut(name, 30);
        desk.assert_refused("import s cut", "damaged, incomplete");
    }
}
