//! Exporting by rows and as tables.

use std::fs;

use firebox_store::{DType, Field};

use crate::desk::{Desk, floats, integers};

/// Three records with a field of each of these dtypes, as the store `s`.
struct Sample(Vec<(String, DType)>);

impl Sample {
    const KEYS: [&str; 3] = ["b", r"dir\é", "10"];

    fn put(desk: &Desk, dtypes: impl IntoIterator<Item = DType>) -> Self {
        let mut named = Vec::from_iter(dtypes.into_iter().map(|dtype| (dtype.to_string(), dtype)));
        named.sort();
        let sample = Self(named);
        sample.for_each(|key, fields| {
            let version = Field::new("@version", DType::U64, &[], &[9; 8]);
            let mut fields = [fields, &[version]].concat();
            // Writers differ in the order of their fields.
            fields.rotate_left(key.len() - 1);
            desk.open("s").put(key, &fields).unwrap();
        });
        sample
    }

    fn for_each(&self, mut visit: impl FnMut(&str, &[Field])) {
        let (bytes, flags) = (Vec::from_iter(0..=255), [0, 1, 1, 0].repeat(3));
        for (row, key) in Self::KEYS.into_iter().enumerate() {
            let fields = self.0.iter().enumerate().map(|(position, (name, dtype))| {
                let data = match dtype {
                    DType::Bool => &flags[row..],
                    _ => &bytes[row + position..],
                };
                Field::new(name, *dtype, &[2, 3], &data[..6 * dtype.size()])
            });
            visit(key, &Vec::from_iter(fields));
        }
    }

    fn assert_imports(&self, desk: &Desk, store: &str, words: &str) {
        desk.run(&format!("import {store} {words}"), 0);
        assert_eq!(desk.run(&format!("ls {store}"), 0), desk.run("ls s", 0));
        self.for_each(|key, fields| desk.assert_record(store, key, fields));
    }
}

#[test]
fn every_dtype_comes_back_from_a_table_or_stacked_safetensors_without_the_version() {
    let desk = Desk::new();
    let sample = Sample::put(&desk, DType::ALL.to_vec());
    for name in ["out.parquet", "out.ARROW"] {
        desk.run(&format!("export s {name}"), 0);
        sample.assert_imports(&desk, &format!("{name}.store"), name);
    }
    sample.assert_imports(&desk, "format-1", "export-format-1.parquet");
    assert_eq!(
        desk.run("export s out.safetensors --rows", 0),
        "exported 3 records to out.safetensors, out.keys.txt\n"
    );
    sample.assert_imports(
        &desk,
        "stacked",
        "out.safetensors --rows --keys out.keys.txt",
    );
    assert!(
        desk.run("import t out.safetensors --rows", 0)
            .contains("--keys out.keys.txt would name them")
    );
    desk.assert_refused("export s out.npz --rows", "NumPy has no dtype for f8e4m3");
}

#[test]
fn stacked_fields_come_back_from_npy_and_npz() {
    let desk = Desk::new();
    let dtypes = [
        DType::BF16,
        DType::Bool,
        DType::C128,
        DType::F32,
        DType::I64,
        DType::U8,
    ];
    let sample = Sample::put(&desk, dtypes);
    desk.run("export s out.npz --rows", 0);
    sample.assert_imports(&desk, "npz", "out.npz --rows --keys out.keys.txt");
    desk.run("export s many.npy --rows", 0);
    let named = dtypes
        .map(|dtype| format!("{dtype}=many.{dtype}.npy"))
        .join(" ");
    sample.assert_imports(
        &desk,
        "npy",
        &format!("{named} --rows --keys many.keys.txt"),
    );

    desk.run("export s one.npy --rows --columns f32", 0);
    let read = |name| fs::read(desk.path(name)).unwrap();
    assert_eq!(read("one.npy"), read("many.f32.npy"));
    assert_eq!(read("one.keys.txt"), "b\ndir\\é\n10\n".as_bytes());
}

#[test]
fn an_export_replaces_no_file_that_it_was_not_given_and_mislabels_no_rows() {
    let desk = Desk::new();
    desk.run("import s --rows emb=version1.npy label=label.npy", 0);
    for name in ["data.keys.txt", "data.label.npy"] {
        desk.write(name, "the user's");
        desk.assert_refused(
            "export s data.npy --rows",
            &format!("{name} is there already"),
        );
        desk.run("export s data.npy --rows --replace", 0);
        for ending in ["keys.txt", "emb.npy", "label.npy"] {
            fs::remove_file(desk.path(&format!("data.{ending}"))).unwrap();
        }
    }
    desk.run("export s data.npy --rows", 0);
    desk.run("export s data.npz --rows", 0);
    desk.run("export s data.npz --rows --columns emb", 0);
    fs::remove_file(desk.path("data.npz")).unwrap();

    desk.run("rm s 0", 0);
    for (words, cause) in [
        ("data.npy --columns emb", "may name the rows of data."),
        ("data.npz", "may name the rows of data."),
        (
            "data.emb.npy --columns emb",
            "no longer name the rows of data.emb.npy",
        ),
    ] {
        desk.assert_refused(&format!("export s {words} --rows --replace"), cause);
    }
    desk.run("export s data.npy --rows --replace", 0);
    assert_eq!(fs::read(desk.path("data.keys.txt")).unwrap(), b"1\n2\n");
}

#[cfg(unix)]
#[test]
fn a_file_that_is_replaced_keeps_its_permissions() {
    use std::os::unix::fs::PermissionsExt;

    let desk = Desk::new();
    desk.run("import s version1.npy --rows", 0);
    let names = ["a.parquet", "a.arrow", "a.safetensors", "b.npy", "c.npz"];
    let all = || {
        names
            .into_iter()
            .chain(["b.keys.txt"])
            .map(|it| desk.path(it))
    };
    for path in all() {
        fs::write(&path, "old").unwrap();
        fs::set_permissions(path, fs::Permissions::from_mode(0o600)).unwrap();
    }
    for name in names {
        desk.run(&format!("export s {name} --rows --replace"), 0);
    }
    for path in all() {
        let metadata = fs::metadata(path).unwrap();
        assert!(metadata.len() > 3 && metadata.permissions().mode() & 0o777 == 0o600);
    }
}

#[test]
fn a_table_keeps_ragged_shapes_and_keys_of_any_bytes_across_its_batches() {
    let desk = Desk::new();
    let data = Vec::from_iter((0..1 << 20).map(|at| (at % 251) as u8));
    let records = Vec::from_iter((0..7).map(|row| {
        let (rows, columns) = (row + 1, 3 - row % 2);
        let fields = [
            Field::new(
                "long",
                DType::U8,
                vec![row, 1 << 17],
                &data[row..][..row << 17],
            ),
            Field::new(
                "both",
                DType::I16,
                vec![rows, columns],
                &data[..rows * columns * 2],
            ),
            Field::new("none", DType::F32, &[2, 0], &[]),
        ];
        ([0xff, b'\n', row as u8], fields)
    }));
    desk.open("s").put_many(&records).unwrap();
    for name in ["out.parquet", "out.feather"] {
        desk.run(&format!("export s {name} --key-column id"), 0);
        desk.run(&format!("import {name}.store {name} --key-column id"), 0);
        for (key, fields) in &records {
            desk.assert_record(&format!("{name}.store"), key, fields);
        }
    }
}

#[test]
fn records_that_make_no_table_are_named_and_an_earlier_export_stays() {
    let desk = Desk::new();
    let (four, label) = (floats(0..4), integers([1]));
    let emb = |shape: &'static [usize]| {
        Field::new(
            "emb",
            DType::F32,
            shape,
            &four[..shape.iter().product::<usize>() * 4],
        )
    };
    let store = desk.open("s");
    desk.assert_refused("export s out.parquet", "holds no record");
    store.put("first", &[emb(&[1, 4])]).unwrap();
    desk.run("export s out.npz --rows", 0);
    desk.run("export s out.parquet", 0);

    let label = Field::new("label", DType::I64, &[], &label);
    for (key, fields, out, cause) in [
        (
            "x",
            vec![emb(&[2, 2])],
            "npz",
            "record `x` has another shape",
        ),
        (
            "x",
            vec![emb(&[4])],
            "parquet",
            "record `x` has (emb: f32 [4])",
        ),
        ("x", vec![emb(&[0, 2])], "parquet", "cannot keep the shape"),
        (
            "x",
            vec![label.clone()],
            "parquet",
            "record `x` has no `emb`",
        ),
        (
            "x",
            vec![emb(&[1, 4]), label],
            "npz",
            "record `x` has `label`",
        ),
        (
            "two\nlines",
            vec![emb(&[1, 4])],
            "npz",
            r"`two\x0alines` cannot be a line",
        ),
    ] {
        store.put(key, &fields).unwrap();
        desk.assert_refused(&format!("export s out.{out} --rows"), cause);
        store.delete(key).unwrap();
    }
    for (words, cause) in [
        ("out.npy", "add --rows"),
        ("out.csv", "must end in"),
        ("out.parquet --columns nothing", "no `nothing`, only `emb`"),
        ("out.parquet --key-column emb", "a field is named `emb`"),
    ] {
        desk.assert_refused(&format!("export s {words}"), cause);
    }

    store.close().unwrap();
    desk.damage("s/000000001.fbseg", &four);
    let before = desk.files(".");
    assert!(
        desk.run("export s out.npz --rows", 1)
            .contains("`first` is damaged")
    );
    assert!(desk.files(".") == before);
}
