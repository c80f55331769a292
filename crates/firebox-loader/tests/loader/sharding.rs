use firebox_loader::{Builder, Error, Loader, Shard, Sharding};
use firebox_ranks::Ranks;

use crate::{all, every_order, indices, sorted};

/// Each rank's batches.
fn ranks(world: usize, builder: impl Fn() -> Builder<usize>) -> Vec<Vec<Vec<usize>>> {
    let batches = |rank| {
        all(builder()
            .shard(Shard::new(rank, world).unwrap())
            .workers(0)
            .build()
            .unwrap()
            .epoch(1))
    };
    (0..world).map(batches).collect()
}

fn sizes() -> impl Iterator<Item = (usize, usize, usize)> {
    (0..=17).flat_map(|len| {
        [(1, 1), (1, 4), (2, 3), (3, 2), (4, 5)].map(|(batch_size, world)| (len, batch_size, world))
    })
}

#[test]
fn by_default_every_rank_takes_the_same_steps_and_no_item_is_lost() {
    for (len, batch_size, world) in sizes() {
        let ranks = ranks(world, || indices(len).shuffle(2).batch_size(batch_size));
        assert!(
            ranks
                .iter()
                .all(|batches| batches.len() == len.div_ceil(batch_size * world))
        );
        assert!(
            ranks
                .concat()
                .iter()
                .all(|batch| (1..=batch_size).contains(&batch.len()))
        );
        let mut seen = sorted(ranks.concat().concat());
        assert!(seen.len() < len + world);
        seen.dedup();
        assert_eq!(seen, Vec::from_iter(0..len));
    }
}

#[test]
fn exactly_once_sees_each_item_once() {
    for (len, batch_size, world) in sizes() {
        let ranks = ranks(world, || {
            indices(len)
                .shuffle(2)
                .batch_size(batch_size)
                .sharding(Sharding::ExactlyOnce)
        });
        assert_eq!(sorted(ranks.concat().concat()), Vec::from_iter(0..len));
    }
}

#[test]
fn with_drop_last_every_rank_gets_full_batches_and_nothing_repeats() {
    for (len, batch_size, world) in sizes() {
        let ranks = ranks(world, || {
            indices(len)
                .shuffle(2)
                .batch_size(batch_size)
                .drop_last(true)
        });
        let steps = len / (batch_size * world);
        assert!(ranks.iter().all(|batches| batches.len() == steps));
        let mut seen = sorted(ranks.concat().concat());
        seen.dedup();
        assert_eq!(seen.len(), steps * batch_size * world);
    }
}

#[test]
fn the_ranks_of_every_order_together_hold_the_unsharded_epoch() {
    for order in 0..every_order(23, 2).len() {
        let builder = || {
            every_order(23, 2)
                .swap_remove(order)
                .sharding(Sharding::ExactlyOnce)
        };
        assert_eq!(
            sorted(ranks(5, builder).concat().concat()),
            sorted(ranks(1, builder).concat().concat())
        );
    }
}

fn launched(variables: &str) -> Result<(usize, usize, Option<usize>), Error> {
    let lookup = |name: &str| {
        variables
            .split(' ')
            .find_map(|pair| Some(pair.strip_prefix(name)?.strip_prefix('=')?.to_owned()))
    };
    Shard::from_variables(lookup)
        .map(|shard| (shard.rank(), shard.world_size(), shard.local_rank()))
}

#[test]
fn the_innermost_launchers_variables_count() {
    let slurm = "SLURM_PROCID=5 SLURM_NTASKS=8 SLURM_LOCALID=1";
    let mpi = "OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=3 OMPI_COMM_WORLD_LOCAL_RANK=0";
    assert_eq!(launched("").unwrap(), (0, 1, Some(0)));
    assert_eq!(launched(slurm).unwrap(), (5, 8, Some(1)));
    assert_eq!(
        launched(&format!("{slurm} SLURM_STEP_NUM_TASKS=6")).unwrap(),
        (5, 6, Some(1))
    );
    assert_eq!(
        launched(&format!("{slurm} {mpi}")).unwrap(),
        (2, 3, Some(0))
    );
    assert_eq!(
        launched(&format!("{slurm} RANK=9 WORLD_SIZE=16 LOCAL_RANK=3")).unwrap(),
        (9, 16, Some(3))
    );
    assert_eq!(launched("RANK=1 WORLD_SIZE=2").unwrap(), (1, 2, None));
}

#[test]
fn pmi_wins_over_slurm_and_borrows_its_local_rank_only_for_the_same_process() {
    let proxy = "SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2 SLURM_LOCALID=0";
    let srun = "SLURM_PROCID=5 SLURM_STEP_NUM_TASKS=8 SLURM_LOCALID=1";
    for (outer, local_rank) in [
        ("", None),
        (proxy, None),
        (&format!("{proxy} MPI_LOCALRANKID=3"), Some(3)),
        (srun, Some(1)),
        ("SLURM_PROCID=0 SLURM_LOCALID=0", None),
    ] {
        let found = launched(&format!("PMI_RANK=5 PMI_SIZE=8 {outer}")).unwrap();
        assert_eq!(found, (5, 8, local_rank), "{outer}");
    }
    assert_eq!(
        launched(&format!("PMI_RANK=5 {srun}")).unwrap(),
        (5, 8, Some(1))
    );
    assert_eq!(
        launched("PMI_RANK=0 PMI_SIZE=2 RANK=3 WORLD_SIZE=8").unwrap(),
        (3, 8, None)
    );
}

#[test]
fn a_slurm_batch_script_is_one_process_and_a_step_inside_it_is_not() {
    let script = "SLURM_JOB_ID=7 SLURM_PROCID=0 SLURM_LOCALID=0";
    for (variables, world_size) in [
        ("SLURM_PROCID=0", 1),
        (script, 1),
        (&format!("{script} SLURM_NTASKS=4"), 1),
        (&format!("{script} SLURM_NTASKS=4 SLURM_STEP_ID=0"), 4),
        (
            &format!("{script} SLURM_NTASKS=4 SLURM_STEP_NUM_TASKS=2"),
            2,
        ),
        ("SLURM_PROCID=0 SLURM_LOCALID=0 SLURM_NTASKS=4", 4),
    ] {
        assert_eq!(
            launched(variables).unwrap(),
            (0, world_size, Some(0)),
            "{variables}"
        );
    }
}

#[test]
fn a_rank_that_no_launcher_places_is_an_error_and_never_gets_all_the_data() {
    let script = "SLURM_JOB_ID=7 SLURM_PROCID=0 SLURM_NTASKS=8";
    let daemon = "SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2 SLURM_LOCALID=0";
    for (variables, blamed) in [
        ("PMIX_RANK=3", "PMIX_RANK"),
        ("PMIX_RANK=0", "PMIX_RANK"),
        ("PMI_RANK=3", "PMI_RANK"),
        ("PMI_ID=3", "PMI_ID"),
        ("LOCAL_RANK=3 WORLD_SIZE=8", "LOCAL_RANK"),
        ("LOCAL_RANK=0 WORLD_SIZE=8", "LOCAL_RANK"),
    ] {
        for outer in ["", script, daemon] {
            let error = launched(&format!("{variables} {outer}")).unwrap_err();
            assert!(
                matches!(error, Error::InvalidSetting { setting, .. } if setting == blamed),
                "{variables} {outer}: {error}"
            );
        }
    }
    assert!(launched("LOCAL_RANK=3").is_err());
}

#[test]
fn partial_variables_that_agree_with_a_launcher_are_accepted() {
    let srun = "SLURM_PROCID=5 SLURM_STEP_NUM_TASKS=8 SLURM_LOCALID=1";
    for partial in ["PMIX_RANK=5", "LOCAL_RANK=1 WORLD_SIZE=8", "WORLD_SIZE=8"] {
        let found = launched(&format!("{partial} {srun}")).unwrap();
        assert_eq!(found, (5, 8, Some(1)), "{partial}");
    }
    let torchrun = "PMIX_RANK=1 RANK=9 WORLD_SIZE=16 LOCAL_RANK=1";
    assert_eq!(launched(torchrun).unwrap(), (9, 16, Some(1)));
    let alone = launched("LOCAL_RANK=0 WORLD_SIZE=1").unwrap();
    assert_eq!(alone, (0, 1, Some(0)));
}

const PTY_STEP: &str = "SLURM_JOB_ID=7 SLURM_NTASKS=8 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=8 \
                        SLURM_LOCALID=0 SLURM_PTY_PORT=40000";

#[test]
fn an_interactive_shell_is_one_process_and_a_launcher_inside_it_is_not() {
    let shell = format!("{PTY_STEP} SLURM_PROCID=0");
    let salloc = "SLURM_JOB_ID=7 SLURM_NTASKS=8 SLURM_PROCID=0 SLURM_STEP_ID=4294967290";
    for (variables, place) in [
        (salloc, (0, 1)),
        (&shell, (0, 1)),
        (&format!("{shell} PMIX_RANK=0"), (0, 1)),
        (&format!("{shell} PMI_RANK=0 PMI_SIZE=8"), (0, 1)),
        (
            &format!("{shell} PMI_RANK=0 PMI_SIZE=8 MPI_LOCALRANKID=0"),
            (0, 8),
        ),
        (&format!("{shell} RANK=0 WORLD_SIZE=4"), (0, 4)),
        (&format!("{PTY_STEP} SLURM_PROCID=3"), (3, 8)),
    ] {
        let (rank, world_size, _) = launched(variables).unwrap();
        assert_eq!((rank, world_size), place, "{variables}");
    }
}

/// Runs itself again as Slurm would run a first task, with util-linux's `script` for a terminal.
#[cfg(target_os = "linux")]
#[test]
fn a_first_task_under_a_terminal_is_told_from_a_command_typed_there() {
    use std::process::{Command, Stdio};

    const NAME: &str = "a_first_task_under_a_terminal_is_told_from_a_command_typed_there";
    if let Ok(task) = std::env::var("FIREBOX_TEST_TASK") {
        let found = launched(&format!("{PTY_STEP} SLURM_PROCID=0 SLURM_TASK_PID={task}"));
        return println!("<{:?}>", found.map(|(_, world_size, _)| world_size).ok());
    }
    let program = std::env::current_exe().unwrap();
    let program = format!("'{}' --nocapture {NAME}", program.display());
    for (command, expected) in [
        (format!("exec {program}"), "<Some(8)>"),
        (format!("{program}; true"), "<Some(8)>"),
        // Job control is what sets an interactive shell's commands apart.
        (format!("set -m; {program}; true"), "<Some(1)>"),
        (format!("setsid --wait {program}; true"), "<None>"),
    ] {
        let command = format!("export FIREBOX_TEST_TASK=$$; {command}");
        let mut script = Command::new("script");
        script.args(["--quiet", "--command", &command, "/dev/null"]);
        let Ok(output) = script.env("SHELL", "/bin/sh").stdin(Stdio::null()).output() else {
            return eprintln!("skipped: there is no `script` command");
        };
        let output = String::from_utf8_lossy(&output.stdout);
        assert!(output.contains(expected), "{command}: {output}");
    }
}

#[test]
fn broken_launcher_variables_are_named() {
    for (variables, expected) in [
        ("RANK=1", "`RANK`: it is set without WORLD_SIZE"),
        (
            "RANK=-1 WORLD_SIZE=2",
            "`RANK`: expected a whole number, found \"-1\"",
        ),
        ("SLURM_PROCID=3", "`SLURM_PROCID`: it is set without"),
        ("PMI_RANK=2 PMI_SIZE=2", "`PMI_RANK`: rank: expected less"),
        ("RANK=0 WORLD_SIZE=two", "`WORLD_SIZE`"),
        (
            "SLURM_PROCID=2 SLURM_NTASKS=2",
            "`SLURM_PROCID`: rank: expected less than the world size 2",
        ),
    ] {
        let error = launched(variables).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

/// Each step's items, with none for a step that has no batch.
fn steps_of(loader: &Loader<Vec<usize>>, ranks: &Ranks) -> Vec<Vec<usize>> {
    let loader = loader.split(ranks).unwrap();
    let mut epoch = loader.epoch(1);
    let steps =
        std::iter::from_fn(|| epoch.next_step()).map(|step| step.unwrap().unwrap_or_default());
    let steps = Vec::from_iter(steps);
    assert_eq!(
        (epoch.state().epoch(), epoch.items_done()),
        (2, steps.concat().len())
    );
    assert_eq!(steps.len(), loader.num_steps_in(1));
    steps
}

#[test]
fn the_parts_of_a_split_loader_are_the_batches_of_one_process() {
    for (len, batch_size, world) in [(10, 4, 3), (7, 2, 4), (9, 3, 2), (5, 1, 2)] {
        for builder in every_order(len, batch_size) {
            let loader = builder.build().unwrap();
            let parts = Ranks::simulate(world, |ranks| steps_of(&loader, ranks));
            for (step, whole) in all(loader.epoch(1)).into_iter().enumerate() {
                let parts = Vec::from_iter(parts.iter().map(|steps| steps[step].clone()));
                assert_eq!(parts.concat(), whole);
                assert!(
                    parts
                        .iter()
                        .all(|part| part.len() <= whole.len().div_ceil(world))
                );
            }
        }
    }
}

#[test]
fn a_split_loader_with_a_shard_repeats_no_item_and_refuses_another_ranks() {
    for order in [0, 1, 4, 5] {
        let loader = |rank| {
            let builder = every_order(7, 2).swap_remove(order);
            builder.shard(Shard::new(rank, 3).unwrap()).build().unwrap()
        };
        let parts = Ranks::simulate(3, |ranks| {
            assert_eq!(loader(1).split(ranks).is_ok(), ranks.rank() == 1);
            steps_of(&loader(ranks.rank()), ranks)
        });
        assert!(parts.iter().all(|steps| steps.len() == 2));
        assert_eq!(sorted(parts.concat().concat()), Vec::from_iter(0..7));
    }
}
