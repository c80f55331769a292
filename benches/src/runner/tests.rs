use std::path::Path;
use std::time::Duration;

use firebox_report::{Status, Verdict};

use super::*;
use crate::config::JobSettings;
use crate::plan::Job;
use crate::suite::{Entry, prelude::*};

const AS_WORKER: &str = "FIREBOX_TEST_WORKER";

/// Each case does what its name says.
#[derive(Deserialize)]
struct Trouble {
    cases: Vec<String>,
    results: String,
}

impl Suite for Trouble {
    const NAME: &str = "trouble";
    const TITLE: &str = "Trouble";
    const ABOUT: &str = "";
    const ON_BACKENDS: bool = false;
    const PARAMS: &[&str] = &[];

    fn limit(&self, _: &mut Limits) {}

    fn run(&self, cx: &Context) -> Result<()> {
        for name in &self.cases {
            if name == "crash outside a case" {
                std::process::exit(3);
            }
            cx.case(name, |case| {
                std::fs::write(cx.scratch()?.keep().join("left behind"), "")?;
                match name.as_str() {
                    "error" => {
                        case.figure("firebox", "unchecked", Unit::Count, 1.0);
                        bail!("a wrong answer")
                    }
                    "panic" => panic!("out of bounds"),
                    "crash" => {
                        eprintln!("the driver's last words");
                        std::process::exit(3)
                    }
                    "hang" => std::thread::sleep(Duration::MAX),
                    "close call" => return close_call(case),
                    _ => print!("stray output without a line end"),
                }
                let saved = Results::read(&self.results)?;
                anyhow::ensure!(!saved.complete);
                let rows = saved.measurements.len() as f64;
                case.figure("firebox", "rows saved", Unit::Count, rows);
                Ok(())
            });
        }
        Ok(())
    }
}

/// The rival is clearly slower, but its first twelve samples cannot show that.
fn close_call(case: &Case) -> Result<()> {
    let subjects = [FIREBOX, "rival"].map(|name| {
        Subject::staged(name, Host, move |span| {
            let is_slow = name != FIREBOX && span.call() > 3;
            span.record(Duration::from_micros(if is_slow { 30 } else { 10 }));
            anyhow::Ok(())
        })
    });
    let goal = Goal::speedup("twice", &["rival"], "").of(2.0);
    case.compare(case.in_turns(12), subjects, &[goal]).map(drop)
}

/// This test binary as a worker: each test that measures starts by serving if it is one.
fn worker() -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    let test = std::thread::current()
        .name()
        .context("a test's thread has its name")?
        .to_owned();
    command
        .args([&test, "--exact", "--nocapture"])
        .env(AS_WORKER, "1");
    Ok(command)
}

fn run_cases(
    cases: &[&str],
    time_limit: Duration,
    interrupted: bool,
) -> (Result<Results>, Results) {
    if std::env::var_os(AS_WORKER).is_some() {
        crate::suite::serve(&[Entry::of::<Trouble>()]).unwrap();
        std::process::exit(0);
    }
    let folder = tempfile::tempdir().unwrap();
    let (cases, results) = (
        cases.to_vec(),
        folder.path().join("results.json").display().to_string(),
    );
    let path = results.clone();
    let sizes = toml::toml! { cases = cases
    results = results };
    let settings = JobSettings {
        sizes,
        time_limit,
        expected: Duration::ZERO,
        patience: Some(Duration::MAX),
        skip: None,
    };
    let plan = Plan {
        jobs: vec![Job {
            suite: Entry::of::<Trouble>(),
            backend: None,
            settings,
        }],
        ..Plan::default()
    };
    let outcome = measure(
        &plan,
        &OutFolder::claim(folder.path()).unwrap(),
        &worker,
        &AtomicBool::new(interrupted),
    );
    assert_eq!(
        files_in(folder.path()),
        ["report.html", "report.md", "results.json"]
    );
    (outcome, Results::read(path).unwrap())
}

fn files_in(folder: &Path) -> Vec<String> {
    let entries = std::fs::read_dir(folder).unwrap();
    let mut names: Vec<_> = entries
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect();
    names.sort();
    names
}

fn outline(results: &Results) -> Vec<(&str, Status)> {
    results
        .measurements
        .iter()
        .map(|row| (row.case.as_str(), row.status))
        .collect()
}

fn reason(results: &Results, row: usize) -> &str {
    results.measurements[row].reason.as_deref().unwrap()
}

#[test]
fn an_error_a_panic_or_a_crash_costs_one_row_and_fails_the_run() {
    let (outcome, saved) = run_cases(
        &["first", "error", "panic", "crash", "last"],
        Duration::MAX,
        false,
    );
    let (ok, failed) = (Status::Ok, Status::Failed);
    assert_eq!(
        outline(&saved),
        [
            ("first", ok),
            ("error", failed),
            ("panic", failed),
            ("crash", failed),
            ("last", ok)
        ]
    );
    assert_eq!(
        [reason(&saved, 1), reason(&saved, 2)],
        ["a wrong answer", "panicked: out of bounds"]
    );
    assert!(reason(&saved, 3).ends_with("3) the driver's last words"));
    assert!(saved.complete);
    assert_eq!(
        verdict(&outcome.unwrap()).unwrap_err().to_string(),
        "3 rows failed"
    );
}

#[test]
fn an_unclear_target_gets_more_samples_until_it_can_be_told() {
    let (_, saved) = run_cases(&["close call"], Duration::MAX, false);
    assert_eq!(saved.measurements[0].samples.len(), 36);
    assert_eq!(saved.targets[0].verdict(), Verdict::Met);
}

#[test]
fn a_hang_costs_one_row() {
    let (_, saved) = run_cases(&["hang", "last"], Duration::from_secs(5), false);
    assert_eq!(
        outline(&saved),
        [("hang", Status::Failed), ("last", Status::Ok)]
    );
    assert!(reason(&saved, 0).contains("time_limit_seconds"));
}

#[test]
fn a_crash_outside_a_case_is_not_tried_again() {
    let (_, saved) = run_cases(
        &["first", "crash outside a case", "last"],
        Duration::MAX,
        false,
    );
    assert_eq!(
        outline(&saved),
        [("first", Status::Ok), ("all", Status::Failed)]
    );
}

#[test]
fn results_are_on_disk_after_each_case() {
    let (outcome, saved) = run_cases(&["a", "b", "c"], Duration::MAX, false);
    let seen: Vec<_> = saved.measurements.iter().map(|row| row.value).collect();
    assert_eq!(seen, [Some(0.0), Some(1.0), Some(2.0)]);
    verdict(&outcome.unwrap()).unwrap();
}

#[test]
fn an_interrupted_run_says_so_in_its_results() {
    let (outcome, saved) = run_cases(&["hang"], Duration::MAX, true);
    assert!(outcome.unwrap_err().to_string().starts_with("interrupted"));
    assert!(!saved.complete);
}

#[test]
fn a_second_run_cannot_claim_the_same_folder() {
    let folder = tempfile::tempdir().unwrap();
    let first = OutFolder::claim(folder.path()).unwrap();
    assert!(format!("{:#}", OutFolder::claim(folder.path()).unwrap_err()).contains("another run"));
    drop(first);
    OutFolder::claim(folder.path()).unwrap();
}
