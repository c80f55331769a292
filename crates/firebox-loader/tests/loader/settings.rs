use std::time::Duration;

use firebox_loader::{Error, PaddedLengths, Prefetch, Shard, Sharding};

use crate::{every_order, indices};

#[test]
fn a_bad_setting_is_refused_by_name() {
    let second = Duration::from_secs(1);
    for (builder, expected) in [
        (
            indices(2).batch_size(0),
            "`batch_size`: expected at least 1",
        ),
        (indices(2).prefetch(0), "`prefetch`: expected at least 1"),
        (indices(2).shuffle_blocks(0, 0, 1), "block_len"),
        (indices(2).shuffle_blocks(0, 1, 0), "window_blocks"),
        (indices(2).weighted(0, [1.0], 2), "expected 2 weights"),
        (indices(2).weighted(0, [1.0, f64::NAN], 2), "NaN at item 1"),
        (indices(2).weighted(0, [-1.0, 2.0], 2), "-1 at item 0"),
        (indices(2).weighted(0, [0.0, 0.0], 2), "sum above 0"),
        (
            indices(2).weighted(0, [f64::MAX, f64::MAX], 2),
            "finite sum",
        ),
        (
            indices(2).batches(|_| Vec::new()).batch_size(2),
            "cannot be combined",
        ),
        (
            indices(2).drop_last(true).sharding(Sharding::ExactlyOnce),
            "`drop_last`",
        ),
        (indices(2).shuffle_by_length(0, [1]), "expected 2 lengths"),
        (
            indices(2).token_budget(9),
            "`token_budget`: it needs the lengths",
        ),
        (
            indices(2).padded_lengths(PaddedLengths::new([8])),
            "`padded_lengths`: it needs the lengths",
        ),
        (
            indices(1).shuffle_by_length(0, [0]).token_budget(0),
            "`token_budget`: expected at least 1",
        ),
        (
            indices(2)
                .shuffle_by_length(0, [1, 9])
                .padded_lengths(PaddedLengths::new([8, 16]))
                .token_budget(12),
            "it is 12, and item 1 alone takes 16 tokens",
        ),
        (indices(2).timeout(second).workers(0), "at least one worker"),
        (
            indices(2).workers(usize::MAX),
            "`workers`: expected at most",
        ),
        (indices(2).timeout(Duration::ZERO), "`timeout`"),
        (
            indices(2)
                .batch_size(usize::MAX)
                .shard(Shard::new(0, 2).unwrap()),
            "overflows",
        ),
    ] {
        let error = builder.build().unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
    let no_bytes = indices(2)
        .collate(|items| items)
        .prefetch_bytes(0, Vec::len)
        .build();
    assert!(matches!(
        no_bytes,
        Err(Error::InvalidSetting {
            setting: "prefetch_bytes",
            ..
        })
    ));
    for depth in [0, usize::MAX] {
        assert!(matches!(
            Prefetch::new(0..3, depth),
            Err(Error::InvalidSetting {
                setting: "depth",
                ..
            })
        ));
    }
}

#[test]
fn a_rank_outside_the_world_is_refused() {
    assert!(matches!(
        Shard::new(2, 2),
        Err(Error::InvalidSetting {
            setting: "rank",
            ..
        })
    ));
    assert!(matches!(
        Shard::new(0, 0),
        Err(Error::InvalidSetting {
            setting: "world_size",
            ..
        })
    ));
}

#[test]
fn an_empty_data_set_is_an_empty_epoch() {
    for builder in every_order(0, 4) {
        let loader = builder.workers(2).build().unwrap();
        assert!((0..3).all(|epoch| loader.epoch(epoch).next().is_none()));
    }
}

#[test]
fn the_largest_settings_mean_everything_at_once() {
    let loader = indices(5)
        .batch_size(usize::MAX)
        .prefetch(usize::MAX)
        .timeout(Duration::MAX)
        .build()
        .unwrap();
    assert_eq!(crate::all(loader.epoch(usize::MAX)), [[0, 1, 2, 3, 4]]);
}
