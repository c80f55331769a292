//! A model, a batch, and the answer that another backend gives for them.

use anyhow::{Result, ensure};
use burn::module::Module;
use burn::tensor::{Device, Tensor, TensorData};
use firebox_measure::{Parameters, Subject};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::networks::{Architecture, Network};
use crate::backend::Backend;
use crate::suite::Context;

const SEED: u64 = 0;
/// As a share of the largest output. It leaves room for a GPU's TF32 products.
const TOLERANCE: f32 = 5e-3;

pub struct Workload {
    device: Device,
    network: Network,
    parameters: Parameters,
    samples: usize,
    inputs: Vec<f32>,
    expected: Vec<f32>,
}

impl Workload {
    /// Prepares for batches of up to `samples`. Nothing runs on the measured device yet, so that
    /// the first call there is still the one that compiles.
    pub fn new(architecture: Architecture, samples: usize, cx: &Context) -> Result<Self> {
        let reference = match cx.backend() {
            Some(Backend::Flex) | None => Backend::Ndarray,
            Some(_) => Backend::Flex,
        };
        let reference = reference.open(None)?;
        reference.seed(SEED);
        let network = architecture.init(&reference);

        let mut rng = StdRng::seed_from_u64(SEED);
        let inputs: Vec<f32> = (0..samples * architecture.inputs())
            .map(|_| rng.random_range(-1.0..1.0))
            .collect();
        let batch = TensorData::new(inputs.clone(), [samples, architecture.inputs()]);
        let expected = network
            .forward(Tensor::from_data(batch, &reference))
            .into_data()
            .try_into_vec()?;

        let network = network.to_device(cx.device());
        let parameters = Parameters::of(&network);
        Ok(Self {
            device: cx.device().clone(),
            network,
            parameters,
            samples,
            inputs,
            expected,
        })
    }

    /// A subject that makes `passes` forward passes over the first `samples`, and checks each.
    pub fn subject(&self, name: &str, samples: usize, passes: usize) -> Subject<'_> {
        let width = self.inputs.len() / self.samples;
        let batch = TensorData::new(self.inputs[..samples * width].to_vec(), [samples, width]);
        let batch = Tensor::<2>::from_data(batch, &self.device);
        let expected = &self.expected[..samples * self.expected.len() / self.samples];
        let mut outputs = Vec::with_capacity(passes);
        let subject = Subject::staged(name, &self.device, move |span| {
            span.time(|| outputs.extend((0..passes).map(|_| self.network.forward(batch.clone()))))?;
            outputs.drain(..).try_for_each(|output| {
                check(&output.try_into_data()?.try_into_vec::<f32>()?, expected)
            })
        });
        subject.parameters(self.parameters)
    }
}

fn check(found: &[f32], expected: &[f32]) -> Result<()> {
    ensure!(
        found.len() == expected.len(),
        "there are {} outputs, expected {}",
        found.len(),
        expected.len()
    );
    let allowed = TOLERANCE
        * expected
            .iter()
            .fold(0.0, |largest, value| value.abs().max(largest));
    for (index, (found, expected)) in found.iter().zip(expected).enumerate() {
        ensure!(
            (found - expected).abs() <= allowed,
            "output {index} is {found}, and another backend gives {expected}"
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::check;

    #[test]
    fn a_wrong_missing_or_nan_output_fails_the_check() {
        let expected = [1.0, -2.0];
        assert!(check(&[1.0001, -2.0], &expected).is_ok());
        for wrong in [&[1.1, -2.0][..], &[1.0], &[f32::NAN, -2.0]] {
            assert!(check(wrong, &expected).is_err(), "{wrong:?}");
        }
    }
}
