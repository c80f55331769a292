//! Tables whose reading depends on how a library has laid them out, or that are damaged or vast.

use std::fs;
use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, RecordBatch};
use arrow_ipc::writer::StreamWriter;
use firebox_store::{DType, Field};

use crate::arrays::npy;
use crate::desk::{Desk, floats, integers};

#[test]
fn a_flipped_bit_fails_the_checksum_of_pyarrows_file_or_of_an_export() {
    let desk = Desk::new();
    desk.run("import s checksummed.parquet", 0);
    desk.run("export s out.parquet", 0);
    desk.run("export s out.arrow", 0);
    for name in [
        "checksummed.parquet",
        "out.parquet",
        "out.arrow",
        "export-format-1.arrow",
    ] {
        let (store, value) = (format!("{name}.store"), 0.73_f64.to_le_bytes());
        desk.run(&format!("import {store} {name}"), 0);
        desk.assert_record(&store, "0", &[Field::new("x", DType::F64, &[], &value)]);
        desk.damage(name, &value);
        desk.assert_refused(&format!("import t {name}"), "checksum");
    }
}

#[test]
fn a_stream_must_end_with_its_mark_and_nothing_after() {
    let desk = Desk::new();
    // The bytes of its last number are those of the mark.
    let column: ArrayRef = Arc::new(Int64Array::from(vec![0xffff_ffff; 8]));
    let batch = RecordBatch::try_from_iter([("x", column)]).unwrap();
    let mut writer = StreamWriter::try_new(Vec::new(), &batch.schema()).unwrap();
    writer.write(&batch).unwrap();
    let whole = writer.into_inner().unwrap();
    for (bytes, cause) in [
        (&whole[..whole.len() - 8], "lacks the end mark"),
        (&whole[..whole.len() - 6], "cut short"),
        (&whole.repeat(2), "follow the end of its stream"),
    ] {
        desk.write("stream", bytes);
        desk.assert_refused("import s stream", cause);
    }
}

#[test]
fn a_big_endian_stream_is_refused() {
    #[rustfmt::skip]
    let stream: [i16; 32] = [
        -1, -1, 48, 0,
        // The message: where it starts, its fields' places, and then version 5 and a schema.
        16, 0, 10, 12, 8, 10, 4, 0, 12, 0, 16, 0, 4, 1,
        // The schema, whose one field is its byte order.
        6, 8, 4, 0, 8, 0, 1, 0, 0, 0,
        -1, -1, 0, 0,
    ];
    let desk = Desk::new();
    desk.write("stream", stream.map(i16::to_le_bytes).as_flattened());
    desk.assert_refused("import s stream", "it is big-endian");
}

#[test]
fn a_footer_that_miscounts_the_rows_is_refused() {
    let desk = Desk::new();
    let whole = fs::read(desk.path("checksummed.parquet")).unwrap();
    // Thrift's bytes for a count of 2: the file's, the column's and the row group's.
    let counts = Vec::from_iter((1..whole.len()).filter(|&at| whole[at - 1..=at] == [0x16, 4]));
    assert_eq!(counts.len(), 3);
    for places in [&counts[..1], &counts[2..], &[counts[0], counts[2]], &counts] {
        let mut bytes = whole.clone();
        places.iter().for_each(|&at| bytes[at] = 0);
        desk.write("table", bytes);
        desk.assert_refused("import s table", "claims");
    }
}

#[test]
fn empty_lists_take_their_type_and_shape_from_other_rows_and_shards() {
    let desk = Desk::new();
    let empty = [
        Field::new("ids", DType::I64, &[0], &[]),
        Field::new("boxes", DType::I64, &[0, 3], &[]),
    ];
    desk.run(
        "import s shard-none.parquet shard-hollow.parquet shard-full.parquet",
        0,
    );
    assert_eq!(desk.run("ls s", 0), "c\na\nb\n");
    assert!(
        desk.run("ls s -l", 0)
            .contains("a\tids: i64 [2], boxes: i64 [0, 3]")
    );
    desk.assert_record("s", "c", &empty);

    for shard in ["none", "full", "hollow"] {
        desk.run(&format!("import apart shard-{shard}.parquet"), 0);
    }
    desk.assert_record("apart", "c", &empty);

    desk.run("import declared array2d.parquet", 0);
    desk.assert_record(
        "declared",
        "0",
        &[Field::new("boxes", DType::F32, &[0, 4], &[])],
    );
}

#[test]
fn the_nan_that_pandas_saves_as_null_comes_back_and_its_true_nulls_are_refused() {
    let desk = Desk::new();
    let nan = f32::NAN.to_le_bytes();
    let emb = [&nan[..], &floats(2..3)].concat();
    let fields = [
        Field::new("score", DType::F32, &[], &nan),
        Field::new("emb", DType::F32, &[2], &emb),
        Field::new("flag", DType::Bool, &[], &[0]),
    ];
    for name in ["nan.parquet", "nan.feather"] {
        desk.run(
            &format!("import {name}.store {name} --columns score,emb,flag"),
            0,
        );
        desk.assert_record(&format!("{name}.store"), "1", &fields);
        for column in ["nullable", "count"] {
            desk.assert_refused(
                &format!("import s {name} --columns {column}"),
                "row 1 is null",
            );
        }
    }
}

#[test]
fn dictionaries_of_any_type_and_depth_are_read_and_uuids_key_by_their_text() {
    let desk = Desk::new();
    for ending in ["parquet", "arrow"] {
        desk.run(&format!("import {ending} coded.{ending}"), 0);
        let fields = [
            Field::new("flag", DType::Bool, &[], &[0]),
            Field::new("codes", DType::U8, &[2], &[9, 7]),
        ];
        desk.assert_record(ending, "1", &fields);
        desk.run(&format!("import {ending} uuid.{ending}"), 0);
        let key = "0123e567-e89b-12d3-a456-426614174000";
        desk.assert_record(
            ending,
            key,
            &[Field::new("x", DType::I64, &[], &integers([1]))],
        );
    }
}

#[test]
fn a_deep_schema_and_countless_empty_rows_are_past_a_limit() {
    const DEPTH: usize = 50_000;
    let desk = Desk::new();
    // A version, then a list of so many elements: required groups `a`, each with one child.
    let mut footer = vec![0x15, 2, 0x19, 0xfc, 0xd0, 0x86, 0x03];
    footer.extend([0x35, 0, 0x18, 1, b'a', 0x15, 2, 0].repeat(DEPTH));
    let len = (footer.len() as u32).to_le_bytes();
    desk.write("deep", [b"PAR1", &footer[..], &len, b"PAR1"].concat());
    desk.assert_refused("import s deep", "past the limit of 256 levels");

    let header = "{'descr': '<f4', 'fortran_order': False, 'shape': (1000000000000, 0)}";
    desk.write("empty.npy", npy(header, &[]));
    desk.assert_refused("import s empty.npy --rows", "past the limit of 1048576");
}

#[cfg(target_os = "linux")]
#[test]
fn with_little_memory_shared_values_are_imported_and_a_vast_row_is_refused() {
    let desk = Desk::new();
    let import = |file: &str| {
        let script = format!("ulimit -v 250000 && exec \"$0\" store import s {file} 2>&1");
        let mut shell = std::process::Command::new("sh");
        let shell = shell.args(["-c", &script, env!("CARGO_BIN_EXE_firebox")]);
        let output = shell.current_dir(desk.path(".")).output().unwrap();
        let _ = fs::remove_dir_all(desk.path("s"));
        String::from_utf8(output.stdout).unwrap()
    };
    for file in ["shared.parquet", "shared.arrow"] {
        assert_eq!(import(file), "imported 300 records into s\n");
    }
    let said = import("long-row.parquet");
    assert!(
        said.contains("past the limit of this process's memory"),
        "{said}"
    );
}
