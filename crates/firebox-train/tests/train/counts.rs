//! What a steady step asks of the device.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use burn::{
    backend::DispatchDevice,
    cubecl::logging::{LaunchObservation, LaunchObserver},
};
use firebox_adam::AdamW;
use firebox_train::{Average, DynamicLossScale, Step};

use crate::support::*;

#[derive(Default)]
struct Launches(AtomicUsize);

impl LaunchObserver for Launches {
    fn launched(&self, _: &'static str) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }
}

#[test]
fn a_replayed_step_launches_six_kernels_besides_its_recording() {
    let Some(device) = wgpu() else { return };
    if !alone("a_replayed_step_launches") {
        return;
    }
    let adam = AdamW::builder()
        .clip_global_norm(1.0)
        .average(Average::new(0.9));
    let adam = adam.dynamic_loss_scale(DynamicLossScale::default());
    let mut step = Step::new(linear(&device), adam.build().unwrap(), loss).replay();
    let mut run = |steps| {
        steady(steps, &device).for_each(|(rate, batch)| drop(step.run(rate, batch).unwrap()));
        device.sync().unwrap();
    };
    run(5);
    let launches = Arc::new(Launches::default());
    let _observation = LaunchObservation::new(launches.clone());
    run(10);
    // The batch in, the loss out, the squares, the decision, the update and the running mean.
    assert_eq!(launches.0.load(Ordering::Relaxed), 60);
}

/// Inside a capture, the device refuses every read and sync.
#[test]
fn an_eager_step_with_clipping_never_waits() {
    let Some(device) = wgpu() else { return };
    if !alone("an_eager_step_with_clipping") {
        return;
    }
    let plain = device.clone().without_autodiff();
    let DispatchDevice::Cube(cube) = plain.as_dispatch() else {
        unreachable!()
    };
    let adam = AdamW::builder().clip_global_norm(1.0).build().unwrap();
    let mut step = Step::new(linear(&device), adam, loss);
    let batch = batch(0, &device);
    cube.client().graph_prepare().unwrap();
    (0..2).for_each(|_| drop(step.run(0.01, batch.clone()).unwrap()));
    device.sync().unwrap();
    cube.client().start_capture().unwrap();
    step.run(0.01, batch.clone()).unwrap();
    step.optimizer_mut().set_decide_on_device(false);
    assert!(
        step.run(0.01, batch)
            .unwrap_err()
            .to_string()
            .contains("cannot read from the device")
    );
}
