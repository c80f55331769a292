//! Saved state for another model, under other settings, or from another thread.

use std::{fs, path::PathBuf, thread};

use burn::{
    module::{Param, ParamGroup},
    prelude::*,
    tensor::DType,
};
use firebox_adam::{AdamW, AdamWBuilder, Average, DynamicLossScale, Error, Group};
use tempfile::TempDir;

use crate::support::*;

fn saved_after_three_steps(settings: AdamWBuilder) -> (TempDir, PathBuf, Pair) {
    let (folder, mut adam) = (tempfile::tempdir().unwrap(), settings.build().unwrap());
    let model = Pair::new(&Device::flex()).stepped(&mut adam, 0..3);
    let path = folder.path().join("state");
    adam.save(&path).unwrap();
    (folder, path, model)
}

/// What format 2 adds. The scale grows at every second step.
fn averaging() -> AdamWBuilder {
    let scale = DynamicLossScale::default().initial(4.0).growth(2.0, 2);
    (AdamW::builder().average(Average::new(0.9))).dynamic_loss_scale(scale)
}

fn outcome(adam: &AdamW, model: &Pair) -> Vec<f64> {
    let scale = vec![adam.loss_scale().unwrap()];
    [
        model.values(),
        adam.averaged(model).unwrap().values(),
        scale,
    ]
    .concat()
}

#[derive(Module, Debug)]
struct Grown {
    weight: Param<Tensor<2>>,
    bias: Param<Tensor<1>>,
    head: Param<Tensor<1>>,
}

#[test]
fn a_partial_load_continues_what_fits_and_starts_the_rest_afresh() {
    let (_folder, path, model) = saved_after_three_steps(AdamW::builder());
    let vector = |len| Param::from_tensor(patterned(1, [len], &model.weight.device()));
    let grown = Grown {
        weight: model.weight.clone(),
        bias: vector(8),
        head: vector(2),
    };
    let mut adam = adamw();
    let report = adam.load_partial(&path, &grown).unwrap();
    assert_eq!(report.loaded, ["weight"]);
    assert_eq!(report.fresh, ["bias", "head"]);
    assert_eq!(report.unused, ["bias"]);

    let mut grads = model.grads(3);
    grads.register(grown.bias.id, patterned(0, [8], &Device::flex()));
    let grown = adam.step(0.01, grown, grads).unwrap();
    let unbroken = Pair::after(4, AdamW::builder(), &Device::flex());
    assert_eq!(values(grown.weight.val()), unbroken[..75]);
    assert_eq!(
        ["weight", "bias", "head"].map(|path| adam.steps(path)),
        [4, 1, 0]
    );
    adam.save(&path).unwrap();
    adam.load(&path, &grown).unwrap();
}

#[test]
fn a_partial_load_still_refuses_damage_and_another_dtype() {
    let (_folder, path, model) = saved_after_three_steps(AdamW::builder());
    let wide = adamw().load_partial(&path, &Pair::of(DType::F64, &Device::flex()));
    assert!(matches!(wide, Err(Error::SavedState { .. })), "{wide:?}");
    let mut bytes = fs::read(&path).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(&path, bytes).unwrap();
    let error = adamw().load_partial(&path, &model).unwrap_err();
    assert!(error.to_string().contains("checksum"), "{error}");
}

#[test]
fn loading_under_other_betas_says_so() {
    let bias = || Group::new(ParamGroup::from_path("bias")).betas(0.5, 0.9);
    let (_folder, path, model) = saved_after_three_steps(AdamW::builder().group(bias()));
    let mut same = AdamW::builder().group(bias()).build().unwrap();
    same.load(&path, &model).unwrap();
    assert!(same.last_load().unwrap().other_betas.is_empty());

    let mut adam = adamw();
    adam.load(&path, &model).unwrap();
    let [other] = &adam.last_load().unwrap().other_betas[..] else {
        panic!("{:?}", adam.last_load())
    };
    assert_eq!(other.parameters, ["bias"]);
    assert_eq!((other.saved, other.now), ((0.5, 0.9), (0.9, 0.999)));
}

/// Under a steady gradient, Adam moves each weight by the rate, whatever its betas.
#[test]
fn the_bias_correction_stays_right_under_other_betas() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("state");
    let ones = || single(Tensor::<1>::ones([64], &Device::flex()));
    for (bf16, tolerance) in [(false, 1e-5), (true, 1e-2)] {
        let settings = AdamW::builder()
            .weight_decay(0.0)
            .amsgrad(true)
            .bf16_moments(bf16);
        let (mut adam, mut params) = (settings.clone().betas(0.5, 0.9).build().unwrap(), ones());
        (0..3).for_each(|_| adam.step_named(0.1, &mut params, ones()).unwrap());
        // A save before the next step must not have them rescaled twice.
        for _ in 0..2 {
            adam.save(&path).unwrap();
            adam = settings.clone().build().unwrap();
            adam.load_named(&path, &params).unwrap();
        }
        adam.step_named(0.1, &mut params, ones()).unwrap();
        assert!(relative_error(&vector(&params, "w"), &[0.6; 64]) < tolerance);
    }
}

#[test]
fn only_an_average_makes_a_file_format_2() {
    let scaled = AdamW::builder().dynamic_loss_scale(DynamicLossScale::default());
    for (settings, format) in [(scaled, "1"), (averaging(), "2")] {
        let (_folder, path, _) = saved_after_three_steps(settings);
        let bytes = fs::read(path).unwrap();
        let (_, header) = safetensors::SafeTensors::read_metadata(&bytes).unwrap();
        assert_eq!(
            header.metadata().as_ref().unwrap()["firebox_adam.format"],
            format
        );
    }
}

#[test]
fn later_steps_leave_a_snapshot_alone() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("state");
    for device in devices() {
        let new = || averaging().decide_on_device(true).build().unwrap();
        let mut adam = new();
        let model = Pair::new(&device).stepped(&mut adam, 0..3);
        let snapshot = adam.snapshot().into_owned();
        let unbroken = model.clone().stepped(&mut adam, 3..6);
        let expected = outcome(&adam, &unbroken);
        thread::scope(|scope| drop(scope.spawn(|| snapshot.save(&path).unwrap())));

        let mut adam = new();
        adam.load(&path, &model).unwrap();
        let resumed = model.stepped(&mut adam, 3..6);
        assert_eq!(outcome(&adam, &resumed), expected, "{device:?}");
    }
}

/// Format 2 must stay readable: this file is never made again.
#[test]
fn the_format_2_fixture_continues_its_run() {
    let mut unbroken = averaging().build().unwrap();
    let model = Pair::new(&Device::flex()).stepped(&mut unbroken, 0..3);
    let mut loaded = averaging().build().unwrap();
    loaded
        .load(fixture("state-v2.safetensors"), &model)
        .unwrap();
    assert_eq!(loaded.loss_scale().unwrap(), 8.0);
    let resumed = model.clone().stepped(&mut loaded, 3..6);
    let model = model.stepped(&mut unbroken, 3..6);
    assert_close(
        &outcome(&loaded, &resumed),
        &outcome(&unbroken, &model),
        "format 2",
    );
}
