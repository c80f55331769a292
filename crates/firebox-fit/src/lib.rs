#![doc = include_str!("../README.md")]

mod batch;
mod console;
mod csv_log;
mod error;
mod event_log;
mod fit;
mod folder;
mod history;
mod job;
mod metric;
mod protobuf;
mod resume;
mod run;
mod schedule;
mod settings;
mod signals;
mod state;
mod tally;
mod time_spent;

pub use error::{BoxError, Error};
pub use firebox_train::Best;
pub use fit::Fit;
pub use history::{Fitted, LogEntry};
/// The version of `indicatif` whose bar [`Fit::progress_bar`] takes.
pub use indicatif;
pub use metric::{Metric, Scores, accuracy, perplexity};
pub use schedule::Schedule;
pub use time_spent::{LimitedBy, TimeSpent};
