//! A trainer as a subject, and the checks that all subjects train the same model.

use super::shape::Shape;
use super::trainers::{BF16, Task, Trainer};
use crate::suite::prelude::*;

/// Of losses that dropout or bf16 has moved.
pub const NOISY_TOLERANCE: f64 = 0.15;

pub struct Entrant<'a> {
    name: &'static str,
    trainer: Trainer<'a>,
    /// After each sample.
    losses: Vec<f64>,
}

impl<'a> Entrant<'a> {
    pub fn new(name: &'static str, trainer: Trainer<'a>) -> Self {
        Self {
            name,
            trainer,
            losses: Vec::new(),
        }
    }

    /// A trainer waits for its device itself.
    pub fn subject(&mut self) -> Subject<'_> {
        Subject::staged(self.name, Host, |span| {
            let (time, loss) = (self.trainer)()?;
            span.record(time);
            self.losses.push(loss);
            anyhow::Ok(())
        })
    }
}

/// Over the `planned` samples, every subject's loss must follow that of the first.
/// Rounding differs between kernels and grows with the steps, so later it need only stay low.
pub fn check_losses(entrants: &[Entrant], has_dropout: bool, planned: usize) -> Result<()> {
    let (first, expected) = (entrants[0].name, &entrants[0].losses[..planned]);
    let highest = expected.iter().copied().fold(0.0, f64::max);
    for Entrant { name, losses, .. } in entrants {
        let (early, late) = losses.split_at(planned);
        let follows = if has_dropout || *name == BF16 {
            let [found, expected] = [early, expected].map(|all| all.iter().sum::<f64>());
            (found - expected).abs() <= NOISY_TOLERANCE * expected
        } else {
            let is_close = |(a, b): (&f64, &f64)| (a - b).abs() <= 0.002 + 0.02 * b;
            early.iter().zip(expected).all(is_close)
        };
        ensure!(
            follows,
            "{name} has the losses {early:.3?}, and {first} {expected:.3?}"
        );
        let stays_low = late.iter().all(|loss| *loss <= 2.0 * highest);
        ensure!(stays_low, "the loss of {name} diverged: {late:.3?}");
    }
    Ok(())
}

/// Each subject draws masks of its own, so only without dropout can they agree closely.
pub fn check_without_dropout<'p>(
    case: &Case,
    task: Task,
    entrants: impl FnOnce(Task) -> Result<Vec<Entrant<'p>>>,
) -> Result<()> {
    if task.shape.dropout == 0.0 {
        return Ok(());
    }
    let shape = &Shape {
        dropout: 0.0,
        ..task.shape.clone()
    };
    let mut exact = entrants(Task { shape, ..task })?;
    let subjects = exact.iter_mut().map(Entrant::subject);
    let _ = case.measure(case.in_turns(2).warmup(0), subjects)?;
    check_losses(&exact, false, 2)
}
