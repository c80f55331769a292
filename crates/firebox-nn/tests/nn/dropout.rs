use burn::nn::DropoutConfig;
use burn::prelude::*;
use firebox_nn::prelude::*;

use crate::support::{agree, all_vectors, cpus, turn, values};

const SIDE: usize = 400;

/// Which elements of a square are kept, in each of two calls.
fn masks(rate: f64, seed: u64, device: &Device) -> [Vec<bool>; 2] {
    let (device, dropout) = (device.clone().autodiff(), DropoutConfig::new(rate).init());
    device.seed(seed);
    [(); 2].map(|()| {
        let factors = values(&dropout.fused(Tensor::<2>::ones([SIDE; 2], &device)));
        let scale = f64::from((1.0 / (1.0 - rate)) as f32);
        assert!(
            factors
                .iter()
                .all(|&factor| factor == 0.0 || factor == scale)
        );
        factors.iter().map(|&factor| factor > 0.0).collect()
    })
}

/// Within five deviations of independent draws.
#[track_caller]
fn assert_share(events: impl Iterator<Item = bool>, chance: f64, what: &str) {
    let events: Vec<_> = events.collect();
    let share = events.iter().filter(|&&event| event).count() as f64 / events.len() as f64;
    let deviation = (chance * (1.0 - chance) / events.len() as f64).sqrt();
    assert!(
        (share - chance).abs() < 5.0 * deviation,
        "{what}: {share}, not {chance}"
    );
}

#[test]
fn it_drops_at_its_rate_in_all_and_in_each_row_and_column() {
    let _turn = turn();
    for (rate, device) in [0.1, 0.75].into_iter().zip(cpus()) {
        let [kept, _] = masks(rate, 1, &device);
        assert_share(kept.iter().copied(), 1.0 - rate, "all");
        for line in 0..SIDE {
            assert_share(
                kept[line * SIDE..][..SIDE].iter().copied(),
                1.0 - rate,
                "a row",
            );
            assert_share(
                kept[line..].iter().step_by(SIDE).copied(),
                1.0 - rate,
                "a column",
            );
        }
    }
}

#[test]
fn draws_are_independent_between_places_calls_and_seeds() {
    let _turn = turn();
    let ([first, second], [other, _]) = (
        masks(0.5, 1, &Device::flex()),
        masks(0.5, 2, &Device::flex()),
    );
    let assert_independent = |a: &[bool], b: &[bool], what: &str| {
        assert_share(a.iter().zip(b).map(|(a, b)| a == b), 0.5, what);
    };
    assert_independent(&first, &second, "the next call");
    assert_independent(&first, &other, "the next seed");
    for distance in [
        1,
        2,
        3,
        8,
        16,
        64,
        SIDE - 1,
        SIDE,
        SIDE + 1,
        2 * SIDE,
        16 * SIDE,
    ] {
        assert_independent(&first, &first[distance..], &format!("{distance} further"));
    }
    // A mask that is a row's draw combined with a column's would pass all of the above.
    let squares = first
        .windows(SIDE + 2)
        .map(|it| it[0] ^ it[1] ^ it[SIDE] ^ it[SIDE + 1]);
    assert_share(squares, 0.5, "squares of four");
}

#[test]
fn a_seed_gives_one_mask_with_any_vectors() {
    let _turn = turn();
    let expected = masks(0.3, 7, &Device::flex());
    for vectors in all_vectors() {
        assert!(
            vectors.scope(|| masks(0.3, 7, &Device::flex())) == expected,
            "{vectors:?}"
        );
    }
}

#[test]
fn nothing_is_dropped_in_evaluation_or_when_frozen() {
    let (device, dropout) = (Device::flex(), DropoutConfig::new(0.9).init());
    let training = device.clone().autodiff();
    for (dropout, device) in [(dropout.clone(), device), (dropout.freeze(), training)] {
        assert_eq!(
            values(&dropout.fused(Tensor::<1>::ones([50], &device))),
            [1.0; 50]
        );
    }
}

#[test]
fn dropout_with_a_residual_agrees() {
    agree(24, |run| {
        let shape = [run.size(1..=5), run.size(1..=40)];
        let rows = run.pick(&[1, shape[0], shape[0]]);
        let (x, residual) = (run.input(shape), run.input([rows, shape[1]]));
        let (dropout, is_burn) = (DropoutConfig::new(run.dropout()).init(), run.is_burn);
        run.results(|| {
            if is_burn {
                x + residual
            } else {
                dropout.fused_add(x, residual)
            }
        })
    });
}
