use burn::{
    module::Param,
    nn::{BatchNorm, BatchNormConfig},
    tensor::DType,
};
use tempfile::{TempDir, tempdir};

use super::*;

#[derive(Module, Debug)]
struct Tuned {
    body: Linear,
    norm: BatchNorm,
    head: Param<Tensor<2>>,
    shift: Option<Param<Tensor<2>>>,
}

impl Tuned {
    fn new(classes: usize, shifted: bool) -> Self {
        let param = |salt, rows| Param::from_tensor(patterned(salt, [rows, classes], &flex()));
        Self {
            body: linear(&flex()),
            norm: BatchNormConfig::new(3).init(&flex()),
            head: param(1, 3),
            shift: shifted.then(|| param(2, 1)),
        }
    }

    fn step(self, recipe: Recipe) -> Step<Self, Batch> {
        Step::new(self, recipe, |model: &Self, (features, labels)| {
            let hidden = model.norm.forward(model.body.forward(features));
            let logits = hidden.matmul(model.head.val());
            let shifted = (model.shift.iter()).fold(logits, |logits, shift| logits + shift.val());
            cross_entropy(shifted, labels)
        })
    }
}

/// After one step and one more batch.
fn trained(model: Tuned) -> (TempDir, Checkpoint, Tuned) {
    let (folder, mut step) = (tempdir().unwrap(), model.step(recipe()));
    train_to(&mut step, 4, &flex());
    let saved = saved(folder.path(), step.snapshot());
    (folder, saved, step.model())
}

#[test]
fn a_checkpoint_that_does_not_fit_names_the_cause_and_changes_nothing() {
    let (_folder, saved, _) = trained(Tuned::new(3, true));
    let wide = Tuned {
        head: Param::from_tensor(patterned(1, [3, 3], &flex()).cast(DType::F64)),
        ..Tuned::new(3, true)
    };
    let amsgrad = Recipe::new(AdamW::builder().amsgrad(true).build().unwrap()).accumulate(3);
    for (model, recipe, cause) in [
        (Tuned::new(5, true), recipe(), "the model has shape [3, 5]"),
        (Tuned::new(3, false), recipe(), "the model has no such"),
        (wide, recipe(), "of f64"),
        (Tuned::new(3, true), amsgrad, "`amsgrad`"),
        (
            Tuned::new(3, true),
            recipe().accumulate(2),
            "it was 3 and is 2",
        ),
    ] {
        let (before, mut step) = (weights(&model), model.step(recipe));
        let error = saved.restore(&mut step).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
        assert_eq!(weights(&step.model()), before);
        assert_eq!(
            (step.recipe().batches(), step.recipe().accumulated()),
            (0, 0)
        );
        assert_eq!(step.optimizer().steps("body.weight"), 0);
    }

    let (_folder, saved, _) = trained(Tuned::new(3, false));
    let error = saved.restore(&mut Tuned::new(3, true).step(recipe()));
    let error = error.unwrap_err().to_string();
    assert!(
        error.contains("`shift`") && error.contains("the checkpoint has no"),
        "{error}"
    );
}

#[test]
fn a_new_head_starts_afresh_on_the_old_body() {
    let (_folder, saved, old) = trained(Tuned::new(3, true));
    let mut step = Tuned::new(5, false).step(recipe());
    let restored = saved.restore_partial(&mut step).unwrap();
    assert_eq!(restored.model.fresh, ["head"]);
    assert_eq!(restored.model.unused, ["head", "shift"]);
    assert_eq!(restored.model.loaded.len(), 6);
    assert_eq!(
        restored.optimizer.loaded,
        ["body.weight", "body.bias", "norm.gamma", "norm.beta"]
    );
    assert_eq!(restored.optimizer.unused, ["head", "shift"]);
    assert_eq!(
        (restored.dropped_batches, step.recipe().accumulated()),
        (1, 0)
    );

    let model = step.model();
    assert_eq!(
        weights(&(model.body, model.norm)),
        weights(&(old.body, old.norm))
    );
    assert_eq!(weights(&model.head), weights(&Tuned::new(5, false).head));
    train_to(&mut step, 7, &flex());
    let steps = ["body.weight", "head"].map(|path| step.optimizer().steps(path));
    assert_eq!(steps, [2, 1]);
}

#[test]
fn layers_that_are_unfrozen_later_start_without_moments() {
    let mut frozen = Tuned::new(3, false);
    frozen.body = frozen.body.no_grad();
    let (_folder, saved, _) = trained(frozen);
    let mut step = Tuned::new(3, false).step(recipe());
    let restored = saved.restore(&mut step).unwrap();
    assert!(restored.model.fresh.is_empty());
    assert!(restored.optimizer.fresh.contains(&"body.weight".to_owned()));
    train_to(&mut step, 6, &flex());
    let steps = ["body.weight", "head"].map(|path| step.optimizer().steps(path));
    assert_eq!(steps, [1, 2]);
}

#[test]
fn a_new_use_of_a_tied_weight_gets_the_saved_values() {
    let square = |salt| Param::from_tensor(patterned(salt, [3, 3], &flex()));
    let folder = tempdir().unwrap();
    let saved = saved(folder.path(), Snapshot::new(&vec![square(1)], &recipe()));
    let restored = saved.restore_parts_partial(&vec![square(2); 2], &mut recipe());
    assert_eq!(weights(&restored.unwrap().0), weights(&vec![square(1); 2]));
}

#[test]
fn restoring_under_other_betas_says_so() {
    let (_folder, saved, _) = trained(Tuned::new(3, false));
    let adam = AdamW::builder().average(Average::new(0.9)).betas(0.9, 0.95);
    let mut step = Tuned::new(3, false).step(Recipe::new(adam.build().unwrap()).accumulate(3));
    let other = saved.restore(&mut step).unwrap().optimizer.other_betas;
    assert_eq!((other[0].saved, other[0].now), ((0.9, 0.999), (0.9, 0.95)));
}

#[test]
fn a_new_frozen_copy_keeps_the_values_that_it_was_built_with() {
    let square = |salt| Param::from_tensor(patterned(salt, [3, 3], &flex()));
    let folder = tempdir().unwrap();
    let saved = saved(folder.path(), Snapshot::new(&vec![square(1)], &recipe()));
    let student = square(2);
    let pair = vec![student.clone(), student.freeze()];
    let (model, restored) = saved.restore_parts_partial(&pair, &mut recipe()).unwrap();
    assert_eq!(weights(&model), weights(&vec![square(1), square(2)]));
    assert_eq!(restored.model.fresh, ["1"]);
}

#[test]
fn a_model_taken_from_a_step_has_running_statistics_of_its_own() {
    let mut step = Tuned::new(3, false).step(recipe());
    train_to(&mut step, 3, &flex());
    let kept = step.model();
    let before = weights(&kept.norm);
    train_to(&mut step, 5, &flex());
    assert_eq!(weights(&kept.norm), before);
    let live = weights(&step.model());
    assert_ne!(weights(&step.model().norm), before);

    // In training mode, which updates statistics.
    let evaluated = step.model();
    drop(evaluated.norm.forward(patterned(7, [4, 3], &flex())));
    assert_ne!(weights(&evaluated), live);
    assert_eq!(weights(&step.model()), live);
}

#[test]
fn another_model_starts_a_new_group_and_new_recordings_do_not() {
    let mut step = new_step(&flex());
    train_to(&mut step, 2, &flex());
    step.forget_recordings();
    assert_eq!(step.recipe().accumulated(), 2);
    step.set_model(linear(&flex()));
    assert_eq!(step.recipe().accumulated(), 0);
    assert!(step.optimizer_mut().set_loss_scale(1e39).is_err());
}
