//! All the crates together: a linear probe on a frozen ResNet-18. `finetune` has the real images
//! and weights, and `whole-job` made-up ones.

mod cases;
mod feeds;
mod probe;
mod resnet;
mod sources;

use crate::args::Inputs;
use crate::suite::{Entry, prelude::*};
use cases::Job;
use feeds::Setup;
use resnet::ResNet18;
use sources::{Sources, check_weights, fetch_weights, images};

pub fn suites() -> Vec<Entry> {
    vec![Entry::of::<Finetune>(), Entry::of::<WholeJob>()]
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Finetune {
    train_images: usize,
    test_images: usize,
    epochs: usize,
    batch_size: usize,
    workers: usize,
    seed: u64,
    /// Epochs of plain Burn, each of which costs a pass of the backbone.
    plain_epochs: usize,
    /// Whole jobs of ours and of PyTorch's, in alternation.
    torch_rounds: usize,
    /// Timed epochs of each subject that has the features at hand.
    epoch_samples: usize,
    /// Without it, only the features are checked.
    train: bool,
}

fn limit_job([train, test]: [usize; 2], batch_size: usize, limits: &mut Limits) {
    limits
        .count("train_images", train, 10..=60_000)
        .count("test_images", test, 10..=10_000)
        .count("batch_size", batch_size, 1..=1024);
}

impl Suite for Finetune {
    const NAME: &str = "finetune";
    const TITLE: &str = "A linear probe on a frozen ResNet-18";
    const ABOUT: &str = "Resident features, the loader and `Step` train a head on Fashion-MNIST: beside \
        PyTorch, beside features kept in memory by hand, and beside plain Burn, which runs the \
        backbone in every epoch.";
    const PARAMS: &[&str] = &["train_images", "test_images", "batch_size", "epochs"];

    fn limit(&self, limits: &mut Limits) {
        limit_job(
            [self.train_images, self.test_images],
            self.batch_size,
            limits,
        );
        limits
            .count("plain_epochs", self.plain_epochs, 0..=1000)
            .count("torch_rounds", self.torch_rounds, 0..=1000)
            .count("epoch_samples", self.epoch_samples, 1..=1000);
    }

    fn runs_unasked(inputs: &Inputs) -> bool {
        inputs.data.is_some()
    }

    fn check_inputs(jobs: &[Self], inputs: &Inputs) -> Result<()> {
        for job in jobs {
            images(inputs, [job.train_images, job.test_images])?;
        }
        inputs.weights.as_deref().map_or(Ok(()), check_weights)
    }

    fn prepare(inputs: &mut Inputs) -> Result<()> {
        if let Some(folder) = &inputs.cache_dir {
            let made = std::fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder));
            made.with_context(|| format!("cannot write to --cache-dir {}", folder.display()))?;
        }
        if inputs.weights.is_none() {
            inputs.weights = Some(fetch_weights()?);
        }
        Ok(())
    }

    fn run(&self, cx: &Context) -> Result<()> {
        let sources = &Sources::read(cx.inputs(), [self.train_images, self.test_images])?;
        let resnet = &ResNet18::load(&sources.weights, &cx.device)?;
        let setup = Setup {
            images: &sources.images,
            resnet,
            device: &cx.device,
            batch_size: self.batch_size,
            workers: self.workers,
            seed: self.seed,
        };
        let job = Job {
            setup,
            sources,
            epochs: self.epochs,
            is_generated: false,
        };
        cx.case("features", |case| job.features(case));
        if !self.train {
            return Ok(());
        }
        let scratch = cx.scratch()?;
        let folder = cx.inputs().cache_dir.as_deref().unwrap_or(scratch.path());
        let run = cx.case("probe", |case| job.probe(case, folder));
        if let Some(run) = &run {
            cx.case("bf16 moments", |case| job.bf16_moments(case, run));
            cx.case("cached epoch", |case| {
                job.cached_epoch(case, run, self.epoch_samples)
            });
        }
        if self.torch_rounds > 0 {
            cx.case("whole job", |case| job.whole(case, self.torch_rounds));
        }
        if self.plain_epochs > 0 {
            cx.case("beside plain Burn", |case| {
                job.beside_plain_burn(case, run.as_ref(), self.plain_epochs)
            });
        }
        Ok(())
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WholeJob {
    train_images: usize,
    test_images: usize,
    epochs: usize,
    batch_size: usize,
    runs: usize,
}

impl Suite for WholeJob {
    const NAME: &str = "whole-job";
    const TITLE: &str = "The whole job, on made-up data";
    const ABOUT: &str = "The job of `finetune` on generated images and random weights, from an empty \
        cache: beside Burn and PyTorch, which compute the features once and keep them in memory.";
    const PARAMS: &[&str] = Finetune::PARAMS;

    fn limit(&self, limits: &mut Limits) {
        limit_job(
            [self.train_images, self.test_images],
            self.batch_size,
            limits,
        );
    }

    fn run(&self, cx: &Context) -> Result<()> {
        let scratch = cx.scratch()?;
        let sources = &Sources::generate(scratch.path(), [self.train_images, self.test_images])?;
        let resnet = &ResNet18::load(&sources.weights, &cx.device)?;
        let setup = Setup {
            images: &sources.images,
            resnet,
            device: &cx.device,
            batch_size: self.batch_size,
            workers: 1,
            seed: 0,
        };
        let job = Job {
            setup,
            sources,
            epochs: self.epochs,
            is_generated: true,
        };
        // It also warms both backbones up.
        cx.case("features", |case| job.features(case));
        let name = format!("{} images", self.train_images + self.test_images);
        cx.case(&name, |case| job.whole(case, self.runs));
        Ok(())
    }
}
