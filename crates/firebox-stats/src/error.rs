//! What the statistics refuse, and the checks that refuse it.

/// A statistic, or why there is none.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a statistic cannot be computed.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// There are no samples.
    #[error("there are no samples")]
    Empty,
    /// There are samples, but not enough for this statistic.
    #[error("at least {needed} samples are needed, found {found}")]
    TooFew {
        /// The least number that would do.
        needed: usize,
        /// The number given.
        found: usize,
    },
    /// A sample is NaN or infinite.
    #[error("sample {index} is {value}, expected a finite number")]
    NotFinite {
        /// The sample's position.
        index: usize,
        /// The sample.
        value: f64,
    },
    /// A ratio was asked of a sample that is zero or negative.
    #[error("sample {index} is {value}, but a ratio needs positive samples")]
    NotPositive {
        /// The sample's position.
        index: usize,
        /// The sample.
        value: f64,
    },
    /// Two series that must pair up have different lengths.
    #[error("the series must pair up, but have {left} and {right} samples")]
    LengthMismatch {
        /// The length of the first series.
        left: usize,
        /// The length of the second series.
        right: usize,
    },
    /// An argument lies outside its range.
    #[error("{name} is {value}, expected {expected}")]
    OutOfRange {
        /// The argument.
        name: &'static str,
        /// What was given.
        value: f64,
        /// What is allowed.
        expected: &'static str,
    },
    /// The statistic does not exist for these samples.
    #[error("the result is undefined: {0}")]
    Undefined(&'static str),
}

pub(crate) fn check_finite(samples: &[f64], needed: usize) -> Result<()> {
    if samples.is_empty() {
        return Err(Error::Empty);
    }
    if let Some(index) = samples.iter().position(|sample| !sample.is_finite()) {
        return Err(Error::NotFinite {
            index,
            value: samples[index],
        });
    }
    if samples.len() < needed {
        return Err(Error::TooFew {
            needed,
            found: samples.len(),
        });
    }
    Ok(())
}

pub(crate) fn check_positive(samples: &[f64]) -> Result<()> {
    check_finite(samples, 1)?;
    match samples.iter().position(|&sample| sample <= 0.0) {
        Some(index) => Err(Error::NotPositive {
            index,
            value: samples[index],
        }),
        None => Ok(()),
    }
}

pub(crate) fn check_paired(left: &[f64], right: &[f64]) -> Result<()> {
    if left.len() == right.len() {
        Ok(())
    } else {
        Err(Error::LengthMismatch {
            left: left.len(),
            right: right.len(),
        })
    }
}

/// Finite samples can still overflow a sum or a square.
pub(crate) fn no_overflow(value: f64) -> Result<f64> {
    if value.is_finite() {
        Ok(value)
    } else {
        Err(Error::Undefined("it overflows a 64-bit float"))
    }
}
