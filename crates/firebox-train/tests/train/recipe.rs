//! Accumulation, the average and the loss scale, in a `Step` and in a loop, against
//! `fixtures/make_recipe.py`.

use burn::{module::Param, nn::Linear, prelude::*, tensor::DType};
use firebox_adam::{AdamW, AdamWBuilder};
use firebox_train::{Average, DynamicLossScale, Recipe, Step};
use serde_json::Value;

use crate::support::*;

const RATE: f64 = 0.05;
const ROWS: [usize; 14] = [4, 2, 8, 2, 4, 4, 8, 4, 2, 4, 4, 4, 2, 8];
const OVERFLOWING: [usize; 4] = [0, 5, 6, 11];

fn expected(pointer: &str) -> Vec<f64> {
    let all: Value = serde_json::from_str(include_str!("../fixtures/recipe.json")).unwrap();
    serde_json::from_value(all.pointer(pointer).unwrap().clone()).unwrap()
}

fn settings() -> AdamWBuilder {
    AdamW::builder().epsilon(0.01).clip_global_norm(0.3)
}

fn uneven(device: &Device) -> impl Iterator<Item = Batch> {
    ROWS.into_iter()
        .enumerate()
        .map(|(index, rows)| batch_of(rows, index, device))
}

fn in_a_loop<M: Module>(
    mut model: M,
    recipe: &mut Recipe,
    loss: impl Fn(&M, Batch) -> Tensor<1>,
    batches: impl Iterator<Item = Batch>,
) -> M {
    for batch in batches {
        let (samples, loss) = (batch.0.dims()[0] as f64, loss(&model, batch));
        model = recipe.step(RATE, model, loss, samples).unwrap();
    }
    recipe.finish_group(RATE, model).unwrap()
}

#[test]
fn uneven_batches_and_a_short_last_group_equal_large_batches() {
    let scale = DynamicLossScale::default().growth(2.0, 2);
    for device in devices() {
        let recipe =
            || Recipe::new(settings().dynamic_loss_scale(scale).build().unwrap()).accumulate(3);
        let model = in_a_loop(linear(&device), &mut recipe(), loss, uneven(&device));
        assert_close(&weights(&model), &expected("/large_batches"));

        let mut step = Step::new(linear(&device), recipe(), loss).replay();
        uneven(&device).for_each(|batch| drop(step.run(RATE, batch).unwrap()));
        assert_eq!(
            (step.recipe().accumulated(), step.optimizer().steps("bias")),
            (2, 4)
        );
        step.finish_group(RATE).unwrap();
        assert_eq!(
            step.report().replayed,
            if Some(&device) == wgpu().as_ref() {
                5
            } else {
                0
            }
        );
        assert_close(
            &weights(&step.into_model().unwrap()),
            &expected("/large_batches"),
        );
    }
}

#[test]
fn batches_weighted_by_tokens_equal_one_large_batch_even_if_one_has_none() {
    let per_token = |model: &Linear, (x, y, mask): (Tensor<2>, Tensor<1, Int>, Tensor<1>)| {
        let each = burn::tensor::activation::log_softmax(model.forward(x), 1)
            .gather(1, y.unsqueeze_dim(1));
        -(each.squeeze_dim(1) * mask.clone()).sum() / mask.sum()
    };
    for device in devices() {
        let masked = |index: usize| {
            let (tokens, (x, y)) = ([3, 1, 0, 4][index % 4], batch(index, &device));
            let mask = [0, 1, 2, 3].map(|position| f32::from(position < tokens));
            (
                (x, y, Tensor::<1>::from_data(mask, &device)),
                f64::from(tokens),
            )
        };
        let mut step = Step::new(
            linear(&device),
            Recipe::new(settings().build().unwrap()).accumulate(4),
            per_token,
        )
        .replay();
        for (batch, tokens) in (0..8).map(masked) {
            step.run_weighted(RATE, batch, tokens).unwrap();
        }
        assert!(step.mean_loss().unwrap().unwrap().is_finite());
        let joined = [0..4, 4..8].map(|group| {
            let (x, y, mask): (Vec<_>, Vec<_>, Vec<_>) =
                group.map(|index| masked(index).0).collect();
            (
                RATE,
                (Tensor::cat(x, 0), Tensor::cat(y, 0), Tensor::cat(mask, 0)),
            )
        });
        assert_close(
            &weights(&step.into_model().unwrap()),
            &weights(&eager_loop(linear(&device), settings(), per_token, joined)),
        );
    }
}

#[derive(Module, Debug)]
struct Tied {
    first: Linear,
    again: Linear,
}

#[test]
fn tied_weights_get_all_of_their_gradient_after_a_load() {
    let closure = |model: &Tied, (x, y): Batch| {
        cross_entropy(
            model.first.forward(x.clone()) + model.again.forward(x.square()),
            y,
        )
    };
    for device in devices() {
        let tied = || {
            let first = linear(&device);
            Tied {
                again: first.clone(),
                first,
            }
        };
        let trained = |model| {
            let mut recipe = Recipe::new(settings().build().unwrap()).accumulate(3);
            weights(&in_a_loop(
                model,
                &mut recipe,
                closure,
                uneven(&device).take(3),
            ))
        };
        assert_close(
            &trained(tied().load_record(tied().into_record())),
            &trained(tied()),
        );
    }
}

#[test]
fn a_group_outlasts_a_refused_rate() {
    let device = &cpus()[0];
    let mut step = Step::new(
        linear(device),
        Recipe::new(settings().build().unwrap()).accumulate(3),
        loss,
    )
    .replay();
    for batch in uneven(device) {
        if step.run(f64::NAN, batch).is_err() {
            step.finish_group(RATE).unwrap();
        }
    }
    step.finish_group(RATE).unwrap();
    assert_close(
        &weights(&step.into_model().unwrap()),
        &expected("/large_batches"),
    );
}

#[test]
fn into_model_finishes_the_group_at_its_last_rate() {
    for device in devices() {
        let recipe = Recipe::new(settings().build().unwrap()).accumulate(3);
        let mut step = Step::new(linear(&device), recipe, loss);
        for (index, batch) in uneven(&device).enumerate() {
            // The rates of a group's other batches do not count.
            let rate = if index % 3 == 2 || index == 13 {
                RATE
            } else {
                1.0
            };
            step.run(rate, batch).unwrap();
        }
        assert_close(
            &weights(&step.into_model().unwrap()),
            &expected("/large_batches"),
        );
    }
}

#[test]
fn a_group_outlasts_a_new_loss_scale_and_a_model_with_the_same_parameters() {
    let device = &cpus()[0];
    let recipe = Recipe::new(settings().loss_scale(4.0).build().unwrap()).accumulate(3);
    let mut step = Step::new(linear(device), recipe, loss);
    for (index, batch) in uneven(device).enumerate() {
        step.run(RATE, batch).unwrap();
        step.optimizer_mut()
            .set_loss_scale(f64::from(1 << index))
            .unwrap();
        step.set_model(step.model());
    }
    assert_close(
        &weights(&step.into_model().unwrap()),
        &expected("/large_batches"),
    );
}

#[test]
fn a_layer_that_is_frozen_within_a_group_stays() {
    let device = &cpus()[0];
    let mut step = Step::new(linear(device), Recipe::new(adamw()).accumulate(2), loss);
    step.run(RATE, batch(0, device)).unwrap();
    let Linear { weight, bias } = step.model();
    step.set_model(Linear {
        weight,
        bias: bias.no_grad(),
    });
    let (before, after) = (linear(device), step.into_model().unwrap());
    assert_eq!(weights(&after.bias), weights(&before.bias));
    assert_ne!(weights(&after.weight), weights(&before.weight));
}

fn overflowing(device: &Device) -> impl Iterator<Item = Batch> {
    (0..14).map(|index| {
        let (x, y) = batch(index, device);
        (
            x * if OVERFLOWING.contains(&index) {
                f32::INFINITY
            } else {
                1.0
            },
            y,
        )
    })
}

#[test]
fn the_loss_scale_and_the_average_follow_pytorch() {
    for (device, (case, warm_up)) in devices()
        .into_iter()
        .flat_map(|device| [("plain", false), ("warm_up", true)].map(|case| (device.clone(), case)))
    {
        let expected = |name| expected(&format!("/{case}/{name}"));
        let settings = settings()
            .average(Average::new(0.4).warm_up(warm_up))
            .dynamic_loss_scale(DynamicLossScale::default().initial(1024.0).growth(2.0, 3));

        let mut recipe = Recipe::new(settings.clone().build().unwrap());
        let model = in_a_loop(linear(&device), &mut recipe, loss, overflowing(&device));
        assert_close(&weights(&model), &expected("weights"));
        assert_close(
            &weights(&recipe.optimizer().averaged(&model).unwrap()),
            &expected("average"),
        );

        let mut step = Step::new(linear(&device), settings.build().unwrap(), loss).replay();
        let mut scales = Vec::new();
        for batch in overflowing(&device) {
            step.run(RATE, batch).unwrap();
            scales.push(step.optimizer().loss_scale().unwrap());
            if scales.len() == 1 {
                assert_eq!(
                    weights(&step.averaged_model().unwrap()),
                    weights(&linear(&device))
                );
            }
        }
        assert_eq!(
            (scales, step.optimizer().skipped_steps().unwrap()),
            (expected("scales"), 4)
        );
        assert_eq!(
            step.report().replayed,
            if Some(&device) == wgpu().as_ref() {
                11
            } else {
                0
            }
        );
        assert_close(
            &weights(&step.averaged_model().unwrap()),
            &expected("average"),
        );
        assert_close(&weights(&step.into_model().unwrap()), &expected("weights"));
    }
}

#[test]
fn a_loss_scale_that_was_handed_out_is_not_changed_by_recorded_updates() {
    let Some(device) = wgpu() else { return };
    let doubling = DynamicLossScale::default().initial(1.0).growth(2.0, 1);
    let adam = AdamW::builder()
        .dynamic_loss_scale(doubling)
        .build()
        .unwrap();
    let mut step = Step::new(linear(&device), adam, loss).replay();
    let mut unread = Vec::new();
    for (rate, batch) in steady(9, &device) {
        step.run(rate, batch).unwrap();
        unread.push(step.optimizer().loss_scale_on(&device).unwrap().into_data());
    }
    assert_replayed(step.report(), 6);
    let scales: Vec<f32> = unread.iter().flat_map(|scale| scale.iter()).collect();
    assert_eq!(
        scales,
        Vec::from_iter((1..10).map(|power| 2f32.powi(power)))
    );
}

#[test]
fn an_f16_model_finds_its_loss_scale_and_is_averaged_in_f32() {
    for device in devices()
        .into_iter()
        .filter(|device| device.supports_dtype(DType::F16))
    {
        // Each step takes 2^-10 off the weight, and a thousandth of that would vanish in f16.
        let model = Param::from_tensor(Tensor::<1>::ones([2], (&device, DType::F16)));
        let settings = AdamW::builder()
            .weight_decay(0.0)
            .average(Average::new(0.99).warm_up(false));
        let adam = settings
            .dynamic_loss_scale(DynamicLossScale::default())
            .build()
            .unwrap();
        let mut step = Step::new(model, adam, |model: &Param<Tensor<1>>, (): ()| {
            (model.val() * 2.0).sum()
        })
        .replay();
        (0..42).for_each(|_| drop(step.run(1.0 / 1024.0, ()).unwrap()));
        assert_eq!(
            (
                step.optimizer().loss_scale().unwrap(),
                step.optimizer().skipped_steps().unwrap()
            ),
            (16384.0, 2)
        );

        let weight = |updates: u32| 1.0 - f64::from(updates) / 1024.0;
        let average = (2..=40).fold(weight(1), |average, updates| {
            0.99 * average + 0.01 * weight(updates)
        });
        assert!(average < weight(7));
        assert!(distance(&weights(&step.averaged_model().unwrap()), &[average; 2]) < 2.5e-4);
    }
}

#[test]
fn settings_out_of_range_and_a_missing_average_are_errors() {
    let scale = DynamicLossScale::default();
    for (settings, name) in [
        (settings().average(Average::new(1.0)), "decay"),
        (
            settings().dynamic_loss_scale(scale.initial(1e39)),
            "initial",
        ),
        (
            settings().dynamic_loss_scale(scale.growth(1.0, 5)),
            "growth",
        ),
        (
            settings().dynamic_loss_scale(scale.growth(2.0, 0)),
            "interval",
        ),
        (
            settings().dynamic_loss_scale(scale.backoff(f64::NAN)),
            "backoff",
        ),
    ] {
        assert!(settings.build().unwrap_err().to_string().contains(name));
    }
    let step = Step::new(linear(&cpus()[0]), adamw(), loss).replay();
    assert!(
        step.averaged_model()
            .unwrap_err()
            .to_string()
            .contains("no average")
    );
}
