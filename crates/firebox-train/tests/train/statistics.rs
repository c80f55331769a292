//! Running statistics under replay.

use burn::{nn::BatchNormConfig, prelude::*};
use firebox_adam::AdamW;
use firebox_train::{Checkpoints, Recipe, Step};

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

#[test]
fn a_layer_that_stands_twice_is_replayed_with_one_set_of_statistics() {
    let Some(device) = wgpu() else { return };
    let model = || {
        let layer = Normed::new(&device);
        [layer.clone(), layer]
    };
    let closure = |[first, second]: &[Normed; 2], (x, y): Batch| {
        first.loss((x.clone().square(), y.clone())) + second.loss((x, y))
    };
    let report = replays_like_eager(model, || adamw().into(), closure, || steady(7, &device));
    assert!(report.replayed >= 3, "{report:?}");
}

#[test]
fn a_checkpoint_of_a_replayed_step_has_the_statistics_of_its_time() {
    let Some(device) = wgpu() else { return };
    let folder = tempfile::tempdir().unwrap();
    let mut checkpoints = Checkpoints::open(folder.path()).unwrap();
    let recipe = Recipe::new(adamw()).accumulate(2);
    let mut step = Step::new(Normed::new(&device), recipe, Normed::loss).replay();
    let run = |step: &mut Step<_, _>, indices: std::ops::Range<usize>| {
        indices.for_each(|index| drop(step.run(0.01, batch(index, &device)).unwrap()));
        weights(&step.model())
    };
    run(&mut step, 0..9);
    checkpoints.save_in_background(step.snapshot()).unwrap();
    let unbroken = run(&mut step, 9..18);
    checkpoints.wait().unwrap();
    checkpoints
        .newest()
        .unwrap()
        .unwrap()
        .restore(&mut step)
        .unwrap();
    assert_eq!(run(&mut step, 9..18), unbroken);
    assert_replayed(step.report(), 21);
}
