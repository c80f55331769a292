use firebox_store::{
    Column, DType, Error, Field, MAX_FIELDS, MAX_KEY_LEN, MAX_NAME_LEN, MAX_RANK, Store,
    display_key,
};

use crate::support::*;

#[test]
fn every_dtype_and_shape_comes_back_bit_for_bit_and_aligned() {
    let shapes: [&[usize]; 6] = [&[], &[0], &[3, 0, usize::MAX], &[1], &[7, 3], &[3, 70_001]];
    let cases = DType::ALL
        .iter()
        .flat_map(|&dtype| shapes.map(|shape| (dtype, shape)));
    let cases =
        Vec::from_iter(cases.filter(|(dtype, shape)| dtype.size() == 2 || *shape != shapes[5]));
    let data = pattern(1, 1 << 20);
    let field = |(dtype, shape): (DType, &'static [usize])| {
        Field::new(
            "x",
            dtype,
            shape,
            &data[..dtype.tensor_size(shape).unwrap()],
        )
    };
    let check = |store: &Store| {
        for &case in &cases {
            let record = store.get(format!("{case:?}")).unwrap().unwrap();
            assert_eq!(
                Vec::from_iter(record.fields()),
                [Field::bytes(b"odd"), field(case)]
            );
            assert_eq!(record.field("x").unwrap().data().as_ptr().addr() % 8, 0);
        }
    };
    for settings in every_mode() {
        let folder = scratch();
        let store = settings.open(&folder).unwrap();
        for &case in &cases {
            store
                .put(format!("{case:?}"), &[Field::bytes(b"odd"), field(case)])
                .unwrap();
        }
        check(&store);
        store.close().unwrap();
        check(&settings.open(&folder).unwrap());
    }
}

#[test]
fn a_gather_fills_any_columns_in_the_callers_order_and_zeroes_the_misses() {
    for (settings, width) in every_mode().flat_map(|s| [3, 700, 150_000].map(|w| (s.clone(), w))) {
        let folder = scratch();
        let store = settings.open(&folder).unwrap();
        let wide = [1, 2, 3].map(|row| pattern(row, width)).concat();
        let batch = [
            Field::new("wide", DType::U8, vec![3, width], &wide),
            Field::new("unused", DType::U8, &[3], &[7, 8, 9]),
            Field::new("label", DType::U16, &[3], &[1, 0, 2, 0, 3, 0]),
        ];
        store
            .put_rows(&["a", "a longer key than the others", "c"], &batch)
            .unwrap();
        let reordered = pattern(4, width);
        let label = Field::new("label", DType::U16, &[], &[4, 0]);
        store
            .put(
                "d",
                &[
                    label,
                    Field::new("wide", DType::U8, vec![width], &reordered),
                ],
            )
            .unwrap();

        for _ in ["queued", "stored"] {
            let keys = [
                "c",
                "nothing",
                "d",
                "a",
                "c",
                "a longer key than the others",
            ];
            let (mut labels, mut rows) = ([9; 12], vec![9; 6 * width]);
            let shape = [width];
            let mut columns = [
                Column::new("label", DType::U16, &[], &mut labels),
                Column::new("wide", DType::U8, &shape, &mut rows),
            ];
            let gathered = store.gather(&keys, &mut columns).unwrap();
            assert_eq!((gathered.missing, gathered.damaged), (vec![1], vec![]));
            assert_eq!(labels, [3, 0, 0, 0, 4, 0, 1, 0, 3, 0, 2, 0]);
            let row = |seed| {
                if seed == 0 {
                    vec![0; width]
                } else {
                    pattern(seed, width)
                }
            };
            assert!(rows == [3, 0, 4, 1, 3, 2].map(row).concat());
            store.flush().unwrap();
        }
    }
}

#[test]
fn a_gather_names_the_record_and_field_that_do_not_fit() {
    let folder = scratch();
    let store = Store::open(&folder).unwrap();
    store
        .put("fits", &[Field::new("x", DType::F32, &[2], &[0; 8])])
        .unwrap();
    store
        .put("ints", &[Field::new("x", DType::I32, &[2], &[0; 8])])
        .unwrap();
    store
        .put("turned", &[Field::new("x", DType::F32, &[2, 1], &[0; 8])])
        .unwrap();
    store
        .put("other", &[Field::new("y", DType::F32, &[2], &[0; 8])])
        .unwrap();
    let refusal = |key, out: &mut [u8]| {
        let column = Column::new("x", DType::F32, &[2], out);
        store
            .gather(&["fits", key], &mut [column])
            .unwrap_err()
            .to_string()
    };
    let out = &mut [0; 16];
    assert_eq!(
        refusal("ints", out),
        "field `x` of record `ints` is i32 [2], expected f32 [2]"
    );
    assert!(refusal("turned", out).contains("is f32 [2, 1]"));
    assert!(refusal("other", out).contains("absent (the record has `y`)"));
    assert!(refusal("fits", &mut [0; 15]).contains("has 15 bytes, which is not 2 rows"));
}

#[test]
fn records_at_the_limits_are_kept() {
    let folder = scratch();
    let store = Store::open(&folder).unwrap();
    let names = Vec::from_iter((0..MAX_FIELDS).map(|i| format!("{i:0MAX_NAME_LEN$}")));
    let fields = names
        .iter()
        .map(|name| Field::new(name, DType::U8, &[1; MAX_RANK], &[5]));
    let (key, fields) = (vec![0xff; MAX_KEY_LEN], Vec::from_iter(fields));
    store.put(&key, &fields).unwrap();
    assert!(store.get(&key).unwrap().unwrap().fields().eq(fields));
    assert_eq!(store.keys().unwrap().next().unwrap().unwrap(), key);
}

#[test]
fn a_bad_record_refuses_its_whole_batch_with_the_cause() {
    let byte = |name| Field::new(name, DType::U8, &[], &[0]);
    let (long_key, long_name) = ("k".repeat(MAX_KEY_LEN + 1), "n".repeat(MAX_NAME_LEN + 1));
    let cases = [
        ("", vec![byte("x")], "must not be empty"),
        (
            &long_key,
            vec![byte("x")],
            "length of a key is 65536, past the limit of 65535",
        ),
        ("k", vec![], "has no field"),
        ("k", vec![byte("x"), byte("x")], "two fields named `x`"),
        ("k", vec![byte(&long_name)], "past the limit of 255"),
        ("k", vec![byte("x"); MAX_FIELDS + 1], "number of fields"),
        (
            "k",
            vec![Field::new("x", DType::U8, &[1; MAX_RANK + 1], &[0])],
            "rank",
        ),
        (
            "k",
            vec![Field::new("x", DType::F32, &[2], &[0; 7])],
            "has 7 bytes, but f32 [2] takes 8",
        ),
        (
            "k",
            vec![Field::new("x", DType::F32, &[usize::MAX, 2], &[])],
            "more than memory",
        ),
    ];
    for settings in every_mode() {
        let folder = scratch();
        let store = settings.open(&folder).unwrap();
        for (key, fields, cause) in &cases {
            let error = store
                .put_many(&[("good", &vec![byte("x")]), (key, fields)])
                .unwrap_err();
            assert!(error.to_string().contains(cause), "{error}");
        }
        let rows = Field::new("x", DType::U8, &[3], &[1, 2, 3]);
        assert!(matches!(
            store.put_rows(&["a", "b"], &[rows]),
            Err(Error::Invalid { .. })
        ));
        assert!(store.is_empty().unwrap());
    }
}

#[test]
fn an_oversized_record_is_refused_without_being_read() {
    let folder = scratch();
    let store = Store::open(&folder).unwrap();
    let untouched = vec![0u8; 32 << 20];
    let names = Vec::from_iter((0..513).map(|i| i.to_string()));
    let fields = names
        .iter()
        .map(|name| Field::new(name, DType::U8, &[32 << 20], &untouched));
    let error = store.put("huge", &Vec::from_iter(fields)).unwrap_err();
    assert!(matches!(error, Error::Limit { .. }), "{error}");
}

#[test]
fn keys_are_listed_in_the_order_written_as_of_the_call() {
    for settings in every_mode() {
        let folder = scratch();
        let store = settings.open(&folder).unwrap();
        for key in ["c", "a", "d", "b", "c"] {
            put(&store, key, b"");
        }
        store.delete("d").unwrap();
        let keys = store.keys().unwrap();
        put(&store, "later", b"");
        store.flush().unwrap();
        assert_eq!(Vec::from_iter(keys.map(Result::unwrap)), [b"a", b"b", b"c"]);
    }
}

#[test]
fn displayed_keys_are_unambiguous() {
    assert_eq!(display_key("é/1".as_bytes()).to_string(), "é/1");
    assert_eq!(display_key(b"a\n\xff\\x0a").to_string(), r"a\x0a\xff\\x0a");
    assert_eq!(
        display_key("\u{feff}a\u{200f}".as_bytes()).to_string(),
        r"\xef\xbb\xbfa\xe2\x80\x8f"
    );
    assert_eq!(display_key(b" a \xff b ").to_string(), r"\x20a \xff b\x20");
}

#[test]
fn no_error_sends_an_escape_to_the_terminal() {
    let name = "\x1b[2J\u{9b}\u{202e}";
    let parent = scratch();
    let folder = parent.path().join(if cfg!(unix) { name } else { "store" });
    let absent = Store::builder().create(false).open(&folder).map(drop);
    let store = Store::open(&folder).unwrap();
    let field = Field::new(name, DType::U8, &[], &[0]);
    store.put(name, std::slice::from_ref(&field)).unwrap();
    let gather = |field, out: &mut [u8]| {
        let column = Column::new(field, DType::I8, &[], out);
        store.gather(&[name], &mut [column]).map(drop)
    };
    let results = [
        absent,
        store.put(name, &[field.clone(), field.clone()]),
        store.put(name, &[Field::new(name, DType::U8, &[2], &[0])]),
        store.put_rows(&[name], &[field]),
        gather(name, &mut []),
        gather(name, &mut [0]),
        gather("absent", &mut [0]),
    ];
    let errors = results.map(|result| result.unwrap_err().to_string());
    for text in errors.into_iter().chain([format!("{:?}", store.get(name))]) {
        assert!(!text.contains(['\x1b', '\u{9b}', '\u{202e}']), "{text:?}");
    }
}

#[test]
fn a_key_may_stand_twice_among_rows_only_for_the_same_row() {
    let folder = scratch();
    let store = Store::open(&folder).unwrap();
    let put = |data| store.put_rows(&["a", "b", "a"], &[Field::new("x", DType::U8, &[3], data)]);
    let error = put(&[1, 2, 3]).unwrap_err().to_string();
    assert!(error.contains("rows 0 and 2 differ, and both have the key `a`"));
    assert!(store.is_empty().unwrap());
    put(&[1, 2, 1]).unwrap();
    assert_eq!(get(&store, "a").unwrap(), [1]);
}
