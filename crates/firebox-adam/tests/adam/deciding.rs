//! The norm, the clip factor and the skip, left on the device.

use burn::{prelude::*, tensor::DType};
use firebox_adam::{AdamW, AdamWBuilder, Error, NamedTensors};

use crate::support::*;

fn settings() -> AdamWBuilder {
    AdamW::builder()
        .clip_global_norm(2.0)
        .skip_non_finite(true)
        .loss_scale(8.0)
        .epsilon(0.01)
}

/// `a` has no gradient at every third step, and every fourth is not finite.
fn step(adam: &mut AdamW, params: &mut NamedTensors, index: usize, device: &Device) {
    let magnitude = if index.is_multiple_of(4) {
        f32::INFINITY
    } else {
        3.0 * index as f32
    };
    let mut grads = single(patterned(2 * index, [10], device) * magnitude);
    if !index.is_multiple_of(3) {
        grads.insert("a", patterned(2 * index + 1, [5], device) * 8.0);
    }
    adam.step_named(0.05, params, grads).unwrap();
}

fn params(device: &Device) -> NamedTensors {
    single(patterned(100, [10], device)).with("a", patterned(101, [5], device))
}

fn all(params: &NamedTensors) -> Vec<f64> {
    [vector(params, "a"), vector(params, "w")].concat()
}

#[test]
fn the_device_decides_as_the_host_does() {
    let Some(device) = wgpu() else { return };
    let [mut on_host, mut on_device] =
        [false, true].map(|on| settings().decide_on_device(on).build().unwrap());
    let (mut expected, mut found) = (params(&device), params(&device));
    for index in 0..14 {
        step(&mut on_host, &mut expected, index, &device);
        step(&mut on_device, &mut found, index, &device);
        let pending = on_device.last_step().unwrap();
        assert!(pending.pending && pending.grad_norm.is_none());

        let (report, wanted) = (
            on_device.wait_for_step().unwrap().unwrap(),
            on_host.last_step().unwrap(),
        );
        assert_eq!(
            (report.pending, report.skipped, report.updated),
            (false, wanted.skipped, wanted.updated)
        );
        if !wanted.skipped {
            assert_close(
                &[report.grad_norm.unwrap()],
                &[wanted.grad_norm.unwrap()],
                index,
            );
        }
    }
    assert_close(&all(&found), &all(&expected), "the weights");
    for adam in [on_host, on_device] {
        assert_eq!(
            (
                adam.steps("w"),
                adam.steps("a"),
                adam.skipped_steps().unwrap()
            ),
            (10, 7, 4)
        );
    }
}

#[test]
fn the_bias_correction_stays_exact_over_200_steps() {
    let Some(device) = wgpu() else { return };
    let settings = AdamW::builder()
        .skip_non_finite(true)
        .decide_on_device(true);
    let expected = Pair::after(200, AdamW::builder(), &Device::flex());
    assert_close(
        &Pair::after(200, settings, &device),
        &expected,
        "the weights",
    );
}

#[test]
fn state_files_load_both_ways_and_the_setting_can_change_in_a_run() {
    let Some(device) = wgpu() else { return };
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("state");
    let run = |first: bool, second: bool, through_file: bool| {
        let (mut adam, mut params) = (
            settings().decide_on_device(first).build().unwrap(),
            params(&device),
        );
        for index in 0..10 {
            // The first save holds nothing but a skipped step.
            if through_file && [1, 6].contains(&index) {
                adam.save(&path).unwrap();
                adam = settings().build().unwrap();
                adam.load_named(&path, &params).unwrap();
            }
            adam.set_decide_on_device(if index < 6 { first } else { second });
            step(&mut adam, &mut params, index, &device);
        }
        all(&params)
    };
    assert_eq!(run(true, true, true), run(true, true, false));
    let expected = run(false, false, false);
    for (first, through_file) in [(false, false), (false, true), (true, false), (true, true)] {
        assert_close(
            &run(first, !first, through_file),
            &expected,
            (first, through_file),
        );
    }
}

#[test]
fn a_norm_that_is_not_finite_skips_the_step_and_is_an_error_once_it_is_asked_for() {
    let Some(device) = wgpu() else { return };
    let mut adam = adamw();
    let mut params = params(&device);
    let before = all(&params);
    step(&mut adam, &mut params, 4, &device);
    assert_eq!(all(&params), before);
    assert!(matches!(
        adam.wait_for_step(),
        Err(Error::SkippedOnDevice { steps: 1 })
    ));
    assert!(adam.wait_for_step().unwrap().unwrap().skipped);

    let folder = tempfile::tempdir().unwrap();
    step(&mut adam, &mut params, 8, &device);
    let error = adam.save(folder.path().join("state")).unwrap_err();
    assert!(matches!(error, Error::SkippedOnDevice { steps: 1 }));
    adam.load_named(folder.path().join("state"), &params)
        .unwrap();
}

#[test]
fn half_precision_and_bf16_moments_follow_the_host() {
    let Some(device) = wgpu().filter(|device| device.supports_dtype(DType::F16)) else {
        return;
    };
    let settings = AdamW::builder()
        .clip_global_norm(1.0)
        .amsgrad(true)
        .bf16_moments(true);
    let [on_host, on_device] = [false, true].map(|on| {
        let mut adam = settings.clone().decide_on_device(on).build().unwrap();
        Pair::of(DType::F16, &device)
            .stepped(&mut adam, 0..20)
            .values()
    });
    assert!(relative_error(&on_device, &on_host) < 3e-3);
}

#[test]
fn the_host_decides_on_a_cpu_and_for_f64() {
    let cases = cpus().into_iter().map(|device| (device, DType::F32));
    for (device, dtype) in cases.chain(
        devices_with(DType::F64)
            .into_iter()
            .map(|device| (device, DType::F64)),
    ) {
        let mut adam = settings().decide_on_device(true).build().unwrap();
        Pair::of(dtype, &device).stepped(&mut adam, 0..1);
        let report = adam.last_step().unwrap();
        assert!(!report.pending && report.grad_norm.is_some());
    }
}
