//! The cases that train: our run, and our run beside each baseline.

use std::cell::Cell;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use firebox_measure::{Host, Subject};
use firebox_report::{Better, Row, Target, Unit};

use super::baselines::{InDataset, InTensor, Plain};
use super::cached::{CachedFeed, Precomputed, SecondProcess};
use super::probe::{Feed, Probe};
use super::{Finetune, Sources};
use crate::backend::Backend;
use crate::suite::{Case, Context, Hardware, Judge};

/// The training images, test images, epochs and batch size that the targets are stated for.
const STATED_SIZES: [usize; 4] = [10_000, 2_000, 10, 64];
/// The full batch and the short last one each run eagerly until they are recorded.
const WARM_UP_STEPS: u64 = 8;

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
    pub fn probe(&self, folder: &Path, case: &Case) -> Result<Option<Run>> {
        let skip = |reason| {
            case.record(case.row("firebox").skipped("accuracy", reason));
            Ok(None)
        };
        let features = match (self.sizes.train, self.sizes.train_on_filled_cache) {
            (true, _) => Some(self.fill(folder, case)?),
            (false, false) => return skip("`train` is false"),
            (false, true) => Precomputed::find(self.sizes, self.sources, folder)?,
        };
        let Some(features) = features else {
            return skip(
                "`train` is false, as it is on a software adapter, where filling takes hours; \
                 give a --cache-dir that another backend fills",
            );
        };
        let run = self.run(features)?;
        let (accuracy, counters) = (run.probe.accuracy()?, &run.features.counters);
        let images = self.sizes.all_images() as u64;
        ensure!(
            counters.misses <= images,
            "{} misses for {images} images",
            counters.misses
        );
        let later_misses = self
            .sizes
            .train
            .then(|| self.later_misses(folder))
            .transpose()?;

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
        self.replays(&run.probe, &row, case)?;
        let mut origin = "the features are those of an earlier run".to_owned();
        if let Some(later_misses) = later_misses {
            case.record(row.duration("filling time", run.features.time).detail());
            for (metric, count) in [
                ("misses", counters.misses),
                ("hits recomputed as a check", counters.checks),
                ("misses in a second process", later_misses),
            ] {
                case.record(row.value(metric, Unit::Count, count as f64).detail());
            }
            origin = format!(
                "{} of {images} images were computed, and {later_misses} in a second process",
                counters.misses
            );
        }
        let target = Target::at_least("finetune-accuracy", 0.81).unit(Unit::Fraction);
        self.target(
            case,
            target
                .description("test accuracy after the last epoch")
                .value(accuracy),
        );
        let accuracy = Unit::Fraction.format(accuracy);
        case.finding(format!(
            "The probe reaches {accuracy} test accuracy; {origin}."
        ));
        Ok(Some(run))
    }

    fn later_misses(&self, folder: &Path) -> Result<u64> {
        let second = SecondProcess {
            sizes: self.sizes.clone(),
            sources: self.sources.clone(),
            folder: folder.to_owned(),
            backend: self.cx.backend().unwrap_or(Backend::Flex),
            adapter: self.cx.adapter().map(str::to_owned),
        };
        let misses = second.misses()?;
        ensure!(misses == 0, "a second process missed {misses} images");
        Ok(misses)
    }

    /// Records how many steps were replayed, and fails if a GPU replayed too few.
    fn replays(&self, probe: &Probe, row: &Row, case: &Case) -> Result<()> {
        let report = probe
            .report()
            .context("the probe did not train through `Step`")?;
        let steps = report.replayed + report.eager;
        let share = report.replayed as f64 / steps as f64;
        let how = format!("{} of {steps}; the last: {}", report.replayed, report.mode);
        ensure!(
            self.cx.backend() != Some(Backend::Wgpu) || report.eager <= WARM_UP_STEPS + steps / 10,
            "too few steps were replayed: {how}"
        );
        case.record(row.value("replayed steps", Unit::Fraction, share).note(how));
        Ok(())
    }

    /// The same run again with bf16 moments.
    pub fn bf16_moments(&self, exact: &Run, case: &Case) -> Result<()> {
        let mut probe = Probe::firebox(true, self.cx.device())?;
        probe.epochs(
            self.sizes.epochs,
            &CachedFeed::resident(self.sizes, &exact.features, self.cx.device())?,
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

    /// An epoch of resident features beside three ways to hold them in memory by hand, and beside
    /// reading them from disk. All train through the same `Step`.
    pub fn cached_epoch(&self, features: &Precomputed, case: &Case) -> Result<()> {
        let (sizes, device) = (self.sizes, self.cx.device());
        let ours = CachedFeed::resident(sizes, features, device)?;
        let from_disk = CachedFeed::from_disk(sizes, features, device)?;
        let tensor = InTensor::new(sizes, features, device)?;
        let datasets = [0, 1].map(|workers| InDataset::new(sizes, &tensor, workers));
        let peers: [(&str, &dyn Feed); 3] = [
            ("burn, one tensor", &tensor),
            ("burn, data set", &datasets[0]),
            ("burn, data set and a worker", &datasets[1]),
        ];
        let subject = |(name, feed): (&str, _)| {
            let mut probe = Probe::firebox(false, device)?;
            // An epoch waits for the device itself.
            Ok(Subject::staged(name, Host, move |span| {
                span.record(probe.epoch(feed)?);
                if span.is_warmup() {
                    Ok(())
                } else {
                    probe.accuracy().map(drop)
                }
            }))
        };
        let own: [(&str, &dyn Feed); 2] = [("firebox", &ours), ("firebox-from-disk", &from_disk)];
        let subjects = own
            .into_iter()
            .chain(peers)
            .map(subject)
            .collect::<Result<Vec<_>>>()?;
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
        let target = Target::at_least("finetune-vs-memory", 0.95).description(
            "an epoch with the features in memory by hand, its fastest way ÷ with resident features",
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
                None if sizes.plain_epochs == sizes.epochs => Some(self.whole_job(case)?.0),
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
        let mut probe = Probe::burn(device);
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
            // On a GPU a pass of the backbone costs little more than the head's epoch.
            let least = if Hardware::of(self.cx) == Hardware::Gpu {
                4.0
            } else {
                8.0
            };
            let target = Target::at_least("finetune-vs-burn", least).description(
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

    /// The time of a run from an empty cache, and its accuracy.
    pub fn whole_job(&self, case: &Case) -> Result<(Duration, f64)> {
        let folder = self.cx.scratch()?;
        let run = self.run(self.fill(folder.path(), case)?)?;
        Ok((run.time, run.probe.accuracy()?))
    }

    fn fill(&self, folder: &Path, case: &Case) -> Result<Precomputed> {
        let progress = |done, total| case.progress(done, total);
        Precomputed::fill(self.sizes, self.sources, folder, self.cx.device(), progress)
    }

    fn run(&self, features: Precomputed) -> Result<Run> {
        let (sizes, device) = (self.sizes, self.cx.device());
        let mut probe = Probe::firebox(false, device)?;
        let train = || {
            probe.epochs(
                sizes.epochs,
                &CachedFeed::resident(sizes, &features, device)?,
            )
        };
        let (epochs, training) = firebox_measure::time(device, train)?;
        epochs?;
        probe.accuracy()?;
        Ok(Run {
            time: features.time + training,
            features,
            probe,
        })
    }

    pub fn row(&self, case: &Case, epochs: usize) -> Row {
        let row = case
            .row("firebox")
            .param("train images", self.sizes.train_images);
        row.param("test images", self.sizes.test_images)
            .param("batch size", self.sizes.batch_size)
            .param("epochs", epochs)
    }

    pub fn target(&self, case: &Case, target: Target) {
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
