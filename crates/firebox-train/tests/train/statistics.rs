//! Running statistics under replay.

use burn::{nn::BatchNormConfig, prelude::*};
use firebox_adam::AdamW;
use firebox_train::{Recipe, Step};

use crate::support::*;

#[test]
fn batch_norm_is_replayed_in_training_and_frozen() {
    let Some(device) = wgpu() else { return };
    for freeze in [false, true] {
        let model = || {
            let norm = BatchNormConfig::new(4).init(&device);
            let norm = if freeze { norm.freeze() } else { norm };
            Normed {
                norm,
                head: linear(&device),
            }
        };
        assert_replayed(
            &agrees(model, AdamW::builder(), Normed::loss, || steady(9, &device)),
            6,
        );
    }
}

#[test]
fn statistics_pass_over_bad_batches_and_follow_other_shapes_audits_and_groups() {
    let Some(device) = wgpu() else { return };
    // The second factor leaves the loss finite, and not the gradients' norm.
    let batches = || {
        (0..24).map(|index| {
            let (features, labels) = batch_of([4, 4, 8][index % 3], index, &device);
            let bad = if [9, 16].contains(&index) {
                f32::NAN
            } else {
                1.0
            };
            let huge = if [12, 19].contains(&index) { 1e30 } else { 1.0 };
            (
                0.01,
                (
                    (features * bad, labels),
                    Tensor::<1>::from_floats([huge], &device),
                ),
            )
        })
    };
    let closure = |model: &Normed, (batch, factor)| model.loss(batch) * factor;
    for group in [1, 2] {
        let adam = || AdamW::builder().skip_non_finite(true).build().unwrap();
        let recipe = || Recipe::new(adam()).accumulate(group);
        let report = replays_like_eager(|| Normed::new(&device), recipe, closure, batches);
        assert!(report.replayed >= 14 && report.eager > 6, "{report:?}");
    }
}

#[test]
fn a_refused_step_and_later_ones_leave_statistics_that_were_handed_out_alone() {
    let Some(device) = wgpu() else { return };
    let mut step = Step::new(Normed::new(&device), adamw(), Normed::loss).replay();
    steady(6, &device).for_each(|(rate, batch)| drop(step.run(rate, batch).unwrap()));
    let (clone, unread) = (
        step.model(),
        step.model().norm.running_mean.value().into_data(),
    );
    step.run(f64::NAN, batch(9, &device)).unwrap_err();
    let after_refusal = step.model();
    steady(3, &device).for_each(|(rate, batch)| drop(step.run(rate, batch).unwrap()));
    assert_replayed(step.report(), 7);

    let expected = eager_loop(
        Normed::new(&device),
        AdamW::builder(),
        Normed::loss,
        steady(6, &device),
    );
    assert_close(&weights(&clone), &weights(&expected));
    assert_close(&weights(&after_refusal), &weights(&expected));
    let mean = values(expected.valid().norm.running_mean.value());
    assert_close(&unread.iter::<f64>().collect::<Vec<_>>(), &mean);
    assert!(distance(&values(step.model().norm.running_mean.value()), &mean) > 1e-3);
}
