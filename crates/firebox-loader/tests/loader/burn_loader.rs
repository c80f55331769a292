use std::sync::Arc;

use burn::data::dataloader::DataLoader;
use burn::data::dataloader::batcher::Batcher;
use burn::data::dataloader::split::split_dataloader;
use burn::data::dataset::{Dataset, DatasetError, InMemDataset};
use burn::tensor::{Device, Tensor, TensorData};
use firebox_loader::{Builder, DataLoaderBuilder, Loader, Shard};

use crate::{Counter, all, every_order, indices, sorted};

struct AsIs;

impl Batcher<usize, Vec<usize>> for AsIs {
    fn batch(&self, items: Vec<usize>, _: &Device) -> Vec<usize> {
        items
    }
}

/// Leaves an operation behind the upload, which a lazy backend queues on the worker's stream.
struct Doubling {
    width: usize,
}

impl Batcher<usize, Tensor<2>> for Doubling {
    fn batch(&self, items: Vec<usize>, device: &Device) -> Tensor<2> {
        let values: Vec<f32> = items
            .iter()
            .flat_map(|&item| vec![item as f32; self.width])
            .collect();
        Tensor::from_data(TensorData::new(values, [items.len(), self.width]), device) * 2.0
    }
}

fn for_burn(builder: Builder<usize>) -> Arc<dyn DataLoader<Vec<usize>>> {
    Arc::new(builder.batcher(AsIs, &Device::flex()).build().unwrap())
}

/// One pass, with the check that Burn's progress completes at the last batch and not before.
fn pass(loader: &dyn DataLoader<Vec<usize>>) -> Vec<Vec<usize>> {
    let mut batches = Vec::new();
    let mut iterator = loader.iter();
    while !iterator.progress().is_completed() {
        batches.push(iterator.next().unwrap().unwrap());
        assert_eq!(iterator.progress().items_processed, batches.concat().len());
    }
    assert!(iterator.next().is_none());
    batches
}

#[test]
fn burns_progress_completes_with_drop_last_and_without() {
    for len in [0, 3, 8, 11] {
        for drop_last in [false, true] {
            let loader = for_burn(
                indices(len)
                    .shuffle(1)
                    .batch_size(4)
                    .drop_last(drop_last)
                    .workers(2),
            );
            let batches = pass(&*loader);
            assert_eq!(
                batches.len(),
                if drop_last { len / 4 } else { len.div_ceil(4) }
            );
            assert_eq!(batches.concat().len(), loader.num_items());
            for part in split_dataloader(loader, &[Device::flex(), Device::flex(), Device::flex()])
            {
                let batches = pass(&*part);
                assert_eq!(batches.concat().len(), part.num_items());
                assert!(!drop_last || batches.iter().all(|batch| batch.len() == 4));
            }
        }
    }
}

#[test]
fn slices_split_each_epochs_order_from_the_start_epoch_on() {
    for (whole, split) in every_order(23, 4).into_iter().zip(every_order(23, 4)) {
        let whole = whole.build().unwrap();
        let parts = split_dataloader(
            for_burn(split.start_epoch(3)),
            &[Device::flex(), Device::flex(), Device::flex()],
        );
        for epoch in 3..6 {
            let together: Vec<_> = parts
                .iter()
                .flat_map(|part| pass(&**part).concat())
                .collect();
            assert_eq!(together, all(whole.epoch(epoch)).concat());
        }
    }
}

#[test]
fn a_slice_sees_new_items_every_epoch() {
    let half = for_burn(indices(40).shuffle(1).batch_size(8)).slice(0, 20);
    assert_ne!(sorted(pass(&*half).concat()), sorted(pass(&*half).concat()));
}

#[test]
fn slices_nest_stay_inside_their_parent_and_count_within_a_rank() {
    let middle = for_burn(indices(20).batch_size(3)).slice(5, 15);
    assert_eq!(pass(&*middle.slice(2, 6)), [vec![7, 8, 9], vec![10]]);
    assert_eq!(pass(&*middle.slice(8, 99)), [[13, 14]]);
    assert!(pass(&*middle.slice(6, 2)).is_empty());
    let rank = for_burn(indices(12).batch_size(2).shard(Shard::new(1, 2).unwrap()));
    assert_eq!(pass(&*rank.slice(1, 5)), [[3, 6], [7, 10]]);
}

#[test]
fn slices_lose_none_of_the_callers_batches_when_an_epoch_grows() {
    let growing = indices(9).batches(|epoch| (0..4 + 5 * epoch).map(|index| vec![index]).collect());
    let parts = split_dataloader(for_burn(growing), &[Device::flex(), Device::flex()]);
    for len in [4, 9] {
        let together: Vec<_> = parts
            .iter()
            .flat_map(|part| pass(&**part).concat())
            .collect();
        assert_eq!(together, Vec::from_iter(0..len));
    }
}

#[test]
fn to_device_builds_the_batches_there() {
    let loader = indices(2)
        .batcher(Doubling { width: 1 }, &Device::flex())
        .build()
        .unwrap();
    let moved = loader.to_device(&Device::flex().autodiff());
    assert!(
        moved
            .iter()
            .all(|batch| batch.unwrap().device().is_autodiff())
    );
    assert!(
        loader
            .iter()
            .all(|batch| !batch.unwrap().device().is_autodiff())
    );
}

/// Item 9 cannot be read.
struct Gathering {
    calls: Counter,
}

impl Dataset<usize> for Gathering {
    fn get(&self, _: usize) -> Result<usize, DatasetError> {
        unreachable!("the loader reads with get_many")
    }

    fn get_many(&self, indices: Vec<usize>) -> Result<Vec<usize>, DatasetError> {
        self.calls.add(1);
        if indices.contains(&9) {
            Err(DatasetError::new(std::io::Error::other("torn file")))
        } else {
            Ok(indices)
        }
    }

    fn len(&self) -> usize {
        12
    }
}

#[test]
fn a_dataset_is_read_a_batch_at_a_time_and_its_error_names_the_item() {
    let calls = Counter::default();
    let loader = for_burn(
        Loader::from_dataset(Gathering {
            calls: calls.clone(),
        })
        .batch_size(4)
        .workers(0),
    );
    let mut batches = loader.iter();
    assert_eq!(batches.by_ref().take(2).flatten().count(), 2);
    assert_eq!(calls.get(), 2);
    assert_eq!(
        batches.next().unwrap().unwrap_err().to_string(),
        "could not read item 9: torn file"
    );
}

#[test]
fn the_drop_in_builder_gives_burns_batches_in_order_and_ours_when_shuffled() {
    let dataset = || InMemDataset::new(Vec::from_iter(0..11));
    let burns = burn::data::dataloader::DataLoaderBuilder::new(AsIs)
        .batch_size(4)
        .set_device(Device::flex());
    let ours = || {
        DataLoaderBuilder::new(AsIs)
            .batch_size(4)
            .set_device(Device::flex())
            .num_workers(3)
    };
    assert_eq!(
        pass(&*ours().build(dataset())),
        pass(&*burns.build(dataset()))
    );
    assert_eq!(
        pass(&*ours().shuffle(5).build(dataset())),
        pass(&*for_burn(indices(11).batch_size(4).shuffle(5)))
    );

    let refused = ours()
        .batch_size(0)
        .build(dataset())
        .to_device(&Device::flex())
        .slice(0, 1);
    let errors: Vec<_> = refused
        .iter()
        .map(|batch| batch.unwrap_err().to_string())
        .collect();
    assert_eq!(
        errors,
        ["invalid `batch_size`: expected at least 1, found 0"]
    );
}

#[test]
fn wgpu_batches_are_right_on_the_consumers_thread_and_memory_is_flat_over_100_epochs() {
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
    const WIDTH: usize = 64;
    const DEPTH: u64 = 2;
    let set = || indices(6).shuffle(1).batch_size(2);
    let expected = set().workers(0).build().unwrap();
    // One worker, so that its stream and pool exist from the first epoch on.
    let loader = set()
        .batcher(Doubling { width: WIDTH }, &device)
        .workers(1)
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
