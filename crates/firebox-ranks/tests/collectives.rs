//! What ranks get from one another, also when one of them goes astray.

use std::{
    collections::BTreeMap,
    panic::{AssertUnwindSafe, catch_unwind},
};

use firebox_ranks::{Error, Place, Ranks};

#[test]
fn messages_of_any_length_arrive_in_the_order_of_the_ranks() {
    for size in 1..=3 {
        for len in [0, 1, 111, 112, 113, 5 << 20] {
            let bytes_of = |rank: usize| vec![rank as u8 + 1; len * (rank + 1) / 2 + len % 2];
            Ranks::simulate(size, |ranks| {
                let own = bytes_of(ranks.rank());
                assert!(
                    ranks.gather_bytes(&own).unwrap() == Vec::from_iter((0..size).map(bytes_of))
                );
                assert!(ranks.broadcast_bytes(&own).unwrap() == bytes_of(0));
            });
        }
    }
}

#[test]
fn sums_span_several_pieces() {
    Ranks::simulate(3, |ranks| {
        let own = Vec::from_iter((0..600_000).map(|at| (at * ranks.rank()) as f64));
        let mut sums = vec![1.0];
        ranks.sum(&own, &mut sums).unwrap();
        assert!(
            sums.into_iter()
                .eq((0..600_000).map(|at| f64::from(at * 3)))
        );
    });
}

#[test]
fn a_failure_reaches_every_other_rank_whole_and_they_can_go_on() {
    let cause = "the disk is full; ".repeat(20);
    Ranks::simulate(3, |ranks| {
        if ranks.rank() == 1 {
            ranks.fail(&cause);
        } else {
            let error = ranks.sum(&[1f32], &mut Vec::new()).unwrap_err();
            assert_eq!(error.to_string(), format!("rank 1 failed: {cause}"));
        }
        assert_eq!(ranks.gather(&ranks.rank()).unwrap(), [0, 1, 2]);
    });
}

#[test]
fn work_that_fails_or_panics_on_one_rank_fails_on_all_wherever_they_are() {
    Ranks::simulate(2, |ranks| {
        for (collectives, panics) in [(0, false), (2, false), (0, true), (2, true)] {
            let work = || match ranks.rank() {
                0 => (0..collectives).try_for_each(|_| ranks.barrier()),
                _ if panics => panic!("no luck"),
                _ => Err(Error::Value("no luck".to_owned())),
            };
            let outcome = catch_unwind(AssertUnwindSafe(|| ranks.together(work)));
            assert_eq!(outcome.is_err(), panics && ranks.rank() == 1);
            if let Ok(outcome) = outcome {
                assert!(outcome.unwrap_err().to_string().ends_with(": no luck"));
            }
        }
    });
}

#[test]
fn a_rank_that_ends_early_or_does_something_else_is_named() {
    Ranks::simulate(3, |ranks| {
        let error = ranks.sum(&vec![0f32; 1 + ranks.rank() / 2], &mut Vec::new());
        let expected = "rank 0 is at a sum of 1 numbers and rank 2 at a sum of 2 numbers";
        assert!(error.unwrap_err().to_string().contains(expected));
        let error = match ranks.is_first() {
            true => ranks.gather(&()).map(drop),
            false => ranks.barrier(),
        };
        let expected = "rank 0 is at a gather and rank 1 at a barrier";
        assert!(error.unwrap_err().to_string().contains(expected));
        if ranks.rank() != 1 {
            assert_eq!(ranks.barrier(), Err(Error::Left { rank: 1 }));
            assert_eq!(ranks.broadcast(&1), Err(Error::Left { rank: 1 }));
        }
    });
}

#[test]
fn all_ranks_learn_which_setting_differs() {
    Ranks::simulate(3, |ranks| {
        let mut settings = BTreeMap::from([("rate".to_owned(), "0.1".to_owned())]);
        ranks.agree(&settings).unwrap();
        if ranks.rank() == 2 {
            settings.extend([("rate", "0.2"), ("seed", "\x1b")].map(|(a, b)| (a.into(), b.into())));
        }
        assert_eq!(
            ranks.agree(&settings).unwrap_err().to_string(),
            r"rank 2 differs from rank 0: `rate` is 0.1 on rank 0 and 0.2 there; `seed` is not set on rank 0 and \u{1b} there"
        );
    });
}

#[test]
fn only_a_launcher_with_several_ranks_forbids_training_alone() {
    let check = |variables: &[(&str, &str)]| {
        let lookup = |name: &str| Some(variables.iter().find(|it| it.0 == name)?.1.to_owned());
        Place::check_variables(lookup).is_ok()
    };
    assert!(check(&[]));
    // As a script that trains adapters might set it.
    assert!(check(&[("RANK", "16")]));
    assert!(check(&[
        ("SLURM_PROCID", "0"),
        ("SLURM_NTASKS", "4"),
        ("SLURM_JOB_ID", "7")
    ]));
    assert!(!check(&[
        ("SLURM_PROCID", "0"),
        ("SLURM_STEP_NUM_TASKS", "4")
    ]));
    assert!(!check(&[("RANK", "1"), ("WORLD_SIZE", "2")]));
    let mpirun = [
        ("OMPI_COMM_WORLD_RANK", "0"),
        ("OMPI_COMM_WORLD_SIZE", "2"),
        ("RANK", "16"),
    ];
    assert!(!check(&mpirun[..2]));
    assert!(!check(&mpirun));
    assert!(!check(&[("PMIX_RANK", "1")]));
}
