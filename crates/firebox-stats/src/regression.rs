//! A straight line through points.

use crate::error::{Error, Result, check_finite, check_paired, no_overflow};
use crate::estimate::Estimate;
use crate::significance::t_interval;
use crate::summary::{mean, squared_deviations};

/// The line `y = slope × x + intercept`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Line {
    /// The slope; its interval needs three points.
    pub slope: Estimate,
    /// The value at `x = 0`.
    pub intercept: f64,
}

/// The ordinary least-squares line through the points.
pub fn least_squares(x: &[f64], y: &[f64]) -> Result<Line> {
    check_paired(x, y)?;
    check_finite(x, 2)?;
    let (mean_x, mean_y, spread) = (mean(x)?, mean(y)?, squared_deviations(x)?);
    if spread == 0.0 {
        return Err(Error::Undefined("every point has the same x"));
    }
    let centred = || x.iter().zip(y).map(|(x, y)| (x - mean_x, y - mean_y));
    let slope = no_overflow(centred().map(|(x, y)| x * y).sum::<f64>() / spread)?;
    let residual: f64 = centred().map(|(x, y)| (y - slope * x).powi(2)).sum();
    let degrees = (x.len() - 2) as f64;
    let interval = (x.len() > 2)
        .then(|| t_interval(slope, (residual / degrees / spread).sqrt(), degrees))
        .transpose()?;
    Ok(Line {
        slope: Estimate {
            value: slope,
            interval,
        },
        intercept: mean_y - slope * mean_x,
    })
}
