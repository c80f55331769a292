//! One test in a process of its own, because threads of other tests could share a loading thread's heap.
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
fn no_thread_faults_in_the_memory_of_each_batch_anew() {
    // The last are too large for glibc ever to keep by itself.
    for (item_bytes, batch_size) in [(54_000, 32), (600_000, 8), (17_000_000, 2)] {
        for only_the_worker_loads in [true, false] {
            let read = move |_| {
                let before = page_faults();
                Ok((vec![1u8; item_bytes], page_faults() - before))
            };
            let builder = Loader::builder(from_fn(3 * batch_size, read))
                .collate(|items| {
                    let (items, faults): (Vec<_>, Vec<_>) = items.into_iter().unzip();
                    let before = page_faults();
                    let batch = items.concat();
                    (batch, page_faults() - before + faults.iter().sum::<usize>())
                })
                .batch_size(batch_size)
                .prefetch(2);
            let loader = match only_the_worker_loads {
                true => builder.timeout(Duration::MAX),
                false => builder,
            };
            let loader = loader.build().unwrap();
            let faults_in = |epoch| loader.epoch(epoch).map(|batch| batch.unwrap().1).sum();
            // The heap settles once it has held the most batches that are ever alive together.
            let faults: Vec<usize> = (0..24).map(faults_in).collect();
            let pages_of_a_batch = batch_size * item_bytes / PAGE;
            let settled = |epochs: &[usize]| epochs.iter().sum::<usize>() < pages_of_a_batch / 2;
            assert!(faults.windows(5).any(settled), "{faults:?}");
        }
    }
}
