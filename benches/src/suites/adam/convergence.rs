//! `convergence`: our Adam against Burn's SGD on Σ cᵢ(xᵢ − 5)², from 0.

use burn::{module::Param, optim::GradientsParams, prelude::*};

use super::contenders::{Optimizer, SGD};
use super::problem::Method;
use crate::suite::prelude::*;

const MINIMUM: f64 = 5.0;
const RIVALS: [(&str, Method); 2] = [(FIREBOX, Method::AdamW(0.0)), (SGD, Method::Sgd)];

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Convergence {
    steps: usize,
    /// Both optimizers run the parabola at each of these.
    rates: Vec<f64>,
    /// The rates from which each optimizer gets its best.
    grid: Vec<f64>,
    /// Of the badly conditioned problem.
    dimensions: usize,
    /// Its largest curvature ÷ its smallest.
    condition: f64,
}

impl Suite for Convergence {
    const NAME: &str = "convergence";
    const TITLE: &str = "Adam against SGD";
    const ABOUT: &str = "How near Adam and SGD get to the minimum of (x − 5)², and of a badly conditioned \
        sum of such terms, in the same number of steps. The time is that of one step, with its backward pass.";
    const PARAMS: &[&str] = &["steps"];

    fn limit(&self, limits: &mut Limits) {
        for (key, rates) in [("rates", &self.rates), ("grid", &self.grid)] {
            limits.list(key, rates);
            for &rate in rates {
                limits.number(key, rate, 1e-9..=100.0);
            }
        }
        limits
            .count("dimensions", self.dimensions, 2..=4096)
            .number("condition", self.condition, 1.0..=1e12);
    }

    fn run(&self, cx: &Context) -> Result<()> {
        let parabola = [1.0];
        for &rate in &self.rates {
            cx.case(&format!("parabola at rate {rate}"), |case| {
                self.contest(case, &parabola, [rate; 2], None)
            });
        }
        let curvature = |i: usize| {
            self.condition
                .powf(-(i as f64) / (self.dimensions - 1) as f64)
        };
        let valley: Vec<_> = (0..self.dimensions).map(curvature).collect();
        for (problem, curvatures) in [
            ("parabola", &parabola[..]),
            ("badly conditioned problem", &valley),
        ] {
            cx.case(&format!("{problem} at the best rates"), |case| {
                let rates = RIVALS.map(|(_, method)| self.best_rate(method, curvatures));
                self.contest(case, curvatures, rates, Some(problem))
            });
        }
        Ok(())
    }
}

impl Convergence {
    fn reference(&self, method: Method, rate: f64, curvatures: &[f64]) -> Vec<f64> {
        let end = |&curvature: &f64| {
            method.run(rate, self.steps, 0.0, |_, x| {
                2.0 * curvature * (x - MINIMUM)
            })
        };
        curvatures.iter().map(end).collect()
    }

    /// The search runs on the scalar twin, which the run on tensors is then checked against.
    fn best_rate(&self, method: Method, curvatures: &[f64]) -> f64 {
        let errors = self
            .grid
            .iter()
            .map(|&rate| (rate, error(&self.reference(method, rate, curvatures))));
        let best = errors
            .filter(|(_, error)| error.is_finite())
            .min_by(|a, b| a.1.total_cmp(&b.1));
        best.map_or(self.grid[0], |(rate, _)| rate)
    }

    fn contest(
        &self,
        case: &Case,
        curvatures: &[f64],
        rates: [f64; 2],
        problem: Option<&str>,
    ) -> Result<()> {
        let device = case.cx.device.clone().autodiff();
        let weights = Tensor::<1>::from_data(curvatures, &device);
        let loss = |x: &Param<Tensor<1>>| ((x.val() - MINIMUM).square() * weights.clone()).sum();
        case.describe(|row| row.param("dimensions", curvatures.len()));
        let mut errors = [0.0; 2];
        for (index, ((name, method), rate)) in RIVALS.into_iter().zip(rates).enumerate() {
            let mut optimizer = Optimizer::new(name, 0.0)?;
            let mut x = Param::from_tensor(Tensor::zeros([curvatures.len()], &device));
            let (mut losses, mut times) = (vec![loss(&x).try_into_scalar::<f64>()?], Vec::new());
            for _ in 0..self.steps {
                let (stepped, time) = firebox_measure::time(&device, || {
                    let grads = GradientsParams::from_grads(loss(&x).backward(), &x);
                    optimizer.step(rate, x, grads)
                })?;
                x = stepped?;
                times.push(time);
                losses.push(loss(&x).try_into_scalar()?);
            }
            let end: Vec<f64> = x.val().try_into_data()?.iter().collect();
            for (found, expected) in end.iter().zip(self.reference(method, rate, curvatures)) {
                let is_close = (found - expected).abs() <= 1e-2 * expected.abs().max(1.0);
                ensure!(
                    is_close,
                    "{name} ended at {found}, not {expected}, at rate {rate}"
                );
            }
            errors[index] = error(&end);
            let row = case.row(name);
            case.record([
                row.value("error", Unit::Number, errors[index])
                    .note(format!("rate {rate}")),
                row.series(
                    "loss",
                    Unit::Number,
                    "step",
                    (0..).map(f64::from).zip(losses),
                ),
                // A step of one is no substitute for a step of the other, so there is no speed-up.
                row.durations("time", times).detail(),
            ]);
        }
        if let Some(problem) = problem {
            case.finding(verdict(problem, errors, rates));
        }
        Ok(())
    }
}

fn verdict(problem: &str, [adam, sgd]: [f64; 2], [adam_rate, sgd_rate]: [f64; 2]) -> String {
    let outcome = match adam.total_cmp(&sgd) {
        std::cmp::Ordering::Less => "Adam ends nearer the minimum",
        std::cmp::Ordering::Equal => "both end as near the minimum",
        std::cmp::Ordering::Greater => "SGD ends nearer the minimum",
    };
    format!(
        "On the {problem}, {outcome}: Adam {adam:.1e} away at rate {adam_rate}, \
         SGD {sgd:.1e} at rate {sgd_rate}."
    )
}

/// The root mean square distance from the minimum.
fn error(position: &[f64]) -> f64 {
    (position.iter().map(|x| (x - MINIMUM).powi(2)).sum::<f64>() / position.len() as f64).sqrt()
}
