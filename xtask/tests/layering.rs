//! What each crate must not know, as docs/architecture.md states it.

use std::collections::BTreeSet;
use std::process::Command;

/// Every crate that a user of `package` with these flags compiles, itself aside.
fn compiled_with(package: &str, flags: &str) -> BTreeSet<String> {
    let output = Command::new(env!("CARGO"))
        .args([
            "tree",
            "--offline",
            "--edges",
            "normal,build",
            "--prefix",
            "none",
            "--package",
            package,
        ])
        .args(flags.split_whitespace())
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    let tree = String::from_utf8(output.stdout).unwrap();
    tree.lines()
        .filter_map(|line| line.split(' ').next())
        .filter(|name| *name != package)
        .map(str::to_owned)
        .collect()
}

#[test]
fn dependencies_point_one_way() {
    for (package, flags, expected) in [
        ("store", "--all-features", ""),
        ("stats", "--all-features", ""),
        ("adam", "--features flex,ndarray,wgpu", "backend"),
        ("train", "--all-features", "adam backend ranks"),
        (
            "fit",
            "--all-features",
            "adam backend loader ranks stats train",
        ),
        ("lora", "--all-features", "adam backend ranks train"),
        (
            "models",
            "--all-features",
            "adam backend lora nn ranks train",
        ),
        ("backend", "--all-features", ""),
        ("nn", "--all-features", "backend"),
        ("report", "--all-features", "stats"),
        ("ranks", "--all-features", ""),
        ("mpi", "--all-features", "ranks"),
        ("loader", "--all-features", "ranks stats"),
        ("cache-policy", "--all-features", "store"),
        (
            "cache",
            "--all-features",
            "backend cache-policy ranks store",
        ),
        ("py", "--all-features", "cache-policy store"),
        ("measure", "--all-features", "report stats"),
        ("cli", "--all-features", "cache-policy report stats store"),
    ] {
        let crates = compiled_with(&format!("firebox-{package}"), flags);
        let ours: Vec<_> = crates
            .iter()
            .filter_map(|name| name.strip_prefix("firebox-"))
            .collect();
        assert_eq!(ours.join(" "), expected, "firebox-{package}");
    }
}

#[test]
fn the_burn_free_crates_pull_in_no_burn() {
    for (package, flags) in [
        ("firebox-store", "--all-features"),
        ("firebox-stats", "--all-features"),
        ("firebox-report", "--all-features"),
        ("firebox-cache-policy", "--all-features"),
        ("firebox-cli", "--all-features"),
        ("firebox-py", "--all-features"),
        ("firebox-mpi", "--all-features"),
        ("firebox-loader", ""),
        ("firebox-measure", ""),
        ("xtask", ""),
    ] {
        let burn: Vec<_> = compiled_with(package, flags)
            .into_iter()
            .filter(|name| name.starts_with("burn"))
            .collect();
        assert_eq!(burn, [""; 0], "{package}");
    }
}

#[test]
fn no_crate_switches_on_a_backend_that_was_not_asked_for() {
    for (package, flags, expected) in [
        ("firebox-adam", "", ""),
        ("firebox-adam", "--features flex", "burn-flex"),
        ("firebox-adam", "--features ndarray", "burn-ndarray"),
        ("firebox-adam", "--features wgpu", "wgpu"),
        ("firebox-adam", "--features cubecl", ""),
        ("firebox-train", "--features cubecl", ""),
        ("firebox-train", "--features flex", "burn-flex"),
        ("firebox-lora", "", ""),
        ("firebox-fit", "", ""),
        ("firebox-fit", "--features flex", "burn-flex"),
        ("firebox", "--features measure,cubecl", ""),
        ("firebox", "--features wgpu", "wgpu"),
        ("firebox-nn", "", ""),
        ("firebox-nn", "--features flex", "burn-flex"),
        ("firebox-nn", "--features ndarray", "burn-ndarray"),
        ("firebox-cache", "--all-features", ""),
        ("firebox-loader", "--features burn", ""),
        // Burn's own `train` feature brings flex.
        ("firebox-loader", "--all-features", "burn-flex"),
        ("firebox", "--features learner", "burn-flex"),
        ("firebox-measure", "--all-features", ""),
        (
            "firebox-bench",
            "--no-default-features",
            "burn-flex burn-ndarray",
        ),
    ] {
        let crates = compiled_with(package, flags);
        let backends: Vec<_> = ["burn-flex", "burn-ndarray", "wgpu"]
            .into_iter()
            .filter(|name| crates.contains(*name))
            .collect();
        assert_eq!(backends.join(" "), expected, "{package} {flags}");
    }
}
