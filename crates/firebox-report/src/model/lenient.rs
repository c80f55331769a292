//! JSON has no NaN or infinity, and serde_json writes them as `null`. These readers accept that
//! `null`, so that no figure can make a file unreadable.

use serde::{Deserialize, Deserializer};

pub(super) fn number<'de, D: Deserializer<'de>>(input: D) -> Result<f64, D::Error> {
    Ok(Option::deserialize(input)?.unwrap_or(f64::NAN))
}

pub(super) fn finite_numbers<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<f64>, D::Error> {
    let numbers = Option::<Vec<Option<f64>>>::deserialize(input)?;
    Ok(numbers.into_iter().flatten().flatten().collect())
}

/// A `null` end is an open one.
pub(super) fn interval<'de, D: Deserializer<'de>>(input: D) -> Result<Option<[f64; 2]>, D::Error> {
    let ends = Option::<[Option<f64>; 2]>::deserialize(input)?;
    Ok(ends.map(|[low, high]| {
        [
            low.unwrap_or(f64::NEG_INFINITY),
            high.unwrap_or(f64::INFINITY),
        ]
    }))
}

/// Puts the ends in order, and leaves open an end that is NaN.
pub(super) fn ordered(low: f64, high: f64) -> [f64; 2] {
    let low = if low.is_nan() { f64::NEG_INFINITY } else { low };
    let high = if high.is_nan() { f64::INFINITY } else { high };
    [low.min(high), low.max(high)]
}

pub(super) fn numbers<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<f64>, D::Error> {
    let numbers = Vec::<Option<f64>>::deserialize(input)?;
    Ok(numbers.iter().map(|n| n.unwrap_or(f64::NAN)).collect())
}
