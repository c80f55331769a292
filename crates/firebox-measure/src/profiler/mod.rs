//! Where the steps of a user's own loop spend their time.

mod profile;
mod recorder;

pub use profile::{BoundBy, Phase, PhaseTime, Profile};
pub use recorder::Profiler;
