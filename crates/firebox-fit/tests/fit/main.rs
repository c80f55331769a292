//! One test binary, because each one links all of Burn.

mod logs;
mod metrics;
mod process;
mod ranks;
mod resume;
mod schedule;
mod support;
mod training;
