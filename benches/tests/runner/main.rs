//! The runner as a user calls it.

#[cfg(feature = "wgpu")]
mod counts;

use std::path::Path;
use std::process::{Command, Output};

use firebox_report::{Results, Status};

/// The runner in `folder`, which is empty: it needs no file of the checkout.
fn runner(folder: &Path, args: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_firebox-bench"));
    command.current_dir(folder).args(args.split_whitespace());
    command
}

fn stdout_of(command: &mut Command) -> String {
    let Output {
        status,
        stdout,
        stderr,
    } = command.output().unwrap();
    assert!(status.success(), "{}", String::from_utf8_lossy(&stderr));
    String::from_utf8(stdout).unwrap()
}

#[test]
fn a_wrong_call_is_refused_with_its_cause_before_anything_is_written() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("bad.toml"), "\nprofile = 'ful'").unwrap();
    for (args, cause) in [
        ("--suite adam-stpe", "did you mean `adam-step`?"),
        ("--skip nothing", "unknown suite `nothing`"),
        ("--backend cuda", "ndarray, flex, wgpu"),
        ("--profile quick", "smoke, default, full"),
        ("--suite read --skip read", "nothing to run"),
        ("--config missing.toml", "missing.toml"),
        ("--config bad.toml", "line 2"),
        ("--backend flex --suite finetune", "needs --data DIR"),
        ("--backend flex --data missing", "not a folder"),
        ("--backend flex --data .", "train-images-idx3-ubyte"),
        ("--backend flex --peers ./no-python", "no-python"),
        (
            "--backend flex --out bad.toml/report",
            "cannot write to --out",
        ),
        (
            "--backend flex --device llvmpipe",
            "nothing in this run uses wgpu",
        ),
        ("--device no-such-card", "no-such-card"),
    ] {
        let output = runner(folder.path(), args).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(2), "{args}: {message}");
        assert!(message.contains(cause), "{args}: {message}");
        assert_eq!(
            std::fs::read_dir(folder.path()).unwrap().count(),
            1,
            "{args}"
        );
    }
}

#[test]
fn a_wrong_call_keeps_its_status_when_standard_error_is_closed() {
    let folder = tempfile::tempdir().unwrap();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let status = runner(folder.path(), "--skip nothing")
        .stderr(writer)
        .status();
    assert_eq!(status.unwrap().code(), Some(2));
}

#[test]
fn a_dry_run_shows_the_plan_and_writes_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let plan = stdout_of(&mut runner(
        folder.path(),
        "--dry-run --backend FLEX,flex --skip Adam_Step",
    ));
    assert_eq!(plan.matches("adam-scaling on ").count(), 1, "{plan}");
    assert!(
        plan.contains("adam-scaling on flex") && plan.contains("\nread,"),
        "{plan}"
    );
    assert!(
        !plan.contains("adam-step") && !plan.contains("finetune"),
        "{plan}"
    );
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 0);
}

#[test]
fn a_run_opens_with_its_highlights_and_judges_no_target_outside_the_full_profile() {
    let folder = tempfile::tempdir().unwrap();
    let args = "--profile smoke --suite adam-step,store-vs-lmdb --backend flex --out out";
    let screen = stdout_of(&mut runner(folder.path(), args));

    let report = std::fs::read_to_string(folder.path().join("out/report.md")).unwrap();
    for text in [&screen, &report] {
        let first_screen = Vec::from_iter(text.lines().take(10)).join("\n");
        for words in [
            "Burn's AdamW",
            "10x1000",
            "Store reads",
            "Store writes",
            "×",
        ] {
            assert!(first_screen.contains(words), "{words} in {first_screen}");
        }
        assert!(!text.contains("targets met"), "{text}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn without_an_adapter_the_run_goes_on_and_says_what_to_install() {
    let folder = tempfile::tempdir().unwrap();
    let drivers = [
        "VK_DRIVER_FILES",
        "VK_ICD_FILENAMES",
        "__EGL_VENDOR_LIBRARY_FILENAMES",
    ];
    let mut command = runner(
        folder.path(),
        "--profile smoke --suite dtypes --backend flex,wgpu --out out",
    );
    stdout_of(command.envs(drivers.map(|variable| (variable, "/nonexistent.json"))));

    let results = Results::read(folder.path().join("out/results.json")).unwrap();
    let on = |backend| {
        results
            .measurements
            .iter()
            .filter(move |row| row.backend.as_deref() == Some(backend))
    };
    assert!(on("flex").any(|row| row.status == Status::Ok));
    let [skipped] = on("wgpu").collect::<Vec<_>>()[..] else {
        panic!("wgpu has one row")
    };
    assert_eq!(skipped.status, Status::Skipped);
    let advice = if cfg!(feature = "wgpu") {
        "mesa-vulkan-drivers"
    } else {
        "`wgpu` feature"
    };
    assert!(skipped.reason.as_ref().unwrap().contains(advice));
}
