//! How much of a long run is replayed, with its audits.

use burn::{nn::Linear, prelude::*};
use firebox_train::Step;

use crate::support::*;

#[test]
fn nineteen_steps_in_twenty_are_replayed_when_four_shapes_take_turns() {
    let Some(device) = wgpu() else { return };
    let closure = |model: &Linear, batch: Batch| loss(model, batch);
    let mut step = Step::new(linear(&device), adamw(), closure).replay();
    let mut replayed_after = |steps: usize| {
        for index in 0..steps {
            let rows = 2 + index % 4;
            let batch = (
                patterned(index, [rows, 4], &device),
                Tensor::zeros([rows], &device),
            );
            step.run(0.01, batch).unwrap();
        }
        step.report().replayed
    };
    let warm_up = replayed_after(20);
    // Each shape's recording is audited once in 65 steps.
    let replayed = replayed_after(280) - warm_up;
    assert!((266..280).contains(&replayed), "{replayed} of 280");
}
