//! The harness against a fake clock and a fake asynchronous device.

mod failures;
mod fake;
mod rounds;
mod rows;
mod spans;
mod sweeps;
mod warmup;
