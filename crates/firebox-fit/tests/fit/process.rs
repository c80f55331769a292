//! What takes a process of its own: printing, and signals.

use std::{
    env,
    path::Path,
    process::{Command, Output},
};

use crate::support::*;

const FOLDER: &str = "FIREBOX_FIT_FOLDER";
const PLAN: &str = "FIREBOX_FIT_PLAN";

/// Runs `test` again, which finds `folder` and `plan` in its environment.
fn child(test: &str, folder: &Path, plan: &str) -> (Output, String) {
    let mut command = Command::new(env::current_exe().unwrap());
    let command = command.args([test, "--nocapture"]);
    let output = command
        .env(FOLDER, folder)
        .env(PLAN, plan)
        .output()
        .unwrap();
    let printed = String::from_utf8(output.stderr.clone()).unwrap();
    (output, printed)
}

#[test]
fn without_a_terminal_it_prints_plain_lines_or_on_request_nothing() {
    if let Ok(plan) = env::var(PLAN) {
        let fit = eventful(&flex(), |_| Ok(()));
        return drop(
            if plan == "silent" { fit.silent() } else { fit }
                .epochs(2)
                .unwrap(),
        );
    }
    let (output, printed) = child("without_a_terminal", Path::new(""), "silent");
    assert!(output.status.success() && printed.is_empty(), "{output:?}");

    let (_, printed) = child("without_a_terminal", Path::new(""), "usual");
    assert!(!printed.contains(['\r', '\x1b']), "{printed}");
    let first = printed
        .lines()
        .find(|line| line.starts_with("epoch 1, step 3/6 | train accuracy"));
    assert!(
        first.is_some_and(|line| line.contains("| valid") && line.ends_with(" left")),
        "{printed}"
    );
    let last = printed.lines().last().unwrap();
    assert!(
        last.starts_with("6 steps in") && last.contains("; bound by the "),
        "{printed}"
    );
}

#[cfg(unix)]
mod signals {
    use std::{
        os::unix::process::ExitStatusExt,
        process,
        sync::atomic::{AtomicUsize, Ordering},
        thread,
        time::Duration,
    };

    use tempfile::tempdir;

    use super::*;

    fn send(signal: &str) {
        let script = format!("kill -{signal} {}", process::id());
        Command::new("sh").args(["-c", &script]).status().unwrap();
        // Another thread may be the one that handles it.
        thread::sleep(Duration::from_millis(100));
    }

    /// The plan is a batch's number, from 0, and the signals that come in it. A number among those is a pause.
    fn follow(plan: &str) {
        let (at, signals) = plan.split_once(' ').unwrap();
        let (at, signals, seen) = (
            at.parse::<usize>().unwrap(),
            signals.to_owned(),
            AtomicUsize::new(0),
        );
        let watch = move |_| {
            if seen.fetch_add(1, Ordering::Relaxed) == at {
                for word in signals.split(' ') {
                    match word.parse() {
                        Ok(seconds) => thread::sleep(Duration::from_secs(seconds)),
                        Err(_) => send(word),
                    }
                }
            }
            Ok(())
        };
        let fit = eventful(&flex(), watch).folder(env::var_os(FOLDER).unwrap());
        if let Err(error) = fit.epochs(EVENTFUL_EPOCHS) {
            eprintln!("{error}");
            process::exit(3);
        }
        send("TERM");
    }

    #[test]
    fn a_signal_ends_the_run_with_a_checkpoint_and_the_next_start_resumes() {
        if let Ok(plan) = env::var(PLAN) {
            return follow(&plan);
        }
        let (folder, whole) = (tempdir().unwrap(), tempdir().unwrap());
        let start = |plan| child("a_signal_ends_the_run", folder.path(), plan);
        // In a group; in the validation after the first epoch; and after that validation.
        for (plan, steps) in [("3 TERM TERM", 1), ("2 TERM", 3), ("3 TERM", 4)] {
            let (output, printed) = start(plan);
            assert_eq!(output.status.code(), Some(3), "{output:?}");
            assert!(
                printed.contains(&format!("interrupted after {steps} steps")),
                "{printed}"
            );
        }
        assert_eq!(start("6 KILL").0.status.signal(), Some(9));
        // Once the run has ended, the signal ends the process as it did before.
        let (output, printed) = start("999 TERM");
        assert_eq!(output.status.signal(), Some(15), "{output:?}");
        assert!(
            printed.starts_with("resuming") && printed.contains("bound by"),
            "{printed}"
        );

        let _turn = turn();
        let run = |folder: &Path| {
            let fit = eventful(&flex(), |_| Ok(())).folder(folder).silent();
            (
                outcome(&fit.epochs(EVENTFUL_EPOCHS).unwrap()),
                table_in(folder),
            )
        };
        assert_eq!(run(folder.path()), run(whole.path()));
    }

    #[test]
    fn ctrl_c_ends_the_run_and_a_second_one_the_process() {
        if let Ok(plan) = env::var(PLAN) {
            return follow(&plan);
        }
        let is_heard = Command::new("sh")
            .args(["-c", "kill -INT $$"])
            .status()
            .unwrap();
        if is_heard.success() {
            return eprintln!("skipped: a background job ignores Ctrl-C");
        }
        let folder = tempdir().unwrap();
        let start = |plan| child("ctrl_c_ends_the_run", folder.path(), plan).0.status;
        assert_eq!(start("1 INT").code(), Some(3));
        assert_eq!(start("0 INT 2 INT").signal(), Some(2));
    }
}
