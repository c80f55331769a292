//! Several ranks beside one process. The ranks are threads here; `firebox`'s test `mpi` starts processes.

use burn::{module::Param, nn::Linear, prelude::*, tensor::DType};
use firebox_adam::{AdamW, AdamWBuilder};
use firebox_ranks::Ranks;
use firebox_train::{Checkpoints, DynamicLossScale, Error, Recipe, Snapshot, Step};
use tempfile::tempdir;

use crate::support::*;

/// The rows that each of three ranks has, at each step.
const ROWS: [[usize; 3]; 8] = [
    [4, 4, 4],
    [3, 1, 2],
    [4, 0, 4],
    [0, 0, 1],
    [4, 4, 4],
    [4, 4, 4],
    [4, 4, 4],
    [4, 4, 4],
];

fn settings() -> AdamWBuilder {
    AdamW::builder().epsilon(0.01).clip_global_norm(0.3)
}

fn recipe(settings: AdamWBuilder, ranks: &Ranks) -> Recipe {
    Recipe::new(settings.build().unwrap()).ranks(ranks.clone())
}

/// Each rank has other weights, and those of rank 0 are [`linear`]'s.
fn own_linear(ranks: &Ranks, device: &Device) -> Linear {
    Linear {
        weight: Param::from_tensor(patterned(1000 + 7 * ranks.rank(), [4, 3], device)),
        ..linear(device)
    }
}

/// A rank's rows of a step, or all of them for a process that is alone.
fn part(step: usize, ranks: &Ranks, device: &Device) -> Option<Batch> {
    let (rows, rank) = (ROWS[step], ranks.rank());
    let (x, y) = batch_of(rows.iter().sum(), step, device);
    if ranks.size() == 1 {
        return Some((x, y));
    }
    let (start, len) = (rows[..rank].iter().sum(), rows[rank]);
    (len > 0).then(|| (x.narrow(0, start, len), y.narrow(0, start, len)))
}

fn run<M: Module>(step: &mut Step<M, Batch>, batch: Option<Batch>) -> Result<(), Error> {
    match batch {
        Some(batch) => step.run(0.05, batch).map(drop),
        None => step.run_empty(0.05),
    }
}

/// Three ranks must equal one another bit for bit, and one process to rounding.
#[track_caller]
fn equal_one_process(train: impl Fn(&Ranks) -> Vec<f64> + Sync) {
    let found = Ranks::simulate(3, &train);
    assert!(found.iter().all(|other| *other == found[0]), "{found:?}");
    assert_close(&found[0], &train(&Ranks::alone()));
}

#[test]
fn uneven_and_missing_batches_equal_one_large_batch_in_weights_and_loss() {
    for device in devices() {
        for group in [1, 3] {
            equal_one_process(|ranks| {
                let recipe = recipe(settings(), ranks).accumulate(group);
                let mut step = Step::new(own_linear(ranks, &device), recipe, loss).replay();
                (0..8).for_each(|at| run(&mut step, part(at, ranks, &device)).unwrap());
                step.finish_group(0.05).unwrap();
                assert_eq!(step.report().replayed > 0, Some(&device) == wgpu().as_ref());
                let mean = step.mean_loss().unwrap().unwrap();
                [weights(&step.into_model().unwrap()), vec![mean]].concat()
            });
        }
    }
}

#[test]
fn a_loop_of_the_users_does_the_same_also_in_f64() {
    let device = &cpus()[0];
    for dtype in [DType::F32, DType::F64] {
        equal_one_process(|ranks| {
            let (mut recipe, mut model) = (recipe(settings(), ranks), own_linear(ranks, device));
            model.weight = Param::from_tensor(model.weight.val().cast(dtype).detach());
            model.bias = None;
            for at in 0..5 {
                recipe.start_batch(&mut model);
                model = match part(at, ranks, device) {
                    Some((x, y)) => {
                        let (rows, loss) = (y.dims()[0] as f64, loss(&model, (x.cast(dtype), y)));
                        recipe.step(0.05, model, loss, rows).unwrap()
                    }
                    None => recipe.step_empty(0.05, model).unwrap(),
                };
            }
            weights(&model)
        });
    }
}

#[derive(Module, Debug)]
struct Experts {
    experts: Vec<Linear>,
}

#[test]
fn a_parameter_that_only_some_ranks_use_is_updated_and_one_that_none_uses_is_not() {
    let device = &cpus()[0];
    equal_one_process(|ranks| {
        let model = Experts {
            experts: (0..3).map(|_| linear(device)).collect(),
        };
        let closure = |model: &Experts, (x, y, expert): (Tensor<2>, Tensor<1, Int>, usize)| {
            loss(&model.experts[expert], (x, y))
        };
        // One process takes the three ranks' batches as a group.
        let recipe = recipe(settings(), ranks).accumulate(3 / ranks.size());
        let mut step = Step::new(model, recipe, closure);
        for index in (ranks.rank()..9).step_by(ranks.size()) {
            let (x, y) = batch(index, device);
            step.run(0.05, (x, y, usize::from(index == 4))).unwrap();
        }
        let steps = [0, 1, 2].map(|at| step.optimizer().steps(&format!("experts.{at}.bias")));
        assert_eq!(steps, [3, 1, 0]);
        weights(&step.into_model().unwrap())
    });
}

#[test]
fn a_step_that_one_rank_must_skip_is_skipped_or_refused_by_all() {
    let scaled = settings().dynamic_loss_scale(DynamicLossScale::default());
    for device in devices() {
        for (settings, refuses) in [
            (settings(), true),
            (settings().skip_non_finite(true), false),
            (scaled.clone(), false),
        ] {
            equal_one_process(|ranks| {
                let mut step = Step::new(linear(&device), recipe(settings.clone(), ranks), loss);
                let mut errors = 0;
                for at in 0..3 {
                    let is_bad = at == 1 && ranks.rank() + 1 == ranks.size();
                    let spoil = |(x, y): Batch| (x * if is_bad { f32::NAN } else { 1.0 }, y);
                    let outcome = run(&mut step, part(at, ranks, &device).map(spoil));
                    errors += usize::from(outcome.is_err() || step.last_update().is_err());
                }
                assert_eq!(
                    (errors, step.optimizer().steps("bias")),
                    (refuses.into(), 2)
                );
                weights(&step.into_model().unwrap())
            });
        }
    }
}

#[test]
fn an_error_on_one_rank_reaches_all_with_its_cause_and_they_can_go_on() {
    let device = &cpus()[0];
    let found = Ranks::simulate(2, |ranks| {
        let closure = |model: &Linear, (batch, is_bad): (Batch, bool)| match is_bad {
            true => Err("a torn image"),
            false => Ok(loss(model, batch)),
        };
        let mut step = Step::new(linear(device), recipe(settings(), ranks), closure);
        let error = step
            .run(0.05, (batch(0, device), ranks.rank() == 1))
            .unwrap_err();
        assert_eq!(
            error.to_string(),
            ["rank 1 failed: a torn image", "a torn image"][ranks.rank()]
        );
        assert_eq!(step.recipe().batches(), 1);
        let rate = 0.05 * (1 + ranks.rank()) as f64;
        let error = step.run(rate, (batch(0, device), false)).unwrap_err();
        assert!(
            error.to_string().contains("another learning rate"),
            "{error}"
        );
        assert_eq!(weights(&step.model()), weights(&linear(device)));
        step.run(0.05, (batch(ranks.rank(), device), false))
            .unwrap();
        weights(&step.model())
    });
    assert!(found[0] == found[1] && found[0] != weights(&linear(device)));
}

#[test]
fn ranks_that_an_error_within_a_group_has_left_at_different_batches_do_not_go_on() {
    let device = &cpus()[0];
    Ranks::simulate(2, |ranks| {
        let recipe = recipe(settings(), ranks).accumulate(2);
        let mut step = Step::new(linear(device), recipe, loss);
        let mut run = |weight| step.run_weighted(0.05, batch(0, device), weight);
        if ranks.is_first() {
            run(1.0).unwrap();
        }
        run(if ranks.is_first() { 1.0 } else { -1.0 }).unwrap_err();
        run(1.0).unwrap();
        let error = run(1.0).unwrap_err().to_string();
        assert!(error.contains("taken 3 batches and not 4"), "{error}");
    });
}

#[test]
fn ranks_refuse_other_models_and_settings() {
    let device = &cpus()[0];
    Ranks::simulate(2, |ranks| {
        let refusal = |model: Linear, settings| {
            let mut step = Step::new(model, recipe(settings, ranks), loss);
            step.run(0.05, batch(0, device)).unwrap_err().to_string()
        };
        let mut model = linear(device);
        model.bias.take_if(|_| !ranks.is_first());
        assert_eq!(
            refusal(model, settings()),
            "rank 1 differs from rank 0: `bias` is [3] of f32 (trainable) on rank 0 and not set there"
        );
        let clipped = settings().clip_global_norm(1.0 + ranks.rank() as f64);
        assert!(
            refusal(linear(device), clipped)
                .contains("`optimizer: clip_global_norm` is 1 on rank 0 and 2 there")
        );
    });
}

#[test]
fn running_statistics_are_those_of_all_rows_and_frozen_ones_stay() {
    for device in devices() {
        let train = |ranks: &Ranks, is_frozen: bool| {
            let mut model = Normed::new(&device);
            if is_frozen {
                model.norm = model.norm.freeze();
            }
            let mut step = Step::new(model, recipe(settings(), ranks), Normed::loss).replay();
            (0..8).for_each(|at| run(&mut step, part(at, ranks, &device)).unwrap());
            let model = step.into_model().unwrap().valid();
            (values(model.norm.running_mean.value()), weights(&model))
        };
        let found = Ranks::simulate(3, |ranks| train(ranks, false));
        assert!(found.iter().all(|other| *other == found[0]));
        assert_close(&found[0].0, &train(&Ranks::alone(), false).0);
        assert_eq!(
            Ranks::simulate(3, |ranks| train(ranks, true).0),
            [[0.0; 4]; 3]
        );
    }
}

#[test]
fn ranks_without_a_shared_disk_resume_an_unfinished_group_of_one_process() {
    let device = &cpus()[0];
    let start = |ranks: &Ranks| {
        Step::new(
            own_linear(ranks, device),
            recipe(settings(), ranks).accumulate(3),
            loss,
        )
    };
    equal_one_process(|ranks| {
        let (folder, alone) = (tempdir().unwrap(), Ranks::alone());
        let path = folder.path().join("run");
        if ranks.is_first() {
            let mut step = start(&alone);
            (0..4).for_each(|at| run(&mut step, part(at, &alone, device)).unwrap());
            Checkpoints::open(&path)
                .unwrap()
                .save(step.snapshot().value("note", &7))
                .unwrap();
        }
        let (mut step, mut checkpoints) =
            (start(ranks), Checkpoints::open_on(&path, ranks).unwrap());
        let saved = checkpoints.newest().unwrap().unwrap();
        saved.restore(&mut step).unwrap();
        assert_eq!(saved.value::<u8>("note").unwrap(), 7);
        for at in 4..8 {
            run(&mut step, part(at, ranks, device)).unwrap();
            let is_whole = ranks.size() == 1 || step.recipe().accumulated() == 0;
            assert_eq!(checkpoints.save(step.snapshot()).is_ok(), is_whole);
        }
        assert_eq!(path.exists(), ranks.is_first());
        weights(&step.into_model().unwrap())
    });
}

#[test]
fn a_checkpoint_that_only_one_rank_has_restored_is_noticed() {
    let (device, folder) = (&cpus()[0], tempdir().unwrap());
    Ranks::simulate(2, |ranks| {
        let mut step = Step::new(linear(device), recipe(settings(), ranks), loss);
        step.run(0.05, batch(0, device)).unwrap();
        if ranks.is_first() {
            let mut checkpoints = Checkpoints::open(&folder).unwrap();
            checkpoints.save(step.snapshot()).unwrap();
            checkpoints
                .newest()
                .unwrap()
                .unwrap()
                .restore(&mut step)
                .unwrap();
        }
        let error = step.run(0.05, batch(0, device)).unwrap_err();
        assert!(
            error.to_string().contains("Checkpoints::open_on"),
            "{error}"
        );
    });
}

#[test]
fn a_loop_that_resumes_with_a_new_parameter_starts_from_that_of_rank_0() {
    let (device, folder) = (&cpus()[0], tempdir().unwrap());
    let old = Experts {
        experts: vec![linear(device)],
    };
    let saved = recipe(settings(), &Ranks::alone());
    (Checkpoints::open(&folder).unwrap())
        .save(Snapshot::new(&old, &saved))
        .unwrap();
    equal_one_process(|ranks| {
        let model = Experts {
            experts: vec![linear(device), own_linear(ranks, device)],
        };
        let mut recipe = recipe(settings(), ranks);
        let mut checkpoints = Checkpoints::open_on(&folder, ranks).unwrap();
        let saved = checkpoints.newest().unwrap().unwrap();
        let (mut model, _) = saved.restore_parts_partial(&model, &mut recipe).unwrap();
        recipe.start_batch(&mut model);
        let loss = loss(&model.experts[1], part(0, ranks, device).unwrap());
        weights(&recipe.step(0.05, model, loss, 1.0).unwrap())
    });
}
