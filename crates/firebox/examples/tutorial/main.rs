//! Runs the steps of docs/tutorial.md in turns, and prints that page's table.
//!
//! ```sh
//! cargo run --release -p firebox --example tutorial
//! ```

// The page's code, which a test keeps equal to it.
include!("page.rs");

const ROUNDS: usize = 3;
/// Guessing reaches a quarter.
const LEAST_ACCURACY: f64 = 0.9;
/// The steps differ in their dropout masks, and the two loaders in their orders.
const TOLERANCE: f64 = 0.04;

/// A row of the table, its function, and whether it keeps the cache of the row before.
const STEPS: [(&str, Train, bool); 7] = [
    ("Plain Burn", plain, false),
    ("1. Fused layers", with_fused_layers, false),
    ("2. `Step` and the fused AdamW", with_step, false),
    ("3. The cache", with_cache, false),
    ("4. The loader", with_loader, false),
    ("5. `Fit`", with_fit, false),
    ("The same, when the cache is already filled", with_fit, true),
];

fn remove(folder: &str) -> std::io::Result<()> {
    match std::fs::exists(folder)? {
        true => std::fs::remove_dir_all(folder),
        false => Ok(()),
    }
}

fn main() -> Result<()> {
    let folder = tempfile::tempdir()?;
    std::env::set_current_dir(&folder)?;

    let mut runs = STEPS.map(|_| Vec::new());
    for round in 1..=ROUNDS {
        for ((name, train, keeps_cache), runs) in STEPS.into_iter().zip(&mut runs) {
            remove("run")?;
            if !keeps_cache {
                remove("cache")?;
            }
            let (seconds, accuracy) = measure(train)?;
            eprintln!("round {round}: {name}: {seconds:.2} s, accuracy {accuracy:.3}");
            runs.push((seconds, accuracy));
        }
    }
    for runs in &mut runs {
        runs.sort_by(|a, b| a.0.total_cmp(&b.0));
    }

    let (plain_seconds, plain_accuracy) = runs[0][ROUNDS / 2];
    println!("| Step | Seconds | Fastest to slowest run | Speed-up | Accuracy |");
    println!("| --- | --: | --: | --: | --: |");
    for ((name, ..), runs) in STEPS.iter().zip(&runs) {
        let is_off = |it: &f64| *it < LEAST_ACCURACY || (it - plain_accuracy).abs() > TOLERANCE;
        if let Some(accuracy) = runs.iter().map(|run| run.1).find(is_off) {
            let found = format!("{accuracy:.3}, and plain Burn {plain_accuracy:.3}");
            return Err(format!("\"{name}\" reached an accuracy of {found}").into());
        }
        let (seconds, accuracy) = runs[ROUNDS / 2];
        let (fastest, slowest) = (runs[0].0, runs[ROUNDS - 1].0);
        println!(
            "| {name} | {seconds:.2} | {fastest:.2}–{slowest:.2} | {:.1}× | {:.1}% |",
            plain_seconds / seconds,
            accuracy * 100.0
        );
    }
    Ok(())
}
