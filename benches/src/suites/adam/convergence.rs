//! The suite `convergence`: our Adam against Burn's SGD on Σ cᵢ(xᵢ − 5)², from 0.

use anyhow::{Context as _, Result, ensure};
use burn::{module::Param, optim::GradientsParams, prelude::*};
use firebox_measure::Subject;
use firebox_report::Unit;
use serde::Deserialize;

use super::{
    reference::Method,
    trainee::{FIREBOX, Optimizer, SGD},
};
use crate::suite::{Case, Context, Limits, Suite};

const MINIMUM: f64 = 5.0;
const RIVALS: [(&str, Method); 2] = [
    (FIREBOX, Method::AdamW { weight_decay: 0.0 }),
    (SGD, Method::Sgd),
];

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
    const NAME: &'static str = "convergence";
    const TITLE: &'static str = "Adam against SGD";
    const ABOUT: &'static str = "How near Adam and SGD get to the minimum of (x − 5)², and of a badly conditioned \
        sum of such terms, in the same number of steps. The time is that of one step, with its backward pass.";
    const ON_BACKENDS: bool = true;

    fn limit(&self, limits: &mut Limits) {
        for (key, rates) in [("rates", &self.rates), ("grid", &self.grid)] {
            limits.require(key, (1..=64).contains(&rates.len()), "needs 1 to 64 rates");
            for (position, &rate) in rates.iter().enumerate() {
                limits.number(key, rate, 1e-9..=100.0);
                limits.require(
                    key,
                    !rates[..position].contains(&rate),
                    format!("holds {rate} twice; give each rate once"),
                );
            }
        }
        limits
            .count("steps", self.steps, 1..=10_000)
            .count("dimensions", self.dimensions, 2..=4096)
            .number("condition", self.condition, 1.0..=1e12);
    }

    fn run(&self, cx: &Context) -> Result<()> {
        let parabola = [1.0];
        for &rate in &self.rates {
            cx.case(&format!("parabola at rate {rate}"), |case| {
                self.contest(cx, case, &parabola, [rate; 2], None)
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
                self.contest(cx, case, curvatures, rates, Some(problem))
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
        cx: &Context,
        case: &Case,
        curvatures: &[f64],
        rates: [f64; 2],
        problem: Option<&str>,
    ) -> Result<()> {
        let device = cx.device();
        let mut descents = [
            Descent::new(
                Optimizer::firebox(0.0, false)?,
                rates[0],
                curvatures,
                device,
            ),
            Descent::new(Optimizer::sgd(), rates[1], curvatures, device),
        ];
        let subjects = descents.iter_mut().zip(RIVALS).map(|(descent, (name, _))| {
            Subject::staged(name, device.clone(), |span| -> Result<()> {
                let loss = span.time(|| descent.step())??;
                descent.losses.push(loss.try_into_scalar()?);
                Ok(())
            })
        });
        let comparison = case
            .bench()
            .warmup(0)
            .samples(self.steps)
            .build()?
            .compare(subjects);

        let row = case
            .row(FIREBOX)
            .param("steps", self.steps)
            .param("dimensions", curvatures.len());
        let mut errors = Vec::new();
        for (descent, (name, method)) in descents.iter().zip(RIVALS) {
            comparison.timing(name)?;
            let end = descent.position()?;
            for (found, expected) in
                end.iter()
                    .zip(self.reference(method, descent.rate, curvatures))
            {
                let close = (found - expected).abs() <= 1e-2 * expected.abs().max(1.0);
                ensure!(
                    close,
                    "{name} ended at {found}, not {expected}, at rate {}",
                    descent.rate
                );
            }
            let losses = descent
                .losses
                .iter()
                .copied()
                .chain([descent.loss()?.try_into_scalar()?]);
            let row = row.subject(name);
            case.record(
                row.value("error", Unit::Number, error(&end))
                    .note(format!("rate {}", descent.rate)),
            );
            case.record(row.series(
                "loss",
                Unit::Number,
                "step",
                (0..).map(f64::from).zip(losses),
            ));
            errors.push(error(&end));
        }
        // A step of one optimizer is no substitute for a step of the other, so there is no speed-up to report.
        case.record_all(
            comparison
                .measurements(&row)
                .into_iter()
                .map(|time| time.detail()),
        );
        if let Some(problem) = problem {
            case.finding(verdict(problem, [errors[0], errors[1]], rates));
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
        "On the {problem}, {outcome}: Adam {adam:.1e} away at rate {adam_rate}, SGD {sgd:.1e} at rate {sgd_rate}."
    )
}

/// The root mean square distance from the minimum.
fn error(position: &[f64]) -> f64 {
    (position.iter().map(|x| (x - MINIMUM).powi(2)).sum::<f64>() / position.len() as f64).sqrt()
}

struct Descent {
    optimizer: Optimizer,
    rate: f64,
    curvatures: Tensor<1>,
    /// Absent during a step, and after one that failed.
    x: Option<Param<Tensor<1>>>,
    /// The loss before each step.
    losses: Vec<f64>,
}

impl Descent {
    fn new(optimizer: Optimizer, rate: f64, curvatures: &[f64], device: &Device) -> Self {
        let device = device.clone().autodiff();
        let x = Some(Param::from_tensor(Tensor::zeros(
            [curvatures.len()],
            &device,
        )));
        Self {
            optimizer,
            rate,
            curvatures: Tensor::from_data(curvatures, &device),
            x,
            losses: Vec::new(),
        }
    }

    fn x(&self) -> Result<Tensor<1>> {
        Ok(self.x.as_ref().context("a step failed")?.val())
    }

    fn position(&self) -> Result<Vec<f64>> {
        Ok(self.x()?.try_into_data()?.iter().collect())
    }

    fn loss(&self) -> Result<Tensor<1>> {
        Ok(((self.x()? - MINIMUM).square() * self.curvatures.clone()).sum())
    }

    fn step(&mut self) -> Result<Tensor<1>> {
        let loss = self.loss()?;
        let x = self.x.take().context("a step failed")?;
        let grads = GradientsParams::from_grads(loss.backward(), &x);
        self.x = Some(self.optimizer.step(self.rate, x, grads)?);
        Ok(loss)
    }
}
