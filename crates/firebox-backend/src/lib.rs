#![doc = include_str!("../README.md")]

#[cfg(feature = "cubecl")]
pub mod cube;
mod download;
mod host;
mod pages;
mod pass;
mod pool;
mod threads;
mod vectors;

pub use download::finish_download;
pub use host::{Host, HostTensor, release_buffers};
pub use pages::prefer_huge;
pub use pass::{dropout_factors, seed_pass};
pub use pool::{Buffer, with_scratch};
pub use pulp;
pub use threads::{share, threads_for};
pub use vectors::{Instructions, Isa, Vectors};
