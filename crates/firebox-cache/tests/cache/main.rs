//! The cache's promises, in one binary because linking Burn is slow.

mod datasets;
mod digests;
mod faults;
mod freezing;
mod identity;
mod outputs;
mod precompute;
mod processes;
mod ranks;
mod read_through;
mod rechecking;
mod resident;
mod support;
mod tier;
mod ways;
