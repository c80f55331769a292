use std::{collections::BTreeMap, fmt, ops::Not};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Better, Unit, lenient};

/// One metric of one subject in one case. A [`Row`](crate::Row) makes it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
#[must_use]
pub struct Measurement {
    /// The suite.
    pub suite: String,
    /// The case within the suite.
    pub case: String,
    /// What was measured: an implementation, a model, a mode.
    pub subject: String,
    /// The backend, if one was involved.
    pub backend: Option<String>,
    /// The quantity, such as `time`.
    pub metric: String,
    /// The sizes that ran.
    #[serde(default)]
    pub params: BTreeMap<String, Value>,
    /// Which way the figure improves.
    #[serde(default)]
    pub better: Better,
    /// Whether it was measured.
    pub status: Status,
    /// Why it failed or was skipped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The unit of the value, the samples and a series' `y`.
    #[serde(default)]
    pub unit: Unit,
    /// The median of the samples, the single figure, or the end of the series.
    pub value: Option<f64>,
    /// The value's 99% interval, where the producer computed one.
    #[serde(default, deserialize_with = "lenient::interval")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interval: Option<[f64; 2]>,
    /// The samples in the order taken; empty for a single figure.
    #[serde(default, deserialize_with = "lenient::finite_numbers")]
    pub samples: Vec<f64>,
    /// The curve, for a figure that moves over steps or epochs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub series: Option<Series>,
    /// The case's place in a sweep.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub x: Option<Position>,
    /// Whether the case's other subjects are compared with this one.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub baseline: bool,
    /// Whether it is a supporting figure; see [`Measurement::detail`].
    #[serde(default, skip_serializing_if = "Not::not")]
    pub detail: bool,
    /// Ratios to other subjects, as the harness estimated them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ratios: Vec<Ratio>,
    /// What a reader should know about this figure.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

impl Measurement {
    /// Sets which way the figure improves. Without this, times and sizes are better lower, rates
    /// higher, and the rest neither.
    pub fn better(mut self, better: Better) -> Self {
        self.better = better;
        self
    }

    /// Records a size that ran, as [`Row::param`](crate::Row::param) does.
    pub fn param(mut self, name: impl Into<String>, value: impl Serialize) -> Self {
        self.params.insert(name.into(), to_param(value));
        self
    }

    /// Gives the value's 99% interval. Without it, reports derive one from the samples.
    pub fn interval(mut self, low: f64, high: f64) -> Self {
        self.interval = Some(lenient::ordered(low, high));
        self
    }

    /// Gives this value ÷ that of another subject in the case, with its 99% interval. Reports
    /// prefer it to their own estimate, which cannot know how the samples were paired.
    pub fn ratio_to(mut self, subject: impl Into<String>, value: f64, low: f64, high: f64) -> Self {
        self.ratios.push(Ratio {
            subject: subject.into(),
            value,
            interval: Some(lenient::ordered(low, high)),
        });
        self
    }

    /// Marks a supporting figure, such as a first call or a p99. It is listed, but gets no chart
    /// and no speed-up, and its change is never a regression.
    pub fn detail(mut self) -> Self {
        self.detail = true;
        self
    }

    /// Adds what a reader should know about this figure.
    pub fn note(mut self, note: impl Into<String>) -> Self {
        self.note = Some(note.into());
        self
    }

    /// The names that identify the row.
    pub fn id(&self) -> RowId<'_> {
        RowId {
            suite: &self.suite,
            case: &self.case,
            subject: &self.subject,
            backend: self.backend.as_deref(),
            metric: &self.metric,
        }
    }

    /// The value, if the row was measured and the value is finite.
    pub fn figure(&self) -> Option<f64> {
        self.value
            .filter(|value| self.status == Status::Ok && value.is_finite())
    }

    pub(super) fn without_value(mut self, status: Status, reason: String) -> Self {
        self.status = status;
        self.reason = Some(reason);
        self
    }
}

/// The five names that identify a measurement within a run, and across runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RowId<'a> {
    /// The suite.
    pub suite: &'a str,
    /// The case within the suite.
    pub case: &'a str,
    /// What was measured.
    pub subject: &'a str,
    /// The backend, if one was involved.
    pub backend: Option<&'a str>,
    /// The quantity.
    pub metric: &'a str,
}

impl fmt::Display for RowId<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} / {} / {}", self.suite, self.case, self.subject)?;
        if let Some(backend) = self.backend {
            write!(f, " / {backend}")?;
        }
        write!(f, " / {}", self.metric)
    }
}

/// Whether a row was measured.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// It was measured, and its answer was right.
    Ok,
    /// It crashed, timed out or gave a wrong answer.
    Failed,
    /// It was left out on purpose.
    Skipped,
}

impl Status {
    /// The status's name in a results file.
    pub fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Failed => "failed",
            Self::Skipped => "skipped",
        }
    }
}

/// A curve, such as a loss by step.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Series {
    /// What `x` counts.
    pub axis: String,
    /// Each point's place on the axis.
    #[serde(deserialize_with = "lenient::numbers")]
    pub x: Vec<f64>,
    /// Each point's figure; absent where it was not finite.
    pub y: Vec<Option<f64>>,
}

/// A case's place in a sweep.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Position {
    /// What the sweep varies.
    pub axis: String,
    /// Its value in this case.
    #[serde(deserialize_with = "lenient::number")]
    pub value: f64,
}

/// A row's value ÷ that of another subject in the same case.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Ratio {
    /// The subject in the denominator.
    pub subject: String,
    /// The ratio.
    #[serde(deserialize_with = "lenient::number")]
    pub value: f64,
    /// Its 99% interval.
    #[serde(default, deserialize_with = "lenient::interval")]
    pub interval: Option<[f64; 2]>,
}

pub(super) fn to_param(value: impl Serialize) -> Value {
    serde_json::to_value(value).unwrap_or_else(|error| Value::String(error.to_string()))
}
