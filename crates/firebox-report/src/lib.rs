#![doc = include_str!("../README.md")]

mod compare;
mod error;
mod file;
mod group;
mod merge;
mod model;
#[cfg(feature = "render")]
mod render;
mod speedup;
mod terminal;

pub use compare::{Change, Comparison, ComparisonBuilder, Outcome, Side, Turns};
pub use error::Error;
pub use file::atomic_file;
pub use model::{
    Backend, Better, Bound, FORMAT, Finding, Highlight, Measurement, Position, Ratio, Results, Row,
    RowId, Series, Status, Suite, System, Target, Unit, Verdict,
};
pub use speedup::Speedup;
pub use terminal::{printable, printable_line};
