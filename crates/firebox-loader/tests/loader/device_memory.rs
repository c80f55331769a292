use std::sync::{Arc, Barrier};

use burn::data::dataloader::DataLoader;
use burn::tensor::{Device, Tensor};
use firebox_loader::{Builder, Loader};

use crate::burn_loader::Doubling;
use crate::{HOUR, all, counted, indices};

/// One test, because a reading counts the memory of every thread.
#[test]
fn wgpu_batches_are_right_on_the_consumers_thread_and_memory_grows_with_neither_epochs_nor_workers()
{
    let device = match Device::wgpu_options().init() {
        Ok(device) => device,
        Err(error) => {
            assert!(
                std::env::var("FIREBOX_REQUIRE_WGPU").as_deref() != Ok("1"),
                "no wgpu adapter: {error}"
            );
            return eprintln!("skipped: no wgpu adapter: {error}");
        }
    };
    memory_is_flat_over_100_epochs(&device);
    memory_is_the_same_for_one_worker_and_for_eight(&device);
    batches_of_the_consumer_and_of_a_worker_mix(&device);
}

fn batches_of_the_consumer_and_of_a_worker_mix(device: &Device) {
    let builder = counted(40).0.batcher(Doubling { width: 1 }, device);
    let batches = all(builder.build().unwrap().epoch(0));
    let values = Tensor::cat(batches, 0).into_data();
    assert!(
        values
            .iter::<f32>()
            .eq((0..40).map(|item| 2.0 * item as f32))
    );
}

fn memory_is_flat_over_100_epochs(device: &Device) {
    const WIDTH: usize = 64;
    const DEPTH: u64 = 2;
    let set = || indices(6).shuffle(1).batch_size(2);
    let expected = set().workers(0).build().unwrap();
    // One worker, so that its stream and pool exist from the first epoch on.
    let loader = set()
        .batcher(Doubling { width: WIDTH }, device)
        .workers(1)
        .timeout(HOUR)
        .prefetch(DEPTH as usize)
        .build()
        .unwrap();
    let mut usage = Vec::new();
    for epoch in 0..100 {
        for (batch, items) in loader.iter().zip(all(expected.epoch(epoch))) {
            let values = (batch.unwrap() + 1.0).into_data();
            let wanted = items
                .iter()
                .flat_map(|&item| [2.0 * item as f32 + 1.0; WIDTH]);
            assert!(values.iter::<f32>().eq(wanted));
        }
        usage.push(device.memory_pool_usage().unwrap());
    }
    // The runtime keeps a small buffer for each variant of a kernel, and timing decides when it
    // first needs one. A thread for each epoch would add a whole pool, and a lost batch a buffer.
    let (first, last) = (&usage[0], &usage[usage.len() - 1]);
    assert!(
        last.bytes_reserved < first.bytes_reserved * 11 / 10,
        "{first:?} and then {last:?}"
    );
    assert!(
        last.number_allocs <= first.number_allocs + 4 * DEPTH,
        "{first:?} and then {last:?}"
    );
}

fn memory_is_the_same_for_one_worker_and_for_eight(device: &Device) {
    let reserved_after = |loader: Loader<Tensor<2>>| {
        for (item, batch) in loader.epoch(0).enumerate() {
            assert_eq!(batch.unwrap().into_scalar::<f32>(), 2.0 * item as f32);
        }
        device.memory_pool_usage().unwrap().bytes_reserved
    };
    let all_at_work = |workers: usize| {
        let everyone = Arc::new(Barrier::new(workers));
        let builder = indices(8).map(move |item, _, _| (everyone.wait(), item).1);
        builder.workers(workers).prefetch(8).timeout(HOUR)
    };
    let column = || Doubling { width: 1 };
    let ways: [&dyn Fn(Builder<usize>) -> _; 2] = [
        &|builder| builder.batcher(column(), device).build(),
        &|builder| builder.upload_with(column(), device).build(),
    ];
    for way in ways {
        let [with_one, with_eight] =
            [1, 8].map(|workers| reserved_after(way(all_at_work(workers)).unwrap()));
        assert!(
            with_eight < with_one * 11 / 10,
            "{with_one} and then {with_eight} bytes"
        );
    }
}
