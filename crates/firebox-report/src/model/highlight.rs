use serde::{Deserialize, Serialize};

use super::{Measurement, Unit};

/// A line that a report opens with: one comparison of times, as a range over its cases.
///
/// It names rows and holds no figure. Of several highlights with the same `part`, the first that
/// has figures is shown, so a stronger rival that may be absent comes before a weaker one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
#[must_use]
pub struct Highlight {
    /// The line's name, such as "Optimizer".
    pub part: String,
    /// What is timed, such as "an AdamW step".
    pub what: String,
    /// The suite that has the rows.
    pub suite: String,
    /// The cases, where a final `*` stands for any ending. Empty means all.
    #[serde(default)]
    pub cases: Vec<String>,
    /// The backend, if it is only about one.
    pub backend: Option<String>,
    /// The subject that the speed-up is claimed for.
    pub subject: String,
    /// What it is compared with, in words.
    pub against: String,
    /// The subjects that stand for that. In each case the fastest counts.
    pub rivals: Vec<String>,
}

impl Highlight {
    /// A line about the subject `firebox` in all cases of `suite`. It needs [`Highlight::against`].
    pub fn new(part: impl Into<String>, what: impl Into<String>, suite: impl Into<String>) -> Self {
        Self {
            part: part.into(),
            what: what.into(),
            suite: suite.into(),
            cases: Vec::new(),
            backend: None,
            subject: "firebox".into(),
            against: String::new(),
            rivals: Vec::new(),
        }
    }

    /// Names the rival in words, and the subjects that stand for it.
    pub fn against(mut self, name: impl Into<String>, subjects: &[&str]) -> Self {
        self.against = name.into();
        self.rivals = subjects.iter().map(|&subject| subject.into()).collect();
        self
    }

    /// Keeps to these cases.
    pub fn cases(mut self, cases: &[&str]) -> Self {
        self.cases = cases.iter().map(|&case| case.into()).collect();
        self
    }

    /// Keeps to this backend.
    pub fn backend(mut self, backend: impl Into<String>) -> Self {
        self.backend = Some(backend.into());
        self
    }

    /// Whether `row` is a time of one of its cases, whatever the subject.
    pub fn covers(&self, row: &Measurement) -> bool {
        let names = |case: &String| match case.strip_suffix('*') {
            Some(start) => row.case.starts_with(start),
            None => row.case == *case,
        };
        row.suite == self.suite
            && row.unit == Unit::Nanoseconds
            && !row.detail
            && (self.backend.is_none() || row.backend == self.backend)
            && (self.cases.is_empty() || self.cases.iter().any(names))
    }
}
