//! What a program does between two steps.

use std::thread;

use burn::{cubecl::MemoryScope, nn::Linear, prelude::*};
use firebox_adam::AdamW;
use firebox_train::Step;

use crate::support::*;

fn after(steps: usize, device: &Device) -> Vec<f64> {
    weights(&eager_loop(
        linear(device),
        AdamW::builder(),
        loss,
        steady(steps, device),
    ))
}

fn run(step: &mut Step<Linear, Batch>, indices: std::ops::Range<usize>, device: &Device) {
    indices.for_each(|index| drop(step.run(0.01, batch(index, device)).unwrap()));
}

#[test]
fn evaluating_cloning_and_recording_the_model_disturb_nothing() {
    let Some(device) = wgpu() else { return };
    let mut step = Step::new(linear(&device), adamw(), loss).replay();
    run(&mut step, 0..5, &device);
    let (clone, record, unread) = (
        step.model(),
        step.model().into_record(),
        step.model().weight.val().into_data(),
    );
    let evaluated = loss(
        &step.model().valid(),
        batch(99, &device.clone().without_autodiff()),
    );
    run(&mut step, 5..9, &device);

    assert_replayed(step.report(), 6);
    assert_close(&weights(&step.model()), &after(9, &device));
    let expected = after(5, &device);
    assert_close(&weights(&clone), &expected);
    assert_close(&weights(&linear(&device).load_record(record)), &expected);
    assert_close(&unread.iter::<f64>().collect::<Vec<_>>(), &expected[..12]);
    assert_close(
        &values(evaluated),
        &values(loss(&clone, batch(99, &device))),
    );
}

#[test]
fn the_model_that_was_handed_in_is_not_changed() {
    let Some(device) = wgpu() else { return };
    let model = linear(&device);
    run(
        &mut Step::new(model.clone(), adamw(), loss).replay(),
        0..6,
        &device,
    );
    assert_eq!(weights(&model), weights(&linear(&device)));
}

#[test]
fn a_run_goes_back_to_a_saved_model_and_optimizer_bit_for_bit() {
    for device in devices() {
        let folder = tempfile::tempdir().unwrap();
        let (model_file, adam_file) = (folder.path().join("model.bpk"), folder.path().join("adam"));
        let adam = AdamW::builder().clip_global_norm(0.1).build().unwrap();
        let mut step = Step::new(linear(&device), adam, loss).replay();
        run(&mut step, 0..5, &device);
        step.model().save_file(&model_file).unwrap();
        step.optimizer().save(&adam_file).unwrap();
        run(&mut step, 5..11, &device);
        let unbroken = weights(&step.model());

        let loaded = linear(&device).load_file(&model_file);
        step.optimizer_mut().load(&adam_file, &loaded).unwrap();
        step.set_model(loaded);
        run(&mut step, 5..11, &device);
        assert_eq!(weights(&step.into_model().unwrap()), unbroken);
    }
}

#[test]
fn batches_and_frozen_layers_from_another_thread_are_replayed() {
    let Some(device) = wgpu() else { return };
    fn elsewhere<T: Send>(make: impl FnOnce() -> T + Send) -> T {
        thread::scope(|scope| scope.spawn(make).join().unwrap())
    }
    let model = || {
        elsewhere(|| {
            let Linear { weight, bias } = linear(&device);
            Linear {
                weight,
                bias: bias.no_grad(),
            }
        })
    };
    let computed = |index| {
        let (features, labels) = batch(index, &device);
        (features * 2.0, labels)
    };
    let batches = || (0..8).map(|index| (0.01, elsewhere(|| computed(index))));
    assert_replayed(&agrees(model, AdamW::builder(), loss, batches), 5);
}

#[test]
fn a_step_that_moves_to_another_thread_is_recorded_anew() {
    let Some(device) = wgpu() else { return };
    let mut step = Step::new(linear(&device), adamw(), loss).replay();
    run(&mut step, 0..5, &device);
    thread::scope(|scope| drop(scope.spawn(|| run(&mut step, 5..10, &device))));
    assert_replayed(step.report(), 4);
    assert_close(&weights(&step.model()), &after(10, &device));
    run(&mut step, 10..12, &device);
    assert_close(&weights(&step.into_model().unwrap()), &after(12, &device));
}

#[test]
fn outputs_outlive_a_step_that_is_dropped_with_work_queued() {
    let Some(device) = wgpu() else { return };
    let last_loss = |recordings| {
        let mut step = Step::new(linear(&device), adamw(), loss)
            .replay()
            .max_recordings(recordings);
        run(&mut step, 0..6, &device);
        step.run(0.01, batch(6, &device)).unwrap()
    };
    let (replayed, eager) = (last_loss(1), last_loss(0));
    assert_close(&values(replayed), &values(eager));
}

#[test]
fn memory_is_flat_over_2000_steps_and_returns_when_the_step_is_dropped() {
    let Some(device) = wgpu() else { return };
    if !alone("memory_is_flat_over_2000_steps") {
        return;
    }
    // Without the cache in which CubeCL keeps the scalars of its last 512 launches.
    let usage = || {
        device.sync().unwrap();
        let streams = client(&device).memory_report(MemoryScope::Device).streams;
        let pools = streams.iter().map(|stream| stream.pools.usage());
        Vec::from_iter(pools.map(|usage| (usage.bytes_in_use, usage.bytes_reserved)))
    };
    let mut after_drops = Vec::new();
    for _ in 0..3 {
        run(
            &mut Step::new(linear(&device), adamw(), loss).replay(),
            0..5,
            &device,
        );
        after_drops.push(usage());
    }
    assert_eq!(after_drops[1], after_drops[2]);

    let adam = AdamW::builder().clip_global_norm(1.0).build().unwrap();
    let mut step = Step::new(linear(&device), adam, loss).replay();
    let batches = [batch(0, &device), batch(1, &device)];
    let mut run = |steps| {
        for batch in batches.iter().cycle().take(steps) {
            step.run(0.01, batch.clone()).unwrap();
        }
    };
    run(600);
    let early = usage();
    run(2000);
    assert!(step.report().replayed > 2500 && early[0].0 > 0);
    assert_eq!(usage(), early);
}
