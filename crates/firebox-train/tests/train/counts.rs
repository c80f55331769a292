//! What a steady step asks of the device.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use burn::{
    cubecl::logging::{LaunchObservation, LaunchObserver},
    nn::{DropoutConfig, Linear},
    prelude::*,
};
use firebox_adam::AdamW;
use firebox_nn::Fused;
use firebox_train::{Average, DynamicLossScale, Recipe, Step};

use crate::support::*;

#[derive(Default)]
struct Launches(AtomicUsize);

impl LaunchObserver for Launches {
    fn launched(&self, _: &'static str) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }
}

#[derive(Module, Debug)]
struct Many {
    layers: Vec<Normed>,
}

#[test]
fn a_replayed_step_launches_three_kernels_whatever_the_number_of_tensors_and_masks() {
    let Some(device) = wgpu() else { return };
    if !alone("a_replayed_step_launches") {
        return;
    }
    // The larger model takes several dispatches for its update, its sums and its statistics.
    for (layers, group) in [(1, 1), (5, 1), (5, 3)] {
        let adam = AdamW::builder()
            .clip_global_norm(1.0)
            .average(Average::new(0.9));
        let adam = adam.dynamic_loss_scale(DynamicLossScale::default());
        let model = Many {
            layers: (0..layers).map(|_| Normed::new(&device)).collect(),
        };
        let closure = |model: &Many, batch: Batch| {
            let dropped = || {
                (
                    DropoutConfig::new(0.25).init().fused(batch.0.clone()),
                    batch.1.clone(),
                )
            };
            let losses = model.layers.iter().map(|layer| layer.loss(dropped()));
            losses.reduce(Tensor::add).unwrap()
        };
        let recipe = Recipe::new(adam.build().unwrap()).accumulate(group);
        let mut step = Step::new(model, recipe, closure).replay();
        let mut run = |steps| {
            for index in 0..steps {
                let (rate, weight) = (0.01 / (1 + index) as f64, (1 + index) as f64);
                step.run_weighted(rate, batch(index, &device), weight)
                    .unwrap();
            }
            device.sync().unwrap();
        };
        run(12);
        let launches = Arc::new(Launches::default());
        let _observation = LaunchObservation::new(launches.clone());
        run(6);
        // The batch in, the loss out, and the running mean.
        assert_eq!(
            launches.0.load(Ordering::Relaxed),
            18,
            "{layers} layers in groups of {group}"
        );
    }
}

#[test]
fn recordings_hold_no_page_of_resident_data_and_give_their_memory_back() {
    let Some(device) = wgpu() else { return };
    if !alone("recordings_hold_no_page") {
        return;
    }
    let plain = device.clone().without_autodiff();
    let reserved = || {
        device.sync().unwrap();
        plain.memory_pool_usage().unwrap().bytes_reserved
    };
    let resident = Tensor::<2>::from_data(TensorData::zeros::<f32, _>([1 << 14, 512]), &device);
    let train = |recordings| {
        let closure = |model: &Linear, (x, y): Batch| loss(model, (x.narrow(1, 0, 4) * 2.0, y));
        let step = Step::new(linear(&device), adamw(), closure).replay();
        let mut step = step.max_recordings(recordings);
        // Each batch is too large for the pool of small tensors.
        for rows in [40, 48, 56].repeat(6) {
            let labels = Tensor::zeros([rows], &device);
            step.run(0.01, (resident.clone().narrow(0, 1, rows) + 1.0, labels))
                .unwrap();
        }
        assert_eq!(step.report().recordings, recordings);
        reserved()
    };
    let (eager, replayed) = (train(0), train(3));
    assert!(replayed < eager + (1 << 20), "{eager} grew to {replayed}");
    assert!(reserved() <= eager, "{eager} grew to {}", reserved());
}

/// Inside a capture, the device refuses every read and sync.
#[test]
fn an_eager_step_with_clipping_never_waits() {
    let Some(device) = wgpu() else { return };
    if !alone("an_eager_step_with_clipping") {
        return;
    }
    let adam = AdamW::builder().clip_global_norm(1.0).build().unwrap();
    let mut step = Step::new(linear(&device), adam, loss);
    let batch = batch(0, &device);
    client(&device).graph_prepare().unwrap();
    (0..2).for_each(|_| drop(step.run(0.01, batch.clone()).unwrap()));
    device.sync().unwrap();
    client(&device).start_capture().unwrap();
    step.run(0.01, batch.clone()).unwrap();
    step.optimizer_mut().set_decide_on_device(false);
    assert!(
        step.run(0.01, batch)
            .unwrap_err()
            .to_string()
            .contains("cannot read from the device")
    );
}
