//! What a results file holds.

mod format;
mod highlight;
mod lenient;
mod measurement;
mod results;
mod row;

mod target;
mod unit;

pub use highlight::Highlight;
pub use measurement::{Measurement, Position, Ratio, RowId, Series, Status};
pub use results::{Backend, FORMAT, Finding, Results, Suite, System};
pub use row::Row;

pub use target::{Bound, Target, Verdict};
pub use unit::{Better, Unit};
