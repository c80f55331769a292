//! A model, a batch, and the answer that another backend gives for them.

use anyhow::{Result, ensure};
use burn::module::Module;
use burn::tensor::{Device, Tensor, TensorData};
use firebox_measure::Subject;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::networks::{Architecture, CLASSES, Network};
use crate::backend::Backend;
use crate::suite::{Context, agrees};

const SEED: u64 = 0;
/// As a share of the largest output. It leaves room for a GPU's TF32 products.
const TOLERANCE: f32 = 5e-3;

pub struct Workload {
    architecture: Architecture,
    device: Device,
    network: Network,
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
        let expected = network.forward(Tensor::from_data(batch, &reference));
        Ok(Self {
            architecture,
            device: cx.device.clone(),
            network: network.to_device(&cx.device),
            inputs,
            expected: expected.into_data().try_into_vec()?,
        })
    }

    /// A forward pass over the first `samples`, which is checked each time.
    pub fn subject(&self, samples: usize) -> Subject<'_> {
        let width = self.architecture.inputs();
        let batch = TensorData::new(self.inputs[..samples * width].to_vec(), [samples, width]);
        let batch = Tensor::<2>::from_data(batch, &self.device);
        let subject = Subject::staged(self.architecture.name(), &self.device, move |span| {
            let output = span.time(|| self.network.forward(batch.clone()))?;
            let (found, expected) = (output.try_into_data()?, &self.expected[..samples * CLASSES]);
            ensure!(
                agrees(found.as_slice()?, expected, TOLERANCE),
                "another backend gives other outputs"
            );
            Ok(())
        });
        subject.model(&self.network)
    }
}
