//! Launches that are recorded when they recur.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicUsize, Ordering};

use burn::{
    backend::{DispatchDevice, ops::FloatTensorOps},
    prelude::*,
};
use burn_cubecl::{CubeBackend, tensor::CubeTensor};
use firebox_backend::cube::{Graphs, add_scaled};

use crate::support::*;

/// Adds a source to a target five times. Returns how often the launches were made, and the target.
fn add_five_times(device: &Device, also: impl Fn(usize, &CubeTensor) + Sync) -> (usize, Vec<f32>) {
    let DispatchDevice::Cube(device) = device.as_dispatch() else {
        unreachable!()
    };
    let upload = |values: &[f32]| CubeBackend::float_from_data(values.into(), device);
    let (graphs, calls) = (Graphs::default(), AtomicUsize::new(0));
    let (source, factor) = (upload(&[1.0, 2.0]), upload(&[0.5]));
    let target = graphs.adopt(upload(&[10.0, 20.0]));
    let launches = || {
        add_scaled(vec![(source.clone(), &target, true)], &factor);
        also(calls.fetch_add(1, Ordering::Relaxed), &target);
    };
    for _ in 0..5 {
        // SAFETY: the launches use these buffers, and a call that does more is never replayed.
        unsafe { graphs.run(&[&target], &[&source, &factor], Vec::new(), launches) };
    }
    let bytes = target.client.read_one(target.handle.clone()).unwrap();
    (
        calls.into_inner(),
        bytemuck::pod_collect_to_vec(&bytes[..8]),
    )
}

#[test]
fn recurring_launches_are_made_once_more_to_be_recorded_and_then_replayed() {
    let Some(device) = wgpu() else { return };
    assert_eq!(add_five_times(&device, |_, _| ()), (3, vec![12.5, 25.0]));
}

#[test]
fn a_recording_that_fails_loses_nothing() {
    let Some(device) = wgpu() else { return };
    // The third call is the one that is recorded, and an upload spoils it.
    let upload =
        |call, like: &CubeTensor| drop((call == 2).then(|| like.client.create_from_slice(&[0; 4])));
    assert_eq!(add_five_times(&device, upload), (6, vec![12.5, 25.0]));
}
