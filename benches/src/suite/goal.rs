//! Targets on the ratio of two subjects' times.

use std::fmt::Display;

use firebox_measure::Timings;
use firebox_report::{Target, Verdict};
use firebox_stats::Estimate;

/// The subject that speed-ups are claimed for.
pub const FIREBOX: &str = "firebox";

/// How our time should stand to that of the fastest of some rivals.
#[derive(Clone, Copy)]
pub struct Goal {
    id: &'static str,
    description: &'static str,
    subject: &'static str,
    rivals: &'static [&'static str],
    is_cost: bool,
    threshold: f64,
    /// How many times the rivals' resources we have.
    resources: f64,
}

impl Goal {
    /// The rivals' time ÷ ours should be at least 1, or what [`Self::of`] sets.
    pub const fn speedup(
        id: &'static str,
        rivals: &'static [&'static str],
        description: &'static str,
    ) -> Self {
        Self {
            id,
            description,
            subject: FIREBOX,
            rivals,
            is_cost: false,
            threshold: 1.0,
            resources: 1.0,
        }
    }

    /// Our time ÷ the rivals' should be at most 1, or what [`Self::of`] sets.
    pub const fn cost(
        id: &'static str,
        rivals: &'static [&'static str],
        description: &'static str,
    ) -> Self {
        Self {
            is_cost: true,
            ..Self::speedup(id, rivals, description)
        }
    }

    pub const fn of(self, threshold: f64) -> Self {
        Self { threshold, ..self }
    }

    /// An efficiency: the speed-up ÷ the ranks that we have and the rivals lack.
    pub const fn on_ranks(self, ranks: usize) -> Self {
        Self {
            resources: ranks as f64,
            ..self
        }
    }

    /// For another subject than `firebox`.
    pub const fn subject(self, subject: &'static str) -> Self {
        Self { subject, ..self }
    }

    pub(super) fn judge(&self, timings: &Timings) -> Target {
        let target = match self.is_cost {
            true => Target::at_most(self.id, self.threshold),
            false => Target::at_least(self.id, self.threshold),
        };
        let target = target.description(self.description);
        let ratios = (self.rivals.iter()).flat_map(|rival| timings.ratio(rival, self.subject));
        let speedup = ratios.reduce(least);
        match speedup.map(|it| it.map(|ratio| ratio / self.resources)) {
            Some(speedup) if self.is_cost => target.judge(anyhow::Ok(speedup.map(f64::recip))),
            Some(speedup) => target.judge(anyhow::Ok(speedup)),
            None => target.unjudged("unmeasured: a subject was skipped"),
        }
    }

    /// Whether more samples would be wasted: the verdict is clear, or no rival ran.
    pub(super) fn is_told(&self, timings: &Timings) -> bool {
        let target = self.judge(timings);
        target.verdict() != Verdict::Unclear || target.standing() == "unmeasured"
    }
}

/// The smaller of two figures, which lies between the lower of their low and of their high ends.
fn least(a: Estimate, b: Estimate) -> Estimate {
    let ends = a.interval.zip(b.interval);
    Estimate {
        value: a.value.min(b.value),
        interval: ends.map(|(a, b)| [a.low.min(b.low), a.high.min(b.high)].into()),
    }
}

/// Gives a [`Target`] its value.
pub trait Judge {
    /// Judges by the estimate's interval. Without an estimate, or with one from too few samples to
    /// have an interval, the verdict is unclear.
    fn judge(self, estimate: Result<Estimate, impl Display>) -> Target;
}

impl Judge for Target {
    fn judge(self, estimate: Result<Estimate, impl Display>) -> Target {
        match estimate {
            Ok(Estimate {
                value,
                interval: Some(range),
            }) => self.value(value).interval(range.low, range.high),
            Ok(Estimate {
                value,
                interval: None,
            }) => {
                let value = self.unit.format(value);
                self.unjudged(format!("{value}, from too few samples for an interval"))
            }
            Err(error) => self.unjudged(error),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use firebox_measure::{Bench, Host, Subject};

    use super::*;

    #[test]
    fn a_goal_is_met_only_when_every_rival_is_clearly_beaten() {
        let subjects =
            [(FIREBOX, [10, 10]), ("slow", [30, 30]), ("noisy", [15, 60])].map(|(name, nanos)| {
                Subject::staged(name, Host, move |span| {
                    span.record(Duration::from_nanos(nanos[span.call() % 2]));
                    anyhow::Ok(())
                })
            });
        let timings = Bench::builder()
            .samples(12)
            .build()
            .unwrap()
            .compare(subjects);
        for (goal, standing, is_told) in [
            (
                Goal::speedup("", &["slow", "absent"], "").of(2.0),
                "met",
                true,
            ),
            (
                Goal::speedup("", &["slow", "noisy"], "").of(2.0),
                "unclear",
                false,
            ),
            (
                Goal::speedup("", &["slow", "noisy"], "").of(4.0),
                "missed",
                true,
            ),
            (Goal::speedup("", &["slow"], "").on_ranks(4), "missed", true),
            (Goal::cost("", &["slow"], "").of(0.3), "missed", true),
            (Goal::speedup("", &["absent"], ""), "unmeasured", true),
        ] {
            let found = (goal.judge(&timings).standing(), goal.is_told(&timings));
            assert_eq!(found, (standing, is_told));
        }
    }
}
