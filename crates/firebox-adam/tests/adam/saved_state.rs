use std::{env, fs, path::Path, process::Command};

use burn::{module::Param, prelude::*, tensor::DType};
use firebox_adam::{AdamW, AdamWBuilder, Error, NamedTensors};

use crate::support::*;

/// Every plane, and the rounding noise, has to come back.
fn runs() -> Vec<(AdamWBuilder, DType, Device)> {
    let everything = AdamW::builder()
        .amsgrad(true)
        .bf16_moments(true)
        .seed(7)
        .clip_global_norm(1.0);
    let variants = [
        (AdamW::builder(), DType::F32),
        (everything.clone(), DType::F32),
        (everything, DType::F16),
    ];
    let on_devices = |(settings, dtype): (AdamWBuilder, DType)| {
        devices_with(dtype)
            .into_iter()
            .map(move |device| (settings.clone(), dtype, device))
    };
    variants.into_iter().flat_map(on_devices).collect()
}

fn write_weights(path: &Path, model: &Pair) {
    fs::write(path, bytemuck::cast_slice(&model.values())).unwrap();
}

fn read_weights(path: &Path, dtype: DType, device: &Device) -> Pair {
    let values: Vec<f64> = fs::read(path)
        .unwrap()
        .chunks(8)
        .map(bytemuck::pod_read_unaligned)
        .collect();
    let device = device.clone().autodiff();
    Pair {
        weight: Param::from_tensor(tensor(values[..75].to_vec(), Pair::WEIGHT, dtype, &device)),
        bias: Param::from_tensor(tensor(values[75..].to_vec(), Pair::BIAS, dtype, &device)),
    }
}

#[test]
fn resuming_in_a_new_process_equals_the_unbroken_run_bit_for_bit() {
    const FOLDER: &str = "FIREBOX_ADAM_RESUME_FROM";
    let files = |folder: &Path, run: usize| {
        ["state", "weights"].map(|name| folder.join(format!("{name}-{run}")))
    };
    if let Some(folder) = env::var_os(FOLDER) {
        for (run, (settings, dtype, device)) in runs().into_iter().enumerate() {
            let [state, weights] = files(folder.as_ref(), run);
            let (mut adam, model) = (
                settings.build().unwrap(),
                read_weights(&weights, dtype, &device),
            );
            adam.load(state, &model).unwrap();
            write_weights(&weights, &model.stepped(&mut adam, 4..8));
        }
        return;
    }

    let folder = tempfile::tempdir().unwrap();
    let mut unbroken = Vec::new();
    for (run, (settings, dtype, device)) in runs().into_iter().enumerate() {
        let [state, weights] = files(folder.path(), run);
        let mut adam = settings.build().unwrap();
        let model = Pair::of(dtype, &device).stepped(&mut adam, 0..4);
        adam.save(state).unwrap();
        write_weights(&weights, &model);
        unbroken.push((weights, model.stepped(&mut adam, 4..8).values()));
    }
    let child = Command::new(env::current_exe().unwrap())
        .arg("resuming_in_a_new_process")
        .env(FOLDER, folder.path())
        .output()
        .unwrap();
    assert!(
        child.status.success(),
        "{}",
        String::from_utf8_lossy(&child.stdout)
    );
    for (weights, expected) in unbroken {
        assert_eq!(
            fs::read(&weights).unwrap(),
            bytemuck::cast_slice::<f64, u8>(&expected),
            "{weights:?}"
        );
    }
}

#[test]
fn state_saved_on_one_backend_loads_onto_any_other() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("state");
    let expected = Pair::after(6, AdamW::builder(), &Device::flex());
    for from in devices() {
        let mut adam = adamw();
        let model = Pair::new(&from).stepped(&mut adam, 0..3);
        adam.save(&path).unwrap();
        for to in devices() {
            let (mut adam, model) = (adamw(), model.valid().to_device(&to).train());
            adam.load(&path, &model).unwrap();
            assert_close(
                &model.stepped(&mut adam, 3..6).values(),
                &expected,
                (&from, &to),
            );
        }
    }
    assert_eq!(
        fs::read_dir(folder.path()).unwrap().count(),
        1,
        "a draft was left behind"
    );
}

/// A file of three steps, and what loading it into a stepped optimizer does after `spoil`.
fn load_error(
    settings: AdamWBuilder,
    params: &NamedTensors,
    spoil: impl Fn(&mut Vec<u8>),
) -> Error {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("state");
    let mut adam = adamw();
    Pair::new(&Device::flex()).stepped(&mut adam, 0..3);
    adam.save(&path).unwrap();
    let mut bytes = fs::read(&path).unwrap();
    spoil(&mut bytes);
    fs::write(&path, bytes).unwrap();

    let mut adam = settings.build().unwrap();
    Pair::new(&Device::flex()).stepped(&mut adam, 0..1);
    let error = adam.load_named(&path, params).unwrap_err();
    assert_eq!(
        (adam.steps("weight"), adam.steps("bias")),
        (1, 1),
        "a failed load changed the state"
    );
    error
}

fn like_pair() -> NamedTensors {
    let device = Device::flex();
    NamedTensors::new()
        .with("weight", patterned(0, Pair::WEIGHT, &device))
        .with("bias", patterned(1, Pair::BIAS, &device))
}

fn replace(bytes: &mut [u8], old: &str, new: &str) {
    let start = bytes
        .windows(old.len())
        .position(|window| window == old.as_bytes())
        .unwrap();
    bytes[start..start + old.len()].copy_from_slice(new.as_bytes());
}

#[track_caller]
fn assert_names(error: Error, expected: &str, cause: &str) {
    assert!(
        matches!(&error, Error::SavedState { parameter, .. } if parameter == expected),
        "{error}"
    );
    assert!(error.to_string().contains(cause), "{error}");
}

#[test]
fn a_truncated_or_damaged_file_names_the_parameter() {
    let load = |spoil: fn(&mut Vec<u8>)| load_error(AdamW::builder(), &like_pair(), spoil);
    assert_names(
        load(|bytes| bytes.truncate(bytes.len() - 1)),
        "bias",
        "truncated",
    );
    assert_names(
        load(|bytes| *bytes.last_mut().unwrap() ^= 1),
        "bias",
        "checksum",
    );
    assert_names(
        load(|bytes| replace(bytes, r#"steps\":3"#, r#"steps\":4"#)),
        "bias",
        "checksum",
    );
    assert_names(
        load(|bytes| replace(bytes, r#"steps\":3"#, r#"steps\":0"#)),
        "bias",
        "checksum",
    );
}

#[test]
fn a_file_of_another_model_names_the_parameter() {
    let device = Device::flex();
    let load = |params: NamedTensors| load_error(AdamW::builder(), &params, |_| {});
    assert_names(
        load(like_pair().with("weight", patterned(0, [15, 5], &device))),
        "weight",
        "[15, 5]",
    );
    assert_names(
        load(like_pair().with("bias", patterned(0, [7], &device).cast(DType::F64))),
        "bias",
        "f64",
    );
    assert_names(
        load(like_pair().with("extra", patterned(0, [1], &device))),
        "extra",
        "the file has no",
    );
    assert_names(
        load(NamedTensors::new().with("bias", patterned(0, [7], &device))),
        "weight",
        "the model has no",
    );
}

#[test]
fn a_file_of_other_settings_names_the_parameter() {
    for settings in [
        AdamW::builder().amsgrad(true),
        AdamW::builder().bf16_moments(true),
    ] {
        assert_names(
            load_error(settings, &like_pair(), |_| {}),
            "bias",
            "settings",
        );
    }
}

#[test]
fn a_file_without_a_usable_header_is_refused() {
    let spoilers: [fn(&mut Vec<u8>); 5] = [
        Vec::clear,
        |bytes| bytes.truncate(40),
        |bytes| bytes.fill(0xff),
        |bytes| bytes[8] = b'x',
        |bytes| *bytes = fs::read(fixture("pytorch.safetensors")).unwrap(),
    ];
    for spoil in spoilers {
        let error = load_error(AdamW::builder(), &like_pair(), spoil);
        assert!(matches!(error, Error::Format { .. }), "{error}");
    }
}

#[test]
fn a_newer_format_is_refused() {
    let error = load_error(AdamW::builder(), &like_pair(), |bytes| {
        replace(bytes, r#"format":"1""#, r#"format":"4""#)
    });
    assert!(
        matches!(
            error,
            Error::NewerFormat {
                found: 4,
                supported: 3,
                ..
            }
        ),
        "{error}"
    );
}

#[test]
fn a_failed_save_or_a_missing_file_is_an_io_error_and_leaves_no_draft() {
    let folder = tempfile::tempdir().unwrap();
    let taken = folder.path().join("folder");
    fs::create_dir(&taken).unwrap();
    assert!(matches!(adamw().save(&taken), Err(Error::Io { .. })));
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    assert!(matches!(
        adamw().load_named(taken.join("missing"), &like_pair()),
        Err(Error::Io { .. })
    ));
}

#[test]
fn state_from_before_a_parameters_first_gradient_loads() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("state");
    let (mut adam, mut params) = (adamw(), like_pair());
    adam.save(&path).unwrap();
    adam.load_named(&path, &params).unwrap();
    let grads = NamedTensors::new().with("bias", patterned(2, Pair::BIAS, &Device::flex()));
    adam.step_named(0.01, &mut params, grads).unwrap();
    adam.save(&path).unwrap();
    let mut loaded = adamw();
    loaded.load_named(&path, &params).unwrap();
    assert_eq!((loaded.steps("weight"), loaded.steps("bias")), (0, 1));
}

/// Format 1 must stay readable: these files are never made again.
#[test]
fn the_format_1_fixtures_continue_their_runs() {
    let everything = AdamW::builder().amsgrad(true).bf16_moments(true).seed(7);
    for (name, settings, dtype) in [
        ("state-v1.safetensors", AdamW::builder(), DType::F32),
        ("state-v1-bf16.safetensors", everything, DType::F16),
    ] {
        let mut unbroken = settings.clone().build().unwrap();
        let model = Pair::of(dtype, &Device::flex()).stepped(&mut unbroken, 0..3);
        let mut loaded = settings.build().unwrap();
        loaded.load(fixture(name), &model).unwrap();
        let resumed = model.clone().stepped(&mut loaded, 3..6).values();
        assert_close(&resumed, &model.stepped(&mut unbroken, 3..6).values(), name);
    }
}
