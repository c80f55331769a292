#![doc = include_str!("../README.md")]

mod host;
mod pages;
mod pool;
mod threads;
mod vectors;

pub use host::{Host, HostTensor, release_buffers};
pub use pages::prefer_huge;
pub use pool::{Buffer, with_scratch};
pub use pulp;
pub use threads::{share, threads_for};
pub use vectors::{Instructions, Isa, Vectors};
