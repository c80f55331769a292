//! firebox-backend's buffers and threads.

use std::collections::HashSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Barrier, Mutex};

use burn::prelude::*;
use firebox_backend::{Buffer, HostTensor, share};
use firebox_nn::{linear, release_buffers};

use crate::support::{cpus, turn, values};

/// 10,000 times `value`, and where they lie.
fn product(value: f32, device: &Device) -> (Tensor<2>, usize) {
    let out = linear(
        Tensor::<2>::full([100, 1], value, device),
        Tensor::ones([1, 100], device),
        None,
    );
    let host = HostTensor::new(out.clone().into_dispatch().kind).unwrap();
    (out, host.memory().0.as_ptr().addr())
}

#[test]
fn a_buffer_is_used_again_once_its_last_tensor_is_gone() {
    let _turn = turn();
    for device in cpus() {
        release_buffers();
        let (first, place) = product(1.0, &device);
        let view = first.transpose();
        let (second, other_place) = product(2.0, &device);
        assert_ne!(place, other_place);
        assert_eq!(values(&view), [1.0; 10_000]);
        drop(view);
        assert_eq!(product(3.0, &device).1, place);
        assert_eq!(values(&second), [2.0; 10_000]);
        assert!(release_buffers() >= 40_000);
    }
}

#[test]
fn burn_can_change_move_and_take_over_an_output() {
    let _turn = turn();
    for (device, other) in cpus().into_iter().zip(cpus().into_iter().rev()) {
        let out = || product(1.0, &device).0;
        assert_eq!(values(&(out() + 1.0)), [2.0; 10_000]);
        assert_eq!(values(&out().to_device(&other)), [1.0; 10_000]);
        assert_eq!(
            values(&Tensor::<2>::from_data(out().into_data(), &other)),
            [1.0; 10_000]
        );
        assert_eq!(
            out().into_data().try_into_vec::<f32>().unwrap(),
            [1.0; 10_000]
        );
    }
}

#[test]
fn ever_larger_buffers_do_not_pile_up() {
    let _turn = turn();
    release_buffers();
    let largest = 40 << 20;
    for len in (1..=40).map(|step| step * largest / 40) {
        drop(Buffer::new(len));
    }
    assert!((4 * largest..8 * largest).contains(&release_buffers()));
}

#[test]
fn a_step_whose_phases_need_other_sizes_comes_to_keep_them_all() {
    let _turn = turn();
    release_buffers();
    let step = || {
        [(1, 1 << 20), (4, 1 << 18)].map(|(count, len)| {
            let buffers = (0..count).map(|_| Buffer::new(len));
            let mut buffers: Vec<_> = buffers.collect();
            // A fresh buffer holds zeros.
            let were_used = buffers.iter().all(|buffer| buffer[0] == 1.0);
            buffers.iter_mut().for_each(|buffer| buffer[0] = 1.0);
            were_used
        })
    };
    assert_eq!([(); 5].map(|()| step())[4], [true; 2]);
}

fn on_three_threads<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    rayon::ThreadPoolBuilder::new()
        .num_threads(3)
        .build()
        .unwrap()
        .install(work)
}

#[test]
fn each_item_is_worked_on_once_also_from_within_an_item() {
    let mut counts = [[0; 7]; 5];
    on_three_threads(|| {
        for _ in 0..300 {
            share(3, counts.iter_mut(), |row| {
                share(2, row.iter_mut(), |count| *count += 1)
            });
        }
    });
    assert_eq!(counts, [[300; 7]; 5]);
}

#[test]
fn a_helpers_panic_reaches_the_caller_and_the_threads_serve_again() {
    on_three_threads(|| {
        let (caller, all_there) = (std::thread::current().id(), Barrier::new(3));
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            share(3, 0..3, |_| {
                all_there.wait();
                assert!(std::thread::current().id() == caller, "on a helper");
            });
        }));
        assert_eq!(outcome.unwrap_err().downcast_ref(), Some(&"on a helper"));

        let threads = Mutex::new(HashSet::new());
        share(3, 0..3, |_| {
            all_there.wait();
            threads.lock().unwrap().insert(std::thread::current().id());
        });
        assert_eq!(threads.into_inner().unwrap().len(), 3);
    });
}
