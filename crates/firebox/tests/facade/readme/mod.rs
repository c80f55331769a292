//! Runs the program that the READMEs open with. A test in `docs/blocks` keeps their copies equal to it.

use std::path::Path;
use std::process::Command;

include!("program.rs");

const AS_PROGRAM: &str = "FIREBOX_TEST_AS_README_PROGRAM";

/// The program prints, and writes into its working folder, so it gets a process of its own.
fn losses_in(folder: &Path) -> Vec<f64> {
    let output = Command::new(std::env::current_exe().unwrap())
        .args(["the_opening_example_learns", "--nocapture", "--quiet"])
        .env(AS_PROGRAM, "1")
        .current_dir(folder)
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    let table = std::fs::read_to_string(folder.join("run/metrics.csv")).unwrap();
    let losses = table
        .lines()
        .skip(1)
        .filter_map(|row| row.rsplit(',').next());
    losses.map(|loss| loss.parse().unwrap()).collect()
}

#[test]
fn the_opening_example_learns_and_does_the_same_from_its_cache() {
    if std::env::var_os(AS_PROGRAM).is_some() {
        return main().unwrap();
    }
    let folder = tempfile::tempdir().unwrap();
    let losses = losses_in(folder.path());
    assert_eq!(losses.len(), 10);
    // Guessing has a loss of ln 2.
    assert!(losses[0] > 0.2 && losses[9] < 0.1, "{losses:?}");
    assert!(folder.path().join("head.bpk").exists());

    std::fs::remove_dir_all(folder.path().join("run")).unwrap();
    assert_eq!(losses_in(folder.path()), losses);
    let caches = folder.path().join("cache").read_dir().unwrap();
    assert_eq!(caches.count(), 1, "the second run made a cache of its own");
}
