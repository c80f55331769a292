//! The pages that the process has in memory.

use sysinfo::ProcessRefreshKind;

/// The process's resident memory, in bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct ResidentPages {
    /// All resident pages.
    pub total: u64,
    /// Pages with no file behind them: heap and stacks. Linux only.
    pub anonymous: Option<u64>,
    /// Pages of mapped files, those on a memory file system included. Linux only.
    pub file_mapped: Option<u64>,
}

impl ResidentPages {
    /// Reads the current figures, if the platform gives them.
    pub fn read() -> Option<Self> {
        Self::from_proc().or_else(Self::total_only)
    }

    /// Unlike `status`, whose counters lag by some pages, `smaps_rollup` walks the page tables.
    fn from_proc() -> Option<Self> {
        let rollup = std::fs::read_to_string("/proc/self/smaps_rollup").ok()?;
        let bytes = |key: &str| {
            let kibibytes = rollup
                .lines()
                .find_map(|line| line.strip_prefix(key)?.strip_suffix("kB"))?;
            Some(kibibytes.trim().parse::<u64>().ok()? * 1024)
        };
        let (total, anonymous) = (bytes("Rss:")?, bytes("Anonymous:")?);
        Some(Self {
            total,
            anonymous: Some(anonymous),
            file_mapped: total.checked_sub(anonymous),
        })
    }

    fn total_only() -> Option<Self> {
        let total = read_process(
            ProcessRefreshKind::nothing().with_memory(),
            sysinfo::Process::memory,
        )?;
        (total > 0).then_some(Self {
            total,
            anonymous: None,
            file_mapped: None,
        })
    }
}

/// This process, with the figures that `wanted` asks for.
pub(super) fn read_process<T>(
    wanted: sysinfo::ProcessRefreshKind,
    read: impl FnOnce(&sysinfo::Process) -> T,
) -> Option<T> {
    let pid = sysinfo::get_current_pid().ok()?;
    let mut system = sysinfo::System::new().ok()?;
    system.refresh_processes_specifics(sysinfo::ProcessesToUpdate::Some(&[pid]), false, wanted);
    system.process(pid).map(read)
}

#[cfg(test)]
mod tests {
    use super::ResidentPages;

    #[test]
    fn the_portable_reading_gives_a_total_and_no_split() {
        let resident = ResidentPages::total_only().unwrap();
        assert!((100_000..1 << 32).contains(&resident.total), "{resident:?}");
        assert_eq!((resident.anonymous, resident.file_mapped), (None, None));
    }
}
