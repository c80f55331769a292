#![doc = include_str!("../README.md")]

mod collectives;
mod error;
mod launcher;
mod meeting;
mod ranks;
mod threads;

pub use collectives::{Collectives, Floats};
pub use error::Error;
pub use launcher::Place;
pub use ranks::{Ranks, differences};
