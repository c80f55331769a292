//! The CPU kernels. They work on slices.

mod blocks;
mod squares;
mod task;
mod threads;
mod update;

pub(super) use squares::sum_squares;
pub(super) use task::{Task, Weights};
pub(super) use threads::run;
