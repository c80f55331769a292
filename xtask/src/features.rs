//! `cargo xtask features`: each crate alone, as a user who picks its features gets it.

use crate::command::{Result, cargo, succeed};

/// Burn's own `fusion` changes the type of its GPU backend, so `firebox-adam` is checked both ways.
const COMBINATIONS: &[(&str, &[&str])] = &[
    ("firebox-store", &[""]),
    ("firebox-stats", &[""]),
    ("firebox-report", &["", "render"]),
    ("firebox-cli", &[""]),
    ("firebox-py", &[""]),
    ("firebox-ranks", &[""]),
    ("firebox-mpi", &["", "mpi"]),
    ("firebox-loader", &["", "burn", "train"]),
    (
        "firebox-measure",
        &["", "render", "burn", "cubecl,burn/wgpu"],
    ),
    ("firebox-cache-policy", &[""]),
    ("firebox-cache", &[""]),
    (
        "firebox-adam",
        &[
            "",
            "flex",
            "ndarray",
            "wgpu",
            "wgpu,burn/fusion",
            "cubecl,burn/wgpu",
        ],
    ),
    ("firebox-backend", &["", "flex", "ndarray", "wgpu"]),
    ("firebox-nn", &["", "flex", "ndarray"]),
    ("firebox-train", &["", "flex", "wgpu", "wgpu,burn/fusion"]),
    ("firebox-fit", &["", "flex", "wgpu,burn/fusion"]),
    ("firebox-lora", &[""]),
    ("firebox-models", &[""]),
    (
        "firebox",
        &["", "flex,learner,measure,mpi", "wgpu", "wgpu,autotune"],
    ),
    ("firebox-bench", &["", "autotune,mpi"]),
];

pub fn run() -> Result<()> {
    for (package, combinations) in COMBINATIONS {
        for features in *combinations {
            let choice = [
                "--package",
                package,
                "--no-default-features",
                "--features",
                features,
            ];
            succeed(
                cargo()
                    .args(["clippy", "--locked"])
                    .args(choice)
                    .args(["--", "--deny", "warnings"]),
            )?;
        }
    }
    Ok(())
}
