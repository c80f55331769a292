use std::fmt;

use serde::{Deserialize, Serialize};

/// What a figure counts. Reports choose the prefix: 21,000 [`Unit::Nanoseconds`] reads `21.0 µs`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "Option<String>", into = "String")]
#[non_exhaustive]
pub enum Unit {
    /// A duration; `ns` in the file.
    Nanoseconds,
    /// A size; `bytes`.
    Bytes,
    /// A data rate; `bytes/s`.
    BytesPerSecond,
    /// A rate of whatever the metric names; `1/s`.
    PerSecond,
    /// A number of things; `count`.
    Count,
    /// A factor, shown as `6.70×`; `ratio`.
    Ratio,
    /// A share from 0 to 1, shown as a percentage; `fraction`.
    Fraction,
    /// A plain number, such as a loss; `number`.
    #[default]
    Number,
    /// Any other unit, shown after the number as it is written.
    Other(String),
}

impl Unit {
    /// The unit's name in a results file.
    pub fn name(&self) -> &str {
        match self {
            Self::Nanoseconds => "ns",
            Self::Bytes => "bytes",
            Self::BytesPerSecond => "bytes/s",
            Self::PerSecond => "1/s",
            Self::Count => "count",
            Self::Ratio => "ratio",
            Self::Fraction => "fraction",
            Self::Number => "number",
            Self::Other(name) => name,
        }
    }

    pub(super) fn usually_better(&self) -> Better {
        match self {
            Self::Nanoseconds | Self::Bytes => Better::Lower,
            Self::BytesPerSecond | Self::PerSecond => Better::Higher,
            _ => Better::Neither,
        }
    }
}

impl From<&str> for Unit {
    fn from(name: &str) -> Self {
        [
            Self::Nanoseconds,
            Self::Bytes,
            Self::BytesPerSecond,
            Self::PerSecond,
            Self::Count,
            Self::Ratio,
            Self::Fraction,
            Self::Number,
        ]
        .into_iter()
        .find(|unit| unit.name() == name)
        .unwrap_or_else(|| Self::Other(name.into()))
    }
}

impl From<Option<String>> for Unit {
    fn from(name: Option<String>) -> Self {
        name.as_deref().map(Self::from).unwrap_or_default()
    }
}

impl From<Unit> for String {
    fn from(unit: Unit) -> Self {
        unit.name().into()
    }
}

impl fmt::Display for Unit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// Which way a figure improves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Better {
    /// Less is better, as for a time.
    Lower,
    /// More is better, as for a throughput.
    Higher,
    /// The figure only describes: it gets no speed-up, and its change is never a regression.
    #[default]
    Neither,
}
