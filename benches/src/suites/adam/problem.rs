//! The model and gradients that every step is timed on, and the check of the result. Values repeat
//! along a tensor, so a few scalar runs give the expected value of every weight.

use std::fmt;

use anyhow::{Result, ensure};
use burn::{
    module::Param,
    optim::GradientsParams,
    prelude::*,
    train::{InferenceStep, TrainOutput, TrainStep},
};
use firebox_report::Row;
use serde::Deserialize;

use super::reference::Method;
use crate::suite::Limits;

pub const LR: f64 = 1e-3;
pub const WEIGHT_DECAY: f64 = 0.01;
pub const ADAMW: Method = Method::AdamW {
    weight_decay: WEIGHT_DECAY,
};
/// The error allowed, as a share of the farthest that a weight has moved.
pub const TOLERANCE: f64 = 2e-3;

/// A prime, so that no vector or block lines up with it.
const PERIOD: usize = 61;

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(from = "[usize; 2]")]
pub struct Size {
    pub tensors: usize,
    pub elements: usize,
}

impl From<[usize; 2]> for Size {
    fn from([tensors, elements]: [usize; 2]) -> Self {
        Self { tensors, elements }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}", self.tensors, self.elements)
    }
}

impl Size {
    pub fn describe(self, row: Row) -> Row {
        row.param("tensors", self.tensors)
            .param("elements", self.elements)
    }

    pub fn limit(self, key: &str, limits: &mut Limits) {
        // Up to eight subjects are alive at once, with about four f32 for each weight.
        limits
            .count(key, self.tensors, 1..=10_000)
            .count(key, self.elements, 1..=1 << 28)
            .memory(key, &[self.tensors, self.elements, 8 * 16]);
    }
}

/// How a gradient's scale changes from step to step.
#[derive(Clone, Copy, Debug)]
pub enum Gradients {
    Changing,
    /// One gradient, then zeros, which lets the moments decay towards the subnormal range.
    Idle,
}

impl Gradients {
    pub fn scale(self, step: usize, tensor: usize) -> f64 {
        match self {
            Self::Idle if step > 0 => 0.0,
            _ => [1.0, 0.25, -0.5, 2.0, 0.75][(step + tensor) % 5],
        }
    }
}

/// A tensor's first weights, and the direction of its gradients.
fn direction(index: usize) -> f64 {
    ((index % PERIOD) as f64 - 30.5) / 32.0
}

#[derive(Module, Debug)]
pub struct Model {
    weights: Vec<Param<Tensor<1>>>,
    direction: Tensor<1>,
}

impl Model {
    pub fn new(size: Size, device: &Device) -> Self {
        let device = device.clone().autodiff();
        let values: Vec<f32> = (0..size.elements)
            .map(|index| direction(index) as f32)
            .collect();
        let tensor =
            || Tensor::from_data(TensorData::new(values.clone(), [size.elements]), &device);
        Self {
            weights: (0..size.tensors)
                .map(|_| Param::from_tensor(tensor()))
                .collect(),
            direction: tensor(),
        }
    }

    /// A real backward pass, which leaves the buffers and Burn's graph as training would.
    pub fn gradients(&self, gradients: Gradients, step: usize) -> GradientsParams {
        let term = |(tensor, weight): (usize, &Param<Tensor<1>>)| {
            (weight.val() * self.direction.clone()).sum() * gradients.scale(step, tensor)
        };
        let loss = Tensor::cat(self.weights.iter().enumerate().map(term).collect(), 0).sum();
        GradientsParams::from_grads(loss.backward(), self)
    }

    pub fn check(&self, expected: &Expected) -> Result<()> {
        for (tensor, weight) in self.weights.iter().enumerate() {
            expected.check(tensor, 0, weight.val().try_into_data()?.as_slice()?)?;
        }
        Ok(())
    }
}

impl TrainStep for Model {
    type Input = usize;
    type Output = ();

    fn step(&self, step: usize) -> TrainOutput<()> {
        TrainOutput {
            grads: self.gradients(Gradients::Changing, step),
            item: (),
        }
    }
}

/// `Learner` asks for this, and the suites never validate.
impl InferenceStep for Model {
    type Input = ();
    type Output = ();

    fn step(&self, (): ()) {}
}

/// What the weights should be after some steps.
#[derive(Clone, Copy, Debug)]
pub struct Expected {
    pub method: Method,
    pub gradients: Gradients,
    pub steps: usize,
    pub tolerance: f64,
}

impl Expected {
    /// Checks the weights of `tensor` from index `first` on.
    pub fn check(&self, tensor: usize, first: usize, weights: &[f32]) -> Result<()> {
        let after = |index| {
            let gradient = |step, _| direction(index) * self.gradients.scale(step, tensor);
            self.method.run(LR, self.steps, direction(index), gradient)
        };
        let expected: Vec<f64> = (0..PERIOD).map(after).collect();
        let moved = (0..PERIOD)
            .map(|index| (expected[index] - direction(index)).abs())
            .fold(0.0, f64::max);
        // Each step also rounds an f32 weight near 1.
        let allowed = moved * self.tolerance + self.steps as f64 * f64::from(f32::EPSILON);
        let cycle = expected.iter().cycle().skip(first % PERIOD);
        for (offset, (&found, expected)) in weights.iter().zip(cycle).enumerate() {
            ensure!(
                (f64::from(found) - expected).abs() <= allowed,
                "after {} steps, weight {} of tensor {tensor} is {found}, not {expected}",
                self.steps,
                first + offset
            );
        }
        Ok(())
    }
}
