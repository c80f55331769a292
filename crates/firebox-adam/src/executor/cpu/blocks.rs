//! Runs a task. What takes more than one loop goes block by block, so that memory is passed once.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use firebox_backend::{Vectors, vectorize};
use half::{bf16, f16, slice::HalfFloatSliceExt};

use super::{
    task::{Task, Weights},
    update::{Real, update},
};
use crate::precision::Precision;

/// This many values of each plane stay in the first-level cache.
pub(super) const BLOCK: usize = 1024;

pub(super) fn run(task: Task<'_>) {
    match task.precision {
        Precision::F64 => run_wide::<f64>(task),
        Precision::F32 => run_wide::<f32>(task),
        Precision::F16 => run_on_master::<f16>(task),
        Precision::Bf16 => run_on_master::<bf16>(task),
    }
}

fn run_wide<F: Real>(mut task: Task<'_>) {
    if task.planes.average.is_none() {
        return update::<F>(task);
    }
    while task.len > 0 {
        let mut block = task.split_front(BLOCK);
        update::<F>(block.reborrow());
        if let Some(average) = block.planes.average {
            let gain = block.coefficients.average_gain;
            blend::<F>(average, block.weights.output(), gain, block.vectors);
        }
    }
}

fn run_on_master<H: Pod + Into<f32>>(mut task: Task<'_>)
where
    [H]: HalfFloatSliceExt,
{
    let mut wide_grad = [0.0_f32; BLOCK];
    let mut rounded = [H::zeroed(); BLOCK];
    while task.len > 0 {
        let mut block = task.split_front(BLOCK);
        let master = block
            .planes
            .master
            .take()
            .expect("half-precision state has master weights");
        let (wide_grad, rounded) = (&mut wide_grad[..block.len], &mut rounded[..block.len]);
        let (param, grad) = block.weights.inputs();
        cast_slice::<_, H>(grad).convert_to_f32_slice(wide_grad);
        follow_param(cast_slice_mut(master), cast_slice(param), rounded);
        run_wide::<f32>(Task {
            precision: Precision::F32,
            weights: Weights::InPlace {
                param: master,
                grad: cast_slice(wide_grad),
            },
            planes: block.planes,
            ..block
        });
        cast_slice_mut::<_, H>(block.weights.output()).convert_from_f32_slice(cast_slice(master));
    }
}

/// Resets each master weight that does not round to its parameter: at the first step, and after
/// the user has changed the model.
fn follow_param<H: Pod + Into<f32>>(master: &mut [f32], param: &[H], rounded: &mut [H])
where
    [H]: HalfFloatSliceExt,
{
    rounded.convert_from_f32_slice(master);
    let (rounded_bits, param_bits) = (cast_slice::<H, u16>(rounded), cast_slice::<H, u16>(param));
    if rounded_bits != param_bits {
        for i in (0..master.len()).filter(|&i| rounded_bits[i] != param_bits[i]) {
            master[i] = param[i].into();
        }
    }
}

/// Moves the average towards the new weights.
fn blend<F: Real>(average: &mut [u8], weights: &[u8], gain: f64, vectors: Vectors) {
    let (average, weights): (&mut [F], &[F]) = (cast_slice_mut(average), cast_slice(weights));
    let gain = F::of(gain);
    vectorize!(vectors, |_isa| blend_values(average, weights, gain));
}

#[inline(always)]
fn blend_values<F: Real>(average: &mut [F], weights: &[F], gain: F) {
    for (average, &weight) in average.iter_mut().zip(weights) {
        *average = *average + (weight - *average) * gain;
    }
}
