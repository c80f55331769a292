//! The writers' lock: waiting for it, losing its file, and forking while it is held.

use std::fs::{self, File};
use std::sync::{Mutex, mpsc};
use std::thread;
use std::time::Duration;

use firebox_store::{Error, Field, Store};

use crate::support::*;

/// Runs `during` while a compaction of `store`, on another thread, holds the lock.
fn while_locked(store: &Store, during: impl FnOnce()) {
    let ((entered, has_entered), (leave, may_leave)) = (mpsc::channel(), mpsc::channel::<()>());
    thread::scope(|scope| {
        scope.spawn(move || {
            let hold = |_| {
                entered.send(()).unwrap();
                let _ = may_leave.recv();
            };
            store.compact(hold).unwrap()
        });
        has_entered.recv().unwrap();
        during();
        drop(leave);
    });
}

fn times_out(store: &Store) -> bool {
    let written = store.put("late", &[Field::bytes(b"2")]).and(store.flush());
    matches!(written, Err(Error::LockTimeout { waited, .. }) if waited >= TIMEOUT)
}

const TIMEOUT: Duration = Duration::from_millis(20);

#[test]
fn a_wait_for_the_lock_can_time_out_and_be_repeated() {
    for settings in every_mode() {
        let folder = scratch();
        let store = settings.lock_timeout(TIMEOUT).open(&folder).unwrap();
        // As the first release locks, and as another thread of the same handle does.
        let other = File::open(folder.path().join("firebox.lock")).unwrap();
        other.lock().unwrap();
        assert!(times_out(&store));
        other.unlock().unwrap();
        while_locked(&store, || assert!(times_out(&store)));

        put(&store, "late", b"2");
        store.close().unwrap();
        assert_eq!(get(&read_only(&folder), "late").unwrap(), b"2");
    }
}

#[test]
#[cfg(unix)]
fn removing_the_lock_file_lets_no_second_writer_in() {
    let folder = scratch();
    let first = Store::open(&folder).unwrap();
    put(&first, "early", b"1");
    while_locked(&first, || {
        fs::remove_file(folder.path().join("firebox.lock")).unwrap();
        assert!(times_out(
            &tiny().lock_timeout(TIMEOUT).open(&folder).unwrap()
        ));
    });
    let second = tiny().lock_timeout(TIMEOUT).open(&folder).unwrap();
    while_locked(&first, || assert!(times_out(&second)));
}

#[test]
fn a_long_wait_for_the_lock_is_announced() {
    struct Warnings(Mutex<Vec<String>>);
    static WARNINGS: Warnings = Warnings(Mutex::new(Vec::new()));
    impl log::Log for Warnings {
        fn enabled(&self, _: &log::Metadata<'_>) -> bool {
            true
        }
        fn log(&self, record: &log::Record<'_>) {
            self.0.lock().unwrap().push(record.args().to_string());
        }
        fn flush(&self) {}
    }
    log::set_logger(&WARNINGS).unwrap();
    log::set_max_level(log::LevelFilter::Warn);

    let folder = scratch();
    let store = Store::open(&folder).unwrap();
    let path = folder.path().to_str().unwrap();
    let is_notice =
        |line: &String| line.contains("waiting for another writer") && line.contains(path);
    thread::scope(|scope| {
        while_locked(&store, || {
            scope.spawn(|| put(&store, "patient", b"1"));
            let is_announced = (0..6000).any(|_| {
                thread::sleep(Duration::from_millis(10));
                WARNINGS.0.lock().unwrap().iter().any(is_notice)
            });
            assert!(is_announced);
        });
    });
    assert_eq!(get(&store, "patient").unwrap(), b"1");
}

#[cfg(unix)]
#[allow(unsafe_code)]
mod forks {
    use std::io::{Read, Write};
    use std::panic::{AssertUnwindSafe, catch_unwind};

    use firebox_store::WriteMode;

    use super::*;
    use crate::processes::{as_child, child, this_binary};

    /// Runs `work` in a forked child, and returns a function that waits for its success.
    fn fork(work: impl FnOnce()) -> impl FnOnce() {
        // SAFETY: only one test runs in this process, and the child never returns to the harness.
        let pid = unsafe { libc::fork() };
        if pid == 0 {
            // SAFETY: neither call takes a pointer. The alarm ends a child that hangs.
            unsafe {
                libc::alarm(240);
                libc::_exit(catch_unwind(AssertUnwindSafe(work)).is_err().into());
            }
        }
        move || {
            let mut status = -1;
            // SAFETY: `status` outlives the call.
            unsafe { libc::waitpid(pid, &mut status, 0) };
            assert_eq!(status, 0, "the forked child failed");
        }
    }

    #[test]
    fn a_forked_child_reads_what_was_queued_and_waits_its_turn_to_write() {
        let Some((path, mode)) = as_child() else {
            for mode in 0..4 {
                let run = child(this_binary(), scratch().path(), mode).output();
                assert!(run.as_ref().unwrap().status.success(), "{run:?}");
            }
            return;
        };
        let settings = every_mode().nth(mode).unwrap().lock_timeout(TIMEOUT);
        let mut store = Some(settings.open(&path).unwrap());
        let busy = store.clone().unwrap();
        put(&busy, "early", b"1");
        while_locked(&busy, || {
            let is_queued = busy.put("queued", &[Field::bytes(b"2")]).is_ok();
            assert_eq!(is_queued, WRITE_MODES[mode % 2] == WriteMode::Background);
            fork(|| {
                assert_eq!(get(&busy, "early").unwrap(), b"1");
                assert_eq!(get(&busy, "queued").is_some(), is_queued);
                assert!(times_out(&busy));
            })();
        });
        drop(busy);
        while store.as_ref().unwrap().flush().is_err() {}

        fork(|| {
            put(store.as_ref().unwrap(), "child", b"3");
            store = None;
        })();
        let store = store.unwrap();
        put(&store, "parent", b"4");
        assert_eq!(get(&store, "child").unwrap(), b"3");
        assert!(store.verify(|_| {}).unwrap().is_sound());
    }

    #[test]
    fn a_forked_child_does_not_keep_the_lock_of_its_dead_parent() {
        if let Some((path, _)) = as_child() {
            let store = Store::open(path).unwrap();
            return while_locked(&store, || {
                let _outlives_us = fork(|| {
                    std::io::stdout().write_all(b"\0\n").unwrap();
                    let _ = std::io::stdin().read(&mut [0]);
                });
                std::process::exit(0);
            });
        }
        let folder = scratch();
        let mut command = child(this_binary(), folder.path(), 0);
        let mut parent = command.stdin(std::process::Stdio::piped()).spawn().unwrap();
        let _keeps_the_child_alive = parent.stdin.take();
        let mut output = std::io::BufReader::new(parent.stdout.take().unwrap()).bytes();
        assert!(output.any(|byte| byte.unwrap() == 0));
        assert!(parent.wait().unwrap().success());
        put(
            &tiny().lock_timeout(TIMEOUT).open(&folder).unwrap(),
            "free",
            b"1",
        );
    }
}

#[test]
fn an_exclusive_handle_keeps_other_writers_out_between_its_calls() {
    for settings in every_mode() {
        let folder = scratch();
        let other = tiny().lock_timeout(TIMEOUT).open(&folder).unwrap();
        put(&other, "before", b"0");
        let store = settings.exclusive(true).open(&folder).unwrap();
        assert!(times_out(&other));
        thread::scope(|scope| {
            for key in ["a", "b"] {
                let store = &store;
                scope.spawn(move || (0..20).for_each(|it| put(store, format!("{key}{it}"), b"1")));
            }
        });
        assert_eq!(store.len().unwrap(), 41);
        assert!(times_out(&other));
        assert_eq!(get(&other, "b19").unwrap(), b"1");
        store.close().unwrap();
        put(&other, "late", b"2");
    }
}
