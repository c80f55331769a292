//! Ranks that fill a cache together. They are threads here.

use std::path::Path;

use burn::data::dataloader::batcher::Batcher;
use burn::data::dataset::{Dataset, InMemDataset};
use burn::tensor::{Device, Tensor};
use firebox_cache::{Batch, CachedBuilder, Counters, Error, Padded, RowBatcher};
use firebox_ranks::Ranks;
use tempfile::tempdir;

use crate::support::*;

/// The item at each position is `ids`', and its key the position's.
fn fill(builder: CachedBuilder, ids: &[usize], ranks: &Ranks) -> Result<Counters, Error> {
    let (device, source) = (Device::flex(), InMemDataset::new(ids.to_vec()));
    let (cached, mut last) = (open(builder, &device), None);
    let data = (cached
        .precompute(&source, &Inputs, 0..ids.len())
        .batch_size(2))
    .progress(|done, total| last = Some((done, total)))
    .ranks(ranks.clone())
    .build_labeled(|&id| id as i64)?;
    assert_eq!(last, Some((ids.len(), ids.len())));
    let items = data.get_many((0..ids.len()).collect()).unwrap();
    let Batch { features, labels } = RowBatcher.batch(items, &device);
    assert_eq!(values(features), expected(ids));
    assert!(
        values(labels)
            .into_iter()
            .eq(ids.iter().map(|&id| id as f32))
    );
    Ok(cached.counters())
}

#[test]
fn each_miss_is_computed_once_and_each_folder_is_written_by_one_rank() {
    for settings in [|at: &Path| builder(at), |at: &Path| trusting(at)] {
        let root = tempdir().unwrap();
        // Two machines, of which the first has two ranks.
        let run = |ids: &[usize]| {
            let folder = |ranks: &Ranks| root.path().join((ranks.rank() / 2).to_string());
            let all = Ranks::simulate(3, |ranks| {
                fill(settings(&folder(ranks)), ids, ranks).unwrap()
            });
            Vec::from_iter(all.iter().map(|it| (it.misses, it.bytes_written / 12)))
        };
        let ids = Vec::from_iter(0..15);
        assert_eq!(run(&ids[..9]), [(4, 9), (3, 0), (2, 9)]);
        assert_eq!(run(&ids[..9]), [(0, 0); 3]);
        assert_eq!(run(&ids), [(2, 6), (2, 0), (2, 6)]);
        std::fs::remove_dir_all(root.path().join("1")).unwrap();
        assert_eq!(run(&ids[..3])[2], (1, 3));
        assert_eq!(root.path().join("0").read_dir().unwrap().count(), 1);
    }
}

#[test]
fn an_input_that_has_changed_is_computed_again_by_one_rank_for_all() {
    let root = tempdir().unwrap();
    let run = |ids: &[usize]| {
        let folder = |ranks: &Ranks| root.path().join(ranks.rank().to_string());
        let all = Ranks::simulate(2, |ranks| fill(builder(folder(ranks)), ids, ranks).unwrap());
        Vec::from_iter(all.iter().map(|it| it.stale))
    };
    run(&[0, 1, 2, 3, 4]);
    assert_eq!(run(&[0, 1, 2, 9, 4]), [1, 0]);
}

#[test]
fn ranks_with_other_keys_or_weights_or_a_bad_row_all_fail() {
    let (root, device) = (tempdir().unwrap(), Device::flex());
    Ranks::simulate(2, |ranks| {
        let (rank, source) = (ranks.rank(), InMemDataset::new(vec![1, 2, 3, 4]));
        let error = |weight: f32, keys: [usize; 4]| {
            let module = Scale::with([weight; 3], &device);
            let cached = builder(&root).open(module, Scale::forward).unwrap();
            let filled = cached
                .precompute(&source, &Inputs, keys)
                .ranks(ranks.clone())
                .build();
            filled.err().unwrap().to_string()
        };
        assert!(error(1.0, [1, 2, 3, 4 + rank]).contains("`keys` is 4 with the hash"));
        assert!(error(1.0 + rank as f32, [1, 2, 3, 4]).contains("`cache` is scale."));
        // Only the last input overflows.
        assert!(error(f32::MAX / 1003.5, [1, 2, 3, 4]).contains("\"4\""));
        assert!(error(3.0, [1, 2, 3, 1]).contains("\"1\""));
    });
}

#[test]
fn long_rows_of_different_lengths_reach_the_other_ranks() {
    let (root, device) = (tempdir().unwrap(), Device::flex());
    Ranks::simulate(2, |ranks| {
        let forward = |module: &Scale, x: Tensor<2>| {
            let lengths = values(x.clone())
                .chunks(3)
                .map(|row| (1000.0 - row[2]) as usize)
                .collect();
            Padded::new(
                module.forward(x).unsqueeze_dim::<3>(1).repeat_dim(1, 1004),
                lengths,
            )
        };
        let folder = root.path().join(ranks.rank().to_string());
        let cached = builder(folder).open(Scale::new(&device), forward).unwrap();
        let source = InMemDataset::new(vec![0, 1, 2, 3, 4]);
        let data = cached
            .precompute(&source, &Inputs, 0..5)
            .ranks(ranks.clone())
            .build()
            .unwrap();
        for id in 0..5 {
            let row: Padded<3> = RowBatcher.batch(vec![data.get(id).unwrap()], &device);
            assert_eq!(values(row.values), expected(&[id]).repeat(1000 + id));
        }
    });
}
