//! One test binary, because each one links all of Burn.

mod allocation;
mod bf16_moments;
mod drop_in;
mod gpu;
mod layouts;
mod modules;
mod numerics;
mod pytorch;
mod refusals;
mod saved_state;
mod support;
