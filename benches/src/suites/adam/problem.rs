//! The model and gradients that every step is timed on, and the check of the result. Values repeat
//! along a tensor, so a few scalar runs give the expected value of every weight.

use std::fmt;

use burn::{
    module::Param,
    optim::GradientsParams,
    prelude::*,
    train::{InferenceStep, TrainOutput, TrainStep},
};

use crate::suite::prelude::*;

pub const LR: f64 = 1e-3;
pub const WEIGHT_DECAY: f64 = 0.01;
pub const EPSILON: f64 = 1e-8;
const BETAS: (f64, f64) = (0.9, 0.999);
/// The error allowed, as a share of the farthest that a weight has moved.
const TOLERANCE: f64 = 2e-3;
/// A prime, so that no vector or block lines up with it.
const PERIOD: usize = 61;

/// Tensors, and the elements of each.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
pub struct Size(pub usize, pub usize);

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}", self.0, self.1)
    }
}

impl Size {
    pub fn limit(self, key: &str, limits: &mut Limits) {
        // Up to five subjects are alive at once, with about four f32 for each weight.
        limits
            .count(key, self.0, 1..=10_000)
            .count(key, self.1, 1..=1 << 28)
            .memory(key, &[self.0, self.1, 5 * 16]);
    }
}

/// How a gradient's scale changes from step to step.
pub fn scale(step: usize, tensor: usize) -> f64 {
    [1.0, 0.25, -0.5, 2.0, 0.75][(step + tensor) % 5]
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
    pub fn new(Size(tensors, elements): Size, device: &Device) -> Self {
        let values = Vec::from_iter((0..elements).map(|index| direction(index) as f32));
        let tensor = || Tensor::from_data(&values[..], &device.clone().autodiff());
        Self {
            weights: (0..tensors).map(|_| Param::from_tensor(tensor())).collect(),
            direction: tensor(),
        }
    }

    /// A real backward pass, which leaves the buffers and Burn's graph as training would.
    pub fn gradients(&self, step: usize) -> GradientsParams {
        let term = |(tensor, weight): (usize, &Param<Tensor<1>>)| {
            (weight.val() * self.direction.clone()).sum() * scale(step, tensor)
        };
        let loss = Tensor::cat(self.weights.iter().enumerate().map(term).collect(), 0).sum();
        GradientsParams::from_grads(loss.backward(), self)
    }

    pub fn check(&self, method: Method, steps: usize) -> Result<()> {
        for (tensor, weight) in self.weights.iter().enumerate() {
            method.check(steps, tensor, 0, weight.val().try_into_data()?.as_slice()?)?;
        }
        Ok(())
    }
}

impl TrainStep for Model {
    type Input = usize;
    type Output = ();

    fn step(&self, step: usize) -> TrainOutput<()> {
        TrainOutput {
            grads: self.gradients(step),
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

/// The optimizers for one number in f64, as their papers write them.
#[derive(Clone, Copy, Debug)]
pub enum Method {
    /// With this weight decay, and PyTorch's betas and epsilon.
    AdamW(f64),
    Sgd,
}

impl Method {
    /// The weight after `steps` steps from `start`, where `gradient` takes the step and the weight.
    pub fn run(
        self,
        lr: f64,
        steps: usize,
        start: f64,
        gradient: impl Fn(usize, f64) -> f64,
    ) -> f64 {
        let (beta1, beta2) = BETAS;
        let (mut weight, mut m, mut v) = (start, 0.0, 0.0);
        let (mut power1, mut power2) = (1.0, 1.0);
        for step in 0..steps {
            let g = gradient(step, weight);
            weight -= lr
                * match self {
                    Self::Sgd => g,
                    Self::AdamW(weight_decay) => {
                        m = beta1 * m + (1.0 - beta1) * g;
                        v = beta2 * v + (1.0 - beta2) * g * g;
                        (power1, power2) = (power1 * beta1, power2 * beta2);
                        m / (1.0 - power1) / ((v / (1.0 - power2)).sqrt() + EPSILON)
                            + weight_decay * weight
                    }
                };
        }
        weight
    }

    /// Checks the weights of `tensor` from index `first` on, after so many `steps` of the model.
    pub fn check(self, steps: usize, tensor: usize, first: usize, weights: &[f32]) -> Result<()> {
        let after = |index| {
            self.run(LR, steps, direction(index), |step, _| {
                direction(index) * scale(step, tensor)
            })
        };
        let expected: Vec<f64> = (0..PERIOD).map(after).collect();
        let moves = (0..PERIOD).map(|index| (expected[index] - direction(index)).abs());
        // Each step also rounds an f32 weight near 1.
        let allowed =
            moves.fold(0.0, f64::max) * TOLERANCE + steps as f64 * f64::from(f32::EPSILON);
        for (index, &found) in (first..).zip(weights) {
            let expected = expected[index % PERIOD];
            ensure!(
                (f64::from(found) - expected).abs() <= allowed,
                "after {steps} steps, weight {index} of tensor {tensor} is {found}, not {expected}"
            );
        }
        Ok(())
    }
}
