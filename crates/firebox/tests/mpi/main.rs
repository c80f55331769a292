//! Real ranks under Open MPI's `mpirun`: `cargo test --workspace --features mpi --test mpi`.

mod hosts;
mod rank;

use std::{
    env, fs,
    path::Path,
    process::{Command, Stdio},
    sync::{LazyLock, Mutex, MutexGuard, PoisonError},
    thread,
    time::Duration,
};

use hosts::Hosts;
use rank::Report;
use tempfile::tempdir;

/// Ranks that wait keep a core busy, so jobs take turns.
fn turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn mpirun(ranks: usize) -> String {
    format!("mpirun --oversubscribe --bind-to none -n {ranks}")
}

/// A job that outlasts its two minutes has hung, and ends with status 124.
fn launch(launcher: &str, folder: &Path, variables: &[(&str, &str)]) -> (Option<i32>, String) {
    // A pipe would stay open for as long as a daemon of the launcher's lives.
    let log = folder.join("stderr");
    let status = Command::new("timeout")
        .args(["--kill-after=5", "120"])
        .args(launcher.split_whitespace())
        .arg(env::current_exe().unwrap())
        .args(["--exact", "rank::main", "--ignored", "--nocapture"])
        .envs([
            ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
            ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
            ("RUST_BACKTRACE", "0"),
        ])
        .envs(variables.iter().copied())
        .env_remove("RAYON_NUM_THREADS")
        .current_dir(folder)
        .stdout(Stdio::null())
        .stderr(fs::File::create(&log).unwrap())
        .status()
        .unwrap();
    (status.code(), fs::read_to_string(log).unwrap())
}

#[track_caller]
fn finish(launcher: &str, folder: &Path, variables: &[(&str, &str)]) -> (Vec<Report>, String) {
    let (status, printed) = launch(launcher, folder, variables);
    assert_eq!(status, Some(0), "{printed}");
    let reports =
        (0..).map_while(|rank| fs::read(folder.join(format!("rank-{rank}/report.json"))).ok());
    (
        reports
            .map(|json| serde_json::from_slice(&json).unwrap())
            .collect(),
        printed,
    )
}

#[track_caller]
fn assert_fails(launcher: &str, folder: &Path, variables: &[(&str, &str)], cause: &str) {
    let (status, printed) = launch(launcher, folder, variables);
    assert!(
        !matches!(status, Some(0 | 124)) && printed.contains(cause),
        "{variables:?}: {status:?}\n{printed}"
    );
}

fn alone(variables: &[(&str, &str)]) -> Report {
    finish("", tempdir().unwrap().path(), variables).0.remove(0)
}

static ALONE: LazyLock<Report> = LazyLock::new(|| alone(&[]));

#[track_caller]
fn assert_same_run(reports: &[Report], ranks: usize, expected: &Report) {
    let numbers = |report: &Report| [&report.weights[..], &report.metrics].concat();
    assert_eq!(reports.len(), ranks);
    assert!(
        reports
            .iter()
            .all(|other| numbers(other) == numbers(&reports[0]))
    );
    let (found, expected) = (numbers(&reports[0]), numbers(expected));
    let is_close = |(a, b): (&f64, &f64)| (a - b).abs() < 1e-5;
    assert!(
        found.len() == expected.len() && found.iter().zip(&expected).all(is_close),
        "{found:?}\n{expected:?}"
    );
}

#[test]
fn four_ranks_make_the_run_of_one_process_with_one_log_and_their_own_dropout() {
    let (_turn, folder) = (turn(), tempdir().unwrap());
    let (reports, printed) = finish(&mpirun(4), folder.path(), &[]);
    assert_same_run(&reports, 4, &ALONE);
    assert_eq!(
        printed.matches("epoch 4, step 20/20").count(),
        1,
        "{printed}"
    );
    for (rank, report) in reports.iter().enumerate() {
        assert_eq!(
            folder.path().join(format!("rank-{rank}/run")).exists(),
            rank == 0
        );
        assert!(
            reports[..rank]
                .iter()
                .all(|other| other.draws != report.draws)
        );
        assert_eq!(report.local_rank, rank);
    }
    assert_eq!(
        Vec::from_iter(reports.iter().map(|it| it.computed)),
        [13, 13, 13, 10]
    );
}

#[test]
fn the_ranks_of_a_machine_divide_its_cores_also_after_rayon_has_started() {
    let _turn = turn();
    for variables in [&[][..], &[("TEST_BUSY_POOL", "1")]] {
        let (reports, _) = finish(&mpirun(2), tempdir().unwrap().path(), variables);
        assert_eq!(
            reports[0].threads + reports[1].threads,
            ALONE.threads.max(2)
        );
    }
}

#[test]
fn ranks_on_wgpu_replay_their_passes() {
    if firebox::burn::tensor::Device::wgpu_options()
        .init()
        .is_err()
    {
        assert_ne!(
            env::var("FIREBOX_REQUIRE_WGPU").as_deref(),
            Ok("1"),
            "no adapter"
        );
        return eprintln!("skipped on wgpu: there is no adapter");
    }
    let (_turn, wgpu) = (turn(), [("TEST_WGPU", "1")]);
    let (reports, _) = finish(&mpirun(2), tempdir().unwrap().path(), &wgpu);
    assert_same_run(&reports, 2, &alone(&wgpu));
    assert!(
        reports.iter().all(|report| report.passes < 10),
        "{reports:?}"
    );
    assert_ne!(reports[0].draws, reports[1].draws);
}

#[test]
fn ranks_that_have_not_joined_are_refused_unless_they_are_independent() {
    let (_turn, folder, unjoined) = (turn(), tempdir().unwrap(), ("TEST_UNJOINED", "1"));
    assert_fails(
        &mpirun(2),
        folder.path(),
        &[unjoined],
        "each would train a model of its own",
    );
    finish(
        &mpirun(2),
        folder.path(),
        &[unjoined, ("TEST_INDEPENDENT", "1")],
    );
    // As under torchrun, which MPI knows nothing of.
    assert_fails(
        "",
        folder.path(),
        &[("RANK", "0"), ("WORLD_SIZE", "2")],
        "MPI finds this one alone",
    );
}

#[test]
fn a_fault_on_one_rank_ends_the_job_with_its_cause_and_another_number_of_ranks_resumes() {
    let _turn = turn();
    for (fault, cause) in [
        ("error", "rank 1 failed: a torn image"),
        (
            "panic",
            "rank 1 failed: it panicked: an index out of bounds",
        ),
        ("exit", "rank 1 has ended while others still had work"),
        ("TERM", "interrupted after"),
        ("KILL", "exited on signal 9"),
        ("STOP", "rank 1 has been silent for 5s"),
        ("hang", "waited 7s for another rank, which is alive"),
    ] {
        let folder = tempdir().unwrap();
        assert_fails(
            &mpirun(2),
            folder.path(),
            &[("TEST_FAULT", fault), ("TEST_IMPATIENT", "1")],
            cause,
        );
        let (reports, printed) = finish(&mpirun(3), folder.path(), &[]);
        assert!(printed.contains("resuming"), "{fault}: {printed}");
        assert_same_run(&reports, 3, &ALONE);
    }
}

#[test]
fn a_rank_that_never_joins_ends_the_job() {
    let (_turn, folder) = (turn(), tempdir().unwrap());
    let variables = [("TEST_LATE", "1"), ("TEST_IMPATIENT", "1")];
    let cause = "waited 7s for another to start";
    assert_fails(&mpirun(2), folder.path(), &variables, cause);
}

#[test]
fn a_rank_that_is_slower_than_the_limit_of_silence_is_waited_for() {
    let (_turn, folder) = (turn(), tempdir().unwrap());
    assert_same_run(
        &finish(&mpirun(2), folder.path(), &[("TEST_FAULT", "slow")]).0,
        2,
        &ALONE,
    );
}

#[test]
fn two_hosts_train_over_tcp_and_a_cut_cable_ends_the_job_on_both() {
    let (_turn, folder) = (turn(), tempdir().unwrap());
    let Some(hosts) = Hosts::new() else {
        return eprintln!("skipped: making network namespaces needs root and iproute2");
    };
    let launcher = hosts.launcher(folder.path());
    let (reports, _) = finish(&launcher, folder.path(), &[]);
    assert_same_run(&reports, 3, &ALONE);
    assert_eq!(
        Vec::from_iter(reports.iter().map(|it| it.local_rank)),
        [0, 0, 1]
    );

    let run = folder.path().join("rank-0/run");
    fs::remove_dir_all(&run).unwrap();
    let soon = |is_so: &dyn Fn() -> bool| {
        (0..600).any(|_| {
            thread::sleep(Duration::from_millis(50));
            is_so()
        })
    };
    thread::scope(|scope| {
        let job = scope.spawn(|| launch(&launcher, folder.path(), &[("TEST_FAULT", "hang")]));
        assert!(soon(&|| run.join("metrics.csv").exists()));
        hosts.cut_cable();
        assert!(soon(&|| !hosts.run(&env::current_exe().unwrap())));
        // `mpirun` would go on waiting for its daemon on the other host.
        drop(hosts);
        let (_, printed) = job.join().unwrap();
        assert!(printed.contains("rank 2 has been silent"), "{printed}");
    });
}
