//! Resident data under Firebox's loader.

use firebox::cache::{Batch, Features, Labeled};
use firebox::loader::{Shard, Sharding};
use firebox::prelude::*;
use firebox::store::{DType, Field, Store};

pub type Texts = Batch<Padded<2>, Tensor<1, Int>>;

const ITEMS: usize = 23;

/// Item `id` has the label `id`, and `1 + id % 7` steps that are all `id`.
pub fn texts(folder: &std::path::Path) -> Labeled<Features<Padded<2>>, usize> {
    let store = Store::open(folder).unwrap();
    let rows = Vec::from_iter((0..ITEMS).map(|id| (id as f32).to_le_bytes().repeat(1 + id % 7)));
    let record = |id: usize| {
        let field = Field::new("states", DType::F32, vec![1 + id % 7], &rows[id]);
        (id.to_string(), [field])
    };
    store
        .put_many(&Vec::from_iter((0..ITEMS).map(record)))
        .unwrap();
    let features = Features::new(store, 0..ITEMS).unwrap().pad_to(&[3, 7]);
    features.with_labels(Vec::from_iter(0..ITEMS)).unwrap()
}

fn contents(batch: Result<Texts, firebox::loader::Error>) -> (TensorData, Vec<usize>, TensorData) {
    let (features, labels) = batch.unwrap().into_tuple();
    (
        features.values.into_data(),
        features.lengths,
        labels.into_data(),
    )
}

#[test]
fn a_loader_gives_the_same_batches_by_length_sharded_and_resumed() {
    let device = Device::flex();
    let folder = tempfile::tempdir().unwrap();
    let on_disk = texts(folder.path());
    let resident = on_disk.resident(&device).unwrap();
    let lengths = on_disk.features().lengths().unwrap();
    assert_eq!(lengths, resident.lengths().unwrap());

    let mut seen = Vec::new();
    for rank in 0..2 {
        macro_rules! builder {
            ($data:expr) => {
                Loader::from_dataset($data.clone())
                    .upload_with(RowBatcher, &device)
                    .batch_size(3)
                    .shuffle_by_length(5, lengths.clone())
                    .shard(Shard::new(rank, 2).unwrap())
                    .sharding(Sharding::ExactlyOnce)
            };
        }
        let from_disk = builder!(on_disk).workers(2).build().unwrap();
        let kept = builder!(resident).workers(0).build().unwrap();
        let expected = Vec::from_iter(from_disk.epoch(1).map(contents));
        assert_eq!(Vec::from_iter(kept.epoch(1).map(contents)), expected);

        let mut stopped = from_disk.epoch(1);
        stopped.nth(1);
        let resumed = kept.resume(&stopped.state()).unwrap();
        assert_eq!(Vec::from_iter(resumed.map(contents)), expected[2..]);

        for (values, _, labels) in expected {
            assert!([3, 7].contains(&values.shape()[1]));
            seen.extend(labels.iter::<i64>());
        }
    }
    seen.sort_unstable();
    assert!(seen.into_iter().eq(0..ITEMS as i64));
}
