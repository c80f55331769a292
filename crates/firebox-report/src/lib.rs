#![doc = include_str!("../README.md")]

mod error;
mod file;
mod model;

pub use error::Error;
pub use model::{
    Backend, Better, Bound, FORMAT, Finding, Measurement, Position, Ratio, Results, Row, RowId,
    Series, Status, Suite, System, Target, Unit, Verdict,
};
