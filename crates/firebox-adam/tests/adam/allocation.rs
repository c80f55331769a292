#![allow(unsafe_code)]

use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::Cell,
};

use burn::{module::Param, optim::AdamWConfig, optim::GradientsParams, prelude::*};
use firebox_adam::{AdamW, FusedConfig};

use crate::support::*;

/// Too few weights for a second thread, so a thread-local count sees the whole step.
const LEN: usize = 30_000;

thread_local! {
    static TENSOR_SIZED: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if layout.size() >= LEN {
            TENSOR_SIZED.set(TENSOR_SIZED.get() + 1);
        }
        // SAFETY: the caller keeps this method's contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller keeps this method's contract.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

type Model = Param<Tensor<1>>;

/// How many tensor-sized allocations the second step makes.
fn second_step(
    device: &Device,
    [hold_model, hold_grad]: [bool; 2],
    mut step: impl FnMut(Model, GradientsParams) -> Model,
) -> usize {
    let mut model = Param::from_tensor(patterned(0, [LEN], &device.clone().autodiff()));
    for _ in 0..2 {
        let grads = GradientsParams::from_grads(model.val().square().sum().backward(), &model);
        let _held = (
            hold_model.then(|| model.clone()),
            hold_grad.then(|| grads.get::<1>(model.id)),
        );
        TENSOR_SIZED.set(0);
        model = step(model, grads);
    }
    TENSOR_SIZED.get()
}

/// A shared parameter goes to the gradient's buffer; only if that is held too is a new one needed.
const HOLDERS: [([bool; 2], usize); 4] = [
    ([false, false], 0),
    ([false, true], 0),
    ([true, false], 0),
    ([true, true], 1),
];

#[test]
fn after_the_first_step_nothing_tensor_sized_is_allocated_while_a_buffer_is_free() {
    for device in cpus() {
        for (held, expected) in HOLDERS {
            let mut adam = AdamW::builder()
                .amsgrad(true)
                .clip_global_norm(1.0)
                .build()
                .unwrap();
            let whole = second_step(&device, held, |model, grads| {
                adam.step(0.01, model, grads).unwrap()
            });
            let mut fused = AdamWConfig::new().init_fused().unwrap();
            let drop_in = second_step(&device, held, |model, grads| fused.step(0.01, model, grads));
            assert_eq!([whole, drop_in], [expected; 2], "{held:?} on {device:?}");
        }
    }
}
