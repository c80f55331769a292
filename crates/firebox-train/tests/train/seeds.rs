//! What decides a run's random draws. Each test has a process, and so the generators, to itself.

use burn::{
    nn::{DropoutConfig, Linear, LinearConfig},
    prelude::*,
    tensor::Distribution,
};
use firebox_train::{Checkpoints, Recipe, Snapshot, Step};
use tempfile::tempdir;

use crate::support::*;

fn noisy(model: &Linear, (x, y): Batch) -> Tensor<1> {
    loss(model, (DropoutConfig::new(0.5).init().forward(x), y))
}

fn in_a_step(model: Linear, recipe: Recipe, steps: usize, device: &Device) -> Vec<f64> {
    let mut step = Step::new(model, recipe, noisy);
    steady(steps, device).for_each(|(rate, batch)| drop(step.run(rate, batch).unwrap()));
    weights(&step.into_model().unwrap())
}

fn in_a_loop(mut model: Linear, mut recipe: Recipe, steps: usize, device: &Device) -> Vec<f64> {
    for (rate, batch) in steady(steps, device) {
        recipe.start_batch(&mut model);
        let loss = noisy(&model, batch);
        model = recipe.step(rate, model, loss, 4.0).unwrap();
    }
    weights(&model)
}

fn seeded(seed: u64) -> Recipe {
    Recipe::new(adamw()).seed(seed)
}

#[test]
fn a_recipes_seed_gives_a_step_and_a_loop_the_same_masks() {
    if !alone("a_recipes_seed_gives") {
        return;
    }
    for device in devices() {
        let expected = in_a_loop(linear(&device), seeded(1), 5, &device);
        let by_step = |seed| in_a_step(linear(&device), seeded(seed), 5, &device);
        assert_close(&by_step(1), &expected);
        assert!(distance(&by_step(2), &expected) > 1e-3);
    }
}

#[test]
fn the_devices_seed_alone_picks_the_initial_weights() {
    if !alone("the_devices_seed_alone") {
        return;
    }
    for device in cpus() {
        let lazy = |seed| {
            device.seed(seed);
            LinearConfig::new(4, 3).init(&device)
        };
        let drawn = |seed| {
            let model = lazy(seed);
            assert_eq!(weights(&model).len(), 15);
            model
        };
        for train in [in_a_step, in_a_loop] {
            let expected = train(drawn(1), seeded(7), 2, &device);
            assert_eq!(train(lazy(1), seeded(7), 2, &device), expected);
            assert!(distance(&train(lazy(2), seeded(7), 2, &device), &expected) > 0.1);
        }

        let mut step = Step::new(lazy(1), seeded(7), noisy);
        drop(step.snapshot());
        steady(2, &device).for_each(|(rate, batch)| drop(step.run(rate, batch).unwrap()));
        let after_a_snapshot = weights(&step.model());
        assert_eq!(after_a_snapshot, in_a_step(lazy(1), seeded(7), 2, &device));
    }
}

#[test]
fn without_a_seed_of_its_own_a_recipe_follows_the_devices() {
    if !alone("without_a_seed_of_its_own") {
        return;
    }
    for device in devices() {
        let run = |seed| {
            device.seed(seed);
            in_a_step(linear(&device), adamw().into(), 3, &device)
        };
        assert_eq!(run(1), run(1));
        assert_ne!(run(1), run(2));
    }
}

fn drawn_batch(device: &Device) -> Batch {
    let features = Tensor::random([4, 4], Distribution::Default, device);
    (features, batch(0, device).1)
}

#[test]
fn dropout_and_drawn_batches_repeat_after_a_resume_unasked() {
    if !alone("dropout_and_drawn_batches") {
        return;
    }
    for (device, stop) in devices()
        .iter()
        .flat_map(|device| [(device, 0), (device, 3)])
    {
        let train = |step: &mut Step<Linear, Batch>, end| {
            for _ in step.recipe().batches()..end {
                if !cpus().contains(device) {
                    step.seed_device();
                }
                step.run(0.01, drawn_batch(device)).unwrap();
            }
            weights(&step.model())
        };
        let folder = tempdir().unwrap();
        let mut checkpoints = Checkpoints::open(&folder).unwrap();
        let mut unbroken = Step::new(linear(device), adamw(), noisy);
        train(&mut unbroken, stop);
        checkpoints.save(unbroken.snapshot()).unwrap();
        let expected = train(&mut unbroken, 6);

        let mut resumed = Step::new(linear(device), adamw(), noisy);
        let saved = checkpoints.newest().unwrap().unwrap();
        saved.restore(&mut resumed).unwrap();
        assert_eq!(train(&mut resumed, 6), expected, "{stop} on {device:?}");
    }
}

#[test]
fn a_loop_that_never_seeds_repeats_its_dropout_after_a_resume() {
    if !alone("a_loop_that_never_seeds") {
        return;
    }
    let device = &cpus()[0];
    let train = |mut model, recipe: &mut Recipe, end| {
        for _ in recipe.batches()..end {
            let loss = noisy(&model, drawn_batch(device));
            model = recipe.step(0.01, model, loss, 4.0).unwrap();
        }
        model
    };
    let (folder, mut recipe) = (tempdir().unwrap(), Recipe::new(adamw()));
    let mut checkpoints = Checkpoints::open(&folder).unwrap();
    let model = train(linear(device), &mut recipe, 2);
    checkpoints.save(Snapshot::new(&model, &recipe)).unwrap();
    let expected = weights(&train(model, &mut recipe, 5));

    let (saved, mut recipe) = (checkpoints.newest().unwrap().unwrap(), Recipe::new(adamw()));
    let model = saved.restore_parts(&linear(device), &mut recipe).unwrap();
    assert_eq!(weights(&train(model, &mut recipe, 5)), expected);
}
