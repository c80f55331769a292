//! Subjects that were measured side by side.

use firebox_report::Backend;
use firebox_stats::Estimate;

use crate::error::{Error, Failure};
use crate::timing::Timing;

/// How one subject of a comparison fared.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct SubjectResult {
    /// The subject's name.
    pub name: String,
    /// What its device calls itself.
    pub backend: Option<Backend>,
    /// Its timing, or why there is none.
    pub result: Result<Timing, Failure>,
}

/// How one subject's time stands to another's, given the least difference that matters.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Difference {
    /// The ratio's whole interval lies beyond that difference, above 1.
    Slower,
    /// The whole interval lies beyond it, below 1.
    Faster,
    /// The whole interval lies within it.
    Same,
    /// There is no interval, or it lies on both sides of that difference.
    Unclear,
}

impl Difference {
    /// `least` is in percent.
    pub(crate) fn of(ratio: Estimate, least: f64) -> Self {
        let factor = 1.0 + least / 100.0;
        match ratio.interval {
            Some(ends) if ends.low > factor => Self::Slower,
            Some(ends) if ends.high < 1.0 / factor => Self::Faster,
            Some(ends) if ends.low >= 1.0 / factor && ends.high <= factor => Self::Same,
            _ => Self::Unclear,
        }
    }
}

/// The result of [`Bench::compare`](crate::Bench::compare).
#[derive(Debug, Clone, PartialEq)]
#[must_use]
pub struct Timings {
    outcomes: Vec<SubjectResult>,
    least_difference: f64,
    /// The looks that the intervals of ratios allow for.
    looks: usize,
    pub(crate) baseline: Option<String>,
}

impl Timings {
    pub(crate) fn new(outcomes: Vec<SubjectResult>, least_difference: f64, looks: usize) -> Self {
        Self {
            outcomes,
            least_difference,
            looks,
            baseline: None,
        }
    }

    /// Makes reports state every other subject's speed-up over this one.
    pub fn baseline(mut self, name: impl Into<String>) -> Self {
        self.baseline = Some(name.into());
        self
    }

    /// Every subject's outcome, in the order given.
    pub fn outcomes(&self) -> &[SubjectResult] {
        &self.outcomes
    }

    /// The timing of the named subject.
    pub fn timing(&self, name: &str) -> Result<&Timing, Error> {
        let Some(outcome) = self.outcomes.iter().find(|outcome| outcome.name == name) else {
            let known = self
                .outcomes
                .iter()
                .map(|outcome| outcome.name.clone())
                .collect();
            return Err(Error::UnknownSubject {
                name: name.into(),
                known,
            });
        };
        let failed = |failure: &Failure| Error::SubjectFailed {
            name: name.into(),
            failure: failure.clone(),
        };
        outcome.result.as_ref().map_err(failed)
    }

    /// The time of `numerator` ÷ the time of `denominator`, which is the latter's speed-up.
    ///
    /// It is the median of the rounds' ratios, and has an interval from eight rounds on.
    pub fn ratio(&self, numerator: &str, denominator: &str) -> Result<Estimate, Error> {
        let (above, below) = (self.timing(numerator)?, self.timing(denominator)?);
        Ok(firebox_stats::paired_ratio_in_looks(
            &above.rounds,
            &below.rounds,
            self.looks,
        )?)
    }

    /// Whether `subject` is slower or faster than `other` by more than the
    /// [least difference](crate::BenchBuilder::least_difference).
    pub fn difference(&self, subject: &str, other: &str) -> Result<Difference, Error> {
        let ratio = self.ratio(subject, other)?;
        Ok(Difference::of(ratio, self.least_difference))
    }
}
