//! The rules, each alone. `firebox-cache` and the Python package test them in use.

use std::collections::HashSet;
use std::fs::{self, File};
use std::path::Path;

use firebox_cache_policy::{
    Digests, Fingerprint, IN_USE_FILE, InUse, ParsedName, Sampler, Stamp, Storage, Tag, difference,
    is_non_finite, shuffled,
};
use firebox_store::{DType, Field, Store};

fn name(tag: &str) -> String {
    let fingerprint = Fingerprint::new(Tag::new(tag).unwrap());
    fingerprint.name(Storage::BF16).to_string()
}

#[test]
fn a_name_reads_back_and_other_folders_are_no_caches() {
    let parse = |name: &str| ParsedName::of(Path::new(name));
    let written = name("../é v1.x");
    assert!(
        matches!(parse(&written), Some(ParsedName::Known(read)) if read.to_string() == written)
    );
    assert!(matches!(
        parse("a.v2.any"),
        Some(ParsedName::Newer { format: 2, .. })
    ));
    for other in [
        "a",
        "a.v1.12.exact",
        "model.v1.final.copy",
        &format!(".pruned-{written}"),
    ] {
        assert_eq!(parse(other), None, "{other}");
    }
}

#[test]
fn a_digest_tells_values_types_shapes_and_the_borders_of_parts_apart() {
    let digest = |add: &dyn Fn(&mut Digests)| {
        let mut digests = Digests::new(1);
        add(&mut digests);
        digests.values()[0]
    };
    let parts =
        |parts: [&str; 2]| digest(&|it| parts.iter().for_each(|p| it.add_to_all(p.as_bytes())));
    let tensor = |dtype, shape: &[usize]| digest(&|it| it.add_tensor(0, dtype, shape, &[1, 2]));
    let all = [
        parts(["ab", "c"]),
        parts(["a", "bc"]),
        parts(["c", "ab"]),
        tensor(DType::U8, &[2]),
        tensor(DType::I8, &[2]),
        tensor(DType::U8, &[1, 2]),
        tensor(DType::U8, &[2, 1]),
    ];
    assert_eq!(HashSet::from(all).len(), all.len());
    let steps = std::slice::from_ref(&(1..3));
    let padded = digest(&|it| {
        it.row_tasks(DType::U8, &[1, 4], &[9, 1, 2, 9], Some(steps))
            .for_each(|task| task())
    });
    assert_eq!(padded, tensor(DType::U8, &[2]));
}

#[test]
fn a_record_may_lack_only_its_settings() {
    let stamp = |version, digest, settings| Stamp {
        version,
        digest,
        settings,
    };
    let (one, two) = (Some(1), Some(2));
    let wanted = stamp(one, one, one);
    assert!(wanted.accepts(wanted) && wanted.accepts(stamp(one, one, None)));
    assert!(Stamp::default().accepts(wanted));
    for stored in [
        stamp(None, one, one),
        stamp(one, None, one),
        stamp(one, two, one),
        stamp(one, one, two),
    ] {
        assert!(!wanted.accepts(stored), "{stored:?}");
    }
}

#[test]
fn the_sample_ends_after_earlier_records_have_passed_and_never_after_a_failure() {
    let keys: [&[u8]; 3] = [b"own", b"earlier", b"other"];
    let pick = |sampler: &Sampler, count| sampler.pick(keys.into_iter().take(count).enumerate());
    let mut sampler = Sampler::new(1);
    sampler.stored(keys[0]);
    assert_eq!(pick(&sampler, 1), [0]);
    sampler.passed(keys[0]);
    assert_eq!((pick(&sampler, 1), pick(&sampler, 2)), (vec![], vec![1]));
    sampler.passed(keys[1]);
    assert!(pick(&sampler, 3).is_empty());
    sampler.failed();
    assert_eq!(pick(&sampler, 3), [0, 1, 2]);
    assert_eq!(
        HashSet::<_>::from_iter(shuffled(50)),
        HashSet::from_iter(0..50)
    );
}

#[test]
fn differences_and_faults_are_read_in_each_type() {
    let differs = |dtype, was: &[u8], is: &[u8]| {
        let [was, is] = [was, is].map(|bytes| Field::new("x", dtype, &[1], bytes));
        difference(&was, &is, 0.0).map(|text| text.replace("in field \"x\", value ", ""))
    };
    assert_eq!(
        differs(DType::I16, &[0xFE, 0xFF], &[2, 0]).unwrap(),
        "0 was -2 and is 2"
    );
    assert_eq!(
        differs(DType::U8, &[0xFE], &[2]).unwrap(),
        "0 was 254 and is 2"
    );
    assert_eq!(
        differs(DType::F8E4M3, &[0x7E], &[0x81]).unwrap(),
        "0 was 448 and is -0.001953125"
    );
    assert_eq!(
        differs(DType::F8E5M2, &[0x3C], &[0x40]).unwrap(),
        "0 was 1 and is 2"
    );
    assert_eq!(differs(DType::BF16, &[0x80, 0x3F], &[0x81, 0x3F]), None);

    for (value, is_fault) in [
        (f32::NAN, true),
        (f32::INFINITY, true),
        (f32::NEG_INFINITY, false),
        (f32::MAX, false),
    ] {
        assert_eq!(is_non_finite(DType::F32, &value.to_le_bytes()), is_fault);
        assert_eq!(
            is_non_finite(DType::C128, &f64::from(value).to_le_bytes()),
            is_fault
        );
        assert!(!is_non_finite(DType::U32, &value.to_le_bytes()));
    }
    assert!(is_non_finite(DType::F8E4M3, &[0xFF]) && !is_non_finite(DType::F8E5M2, &[0xFC]));
}

#[test]
fn a_cache_that_is_deleted_under_its_opener_is_made_again_and_locked() {
    let folder = tempfile::tempdir().unwrap();
    let (path, mut attempts) = (folder.path().join(name("a")), 0);
    let opened = InUse::open(&path, || {
        attempts += 1;
        Store::open(&path).inspect(|_| {
            if attempts == 1 {
                fs::rename(&path, folder.path().join("pruned")).unwrap();
            }
        })
    });
    let (store, _in_use) = opened.unwrap();
    store.put("key", &[Field::bytes(b"1")]).unwrap();
    assert!(
        File::open(path.join(IN_USE_FILE))
            .unwrap()
            .try_lock()
            .is_err()
    );
}
