use std::sync::Arc;

use burn::data::dataloader::DataLoader;
use burn::data::dataloader::batcher::Batcher;
use burn::data::dataloader::split::split_dataloader;
use burn::data::dataset::transform::SamplerDataset;
use burn::data::dataset::{Dataset, DatasetError, InMemDataset};
use burn::tensor::{Device, Tensor, TensorData};
use firebox_loader::{Builder, DataLoaderBuilder, Loader, Shard};

use crate::{Counter, all, every_order, indices, sorted};

pub struct AsIs;

impl Batcher<usize, Vec<usize>> for AsIs {
    fn batch(&self, items: Vec<usize>, _: &Device) -> Vec<usize> {
        items
    }
}

/// Leaves an operation behind the upload, which a lazy backend queues on the worker's stream.
pub struct Doubling {
    pub width: usize,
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
fn devices_keep_their_shares_when_an_epoch_holds_more_or_fewer_items() {
    let changing =
        indices(67).batches(|epoch| (0..[18, 67, 4][epoch]).map(|index| vec![index]).collect());
    let parts = split_dataloader(for_burn(changing), &[Device::flex(), Device::flex()]);
    for expected in [[9, 9], [33, 34], [2, 2]] {
        assert_eq!([0, 1].map(|part| pass(&*parts[part]).len()), expected);
    }
}

#[test]
fn items_that_a_split_of_an_empty_epoch_cannot_reach_are_an_error() {
    let loader = indices(1)
        .batches(|epoch| vec![vec![0]; epoch])
        .build()
        .unwrap();
    let part = loader.slice(0, 0);
    assert!(pass(&*part).is_empty());
    let error = part.iter().next().unwrap().unwrap_err().to_string();
    assert!(
        error.contains("no share of the 1 items of epoch 1"),
        "{error}"
    );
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

fn drop_in(dataset: impl Dataset<usize> + 'static) -> Arc<dyn DataLoader<Vec<usize>>> {
    let builder = DataLoaderBuilder::new(AsIs)
        .batch_size(16)
        .shuffle(1)
        .num_workers(2);
    builder.set_device(Device::flex()).build(dataset)
}

#[test]
fn the_drop_in_draws_each_item_of_a_sampler_without_replacement_once_an_epoch() {
    let items = Vec::from_iter(0..256);
    let loader = drop_in(SamplerDataset::without_replacement(
        InMemDataset::new(items.clone()),
        256,
    ));
    for _ in 0..5 {
        assert_eq!(sorted(pass(&*loader).concat()), items);
    }
}

/// Each read gives the next number, as a sampler gives its next draw.
struct Drawing(Counter);

impl Dataset<usize> for Drawing {
    fn get(&self, _: usize) -> Result<usize, DatasetError> {
        std::thread::sleep(std::time::Duration::from_millis(1));
        self.0.add(1);
        Ok(self.0.get() - 1)
    }

    fn len(&self) -> usize {
        40
    }
}

#[test]
fn with_one_worker_the_drop_in_reads_in_order_as_burns_does() {
    let builder = DataLoaderBuilder::new(AsIs).batch_size(4).num_workers(1);
    let loader = (builder.set_device(Device::flex())).build(Drawing(Counter::default()));
    assert_eq!(pass(&*loader).concat(), Vec::from_iter(0..40));
}

#[derive(Clone, Default)]
struct Replaceable(Arc<std::sync::Mutex<Vec<usize>>>);

impl Dataset<usize> for Replaceable {
    fn get(&self, index: usize) -> Result<usize, DatasetError> {
        Ok(self.0.lock().unwrap()[index])
    }

    fn len(&self) -> usize {
        self.0.lock().unwrap().len()
    }
}

#[test]
fn the_drop_in_follows_a_data_set_that_changes_between_epochs() {
    let dataset = Replaceable::default();
    *dataset.0.lock().unwrap() = vec![0; 40];
    let whole = drop_in(dataset.clone());
    let parts = split_dataloader(whole.clone(), &[Device::flex(), Device::flex()]);
    for items in [0..40, 100..140, 200..290, 300..310].map(Vec::from_iter) {
        dataset.0.lock().unwrap().clone_from(&items);
        assert_eq!(whole.num_items(), items.len());
        assert_eq!(sorted(pass(&*whole).concat()), items);
        let halves = [0, 1].map(|part| pass(&*parts[part]).concat());
        assert_eq!(halves[0].len(), halves[1].len());
        assert_eq!(sorted(halves.concat()), items);
    }
}
