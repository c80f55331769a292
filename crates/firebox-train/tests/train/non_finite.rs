//! One bad batch among sound ones.

use burn::{module::Param, prelude::*};
use firebox_adam::{AdamW, AdamWBuilder};
use firebox_train::{CheckpointError, Checkpoints, Recipe, Step, Tensors};

use crate::support::*;

type NormedStep = Step<Normed, Batch>;

fn new_step(settings: AdamWBuilder, device: &Device) -> NormedStep {
    Step::new(Normed::new(device), settings.build().unwrap(), Normed::loss)
}

fn bad_batch(device: &Device) -> Batch {
    let (features, labels) = batch(9, device);
    (features.slice_fill([0..1, 0..1], f32::NAN), labels)
}

/// The model and the mean of the loss.
fn outcome<B: Tensors>(mut step: Step<Normed, B>) -> Vec<f64> {
    let mean = step.mean_loss().unwrap().unwrap();
    [weights(&step.into_model().unwrap()), vec![mean]].concat()
}

fn without_it(recipe: Recipe, device: &Device) -> Vec<f64> {
    let mut step = Step::new(Normed::new(device), recipe, Normed::loss);
    steady(4, device).for_each(|(rate, batch)| drop(step.run(rate, batch).unwrap()));
    outcome(step)
}

#[test]
fn a_nan_batch_is_an_error_and_leaves_no_trace() {
    for device in devices() {
        let mut step = new_step(AdamW::builder(), &device);
        for (rate, batch) in steady(4, &device) {
            let error = match step.run(rate, bad_batch(&device)) {
                Err(error) => error,
                Ok(_) if cpus().contains(&device) => panic!("the host has read the loss"),
                Ok(_) => step.mean_loss().unwrap_err(),
            };
            assert!(error.to_string().contains("skip_non_finite"), "{error}");
            step.run(rate, batch).unwrap();
        }
        assert_close(&outcome(step), &without_it(adamw().into(), &device));
    }
}

#[test]
fn the_closures_own_error_comes_back_and_leaves_no_trace() {
    for device in devices() {
        let closure = |model: &Normed, (batch, is_bad)| match (model.loss(batch), is_bad) {
            (_, true) => Err("row 3 has no such label"),
            (loss, false) => Ok(loss),
        };
        let mut step = Step::new(Normed::new(&device), adamw(), closure);
        for (rate, sound) in steady(4, &device) {
            let error = step.run(rate, (batch(9, &device), true)).unwrap_err();
            assert_eq!(error.to_string(), "row 3 has no such label");
            step.run(rate, (sound, false)).unwrap();
        }
        assert_close(&outcome(step), &without_it(adamw().into(), &device));
    }
}

#[test]
fn a_skipped_batch_leaves_no_trace_in_statistics_or_the_mean() {
    for device in devices() {
        let mut step = new_step(AdamW::builder().skip_non_finite(true), &device);
        for (rate, batch) in steady(4, &device) {
            step.run(rate, bad_batch(&device)).unwrap();
            step.run(rate, batch).unwrap();
        }
        assert_close(&outcome(step), &without_it(adamw().into(), &device));
    }
}

#[test]
fn gradients_that_are_not_finite_take_back_the_statistics_of_a_finite_loss() {
    for device in devices() {
        let closure = |model: &Normed, batch| model.loss(batch) * 1e30;
        let mut step = Step::new(Normed::new(&device), adamw(), closure);
        let outcome = step.run(0.01, batch(0, &device)).map(drop);
        assert!(outcome.and_then(|()| step.last_update().map(drop)).is_err());
        assert_eq!(weights(&step.model()), weights(&Normed::new(&device)));
    }
}

#[test]
fn on_a_cpu_a_nan_batch_does_not_cost_its_group() {
    let device = &cpus()[0];
    let recipe = || Recipe::new(adamw()).accumulate(2);
    let mut step = Step::new(Normed::new(device), recipe(), Normed::loss);
    for (rate, batch) in steady(4, device) {
        step.run(rate, batch).unwrap();
        step.run(rate, bad_batch(device)).unwrap_err();
    }
    assert_eq!(outcome(step), without_it(recipe(), device));
}

#[test]
fn a_loop_gets_back_the_model_of_before_its_first_forward_pass() {
    let device = &cpus()[0];
    let model = Normed::new(device);
    let loss = model.loss(bad_batch(device));
    let refused = Recipe::new(adamw()).step(0.01, model, loss, 4.0);
    let model = refused.unwrap_err().into_model();
    assert_eq!(weights(&model), weights(&Normed::new(device)));
}

#[test]
fn every_call_that_waits_for_a_gpu_tells_of_a_nan_batch() {
    let Some(device) = wgpu() else { return };
    let folder = tempfile::tempdir().unwrap();
    let mut checkpoints = Checkpoints::open(&folder).unwrap();
    let mut step = new_step(AdamW::builder(), &device);
    step.run(0.01, bad_batch(&device)).unwrap();
    let error = checkpoints.save(step.snapshot()).unwrap_err().to_string();
    assert!(error.contains("1 steps were skipped"), "{error}");
    assert!(checkpoints.newest().unwrap().is_some());

    step.run(0.01, bad_batch(&device)).unwrap();
    let model = step.into_model().unwrap_err().into_model();
    assert_eq!(weights(&model), weights(&Normed::new(&device)));
}

#[test]
fn weights_that_are_not_finite_push_out_no_checkpoint() {
    let device = &cpus()[0];
    let folder = tempfile::tempdir().unwrap();
    let mut checkpoints = Checkpoints::open(&folder).unwrap().keep_last(1);
    let mut step = new_step(AdamW::builder().check_finite(false), device);
    step.run(0.01, batch(0, device)).unwrap();
    checkpoints.save(step.snapshot()).unwrap();
    step.run(0.01, bad_batch(device)).unwrap();
    assert!(step.mean_loss().unwrap().unwrap().is_nan());

    let error = checkpoints.save(step.snapshot()).unwrap_err();
    assert!(
        matches!(error, CheckpointError::NonFinite { .. }),
        "{error}"
    );
    checkpoints.save_in_background(step.snapshot()).unwrap();
    assert!(
        checkpoints
            .wait()
            .unwrap_err()
            .to_string()
            .contains("holds NaN")
    );
    assert_eq!(checkpoints.newest().unwrap().unwrap().batches(), 1);
}

#[test]
fn a_frozen_mask_may_be_infinite() {
    let mask = Tensor::<1>::from_data([0.0, f32::NEG_INFINITY], &cpus()[0]);
    let (mask, recipe) = (Param::from_tensor(mask), Recipe::new(adamw()));
    let folder = tempfile::tempdir().unwrap();
    let mut checkpoints = Checkpoints::open(&folder).unwrap();
    let mut save = |model| checkpoints.save(firebox_train::Snapshot::new(&model, &recipe));
    assert!(save(mask.clone()).is_err());
    save(mask.no_grad()).unwrap();
}
