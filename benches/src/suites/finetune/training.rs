//! The cases that train: our run, and our run beside each baseline.

use std::cell::Cell;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use firebox_measure::{Host, Subject};
use firebox_report::{Better, Row, Target, Unit};

use super::baselines::{InDataset, InTensor, Plain};
use super::cached::{CachedFeed, Precomputed, SecondProcess};
use super::probe::{Feed, Optimizer, Probe};
use super::{Finetune, Sources};
use crate::backend::Backend;
use crate::suite::{Case, Context, Judge};

/// The training images, test images, epochs and batch size that the targets are stated for.
const STATED_SIZES: [usize; 4] = [10_000, 2_000, 10, 64];

pub struct Training<'a> {
    pub sizes: &'a Finetune,
    pub sources: &'a Sources,
    pub cx: &'a Context,
}

/// All epochs with Firebox, from opening the cache on.
pub struct Run {
    pub features: Precomputed,
    probe: Probe,
    time: Duration,
}

impl Training<'_> {
    /// Trains with the cache in `folder`, and proves that each image was computed at most once.
    pub fn probe(&self, folder: &Path, case: &Case) -> Result<Run> {
        let run = self.run(folder, case)?;
        let (accuracy, counters) = (run.probe.accuracy()?, &run.features.counters);
        let images = self.sizes.all_images() as u64;
        ensure!(
            counters.misses <= images,
            "{} misses for {images} images",
            counters.misses
        );
        let second = SecondProcess {
            sizes: self.sizes.clone(),
            sources: self.sources.clone(),
            folder: folder.to_owned(),
            backend: self.cx.backend().unwrap_or(Backend::Flex),
            adapter: self.cx.adapter().map(str::to_owned),
        };
        let later_misses = second.misses()?;
        ensure!(
            later_misses == 0,
            "a second process missed {later_misses} images"
        );

        let row = self.row(case, self.sizes.epochs);
        case.record(
            row.value("accuracy", Unit::Fraction, accuracy)
                .better(Better::Higher),
        );
        let curve = run
            .probe
            .accuracies
            .iter()
            .zip(1..)
            .map(|(&accuracy, epoch)| (f64::from(epoch), accuracy));
        case.record(row.series("test accuracy by epoch", Unit::Fraction, "epoch", curve));
        case.record(row.duration("filling time", run.features.time).detail());
        for (metric, count) in [
            ("misses", counters.misses),
            ("hits recomputed as a check", counters.checks),
            ("misses in a second process", later_misses),
        ] {
            case.record(row.value(metric, Unit::Count, count as f64).detail());
        }
        let target = Target::at_least("finetune-accuracy", 0.805).unit(Unit::Fraction);
        self.target(
            case,
            target
                .description("test accuracy after the last epoch")
                .value(accuracy),
        );
        case.finding(format!(
            "The probe reaches {} test accuracy; {} of {images} images were computed, and {later_misses} in a second process.",
            Unit::Fraction.format(accuracy),
            counters.misses,
        ));
        Ok(run)
    }

    /// The same run again with bf16 moments.
    pub fn bf16_moments(&self, exact: &Run, case: &Case) -> Result<()> {
        let mut probe = Probe::new(Optimizer::firebox(true)?, self.cx.device());
        probe.epochs(
            self.sizes.epochs,
            &CachedFeed::new(self.sizes, &exact.features, self.cx.device())?,
        )?;
        let accuracy = probe.accuracy()?;
        let row = self.row(case, self.sizes.epochs).subject("firebox-bf16");
        case.record(
            row.value("accuracy", Unit::Fraction, accuracy)
                .better(Better::Higher),
        );
        let target = Target::at_most("adam-bf16-accuracy", 0.005).unit(Unit::Number);
        let target = target.description("test accuracy with f32 moments − with bf16 moments");
        self.target(case, target.value(exact.probe.accuracy()? - accuracy));
        Ok(())
    }

    /// A cached epoch beside three ways to hold the features in memory.
    pub fn cached_epoch(&self, features: &Precomputed, case: &Case) -> Result<()> {
        let (sizes, device) = (self.sizes, self.cx.device());
        let ours = CachedFeed::new(sizes, features, device)?;
        let tensor = InTensor::new(sizes, features, device)?;
        let datasets = [0, 1].map(|workers| InDataset::new(sizes, &tensor, workers));
        let peers: [(&str, &dyn Feed); 3] = [
            ("burn, one tensor", &tensor),
            ("burn, data set", &datasets[0]),
            ("burn, data set and a worker", &datasets[1]),
        ];
        let subject = |name: &str, optimizer, feed| {
            let mut probe = Probe::new(optimizer, device);
            // An epoch waits for the device itself.
            Subject::staged(name, Host, move |span| {
                span.record(probe.epoch(feed)?);
                if span.is_warmup() {
                    Ok(())
                } else {
                    probe.accuracy().map(drop)
                }
            })
        };
        let mut subjects = vec![subject(
            "firebox",
            Optimizer::firebox(false)?,
            &ours as &dyn Feed,
        )];
        subjects.extend(peers.map(|(name, feed)| subject(name, Optimizer::burn(), feed)));
        let bench = case
            .bench()
            .warmup(2)
            .samples(sizes.epoch_samples)
            .rounds(sizes.epoch_samples)
            .build()?;
        let comparison = bench.compare(subjects);
        case.record_all(comparison.measurements(&self.row(case, 1)));

        let ratios = peers
            .iter()
            .map(|(name, _)| comparison.ratio(name, "firebox"))
            .collect::<Result<Vec<_>, _>>()?;
        let fastest = ratios
            .into_iter()
            .min_by(|a, b| a.value.total_cmp(&b.value))
            .context("no peer");
        let target = Target::at_least("finetune-vs-memory", 1.0).description(
            "an epoch of Burn with the features in memory, its fastest way ÷ a cached epoch",
        );
        self.target(case, target.judge(fastest));
        Ok(())
    }

    /// Plain Burn, beside a run of ours that began with an empty cache.
    pub fn beside_plain_burn(&self, earlier: Option<&Run>, case: &Case) -> Result<()> {
        let (sizes, device) = (self.sizes, self.cx.device());
        let ours =
            match earlier.filter(|run| run.features.counters.misses == sizes.all_images() as u64) {
                Some(run) => Some(run.time),
                None if sizes.plain_epochs == sizes.epochs => {
                    Some(self.run(self.cx.scratch()?.path(), case)?.time)
                }
                None => None,
            };
        case.record_all(ours.map(|time| self.row(case, sizes.epochs).duration("time", time)));

        let done = Cell::new(0);
        let batch_done = |images| {
            case.progress(
                done.replace(done.get() + images),
                sizes.plain_epochs * sizes.all_images(),
            )
        };
        let mut probe = Probe::new(Optimizer::burn(), device);
        let epochs = probe.epochs(
            sizes.plain_epochs,
            &Plain::new(sizes, self.sources, device, &batch_done)?,
        )?;
        let (accuracy, total) = (probe.accuracy()?, epochs.iter().sum::<Duration>());
        let row = self.row(case, sizes.plain_epochs).subject("burn");
        case.record(row.duration("time", total));
        case.record(row.durations("epoch time", epochs.iter().copied()).detail());
        case.record(
            row.value("accuracy", Unit::Fraction, accuracy)
                .better(Better::Higher)
                .detail(),
        );

        if let Some(ours) = ours.filter(|_| sizes.plain_epochs == sizes.epochs) {
            // Our time is mostly one pass of the backbone, which varies as much as a plain epoch does.
            let ratio_at = |epoch: Option<&Duration>| {
                epoch.map_or(f64::NAN, |epoch| {
                    epoch.div_duration_f64(ours) * epochs.len() as f64
                })
            };
            let target = Target::at_least("finetune-vs-burn", 8.0).description(
                "all epochs of plain Burn ÷ ours from an empty cache; the interval takes its fastest and slowest epoch",
            );
            let target = target.value(total.div_duration_f64(ours));
            self.target(
                case,
                target.interval(ratio_at(epochs.iter().min()), ratio_at(epochs.iter().max())),
            );
        }
        Ok(())
    }

    fn run(&self, folder: &Path, case: &Case) -> Result<Run> {
        let (sizes, device) = (self.sizes, self.cx.device());
        let features = Precomputed::fill(sizes, self.sources, folder, device, |done, total| {
            case.progress(done, total)
        })?;
        let mut probe = Probe::new(Optimizer::firebox(false)?, device);
        let train = || probe.epochs(sizes.epochs, &CachedFeed::new(sizes, &features, device)?);
        let (epochs, training) = firebox_measure::time(device, train)?;
        epochs?;
        probe.accuracy()?;
        Ok(Run {
            time: features.time + training,
            features,
            probe,
        })
    }

    fn row(&self, case: &Case, epochs: usize) -> Row {
        let row = case
            .row("firebox")
            .param("train images", self.sizes.train_images);
        row.param("test images", self.sizes.test_images)
            .param("batch size", self.sizes.batch_size)
            .param("epochs", epochs)
    }

    fn target(&self, case: &Case, target: Target) {
        let sizes = self.sizes;
        if [
            sizes.train_images,
            sizes.test_images,
            sizes.epochs,
            sizes.batch_size,
        ] == STATED_SIZES
        {
            case.target(target);
        }
    }
}
