//! All the crates together: a linear probe on a frozen, pretrained ResNet-18.

mod agreement;
mod baselines;
mod cached;
mod fashion;
mod inputs;
mod probe;
mod pytorch;
mod resnet;
mod sizes;
mod training;
mod weights;

use anyhow::{Context as _, Result};

use crate::inputs::Inputs;
use crate::suite::{Context, Limits, Suite};
pub use cached::SecondProcess;
pub use sizes::Finetune;
use sizes::Sources;
use training::Training;

impl Suite for Finetune {
    const NAME: &'static str = "finetune";
    const TITLE: &'static str = "A linear probe on a frozen ResNet-18";
    const ABOUT: &'static str = "Resident features, the loader and `Step` train a head on Fashion-MNIST, beside plain \
        Burn, which runs the backbone in every epoch, beside PyTorch, and beside features kept in memory by hand.";
    const ON_BACKENDS: bool = true;

    fn limit(&self, limits: &mut Limits) {
        limits
            .count("train_images", self.train_images, 64..=60_000)
            .count("test_images", self.test_images, 64..=10_000)
            .count("epochs", self.epochs, 1..=1000)
            .count("batch_size", self.batch_size, 1..=1024)
            .count("workers", self.workers, 0..=64)
            .count("plain_epochs", self.plain_epochs, 0..=1000)
            .count("torch_rounds", self.torch_rounds, 0..=1000)
            .count("epoch_samples", self.epoch_samples, 1..=1000);
    }

    fn runs_unasked(inputs: &Inputs) -> bool {
        inputs.data.is_some()
    }

    fn check_inputs(jobs: &[Self], inputs: &Inputs) -> Result<()> {
        inputs::check_inputs(inputs, jobs)
    }

    fn prepare(inputs: &mut Inputs) -> Result<()> {
        inputs::fetch_inputs(inputs)
    }

    fn run(&self, cx: &Context) -> Result<()> {
        let inputs = cx.inputs();
        let sources = Sources {
            data: inputs.data.clone().context("no --data")?,
            weights: inputs.weights.clone().context("no --weights")?,
        };
        cx.case("features", |case| agreement::check(&sources, cx, case));
        let scratch = cx.scratch()?;
        let folder = inputs.cache_dir.as_deref().unwrap_or(scratch.path());
        let training = Training {
            sizes: self,
            sources: &sources,
            cx,
        };
        let run = cx
            .case("probe", |case| training.probe(folder, case))
            .flatten();
        if let Some(run) = &run {
            cx.case("bf16 moments", |case| training.bf16_moments(run, case));
            cx.case("cached epoch", |case| {
                training.cached_epoch(&run.features, case)
            });
        }
        if self.train && self.torch_rounds > 0 {
            cx.case("beside pytorch", |case| pytorch::compare(&training, case));
        }
        if self.train && self.plain_epochs > 0 {
            cx.case("from nothing", |case| {
                training.beside_plain_burn(run.as_ref(), case)
            });
        }
        Ok(())
    }
}
