//! What changes from step to step in the optimizer, all of which Burn's own capture would freeze.

use burn::{
    lr_scheduler::{
        LrSchedulerConfig, linear::LinearLrSchedulerConfig,
        module_lr_scheduler::ModuleLrSchedulerConfig,
    },
    module::ParamGroup,
    nn::Linear,
    prelude::*,
};
use firebox_adam::{AdamW, Group, Kernel};
use firebox_train::{Error, Reason, Step};

use crate::support::*;

#[test]
fn a_changing_rate_and_the_bias_correction_follow_the_eager_loop() {
    let Some(device) = wgpu() else { return };
    let batches = || (0..12).map(|index| (0.05 / (1 + index) as f64, batch(index, &device)));
    for settings in [AdamW::builder(), AdamW::builder().skip_non_finite(true)] {
        assert_replayed(&agrees(|| linear(&device), settings, loss, batches), 9);
    }
}

#[test]
fn rates_by_group_follow_the_eager_loop() {
    let Some(device) = wgpu() else { return };
    let falling = |from| LrSchedulerConfig::from(LinearLrSchedulerConfig::new(from, 0.001, 8));
    let schedule = ModuleLrSchedulerConfig::new(falling(0.01))
        .with_group(ParamGroup::from_path("bias"), falling(0.1));
    let batches = || {
        let (mut schedule, device) = (schedule.init().unwrap(), device.clone());
        (0..8).map(move |index| (schedule.step(), batch(index, &device)))
    };
    let group = Group::new(ParamGroup::from_path("weight"))
        .lr_scale(0.5)
        .betas(0.5, 0.9);
    let settings = AdamW::builder().group(group).clip_global_norm(10.0);
    assert_replayed(&agrees(|| linear(&device), settings, loss, batches), 5);
}

#[test]
fn clipping_follows_the_eager_loop() {
    let Some(device) = wgpu() else { return };
    let settings = AdamW::builder().clip_global_norm(0.05).epsilon(0.01);
    assert_replayed(
        &agrees(
            || linear(&device),
            settings.clone(),
            loss,
            || steady(8, &device),
        ),
        5,
    );
    let [clipped, unclipped] = [settings, AdamW::builder().epsilon(0.01)].map(|settings| {
        weights(&eager_loop(
            linear(&device),
            settings,
            loss,
            steady(8, &device),
        ))
    });
    assert!(distance(&clipped, &unclipped) > 1e-3);
}

fn spoiled_at(bad: &[usize], device: &Device) -> impl Iterator<Item = (f64, Batch)> {
    steady(9, device)
        .enumerate()
        .map(|(index, (rate, (features, labels)))| {
            let factor = if bad.contains(&index) { f32::NAN } else { 1.0 };
            (rate, (features * factor, labels))
        })
}

#[test]
fn a_skipped_step_changes_neither_weights_nor_step_counts() {
    let Some(device) = wgpu() else { return };
    let settings = AdamW::builder().skip_non_finite(true);
    assert_replayed(
        &agrees(
            || linear(&device),
            settings,
            loss,
            || spoiled_at(&[0, 5, 6], &device),
        ),
        6,
    );
}

#[test]
fn a_step_that_is_skipped_unasked_is_an_error_when_the_loss_is_read() {
    let Some(device) = wgpu() else { return };
    let adam = AdamW::builder().clip_global_norm(1.0).build().unwrap();
    let mut step = Step::new(linear(&device), adam, loss).replay();
    for (rate, batch) in spoiled_at(&[5, 6], &device) {
        step.run(rate, batch).unwrap();
    }
    let error = step.mean_loss().unwrap_err().to_string();
    assert!(error.starts_with("2 steps were skipped"), "{error}");
    assert_eq!(step.optimizer().steps("weight"), 7);
    assert!(step.last_update().unwrap().unwrap().grad_norm.unwrap() > 0.0);
}

#[test]
fn a_cpu_runs_the_eager_loop() {
    for device in cpus() {
        let settings = AdamW::builder().clip_global_norm(0.05);
        let report = agrees(|| linear(&device), settings, loss, || steady(6, &device));
        assert_never_replayed(&report, Reason::Device);
    }
}

#[test]
fn another_kernel_runs_eagerly() {
    let Some(device) = wgpu() else { return };
    let settings = AdamW::builder().kernel(Kernel::Portable);
    let report = agrees(|| linear(&device), settings, loss, || steady(5, &device));
    assert_never_replayed(&report, Reason::Optimizer);
}

#[test]
fn a_refused_step_leaves_the_model_and_the_step_usable() {
    for device in devices() {
        let mut step = Step::new(linear(&device), adamw(), loss).replay();
        for (rate, batch) in steady(7, &device) {
            let Error::Optimizer(cause) = step.run(f64::NAN, batch.clone()).unwrap_err() else {
                panic!("another error")
            };
            assert!(cause.to_string().contains("learning rate"));
            assert!(
                step.run_weighted(rate, batch.clone(), -1.0)
                    .unwrap_err()
                    .to_string()
                    .contains("weight")
            );
            step.run(rate, batch).unwrap();
        }
        let expected = eager_loop(linear(&device), AdamW::builder(), loss, steady(7, &device));
        assert_close(&weights(&step.into_model().unwrap()), &weights(&expected));
    }
}

#[test]
fn a_loss_that_cannot_be_trained_on_is_an_error() {
    for device in devices() {
        let mut step = Step::new(linear(&device).valid(), adamw(), loss).replay();
        let error = step
            .run(0.01, batch(0, &device.clone().without_autodiff()))
            .unwrap_err();
        assert!(
            error.to_string().contains("no trainable parameter"),
            "{error}"
        );

        let each_row = |model: &Linear, features: Tensor<2>| model.forward(features).flatten(0, 1);
        let mut step = Step::<_, _, Tensor<1>>::new(linear(&device), adamw(), each_row);
        let error = step.run(0.01, batch(0, &device).0).unwrap_err();
        assert!(error.to_string().contains("12 elements"), "{error}");
    }
}

#[test]
fn a_group_that_matches_nothing_is_an_error() {
    let device = &cpus()[0];
    let adam = AdamW::builder().group(Group::new(ParamGroup::from_path("gamma")));
    let mut step = Step::new(linear(device), adam.build().unwrap(), loss);
    let error = step.run(0.01, batch(0, device)).unwrap_err().to_string();
    assert!(
        error.contains("gamma") && error.contains("\"bias\""),
        "{error}"
    );
    assert_eq!(weights(&step.model()), weights(&linear(device)));
}
