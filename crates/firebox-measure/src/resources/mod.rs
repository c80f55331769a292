//! Readings of memory and CPU time. What a platform cannot give is absent, never zero.

mod cpu;
mod heap;

mod resident;

pub use cpu::CpuMeter;
pub(crate) use cpu::CpuTime;
pub use heap::{CountingAllocator, Heap, HeapWatch};
pub use resident::ResidentPages;

use crate::device::Pool;

/// The memory of one call of a subject.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct Memory {
    /// The heap during the span, above its level at the start. Absent unless the binary installs
    /// [`CountingAllocator`], and while another [`HeapWatch`] runs.
    pub heap: Option<Heap>,
    /// The whole process's resident pages at the end of the span.
    pub resident: Option<ResidentPages>,
    /// The device's pool at the end of the span, with the output still alive.
    pub pool: Option<Pool>,
}
