//! One test in a process of its own, because threads of other tests could share the worker's heap.
#![cfg(all(target_os = "linux", target_env = "gnu"))]

use std::time::Duration;

use firebox_loader::{Loader, from_fn};

const PAGE: usize = 4096;

/// Field 10 of this thread's `stat`.
fn page_faults() -> usize {
    let stat = std::fs::read_to_string("/proc/thread-self/stat").unwrap();
    let mut behind_name = stat.rsplit_once(')').unwrap().1.split_whitespace();
    behind_name.nth(7).unwrap().parse().unwrap()
}

#[test]
fn a_worker_does_not_fault_in_the_memory_of_each_batch_anew() {
    // The last are too large for glibc ever to keep by itself.
    for (item_bytes, batch_size) in [(54_000, 32), (600_000, 8), (17_000_000, 2)] {
        let loader = Loader::builder(from_fn(3 * batch_size, move |_| Ok(vec![1u8; item_bytes])))
            .collate(|items| (items.concat(), page_faults()))
            .batch_size(batch_size)
            .prefetch(2)
            // So that the worker loads every batch.
            .timeout(Duration::MAX)
            .build()
            .unwrap();
        let faults_after = |epoch| loader.epoch(epoch).last().unwrap().unwrap().1;
        // The heap settles once it has held the most batches that are ever alive together.
        let faults = Vec::from_iter((0..24).map(faults_after));
        let pages_of_a_batch = batch_size * item_bytes / PAGE;
        let settled = |epochs: &[usize]| epochs[5] - epochs[0] < pages_of_a_batch / 2;
        assert!(faults.windows(6).any(settled), "{faults:?}");
    }
}
