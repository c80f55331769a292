//! Each test starts its own binary again, running only itself, as the other process.

use std::io::{BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use burn::tensor::Device;
use tempfile::tempdir;

use crate::support::*;

const FOLDER: &str = "FIREBOX_TEST_FOLDER";

/// The folder that the parent shares, if this process is a child.
fn child_folder() -> Option<PathBuf> {
    std::env::var_os(FOLDER).map(PathBuf::from)
}

fn command(test: &str, folder: &Path) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command
        .args(["--exact", &format!("processes::{test}")])
        .env(FOLDER, folder)
        .stdout(Stdio::piped());
    command
}

fn expect_pass(child: Child) {
    let output = String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap();
    assert!(output.contains("ok. 1 passed"), "{output}");
}

#[test]
fn a_second_process_hits_on_another_backend() {
    if let Some(folder) = child_folder() {
        let cached = open(builder(folder), &ndarray());
        ask(&cached, &[3, 2, 1], &ndarray());
        return assert_eq!((cached.counters().misses, cached.counters().checks), (0, 3));
    }
    let folder = tempdir().unwrap();
    let cached = open(builder(&folder), &Device::flex());
    ask(&cached, &[1, 2, 3], &Device::flex());
    cached.flush().unwrap();
    expect_pass(
        command("a_second_process_hits_on_another_backend", folder.path())
            .spawn()
            .unwrap(),
    );
}

#[test]
fn two_processes_fill_one_cache_from_their_shards_and_both_then_hit_on_everything() {
    const ITEMS: usize = 41;
    if let Some(folder) = child_folder() {
        let device = Device::flex();
        let cached = open(builder(folder), &device);
        let rank: usize = std::env::var("RANK").unwrap().parse().unwrap();
        for ids in Vec::from_iter((rank..ITEMS).step_by(2)).chunks(3) {
            ask(&cached, ids, &device);
        }
        cached.flush().unwrap();
        let filled = cached.counters();
        assert_eq!(filled.hits, 0);

        // The parent closes standard input when both ranks have reported.
        writeln!(std::io::stdout(), "\nfilled {}", filled.misses).unwrap();
        std::io::stdin().read_to_end(&mut Vec::new()).unwrap();
        ask(&cached, &Vec::from_iter(0..ITEMS), &device);
        return assert_eq!(
            (cached.counters().hits, cached.counters().misses),
            (ITEMS as u64, filled.misses)
        );
    }

    let folder = tempdir().unwrap();
    let test = "two_processes_fill_one_cache_from_their_shards_and_both_then_hit_on_everything";
    let mut ranks = ["0", "1"].map(|rank| {
        command(test, folder.path())
            .env("RANK", rank)
            .stdin(Stdio::piped())
            .spawn()
            .unwrap()
    });
    let filled = ranks.each_mut().map(|rank| {
        let mut lines = BufReader::new(rank.stdout.as_mut().unwrap())
            .lines()
            .map(Result::unwrap);
        let count = lines.find_map(|line| line.strip_prefix("filled ")?.parse::<usize>().ok());
        count.expect("a rank failed while it filled its shard")
    });
    assert!(
        filled[0] + filled[1] == ITEMS && filled[0].abs_diff(filled[1]) <= 3,
        "{filled:?}"
    );
    ranks.into_iter().for_each(expect_pass);
}

/// Makes every write past `bytes` of a file fail, as on a full disk. It binds the whole process.
#[cfg(unix)]
#[allow(unsafe_code)]
fn limit_file_size(bytes: libc::rlim_t) {
    let limit = libc::rlimit {
        rlim_cur: bytes,
        rlim_max: libc::RLIM_INFINITY,
    };
    // SAFETY: ignoring a signal installs no handler, and `limit` outlives the call that reads it.
    let status = unsafe {
        libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
        libc::setrlimit(libc::RLIMIT_FSIZE, &limit)
    };
    assert_eq!(status, 0);
}

#[cfg(unix)]
#[test]
fn forward_works_again_once_a_full_disk_has_room_and_nothing_is_lost() {
    let device = Device::flex();
    if let Some(folder) = child_folder() {
        let cached = open(trusting(folder).memory_tier(100), &device);
        limit_file_size(1);
        ask(&cached, &[0], &device);
        assert!(cached.flush().is_err());
        assert!(cached.forward_batch(&[1], inputs(&[1], &device)).is_err());
        assert!(ask(&cached, &[0], &device).is_empty());

        limit_file_size(libc::RLIM_INFINITY);
        return assert_eq!(ask(&cached, &[0, 1, 2], &device), [1, 2]);
    }
    let folder = tempdir().unwrap();
    let test = "forward_works_again_once_a_full_disk_has_room_and_nothing_is_lost";
    expect_pass(command(test, folder.path()).spawn().unwrap());
    let cached = open(trusting(&folder), &device);
    assert!(ask(&cached, &[0, 1, 2], &device).is_empty());
}
