//! A teacher that is a frozen clone of its student, with which it shares every id.

use burn::{
    nn::{Linear, LinearConfig},
    prelude::*,
};
use firebox_train::{Checkpoints, Recipe, Step};

use crate::support::*;

#[derive(Module, Debug)]
struct Pair {
    teacher: Normed,
    student: Normed,
}

impl Pair {
    fn new(student: Normed) -> Self {
        let teacher = student.clone().freeze();
        Self { teacher, student }
    }

    fn loss(&self, batch: Batch) -> Tensor<1> {
        self.student.loss(batch.clone()) + self.teacher.loss(batch)
    }
}

/// The teacher's loss is a constant, so the student learns what it would alone.
fn taught(steps: usize, device: &Device) -> Vec<f64> {
    let mut step = Step::new(Normed::new(device), adamw(), Normed::loss);
    steady(steps, device).for_each(|(rate, batch)| drop(step.run(rate, batch).unwrap()));
    [weights(&Normed::new(device)), weights(&step.model())].concat()
}

#[test]
fn a_frozen_copy_keeps_its_weights_and_statistics_through_steps_and_a_resume() {
    for device in devices() {
        let new = || Step::new(Pair::new(Normed::new(&device)), adamw(), Pair::loss);
        let folder = tempfile::tempdir().unwrap();
        let mut checkpoints = Checkpoints::open(&folder).unwrap();
        let mut step = new();
        for (rate, batch) in steady(3, &device) {
            checkpoints.save(step.snapshot()).unwrap();
            step = new();
            let saved = checkpoints.newest().unwrap().unwrap();
            saved.restore(&mut step).unwrap();
            step.run(rate, batch).unwrap();
        }
        assert_close(&weights(&step.model()), &taught(3, &device));
    }
}

#[test]
fn a_frozen_copy_stays_under_replay_and_accumulation() {
    let closure = |(teacher, student): &(Linear, Linear), batch: Batch| {
        loss(student, batch.clone()) + loss(teacher, batch)
    };
    for device in devices() {
        let recipe = || Recipe::new(adamw()).accumulate(2);
        let student = linear(&device);
        let mut step = Step::new((student.clone().freeze(), student), recipe(), closure).replay();
        let mut alone = Step::new(linear(&device), recipe(), loss);
        for (rate, batch) in steady(8, &device) {
            step.run(rate, batch.clone()).unwrap();
            alone.run(rate, batch).unwrap();
        }
        assert_eq!(step.report().replayed > 0, !cpus().contains(&device));
        let (teacher, student) = step.into_model().unwrap();
        assert_eq!(weights(&teacher), weights(&linear(&device)));
        assert_close(&weights(&student), &weights(&alone.model()));
    }
}

/// Burn freezes a weight that it has not drawn yet in all of its clones.
#[test]
fn a_student_is_trained_although_its_copy_was_frozen_before_their_weights_were_drawn() {
    let device = &cpus()[0];
    let student = Normed {
        head: LinearConfig::new(4, 3).init(device),
        ..Normed::new(device)
    };
    let mut step = Step::new(Pair::new(student), adamw(), Pair::loss);
    let before = step.model();
    step.run(0.01, batch(0, device)).unwrap();
    let after = step.model();
    assert_eq!(weights(&after.teacher), weights(&before.student));
    assert_ne!(weights(&after.student.head), weights(&before.student.head));
    assert_ne!(
        weights(&after.student.norm.gamma),
        weights(&before.student.norm.gamma)
    );
}

#[test]
fn a_student_is_trained_although_a_teacher_outside_the_model_was_frozen_first() {
    let device = &cpus()[0];
    let student = LinearConfig::new(4, 3).init(device);
    let teacher = student.clone().freeze();
    let mut step = Step::new(student, adamw(), loss);
    let before = weights(&step.model());
    step.run(0.01, batch(0, device)).unwrap();
    assert_ne!(weights(&step.model()), before);
    assert_eq!(weights(&teacher), before);
}

#[test]
fn a_loop_is_refused_shared_statistics_unless_it_starts_its_batches() {
    let device = &cpus()[0];
    let drawn = Normed::new(device).valid().train();
    let (model, mut recipe) = (Pair::new(drawn), Recipe::new(adamw()));
    let loss = model.loss(batch(0, device));
    let error = recipe.step(0.01, model, loss, 4.0).unwrap_err().to_string();
    assert!(error.contains("`teacher.norm.running_mean`"), "{error}");

    let mut model = Pair::new(Normed::new(device));
    for (rate, batch) in steady(3, device) {
        recipe.start_batch(&mut model);
        let loss = model.loss(batch);
        model = recipe.step(rate, model, loss, 4.0).unwrap();
    }
    assert_eq!(weights(&model), taught(3, device));
}

#[test]
fn a_layer_that_is_trained_in_two_places_keeps_one_set_of_statistics() {
    let device = &cpus()[0];
    let twins = vec![Normed::new(device); 2];
    let mut step = Step::new(twins, adamw(), |twins: &Vec<Normed>, (x, y): Batch| {
        twins[0].loss((x.clone(), y.clone())) + twins[1].loss((x.square(), y))
    });
    step.run(0.01, batch(0, device)).unwrap();
    let twins = step.into_model().unwrap();
    assert_eq!(weights(&twins[0]), weights(&twins[1]));
}

#[test]
fn the_statistics_of_the_model_that_was_handed_in_are_not_changed() {
    let device = &cpus()[0];
    let model = Normed::new(device);
    let mut step = Step::new(model.clone(), adamw(), Normed::loss);
    step.run(0.01, batch(0, device)).unwrap();
    assert_eq!(weights(&model), weights(&Normed::new(device)));
}
