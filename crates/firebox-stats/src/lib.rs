#![doc = include_str!("../README.md")]

mod diagnostics;
mod error;
mod estimate;
mod rank;
mod ratio;
mod recorder;
mod regression;
mod significance;
mod summary;

pub use diagnostics::{Outliers, drift, outliers};
pub use error::{Error, Result};
pub use estimate::{CONFIDENCE, Estimate, Interval, MIN_SAMPLES_FOR_INTERVAL, median_estimate};

pub use ratio::{paired_ratio, paired_ratio_in_looks, unpaired_ratio};
pub use recorder::Recorder;
pub use regression::{Line, least_squares};
pub use significance::{holm, t_critical, t_p_value};
pub use summary::{Percentile, Summary, coefficient_of_variation, mean, median, percentile};
