//! Makes a run's random draws a function of its seed and its count of batches.

use burn::tensor::{Device, Distribution, Tensor};
use firebox_adam::{Error, tensor_file::read};
use firebox_backend::seed_pass;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::finite::is_host;

/// Each has a sequence of its own, or the noise on a batch would mirror its dropout masks.
#[derive(Clone, Copy)]
pub(crate) enum Draws {
    /// What the program draws before a batch, such as the batch itself.
    BeforeBatch,
    ForwardPass,
}

#[derive(Debug, Default)]
pub(crate) struct Seeder {
    pub seed: Option<u64>,
    /// Each rank draws other numbers from the one seed.
    pub rank: u64,
    devices: Vec<Device>,
    /// The last batch whose forward pass was seeded.
    seeded_pass: Option<u64>,
}

impl Seeder {
    /// Also draws a seed if there is none, from the device's generator, so that `Device::seed`
    /// still decides the whole run.
    pub fn add_device(&mut self, device: Device) -> Result<(), Error> {
        let device = device.without_autodiff();
        if !self.devices.contains(&device) {
            self.devices.push(device.clone());
        }
        if self.seed.is_none() {
            let drawn = Tensor::<1>::random([8], Distribution::Default, &device).into_dispatch();
            self.seed = Some(xxh3_64(read(&drawn)?.as_bytes()));
        }
        Ok(())
    }

    /// On a GPU this holds the thread until fusion has launched what is queued, which it would
    /// otherwise be free to move across the seeding. The device is not waited for.
    pub fn seed(&mut self, draws: Draws, batch: u64) {
        let Some(seed) = self.seed_of(draws, batch) else {
            return;
        };
        if let Draws::ForwardPass = draws {
            self.seeded_pass = Some(batch);
            seed_pass(Some(seed));
        }
        self.devices.iter().for_each(|device| device.seed(seed));
    }

    pub fn seed_of(&self, draws: Draws, batch: u64) -> Option<u64> {
        let seed = match draws {
            Draws::ForwardPass => self.seed?,
            Draws::BeforeBatch => xxh3_64(&self.seed?.to_le_bytes()),
        };
        let seed = match self.rank {
            0 => seed,
            rank => xxh3_64_with_seed(&seed.to_le_bytes(), rank),
        };
        Some(xxh3_64_with_seed(&batch.to_le_bytes(), seed))
    }

    /// Seeds for what comes before the batch after `batch`, if that is free or if nothing seeds the
    /// forward passes.
    pub fn seed_after(&mut self, batch: u64, was_replayed: bool) {
        seed_pass(None);
        let is_unseeded = !was_replayed && self.seeded_pass != Some(batch);
        if is_unseeded || self.devices.iter().all(is_host) {
            self.seed(Draws::BeforeBatch, batch + 1);
        }
    }
}
