//! The suite that needs MPI: `cargo test --workspace --features mpi --test mpi`.

use std::process::Command;

use firebox_report::{Results, Status};

#[test]
fn two_ranks_are_timed_beside_one_and_beside_pytorch_if_there_is_one() {
    let out = tempfile::tempdir().unwrap();
    let python = std::env::var_os("FIREBOX_PYTHON");
    let output = Command::new(env!("CARGO_BIN_EXE_firebox-bench"))
        .args(["--profile", "smoke", "--suite", "ranks", "--out"])
        .arg(out.path())
        .args(python.iter().flat_map(|it| ["--peers".as_ref(), &**it]))
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");

    let results = Results::read(out.path().join("results.json")).unwrap();
    let timed = (results.measurements.iter()).filter(|row| row.status == Status::Ok && !row.detail);
    let timed = Vec::from_iter(timed.map(|row| [&*row.case, &*row.subject]));
    let subjects = ["one-rank", "firebox", "pytorch-ddp"];
    let subjects = &subjects[..2 + usize::from(python.is_some())];
    let expected = ["encoder", "lora"].map(|case| subjects.iter().map(move |it| [case, it]));
    assert_eq!(timed, Vec::from_iter(expected.into_iter().flatten()));
}
