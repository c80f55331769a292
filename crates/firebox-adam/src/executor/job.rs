//! One parameter's update, as both the whole-model step and the drop-in hand it to an executor.

use burn::{
    backend::TensorMetadata,
    tensor::{Device, TensorData},
};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::{
    encoding::Planes,
    kernel::Kernel,
    params::{FILLED, Place},
    precision::Precision,
    rule::{Coefficients, Rule},
    scaling::{Policy, Scaler},
    state::{BucketView, State, Storage},
};

const PLACED: &str = "the state was placed where its kernel wants it";

/// The tensors are not empty, and agree in shape, dtype and device. The kernel runs on that device.
pub(crate) struct Job<'a> {
    /// For errors.
    pub path: &'a str,
    pub param: Place<'a>,
    pub grad: Place<'a>,
    pub state: &'a mut Option<State>,
    pub precision: Precision,
    pub kernel: Kernel,
    pub rule: &'a Rule,
    pub lr: f64,
    /// Selects the noise of stochastic rounding, where the moments need that.
    pub noise_seed: Option<u64>,
}

/// What the gradients are multiplied by.
#[cfg_attr(not(feature = "cubecl"), expect(dead_code))]
pub(crate) enum Scaling<'a> {
    Known(f64),
    /// Every job has the CubeCL kernel, on the device that holds the scaler's scale state. The device
    /// works out the factor, and whether to skip the step.
    OnDevice(Policy, &'a mut Scaler),
}

/// What holds for all the jobs of a step.
#[cfg_attr(not(feature = "cubecl"), expect(dead_code))]
pub(crate) struct Pass<'a> {
    pub scaling: Scaling<'a>,
    /// The CubeCL kernel writes over the weights even if something else refers to them.
    pub overwrite: bool,
}

impl Job<'_> {
    pub fn len(&self) -> usize {
        self.grad.as_ref().expect(FILLED).shape().num_elements()
    }

    pub fn device(&self) -> Device {
        Device::new(self.grad.as_ref().expect(FILLED).device())
    }

    pub fn count_step(&mut self) {
        let state = self.state.as_mut().expect(PLACED);
        state.steps = state.steps.saturating_add(1);
    }

    pub fn steps(&self) -> u64 {
        self.state.as_ref().expect(PLACED).steps
    }

    pub fn coefficients(&self, grad_scale: f64) -> Coefficients<f64> {
        self.rule.coefficients(self.lr, self.steps(), grad_scale)
    }

    pub fn has_coefficients_of(&self, other: &Self) -> bool {
        (self.steps(), self.lr, self.rule) == (other.steps(), other.lr, other.rule)
    }

    /// Where this update starts in the sequence that stochastic rounding draws from. It depends on
    /// the seed and the step alone, so a resumed run draws the same noise.
    pub fn noise_start(&self) -> u32 {
        self.noise_seed.map_or(0, |seed| {
            xxh3_64_with_seed(&self.steps().to_le_bytes(), seed) as u32
        })
    }

    pub fn view(&self) -> Option<&BucketView> {
        match &self.state.as_ref()?.storage {
            Storage::Device(view) => Some(view),
            Storage::Host(_) => None,
        }
    }
}

pub(super) fn host_planes(state: &mut Option<State>) -> Planes<&mut TensorData> {
    match &mut state.as_mut().expect(PLACED).storage {
        Storage::Host(planes) => (**planes).as_mut(),
        Storage::Device(_) => unreachable!("{PLACED}"),
    }
}
