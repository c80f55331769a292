//! Subjects that were measured side by side.

use firebox_report::Backend;
use firebox_stats::Estimate;

use crate::error::{Error, Failure};
use crate::timing::Timing;

/// How one subject of a comparison fared.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Outcome {
    /// The subject's name.
    pub name: String,
    /// What its device calls itself.
    pub backend: Option<Backend>,
    /// Its timing, or why there is none.
    pub result: Result<Timing, Failure>,
}

/// The result of [`Bench::compare`](crate::Bench::compare).
#[derive(Debug, Clone, PartialEq)]
#[must_use]
pub struct Comparison {
    outcomes: Vec<Outcome>,
    pub(crate) baseline: Option<String>,
}

impl Comparison {
    pub(crate) fn new(outcomes: Vec<Outcome>) -> Self {
        Self {
            outcomes,
            baseline: None,
        }
    }

    /// Makes reports state every other subject's speed-up over this one.
    pub fn baseline(mut self, name: impl Into<String>) -> Self {
        self.baseline = Some(name.into());
        self
    }

    /// Every subject's outcome, in the order given.
    pub fn outcomes(&self) -> &[Outcome] {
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
        Ok(firebox_stats::paired_ratio(&above.rounds, &below.rounds)?)
    }
}
