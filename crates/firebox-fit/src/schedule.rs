use std::{f64::consts::PI, fmt};

use crate::error::{Error, Result};

/// The learning rate as a function of the number of steps taken: a warm-up from 0, then a constant,
/// linear or cosine course, which stays flat after the run's end. A number is a constant rate.
///
/// ```
/// # use firebox_fit::Schedule;
/// let schedule = Schedule::linear(0.5).warm_up(0.2);
/// assert_eq!([0, 1, 2, 6, 10, 99].map(|step| schedule.rate(step, 10)), [0.0, 0.25, 0.5, 0.25, 0.0, 0.0]);
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Schedule {
    course: Course,
    peak: f64,
    end: f64,
    warm_up: WarmUp,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Course {
    Constant,
    Linear,
    Cosine,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum WarmUp {
    Share(f64),
    Steps(u64),
}

impl Schedule {
    /// Stays at `rate`.
    pub fn constant(rate: f64) -> Self {
        Self::new(Course::Constant, rate)
    }

    /// Falls from `peak` to 0 in a straight line.
    pub fn linear(peak: f64) -> Self {
        Self::new(Course::Linear, peak)
    }

    /// Falls from `peak` to 0 along half a cosine.
    pub fn cosine(peak: f64) -> Self {
        Self::new(Course::Cosine, peak)
    }

    fn new(course: Course, peak: f64) -> Self {
        Self {
            course,
            peak,
            end: 0.0,
            warm_up: WarmUp::Steps(0),
        }
    }

    /// Rises from 0 over this share of the run's steps, from 0 to 1, rounded up to whole steps.
    pub fn warm_up(mut self, share: f64) -> Self {
        self.warm_up = WarmUp::Share(share);
        self
    }

    /// Rises from 0 over this many steps.
    pub fn warm_up_steps(mut self, steps: u64) -> Self {
        self.warm_up = WarmUp::Steps(steps);
        self
    }

    /// Ends a linear or cosine course at `rate` instead of 0.
    pub fn down_to(mut self, rate: f64) -> Self {
        self.end = rate;
        self
    }

    /// The rate of the step that follows `taken` others, in a run of `total` steps.
    pub fn rate(&self, taken: u64, total: u64) -> f64 {
        let warm_up = match self.warm_up {
            // 0.07 × 100 is a little over 7.
            WarmUp::Share(share) => (share * total as f64 * (1.0 - 1e-12)).ceil() as u64,
            WarmUp::Steps(steps) => steps,
        };
        let taken = taken.min(total);
        if taken < warm_up {
            return self.peak * taken as f64 / warm_up as f64;
        }
        let done = (taken - warm_up) as f64 / (total - warm_up).max(1) as f64;
        let height = match self.course {
            Course::Constant => return self.peak,
            Course::Linear => 1.0 - done,
            Course::Cosine => 0.5 * (1.0 + (PI * done).cos()),
        };
        self.end + (self.peak - self.end) * height
    }

    pub(crate) fn check(&self) -> Result<()> {
        let Self { peak, end, .. } = *self;
        let reason = match self.warm_up {
            _ if !(peak.is_finite() && peak >= 0.0) => {
                format!("expected a finite rate of at least 0, found {peak}")
            }
            _ if self.course == Course::Constant && end != 0.0 => {
                "`down_to` needs a linear or a cosine schedule".to_owned()
            }
            _ if !(0.0..=peak).contains(&end) => {
                format!("expected `down_to` from 0 to the peak {peak}, found {end}")
            }
            WarmUp::Share(share) if !(0.0..=1.0).contains(&share) => format!(
                "expected a share from 0 to 1 for `warm_up`, found {share}; `warm_up_steps` takes a count"
            ),
            _ => return Ok(()),
        };
        Err(Error::setting("rate", reason))
    }
}

impl From<f64> for Schedule {
    fn from(rate: f64) -> Self {
        Self::constant(rate)
    }
}

/// Checkpoints keep this text and compare it, so it must not change.
impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { peak, end, .. } = self;
        match self.course {
            Course::Constant => write!(f, "{peak}"),
            Course::Linear => write!(f, "linear from {peak} to {end}"),
            Course::Cosine => write!(f, "cosine from {peak} to {end}"),
        }?;
        match self.warm_up {
            WarmUp::Steps(0) => Ok(()),
            WarmUp::Steps(steps) => write!(f, " after a warm-up of {steps} steps"),
            WarmUp::Share(share) => write!(f, " after a warm-up of {share} of the run"),
        }
    }
}
