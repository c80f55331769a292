//! Closures that a recording would freeze.

use std::sync::{Arc, Mutex};

use burn::{module::Param, nn::Linear, prelude::*, tensor::Distribution};
use firebox_adam::AdamW;
use firebox_train::{Error, Mode, Reason, Report, Step};

use crate::support::*;

fn report_of(
    closure: impl Fn(&Linear, Batch) -> Tensor<1> + Clone + Send + 'static,
    device: &Device,
) -> Report {
    agrees(
        || linear(device),
        AdamW::builder(),
        closure,
        || steady(7, device),
    )
}

#[test]
fn a_draw_that_the_host_branches_on_runs_eagerly() {
    let Some(device) = wgpu() else { return };
    let closure = |model: &Linear, (x, y): Batch| {
        let draw = Tensor::<1>::random([1], Distribution::Default, &x.device());
        let is_dropped = draw.to_data().iter::<f32>().all(|value| value > 1.0);
        loss(model, (if is_dropped { x.square() } else { x }, y))
    };
    assert_never_replayed(&report_of(closure, &device), Reason::Random);
}

#[derive(Module, Debug)]
struct Tied {
    first: Linear,
    again: Linear,
    unused: Param<Tensor<1>>,
}

#[test]
fn tied_and_unused_weights_are_replayed() {
    let Some(device) = wgpu() else { return };
    let model = || {
        let first = linear(&device);
        let unused = Param::from_tensor(patterned(5, [2], &device));
        // A fork gives each use a leaf of its own, as loading does.
        Tied {
            again: first.clone(),
            first,
            unused,
        }
        .fork(&device)
    };
    let closure = |model: &Tied, (x, y): Batch| {
        cross_entropy(
            model.first.forward(x.clone()) + model.again.forward(x.square()),
            y,
        )
    };
    assert_replayed(
        &agrees(model, AdamW::builder(), closure, || steady(7, &device)),
        4,
    );
}

#[test]
fn a_tensor_that_was_made_outside_is_replayed() {
    let Some(device) = wgpu() else { return };
    let offset = patterned(9, [1, 4], &device);
    let closure = move |model: &Linear, (x, y): Batch| loss(model, (x + offset.clone(), y));
    assert_replayed(&report_of(closure, &device), 4);
}

#[test]
fn an_uploaded_constant_is_replayed_unless_its_bytes_change() {
    let Some(device) = wgpu() else { return };
    // The backward pass keeps a factor, but no term of a sum.
    let uses: [fn(&Linear, Tensor<2>, usize) -> Tensor<2>; 4] = [
        |model, x, salt| model.forward(x.clone()) * patterned(salt, [1, 3], &x.device()),
        |model, x, salt| model.forward(x.clone() + patterned(salt, [1, 4], &x.device())),
        |model, x, salt| {
            let term = patterned(salt, [3, 1], &x.device()).transpose().exp();
            model.forward(x) + term.clone() + term.square()
        },
        |model, x, salt| {
            let [factor, term] = [1, salt].map(|salt| patterned(salt, [1, 4], &x.device()));
            model.forward((x + term.clone()).tanh() * factor - term)
        },
    ];
    for logits in uses {
        let salt = Arc::new(Mutex::new(0));
        let read = salt.clone();
        let closure = move |model: &Linear, (x, y): Batch| {
            let salt = *read.lock().unwrap();
            cross_entropy(logits(model, x, salt), y)
        };
        assert_replayed(&report_of(closure.clone(), &device), 4);
        let batches = || {
            let batches = steady(7, &device).enumerate();
            batches.map(|(index, batch)| (*salt.lock().unwrap() = index, batch).1)
        };
        let report = agrees(|| linear(&device), AdamW::builder(), closure, batches);
        assert_never_replayed(&report, Reason::Changed);
    }
}

#[test]
fn audits_of_an_uploaded_term_leave_the_statistics_right_and_hold_no_memory() {
    let Some(device) = wgpu() else { return };
    if !alone("audits_of_an_uploaded_term") {
        return;
    }
    let closure = |model: &Normed, (x, y): Batch| {
        model.loss((x.clone().square() + patterned(9, [1, 4], &x.device()), y))
    };
    let (model, recipe) = (|| Normed::new(&device), || adamw().into());
    let report = replays_like_eager(model, recipe, closure, || steady(16, &device));
    assert!((9..13).contains(&report.replayed), "{report:?}");

    let mut step = Step::new(model(), recipe(), closure)
        .replay()
        .audit_after(1);
    let [before, after] = [12, 12].map(|steps| {
        steady(steps, &device).for_each(|(rate, batch)| drop(step.run(rate, batch).unwrap()));
        device.sync().unwrap();
        let usage = device.clone().without_autodiff().memory_pool_usage();
        usage.unwrap().number_allocs
    });
    assert!(after <= before + 2, "{before} buffers grew to {after}");
}

#[test]
fn a_read_of_the_batch_or_of_a_weight_runs_eagerly() {
    let Some(device) = wgpu() else { return };
    for reads_weight in [false, true] {
        let closure = move |model: &Linear, (x, y): Batch| {
            let read = if reads_weight {
                model.weight.val()
            } else {
                x.clone()
            };
            assert!(read.to_data().iter::<f32>().all(f32::is_finite));
            loss(model, (x, y))
        };
        assert_never_replayed(&report_of(closure, &device), Reason::ReadsBack);
    }
}

#[test]
fn a_read_back_runs_eagerly_and_leaves_the_device_usable() {
    let Some(device) = wgpu() else { return };
    let logging = |model: &Linear, batch| {
        let loss = loss(model, batch);
        assert!(loss.clone().into_scalar::<f32>() > 0.0);
        loss
    };
    assert_never_replayed(&report_of(logging, &device), Reason::ReadsBack);
}

#[test]
fn a_branch_on_the_batchs_values_runs_eagerly() {
    let Some(device) = wgpu() else { return };
    let branching = |model: &Linear, (x, y): Batch| {
        let is_positive = x.clone().sum().into_scalar::<f32>() > 0.0;
        loss(model, (if is_positive { x.square() } else { x }, y))
    };
    assert_never_replayed(&report_of(branching, &device), Reason::KeepsTensor);
}

/// A step whose closure takes a temperature from the host, and the handle to change it.
fn tempered() -> (
    impl Fn(&Linear, Batch) -> Tensor<1> + Clone + Send + 'static,
    Arc<Mutex<f32>>,
) {
    let temperature = Arc::new(Mutex::new(1.0));
    let read = temperature.clone();
    let closure = move |model: &Linear, (x, y): Batch| {
        cross_entropy(model.forward(x) / *read.lock().unwrap(), y)
    };
    (closure, temperature)
}

#[test]
fn a_host_value_that_changes_at_every_step_is_seen_before_any_replay() {
    let Some(device) = wgpu() else { return };
    let (closure, temperature) = tempered();
    let batches = || {
        steady(7, &device).enumerate().map(|(index, batch)| {
            *temperature.lock().unwrap() = 1.0 + 1e-6 * index as f32;
            batch
        })
    };
    let report = agrees(|| linear(&device), AdamW::builder(), closure, batches);
    assert_never_replayed(&report, Reason::Changed);
}

#[test]
fn weights_that_the_closure_keeps_for_the_next_step_are_those_of_the_eager_loop() {
    let Some(device) = wgpu() else { return };
    let previous = Arc::new(Mutex::new(None));
    let kept = previous.clone();
    let closure = move |model: &Linear, batch| {
        let weight = model.weight.val();
        let before = kept
            .lock()
            .unwrap()
            .replace(weight.clone().without_autodiff());
        let drift = weight.clone() - before.unwrap_or(weight.without_autodiff());
        loss(model, batch) + drift.square().sum() * 100.0
    };
    let batches = || {
        *previous.lock().unwrap() = None;
        steady(7, &device)
    };
    let report = agrees(|| linear(&device), AdamW::builder(), closure, batches);
    assert_never_replayed(&report, Reason::Changed);
}

#[test]
fn a_step_follows_a_host_value_unless_replay_is_asked_for() {
    for device in devices() {
        let (closure, temperature) = tempered();
        let batches = || {
            steady(12, &device).enumerate().map(|(index, batch)| {
                *temperature.lock().unwrap() = (1 + index / 6) as f32;
                batch
            })
        };
        let mut step = Step::new(linear(&device), adamw(), closure.clone());
        batches().for_each(|(rate, batch)| drop(step.run(rate, batch).unwrap()));
        assert_never_replayed(step.report(), Reason::NotAsked);
        let expected = eager_loop(linear(&device), AdamW::builder(), closure, batches());
        assert_close(&weights(&step.into_model().unwrap()), &weights(&expected));
    }
}

#[test]
fn a_change_that_an_audit_finds_is_an_error_and_the_step_goes_on_eagerly() {
    let Some(device) = wgpu() else { return };
    let (closure, temperature) = tempered();
    let mut step = (Step::new(linear(&device), adamw(), closure).replay()).audit_after(3);
    steady(10, &device).for_each(|(rate, batch)| drop(step.run(rate, batch).unwrap()));
    assert!(step.report().replayed < 7, "there was no audit");

    *temperature.lock().unwrap() = 2.0;
    let (before, error) = steady(5, &device)
        .find_map(|(rate, batch)| Some((weights(&step.model()), step.run(rate, batch).err()?)))
        .unwrap();
    let replayed = step.report().replayed;
    assert!(matches!(error, Error::ClosureChanged { replays } if replays == replayed));
    assert_eq!(weights(&step.model()), before);
    step.run(0.01, batch(0, &device)).unwrap();
    assert_eq!(step.report().mode, Mode::Eager(Reason::Changed));
}

/// With an audit at every fifth batch, none of these would meet one.
#[test]
fn audits_find_a_term_on_every_fifth_step() {
    let Some(device) = wgpu() else { return };
    let (closure, temperature) = tempered();
    let mut step = (Step::new(linear(&device), adamw(), closure).replay()).audit_after(4);
    let error = steady(200, &device).enumerate().find_map(|(index, batch)| {
        *temperature.lock().unwrap() = if index % 5 == 0 { 2.0 } else { 1.0 };
        step.run(batch.0, batch.1).err()
    });
    assert!(matches!(error, Some(Error::ClosureChanged { .. })));
}

#[test]
fn a_kind_of_batch_that_cannot_be_recorded_leaves_the_others_replayed() {
    let Some(device) = wgpu() else { return };
    let closure = |model: &Linear, (x, y, draws): (Tensor<2>, Tensor<1, Int>, bool)| {
        drop(draws.then(|| x.random_like(Distribution::Default)));
        loss(model, (x, y))
    };
    let batches = || {
        let flagged = |(index, (rate, (x, y)))| (rate, (x, y, (5..8).contains(&index)));
        steady(11, &device).enumerate().map(flagged)
    };
    assert_replayed(
        &agrees(|| linear(&device), AdamW::builder(), closure, batches),
        4,
    );
}

#[test]
fn forgetting_the_recordings_takes_up_a_change_at_once() {
    let Some(device) = wgpu() else { return };
    let (closure, temperature) = tempered();
    let batches = || {
        steady(10, &device).enumerate().inspect(|(index, _)| {
            *temperature.lock().unwrap() = if *index < 5 { 1.0 } else { 2.0 };
        })
    };
    let mut step = Step::new(linear(&device), adamw(), closure.clone()).replay();
    for (index, (rate, batch)) in batches() {
        if index == 5 {
            step.forget_recordings();
        }
        step.run(rate, batch).unwrap();
    }
    assert_replayed(step.report(), 4);
    let expected = eager_loop(
        linear(&device),
        AdamW::builder(),
        closure,
        batches().map(|(_, batch)| batch),
    );
    assert_close(&weights(&step.into_model().unwrap()), &weights(&expected));
}
