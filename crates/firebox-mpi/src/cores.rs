//! Gives each rank its share of a machine's cores. Rayon would start a thread for every core in every rank.

use std::{env, fs, mem, thread};

use firebox_ranks::{Error, Ranks};
use rayon::ThreadPoolBuilder;

/// `machine` is the same number for the ranks of one machine.
pub(crate) fn divide(ranks: &Ranks, machine: usize) -> Result<(), Error> {
    // A launcher may have bound each rank to cores of its own, or several to one socket.
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let cores = status
        .lines()
        .find(|line| line.starts_with("Cpus_allowed:"));
    let own = (machine, cores.map(str::to_owned));
    let sharers = Vec::from_iter(ranks.gather(&own)?.into_iter().map(|other| other == own));
    let count = |sharers: &[bool]| sharers.iter().filter(|&&shares| shares).count();
    let (before, all) = (count(&sharers[..ranks.rank()]), count(&sharers));
    if all == 1 || env::var_os("RAYON_NUM_THREADS").is_some() {
        return Ok(());
    }
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let threads = (cores / all + usize::from(before < cores % all)).max(1);
    let pool = || ThreadPoolBuilder::new().num_threads(threads);
    if pool().build_global().is_err() {
        // Earlier work has started the global pool, whose size is fixed. This thread can still
        // join another, unless it is in one of the program's.
        mem::forget(pool().use_current_thread().build());
    }
    Ok(())
}
