#![doc = include_str!("../README.md")]

mod bench;
#[cfg(feature = "burn")]
mod burn_support;
mod clock;
mod device;
mod error;
mod machine;
mod profiler;
mod resources;
mod rows;
mod sampler;
mod span;
mod subject;
mod sweep;
mod timing;
mod timings;

pub use bench::{Bench, BenchBuilder, BenchProgress};
#[cfg(feature = "burn")]
pub use burn_support::Computed;
pub use clock::{Clock, SystemClock};
pub use device::{Host, Pool, Syncable};
pub use error::{BoxError, Error, Failure};
pub use firebox_report::{Results, Row};
pub use firebox_stats::{Estimate, Summary};
pub use machine::{command_line, results, system, timestamp};
pub use profiler::{BoundBy, Phase, PhaseTime, Profile, Profiler};
pub use resources::{CountingAllocator, CpuMeter, Heap, HeapWatch, Memory, ResidentPages};
pub use span::{Span, time};
pub use subject::{ModelSize, Subject};
pub use sweep::{Sweep, SweepPoint};
pub use timing::Timing;
pub use timings::{Difference, SubjectResult, Timings};
