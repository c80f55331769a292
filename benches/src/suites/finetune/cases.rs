//! The cases of the job: our run, and our run beside each baseline.

use std::path::Path;
use std::time::Duration;

use burn::data::dataloader::batcher::Batcher;
use burn::tensor::{Device, Tensor};
use firebox_measure::time;

use super::feeds::{Ours, Setup};
use super::probe::{Feed, LEARNING_RATE, Probe, WEIGHT_DECAY};
use super::resnet::{FEATURES, ResNet18};
use super::sources::{ImageBatcher, Sources};
use crate::suite::prelude::*;

const SCRIPT: &str = include_str!("../../../peers/finetune_torch.py");
/// Of the first test images, one line each, as that script prints them.
const TORCH_FEATURES: &str = include_str!("pytorch_features.txt");
const CHECKED_IMAGES: usize = 4;
const TOLERANCE: f32 = 1e-3;
const TORCH: &str = "pytorch";
const BY_HAND: [&str; 3] = [
    "burn, one tensor",
    "burn, data set",
    "burn, data set and a worker",
];
const VS_TORCH: Goal = Goal::speedup(
    "finetune-vs-torch",
    &[TORCH],
    "PyTorch's whole job, with its features computed once ÷ ours from an empty cache",
);
const VS_MEMORY: Goal = Goal::speedup(
    "finetune-vs-memory",
    &BY_HAND,
    "An epoch with the features in memory by hand, its fastest way ÷ with resident features",
);

pub struct Job<'a> {
    pub setup: Setup<'a>,
    pub sources: &'a Sources,
    pub epochs: usize,
    /// Whether the images and weights are made up, so that PyTorch's stored features do not apply.
    pub is_generated: bool,
}

/// All epochs with Firebox, from opening the cache on.
pub struct Run {
    feed: Ours,
    probe: Probe,
    time: Duration,
}

impl Job<'_> {
    /// Proves that the fused backbone computes what it should, before any time is trusted.
    pub fn features(&self, case: &Case) -> Result<()> {
        let images =
            |device| ImageBatcher.batch(self.sources.images[1][..CHECKED_IMAGES].to_vec(), device);
        let read = |features: Tensor<2>| {
            anyhow::Ok(Vec::from_iter(features.try_into_data()?.iter::<f32>()))
        };
        let ours = read(self.setup.resnet.folded()(images(self.setup.device)))?;
        let (name, expected) = if self.is_generated {
            let flex = Device::flex();
            let resnet = ResNet18::load(&self.sources.weights, &flex)?;
            (
                "Burn's layers on flex",
                read(resnet.forward(images(&flex)))?,
            )
        } else {
            let values = TORCH_FEATURES.split_whitespace().map(str::parse);
            ("PyTorch", values.collect::<Result<_, _>>()?)
        };
        let differences = ours.iter().zip(&expected).map(|(a, b)| (a - b).abs());
        let largest = differences.max_by(f32::total_cmp).unwrap_or(f32::NAN);
        ensure!(
            largest <= TOLERANCE && ours.len() == expected.len(),
            "the features differ from those of {name} by {largest}, and may by {TOLERANCE}; \
             --data must be Fashion-MNIST, and --weights those of timm/resnet18.a1_in1k"
        );
        let (metric, sum) = (
            format!("largest difference from {name}"),
            ours[..FEATURES].iter().sum::<f32>(),
        );
        case.detail(FIREBOX, &metric, Unit::Number, f64::from(largest));
        case.detail(FIREBOX, "sum of test/0", Unit::Number, f64::from(sum));
        Ok(())
    }

    fn run(&self, folder: &Path) -> Result<Run> {
        let mut probe = Probe::firebox(false, self.setup.device)?;
        let (feed, time) = time(self.setup.device, || {
            let feed = self.setup.ours(folder)?;
            probe.epochs(self.epochs, &feed).map(|_| feed)
        })?;
        let feed = feed?;
        Ok(Run { feed, probe, time })
    }

    fn all_images(&self) -> u64 {
        self.sources.images.iter().map(Vec::len).sum::<usize>() as u64
    }

    /// Trains with the cache in `folder`.
    pub fn probe(&self, case: &Case, folder: &Path) -> Result<Run> {
        let run = self.run(folder)?;
        let (accuracy, computed) = (run.probe.accuracy()?, run.feed.computed);
        let curve = (1..).map(f64::from).zip(run.probe.accuracies.clone());
        let row = case.row(FIREBOX);
        case.record([
            row.value("accuracy", Unit::Fraction, accuracy)
                .better(Better::Higher),
            row.series("test accuracy by epoch", Unit::Fraction, "epoch", curve),
        ]);
        case.detail(FIREBOX, "misses", Unit::Count, computed as f64);
        let target = Target::at_least("finetune-accuracy", 0.81).unit(Unit::Fraction);
        case.target(
            target
                .description("Test accuracy after the last epoch")
                .value(accuracy),
        );
        let (accuracy, images) = (Unit::Fraction.format(accuracy), self.all_images());
        case.finding(format!("The probe reaches {accuracy} test accuracy; {computed} of {images} images were computed."));
        Ok(run)
    }

    /// The same run again with bf16 moments.
    pub fn bf16_moments(&self, case: &Case, exact: &Run) -> Result<()> {
        let accuracy = Probe::firebox(true, self.setup.device)?.epochs(self.epochs, &exact.feed)?;
        case.detail("firebox-bf16", "accuracy", Unit::Fraction, accuracy);
        let target = Target::at_most("adam-bf16-accuracy", 0.005).unit(Unit::Number);
        let target = target.description("Test accuracy with f32 moments − with bf16 moments");
        case.target(target.value(exact.probe.accuracy()? - accuracy));
        Ok(())
    }

    /// An epoch of resident features beside three ways to hold them in memory by hand. All train
    /// through the same `Step`.
    pub fn cached_epoch(&self, case: &Case, run: &Run, samples: usize) -> Result<()> {
        let (device, tensor) = (
            self.setup.device,
            self.setup.in_tensor(self.setup.resnet.folded()),
        );
        let feeds: [&dyn Feed; 4] = [
            &run.feed,
            &tensor,
            &tensor.in_dataset(0),
            &tensor.in_dataset(1),
        ];
        let mut subjects = Vec::new();
        for (name, feed) in [FIREBOX].into_iter().chain(BY_HAND).zip(feeds) {
            let mut probe = Probe::firebox(false, device)?;
            subjects.push(Subject::staged(name, device, move |span| {
                span.time(|| probe.epoch(feed))??;
                if span.is_warmup() {
                    Ok(())
                } else {
                    probe.accuracy().map(drop)
                }
            }));
        }
        let bench = case.in_turns(samples).warmup(2);
        case.compare(bench, subjects, &[VS_MEMORY.of(0.95)])
            .map(drop)
    }

    /// From loaded files to the last score, beside those who compute the features once and keep them.
    pub fn whole(&self, case: &Case, rounds: usize) -> Result<()> {
        let (cx, setup) = (case.cx, self.setup);
        let (torch, scratch) = (cx.torch(SCRIPT)?, cx.scratch()?);
        let file = scratch.path().join("images");
        let images = setup.images.iter().flatten();
        let bytes = images.flat_map(|image| image.pixels.into_iter().chain([image.label]));
        std::fs::write(&file, Vec::from_iter(bytes))?;

        let (torch, mut accuracies) = (case.peer(TORCH, &torch), Vec::new());
        if torch.is_none() && !self.is_generated {
            return Ok(());
        }
        accuracies.push((FIREBOX, 0.0));
        accuracies.extend(self.is_generated.then_some(("burn-precomputed", 0.0)));
        accuracies.extend(torch.map(|_| (TORCH, 0.0)));
        let job = &|name| match (name, torch) {
            (FIREBOX, _) => {
                let run = self.run(cx.scratch()?.path())?;
                Ok((run.time, run.probe.accuracy()?))
            }
            (TORCH, Some(peer)) => {
                let (nanos, accuracy) = peer.ask(&json!({
                "do": "job", "device": peer.device, "images": file, "lr": LEARNING_RATE,
                "weights": self.sources.weights, "weight_decay": WEIGHT_DECAY,
                "sizes": {"train_images": setup.images[0].len(), "epochs": self.epochs,
                "batch_size": setup.batch_size, "seed": setup.seed},
                }))?;
                Ok((Duration::from_nanos(nanos), accuracy))
            }
            _ => {
                let (accuracy, time) = time(setup.device, || {
                    let feed = setup.in_tensor(|images| setup.resnet.forward(images));
                    Probe::burn(setup.device).epochs(self.epochs, &feed)
                })?;
                anyhow::Ok((time, accuracy?))
            }
        };
        let subjects = accuracies.iter_mut().map(|(name, accuracy)| {
            Subject::staged(*name, Host, move |span| {
                let time;
                (time, *accuracy) = job(*name)?;
                span.record(time);
                anyhow::Ok(())
            })
        });
        let is_judged = !self.is_generated && cx.hardware == Hardware::Cpu;
        let goal = is_judged.then_some(VS_TORCH.of(1.5));
        let _ = case.compare(case.in_turns(rounds).warmup(0), subjects, goal.as_slice())?;
        // They shuffle differently, and the scatter shrinks with the test set's root.
        let scatter = 1.0 / (setup.images[1].len() as f64).sqrt();
        for &(name, accuracy) in &accuracies {
            let is_close = (accuracy - accuracies[0].1).abs() <= scatter;
            ensure!(is_close, "the accuracies differ: {accuracies:?}");
            case.detail(name, "accuracy", Unit::Fraction, accuracy);
        }
        Ok(())
    }

    /// Plain Burn for so many `epochs`, beside a run of ours that began with an empty cache.
    pub fn beside_plain_burn(
        &self,
        case: &Case,
        earlier: Option<&Run>,
        epochs: usize,
    ) -> Result<()> {
        let ours = match earlier.filter(|run| run.feed.computed == self.all_images()) {
            Some(run) => run.time,
            None => self.run(case.cx.scratch()?.path())?.time,
        };
        let (mut probe, feed, mut times) = (
            Probe::burn(self.setup.device),
            self.setup.plain(),
            Vec::new(),
        );
        for done in 0..epochs {
            case.progress(done, epochs);
            let (trained, time) = time(self.setup.device, || probe.epoch(&feed))?;
            times.push(trained.map(|()| time)?);
        }
        let (row, total) = (case.row("burn").param("epochs", epochs), times.iter().sum());
        case.record([
            case.row(FIREBOX).duration("time", ours),
            row.duration("time", total),
            row.durations("epoch time", times.clone()).detail(),
            row.value("accuracy", Unit::Fraction, probe.accuracy()?)
                .detail(),
        ]);
        // Our time is mostly one pass of the backbone, which varies as much as a plain epoch does.
        times.sort();
        let [low, high] =
            [times[0], times[epochs - 1]].map(|it| it.div_duration_f64(ours) * epochs as f64);
        // On a GPU a pass of the backbone costs little more than the head's epoch.
        let least = if case.cx.hardware == Hardware::Gpu {
            4.0
        } else {
            8.0
        };
        let target = Target::at_least("finetune-vs-burn", least).description(
            "Plain Burn, which runs the backbone in every epoch ÷ ours from an empty cache",
        );
        case.target(
            target
                .value(total.div_duration_f64(ours))
                .interval(low, high),
        );
        Ok(())
    }
}
