//! Checks on a suite's sizes, made before anything is allocated.

use std::fmt::Display;
use std::ops::RangeInclusive;

use toml::{Table, Value};

const GIB: u128 = 1 << 30;
const MOST_MEMORY: u128 = 16 * GIB;
const MOST_DISK: u128 = 256 * GIB;

/// Keys that mean the same in every suite, as a whole number or a list of them.
const USUAL_KEYS: [(&[&str], RangeInclusive<usize>); 6] = [
    (&["epochs", "runs", "steps", "reads", "writes"], 1..=100_000),
    (&["warmup"], 0..=100_000),
    (&["workers"], 0..=256),
    (&["batch_size", "width", "hidden"], 1..=65_536),
    (&["inputs", "rows", "batch", "samples"], 1..=1_000_000),
    (&["features", "elements"], 1..=1 << 28),
];

/// What is wrong with one key of a suite's settings.
#[derive(Debug)]
pub struct Problem {
    /// `None` where serde found the fault, which does not say in which key.
    pub key: Option<String>,
    pub message: String,
}

/// Collects the first broken limit of a suite's settings.
#[derive(Debug)]
pub struct Limits {
    problem: Option<Problem>,
}

impl Limits {
    /// Checks the usual keys among `sizes`. A value of another type is serde's to refuse.
    pub fn new(sizes: &Table) -> Self {
        let mut limits = Self { problem: None };
        for (keys, range) in USUAL_KEYS {
            for (key, value) in sizes.iter().filter(|(key, _)| keys.contains(&key.as_str())) {
                let number = |value: &Value| usize::try_from(value.as_integer()?).ok();
                let list = value
                    .as_array()
                    .and_then(|list| list.iter().map(number).collect::<Option<Vec<_>>>());
                if let Some(number) = number(value) {
                    limits.count(key, number, range.clone());
                } else if let Some(list) = list {
                    limits.counts(key, &list, range.clone());
                }
            }
        }
        limits
    }

    /// A list of 1 to 64 values, none of them twice.
    pub fn list<T: PartialEq + Display>(&mut self, key: &str, values: &[T]) -> &mut Self {
        let advice = format!("has {} values; give 1 to 64", values.len());
        self.require(key, (1..=64).contains(&values.len()), advice);
        for (position, value) in values.iter().enumerate().take(64) {
            let advice = format!("holds {value} twice; give each value once");
            self.require(key, !values[..position].contains(value), advice);
        }
        self
    }

    /// `key` is refused with `advice` unless `holds`.
    pub fn require(&mut self, key: &str, holds: bool, advice: impl Into<String>) -> &mut Self {
        if !holds && self.problem.is_none() {
            let message = format!("`{key}` {}", advice.into());
            self.problem = Some(Problem {
                key: Some(key.to_owned()),
                message,
            });
        }
        self
    }

    /// A whole number within `range`.
    pub fn count(&mut self, key: &str, value: usize, range: RangeInclusive<usize>) -> &mut Self {
        let advice = format!("is {value}; use {} to {}", range.start(), range.end());
        self.require(key, range.contains(&value), advice)
    }

    /// A list of 1 to 64 different whole numbers within `range`.
    pub fn counts(
        &mut self,
        key: &str,
        values: &[usize],
        range: RangeInclusive<usize>,
    ) -> &mut Self {
        for value in values {
            let advice = format!("holds {value}; use {} to {}", range.start(), range.end());
            self.require(key, range.contains(value), advice);
        }
        self.list(key, values)
    }

    /// A number within `range`, which no NaN is.
    pub fn number(&mut self, key: &str, value: f64, range: RangeInclusive<f64>) -> &mut Self {
        let advice = format!("is {value}; use {} to {}", range.start(), range.end());
        self.require(key, range.contains(&value), advice)
    }

    /// The product of `factors` is the bytes that the suite holds in memory at once.
    pub fn memory(&mut self, key: &str, factors: &[usize]) -> &mut Self {
        self.bytes(key, factors, MOST_MEMORY, "memory")
    }

    /// The product of `factors` is the bytes that the suite keeps on disk at once.
    pub fn disk(&mut self, key: &str, factors: &[usize]) -> &mut Self {
        self.bytes(key, factors, MOST_DISK, "disk")
    }

    fn bytes(&mut self, key: &str, factors: &[usize], most: u128, of: &str) -> &mut Self {
        let bytes = factors
            .iter()
            .fold(1u128, |bytes, &factor| bytes.saturating_mul(factor as u128));
        let advice = format!(
            "and the sizes beside it need {} GiB of {of}; choose sizes within the limit of {} GiB",
            bytes.div_ceil(GIB),
            most / GIB
        );
        self.require(key, bytes <= most, advice)
    }

    pub fn finish(self) -> Result<(), Problem> {
        self.problem.map_or(Ok(()), Err)
    }
}
