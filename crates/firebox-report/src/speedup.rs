//! Which rows of a run are compared with which, and by how much they differ.

use firebox_stats::{Estimate, unpaired_ratio};

use crate::{Better, Measurement, Results, group::group_by};

/// How many times better one subject is than another in the same case. Under 1, it is worse.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Speedup<'a> {
    /// The row that the speed-up is claimed for.
    pub subject: &'a Measurement,
    /// The baseline or peer.
    pub other: &'a Measurement,
    /// The factor.
    pub value: f64,
    /// Its 99% interval; absent with too few samples.
    pub interval: Option<[f64; 2]>,
}

impl<'a> Speedup<'a> {
    /// The speed-up of `subject` over `other`, if both are positive figures of the same size, unit
    /// and direction.
    pub fn of(subject: &'a Measurement, other: &'a Measurement) -> Option<Self> {
        if !subject.is_like(other) {
            return None;
        }
        let (above, below) = match subject.better {
            Better::Lower => (other, subject),
            Better::Higher => (subject, other),
            Better::Neither => return None,
        };
        let positive = |row: &Measurement| row.figure().filter(|figure| *figure > 0.0);
        let plain = positive(above)? / positive(below)?;
        let estimate = given_ratio(above, below)
            .or_else(|| given_ratio(below, above).map(|ratio| ratio.map(f64::recip)))
            .or_else(|| unpaired_ratio(&above.samples, &below.samples).ok());
        let value = estimate.map_or(plain, |estimate| estimate.value);
        let interval = estimate.and_then(|estimate| estimate.interval);
        value.is_normal().then_some(Self {
            subject,
            other,
            value,
            interval: interval.map(Into::into),
        })
    }

    /// The backend of the subject or, if it has none, of the other.
    pub fn backend(&self) -> Option<&'a str> {
        self.subject.id().backend.or(self.other.id().backend)
    }

    /// Whether the value and its whole interval are over 1.
    pub fn is_win(&self) -> bool {
        self.value > 1.0 && self.interval.is_none_or(|[low, _]| low > 1.0)
    }

    /// Whether the value and its whole interval are under 1.
    pub fn is_loss(&self) -> bool {
        self.value < 1.0 && self.interval.is_none_or(|[_, high]| high < 1.0)
    }
}

fn given_ratio(above: &Measurement, below: &Measurement) -> Option<Estimate> {
    let mut ratios = above.ratios.iter();
    let ratio = ratios.find(|ratio| ratio.subject == below.subject && ratio.value > 0.0)?;
    let interval = ratio.interval.map(|[low, high]| [low.max(0.0), high]);
    (above.backend == below.backend).then(|| Estimate {
        value: ratio.value,
        interval: interval.map(Into::into),
    })
}

impl Results {
    /// Every speed-up that the [crate's conventions](crate) call for, in the order of the rows.
    pub fn speedups(&self) -> Vec<Speedup<'_>> {
        let rows = self.measurements.iter().filter(|row| !row.detail);
        let mut speedups = Vec::new();
        for (_, case) in group_by(rows, |row| (&row.suite, &row.case, &row.metric)) {
            for &subject in &case {
                let rivals = case.iter().filter(|other| {
                    let (ours, theirs) = (&subject.backend, &other.backend);
                    other.subject != subject.subject
                        && (ours == theirs || ours.is_none() || theirs.is_none())
                });
                let marked = subject.baseline || rivals.clone().any(|other| other.baseline);
                let chosen = rivals.filter(|other| match marked {
                    true => other.baseline && !subject.baseline,
                    false => subject.is_firebox() && !other.is_firebox(),
                });
                speedups.extend(chosen.filter_map(|other| Speedup::of(subject, other)));
            }
        }
        speedups
    }
}

impl Measurement {
    pub(crate) fn is_firebox(&self) -> bool {
        let rest = self.subject.strip_prefix("firebox");
        rest.is_some_and(|rest| !rest.starts_with(char::is_alphanumeric))
    }

    /// Whether the two figures may be divided by each other.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        // Another language's JSON writer may spell 1 as 1.0.
        let same_params = self.params.keys().eq(other.params.keys())
            && (self.params.values().zip(other.params.values()))
                .all(|(a, b)| a == b || (a.is_f64() != b.is_f64() && a.as_f64() == b.as_f64()));
        same_params && self.unit == other.unit && self.better == other.better
    }
}
