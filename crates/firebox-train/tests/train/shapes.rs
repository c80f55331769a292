//! Batches of several shapes and forms.

use burn::{nn::Linear, prelude::*, tensor::DType};
use firebox_adam::AdamW;
use firebox_train::{Mode, Reason, Report, Step, impl_tensors};

use crate::support::*;

#[test]
fn a_short_last_batch_runs_eagerly_between_replays() {
    let Some(device) = wgpu() else { return };
    let rows = [4, 4, 4, 4, 4, 2, 4, 4];
    let batches = || {
        rows.iter()
            .enumerate()
            .map(|(index, &rows)| (0.01, batch_of(rows, index, &device)))
    };
    let report = agrees(|| linear(&device), AdamW::builder(), loss, batches);
    assert_replayed(&report, 4);
    assert_eq!((report.eager, report.recordings), (4, 1));
}

#[test]
fn recurring_shapes_get_a_recording_each_up_to_the_bound() {
    let Some(device) = wgpu() else { return };
    let batches = || (0..18).map(|index| (0.01, batch_of([4, 2, 8][index % 3], index, &device)));
    let expected = weights(&eager_loop(
        linear(&device),
        AdamW::builder(),
        loss,
        batches(),
    ));
    for (bound, replayed, last) in [
        (8, 9, Mode::Replayed),
        (2, 6, Mode::Eager(Reason::Limit)),
        (0, 0, Mode::Eager(Reason::Limit)),
    ] {
        let mut step = Step::new(linear(&device), adamw(), loss)
            .replay()
            .max_recordings(bound);
        for (rate, batch) in batches() {
            step.run(rate, batch).unwrap();
        }
        let report = step.report();
        assert_eq!(
            (report.recordings, report.replayed, &report.mode),
            (bound.min(3), replayed, &last)
        );
        assert_close(&weights(&step.into_model().unwrap()), &expected);
    }
}

#[derive(Clone)]
struct Mixed {
    transposed: Tensor<2>,
    labels: Tensor<1, Int>,
    mask: Tensor<2, Bool>,
    offset: Option<Tensor<1>>,
    scale: f32,
}
impl_tensors!(Mixed {
    transposed,
    labels,
    mask,
    offset,
    scale
});

#[test]
fn a_struct_of_any_tensors_is_refreshed_and_its_numbers_tell_recordings_apart() {
    let Some(device) = wgpu() else { return };
    let half = if device.supports_dtype(DType::F16) {
        DType::F16
    } else {
        DType::F32
    };
    let batches = || {
        (0..12).map(|index| {
            let (features, labels) = batch(index, &device);
            let batch = Mixed {
                mask: features.clone().greater_scalar(0.5),
                transposed: features.transpose(),
                labels,
                // Six bytes, which is no whole number of words.
                offset: Some(patterned(index, [3], &device).cast(half)),
                scale: [1.0, 3.0][index % 2],
            };
            (0.01, batch)
        })
    };
    let closure = |model: &Linear, batch: Mixed| {
        let logits = model.forward(batch.transposed.mask_fill(batch.mask, 0.0)) * batch.scale;
        cross_entropy(
            logits + batch.offset.unwrap().cast(DType::F32).unsqueeze(),
            batch.labels,
        )
    };
    let report = agrees(|| linear(&device), AdamW::builder(), closure, batches);
    assert_eq!((report.recordings, report.replayed), (2, 6));
}

#[test]
fn a_batch_on_another_device_runs_eagerly() {
    let Some(device) = wgpu() else { return };
    let on_host = &cpus()[0];
    let target = device.clone();
    let closure = move |model: &Linear, (x, y): Batch| {
        loss(model, (x.to_device(&target), y.to_device(&target)))
    };
    let report = agrees(
        || linear(&device),
        AdamW::builder(),
        closure,
        || steady(5, on_host),
    );
    assert_never_replayed(&report, Reason::Batch);
}

#[test]
fn the_loss_and_further_outputs_keep_their_values_and_the_mean_is_weighted() {
    for device in devices() {
        let closure = |model: &Linear, (features, labels): Batch| {
            let logits = model.forward(features);
            let spread = logits.clone().square().mean();
            (
                cross_entropy(logits.clone(), labels),
                logits.argmax(1),
                spread,
                model.weight.val(),
            )
        };
        let rows = |index| if index == 6 { 2 } else { 4 };
        let mut step = Step::new(linear(&device), adamw(), closure)
            .replay()
            .audit_after(2);
        let kept: Vec<_> = (0..8)
            .map(|index| {
                step.run(0.1, batch_of(rows(index), index, &device))
                    .unwrap()
            })
            .collect();
        let Report {
            replayed, eager, ..
        } = *step.report();
        assert!(cpus().contains(&device) || replayed >= 2 && eager >= 5);

        let (mut model, mut adam, mut total) = (linear(&device), adamw(), 0.0);
        for (index, found) in kept.into_iter().enumerate() {
            let expected = closure(&model, batch_of(rows(index), index, &device));
            assert!(!found.0.is_autodiff());
            assert_close(&values(found.0), &values(expected.0.clone()));
            assert_eq!(found.1.into_data(), expected.1.into_data());
            assert_close(&values(found.2), &values(expected.2));
            assert_close(&values(found.3), &values(expected.3));
            total += values(expected.0.clone())[0] * rows(index) as f64;
            model = adam.step(0.1, model, expected.0.backward()).unwrap();
        }
        assert_close(&[step.mean_loss().unwrap().unwrap()], &[total / 30.0]);
        assert_eq!(step.mean_loss().unwrap(), None);
    }
}
