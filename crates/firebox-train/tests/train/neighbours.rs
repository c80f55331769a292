//! Other threads' work while a step records.

use std::{
    fs,
    sync::{
        atomic::{AtomicBool, Ordering},
        mpsc,
    },
    thread,
};

use burn::{cubecl::MemoryScope, prelude::*};
use firebox_adam::AdamW;
use firebox_train::Step;

use crate::support::*;

#[test]
fn threads_that_share_the_stream_slot_neither_enter_a_recording_nor_fail() {
    if wgpu().is_none() {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    fs::write(
        folder.path().join("cubecl.toml"),
        "[streaming]\nmax_streams = 1\n",
    )
    .unwrap();
    if !alone_in(folder.path(), "threads_that_share_the_stream_slot") {
        return;
    }
    let device = &wgpu().unwrap();
    let computed = |index| {
        let (features, labels) = batch(index, device);
        (features * 2.0, labels)
    };
    let batches = (0..7).map(|index| (0.01, computed(index)));
    let expected = weights(&eager_loop(linear(device), AdamW::builder(), loss, batches));

    let is_done = AtomicBool::new(false);
    let found: Vec<_> = thread::scope(|scope| {
        // It uploads, computes in place and reads all the time.
        let neighbour = scope.spawn(|| {
            let (plain, mut rounds) = (device.clone().without_autodiff(), 0.0);
            let mut total = Tensor::<1>::zeros([4], &plain);
            while !is_done.load(Ordering::Relaxed) {
                (total, rounds) = (total + Tensor::from_floats([1.0; 4], &plain), rounds + 1.0);
                assert_eq!(values(total.clone()), [rounds; 4]);
            }
            (total, rounds)
        });
        let train = |_| {
            let (sender, batches) = mpsc::sync_channel(0);
            scope.spawn(move || (0..7).for_each(|index| sender.send(computed(index)).unwrap()));
            let mut step = Step::new(linear(device), adamw(), loss).replay();
            let outcome: Result<Vec<_>, _> = batches.iter().map(|it| step.run(0.01, it)).collect();
            (outcome.is_ok(), step.report().replayed, step.model())
        };
        let found = (0..4).map(train).collect();
        is_done.store(true, Ordering::Relaxed);
        let (total, rounds) = neighbour.join().unwrap();
        assert_eq!(values(total), [rounds; 4]);
        found
    });
    for (is_ok, replayed, model) in found {
        assert_eq!((is_ok, replayed), (true, 4));
        assert_close(&weights(&model), &expected);
    }

    let slots = client(device).memory_report(MemoryScope::Device);
    assert_eq!(slots.streams.len(), 1, "the setting was not read");
}

#[test]
fn a_model_that_another_thread_takes_has_the_last_steps_weights() {
    let Some(device) = wgpu() else { return };
    let mut step = Step::new(Normed::new(&device), adamw(), Normed::loss).replay();
    steady(7, &device).for_each(|(rate, batch)| drop(step.run(rate, batch).unwrap()));
    let borrowed = &mut step;
    let taken = thread::scope(|scope| scope.spawn(move || borrowed.model()).join().unwrap());
    steady(2, &device).for_each(|(rate, batch)| drop(step.run(rate, batch).unwrap()));
    assert_replayed(step.report(), 6);
    let expected = eager_loop(
        Normed::new(&device),
        AdamW::builder(),
        Normed::loss,
        steady(7, &device),
    );
    assert_close(&weights(&taken), &weights(&expected));
}

#[test]
fn a_batch_whose_upload_failed_is_an_error_and_is_not_trained_on_as_the_last_one() {
    let Some(device) = wgpu() else { return };
    if !alone("a_batch_whose_upload_failed") {
        return;
    }
    let mut step = Step::new(linear(&device), adamw(), loss).replay();
    steady(7, &device).for_each(|(rate, batch)| drop(step.run(rate, batch).unwrap()));
    device.sync().unwrap();
    // Inside a capture, the device refuses an upload.
    let client = client(&device);
    client
        .graph_prepare()
        .and_then(|()| client.start_capture())
        .unwrap();
    let failed = batch(7, &device);
    client.stop_capture().unwrap_err();

    let loss = step.run(0.01, failed).unwrap();
    assert_replayed(step.report(), 5);
    loss.try_into_scalar::<f32>().unwrap_err();
    step.mean_loss().unwrap_err();
}
