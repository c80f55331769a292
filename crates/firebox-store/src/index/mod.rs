//! The on-disk index: immutable runs in digest order, which merge geometrically.

mod merge;
mod run;

pub(crate) use merge::{Merge, RunWriter};
pub(crate) use run::Run;
