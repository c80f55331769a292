//! The CPU time of the whole process.
#![allow(unsafe_code)]

use std::ops::AddAssign;
use std::time::{Duration, Instant};

/// Measures the CPU time that all threads of the process use from its start.
#[derive(Debug, Clone, Copy)]
pub struct CpuMeter {
    wall: Instant,
    cpu: Option<Duration>,
}

impl CpuMeter {
    /// Starts measuring.
    pub fn start() -> Self {
        Self {
            wall: Instant::now(),
            cpu: process_cpu_time(),
        }
    }

    /// User and system time since the start, if the platform gives it.
    pub fn cpu_time(&self) -> Option<Duration> {
        Some(process_cpu_time()?.saturating_sub(self.cpu?))
    }

    /// CPU time ÷ elapsed time: 2.0 means that two cores were busy throughout.
    pub fn busy_cores(&self) -> Option<f64> {
        self.read().busy_cores()
    }

    pub(crate) fn read(&self) -> CpuTime {
        self.cpu_time()
            .map(|cpu| CpuTime {
                cpu,
                wall: self.wall.elapsed(),
            })
            .unwrap_or_default()
    }
}

/// CPU time, and the elapsed time in which it was used.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct CpuTime {
    cpu: Duration,
    wall: Duration,
}

impl CpuTime {
    pub fn busy_cores(&self) -> Option<f64> {
        (!self.wall.is_zero()).then(|| self.cpu.div_duration_f64(self.wall))
    }
}

impl AddAssign for CpuTime {
    fn add_assign(&mut self, other: Self) {
        self.cpu += other.cpu;
        self.wall += other.wall;
    }
}

#[cfg(unix)]
fn process_cpu_time() -> Option<Duration> {
    let mut time = std::mem::MaybeUninit::<libc::timespec>::zeroed();
    // SAFETY: the pointer is valid for one write of a timespec.
    if unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, time.as_mut_ptr()) } != 0 {
        return None;
    }
    // SAFETY: a timespec holds only integers, and all its bytes are initialised.
    let time = unsafe { time.assume_init() };
    Some(Duration::new(
        time.tv_sec.try_into().ok()?,
        time.tv_nsec.try_into().ok()?,
    ))
}

#[cfg(not(unix))]
fn process_cpu_time() -> Option<Duration> {
    let wanted = sysinfo::ProcessRefreshKind::nothing().with_cpu();
    super::resident::read_process(wanted, sysinfo::Process::accumulated_cpu_time)
        .map(Duration::from_millis)
}
