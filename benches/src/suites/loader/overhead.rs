//! `loader-overhead`: whether the loader, left to itself, ever loses to no loader or to Burn's.

use std::sync::Arc;
use std::time::Duration;

use burn::data::dataloader::DataLoader;
use burn::nn::loss::CrossEntropyLossConfig;
use burn::nn::{Initializer, Linear, LinearConfig};
use burn::tensor::{Int, Tensor};
use firebox_adam::AdamW;
use firebox_loader::Loader;
use firebox_train::Step;

use super::samples::{Batch, ReadCost, Samples, Sizes, consume};
use super::trainer::{Job, Losses};
use crate::suite::prelude::*;

const SYNCHRONOUS: &str = "synchronous";
const BURN: &str = "burn";
/// Ours with the same batcher as Burn's loader, where `firebox` collates and uploads apart.
const ONE_STAGE: &str = "firebox-batcher";
const CLASSES: usize = 10;
/// Loading's share of a synchronous step, where there is something to hide.
const LOADING_SHARE: f64 = 0.3;
/// The speed at which the loader counts as not losing.
const PAR: f64 = 0.97;
const VS_SYNC: Goal = Goal::speedup(
    "loader-vs-sync",
    &[SYNCHRONOUS],
    "A synchronous epoch ÷ ours",
)
.of(PAR);
const VS_BURN: Goal = Goal::speedup(
    "loader-vs-burn",
    &[BURN],
    "An epoch of Burn's loader ÷ ours",
)
.of(PAR);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Overhead {
    samples: usize,
    shape: [usize; 2],
    small_samples: usize,
    small_features: usize,
    batch_size: usize,
    hidden: usize,
    workers: Vec<usize>,
    tiny_steps: usize,
    probe_steps: usize,
    epochs: usize,
    /// For epochs of a few milliseconds, which vary more.
    short_epochs: usize,
}

impl Suite for Overhead {
    const NAME: &str = "loader-overhead";
    const TITLE: &str = "What the loader costs";
    const ABOUT: &str = "An epoch with our loader beside Burn's and beside synchronous loading: feeding \
        long and short steps, and loading alone. Then with slow loading to hide, and with none.";
    const PARAMS: &[&str] = &["hidden"];
    /// Hiding needs a free core, and ndarray's matrix products have threads apart from rayon's.
    const ENVIRONMENT: &[(&str, &str)] = &[("MATMUL_NUM_THREADS", "1")];

    fn limit(&self, limits: &mut Limits) {
        self.sizes(self.samples, self.shape).limit(limits);
        limits
            .count("small_samples", self.small_samples, 1..=10_000_000)
            .count("small_features", self.small_features, 1..=65_536)
            .memory(
                "small_samples",
                &[self.small_samples, self.small_features, 12],
            )
            // The warm-up must reach the first replay.
            .count("tiny_steps", self.tiny_steps, 6..=100_000)
            .count("probe_steps", self.probe_steps, 6..=10_000)
            .count("short_epochs", self.short_epochs, 1..=1000);
    }

    fn run(&self, cx: &Context) -> Result<()> {
        let large = self.sizes(self.samples, self.shape);
        let small = self.sizes(self.small_samples, [1, self.small_features]);
        for (name, sizes) in [
            ("training", large),
            ("large samples", large),
            ("small samples", small),
        ] {
            for &workers in &self.workers {
                cx.case(&format!("{name}, workers {workers}"), |case| {
                    self.beside_burn(case, &self.job(case, sizes), workers, name == "training")
                });
            }
        }
        let (tiny, probe) = ([self.tiny_steps, 8, 16], [self.probe_steps, 64, 512]);
        for (model, sizes, variant) in [
            ("tiny", tiny, "eager"),
            ("tiny", tiny, "replayed"),
            ("tiny", tiny, "computing batcher"),
            ("probe", probe, "eager"),
            ("probe", probe, "replayed"),
        ] {
            if variant != "replayed" || cx.hardware != Hardware::Cpu {
                cx.case(&format!("{model}, {variant}"), |case| {
                    self.short_steps(case, sizes, variant)
                });
            }
        }
        // The CPU backends take their threads from the current pool, so one core stays free. This
        // comes last, because it holds for good.
        let pool = rayon::ThreadPoolBuilder::new().num_threads(1);
        let _one_thread = pool.use_current_thread().build()?;
        // A software adapter's steps take every core.
        if cx.hardware != Hardware::SoftwareAdapter {
            cx.case("waiting 30%", |case| {
                self.with_load(case, &self.job(case, large), ReadCost::Waiting)
            });
            cx.case("computing 30%", |case| {
                self.with_load(case, &self.job(case, large), ReadCost::computing)
            });
        }
        let short = self.sizes(self.samples, [1, self.shape[1]]);
        for (name, sizes, epochs) in [
            ("nothing to hide", large, self.epochs),
            ("nothing to hide, short steps", short, 10 * self.epochs),
        ] {
            cx.case(name, |case| {
                without_load(case, &self.job(case, sizes), epochs)
            });
        }
        Ok(())
    }
}

impl Overhead {
    fn sizes(&self, samples: usize, shape: [usize; 2]) -> Sizes {
        Sizes {
            samples,
            shape,
            batch_size: self.batch_size,
        }
    }

    fn job(&self, case: &Case, sizes: Sizes) -> Job {
        Job::new(samples(case, sizes), self.hidden, &case.cx.device)
    }

    /// The same data set, batcher and workers. Without a step, overhead has nowhere to hide.
    fn beside_burn(&self, case: &Case, job: &Job, workers: usize, trains: bool) -> Result<()> {
        let Job {
            samples, device, ..
        } = job;
        let ours = |workers| samples.loader(device).workers(workers).build();
        let loaders: [(_, Arc<dyn DataLoader<Batch>>); 3] = [
            (FIREBOX, Arc::new(ours(workers)?)),
            (
                BURN,
                samples.burn_loader(samples.batcher(), workers, device),
            ),
            (SYNCHRONOUS, Arc::new(ours(0)?)),
        ];
        let subjects = loaders.map(|(name, loader)| {
            Subject::staged(name, device, move |span| match trains {
                true => job.time(span, || loader.iter()).map(drop),
                false => samples.drain(span, || loader.iter()),
            })
        });
        let bench = case.in_turns(if trains {
            self.epochs
        } else {
            self.short_epochs
        });
        case.compare(bench, subjects, &[VS_BURN, VS_SYNC]).map(drop)
    }

    /// Each subject trains a linear layer of its own, and goes on with it from epoch to epoch.
    fn short_steps(
        &self,
        case: &Case,
        [steps, batch_size, features]: [usize; 3],
        variant: &str,
    ) -> Result<()> {
        let sizes = Sizes {
            samples: steps * batch_size,
            shape: [1, features],
            batch_size,
        };
        let samples = &samples(case, sizes).classified(CLASSES);
        let (device, losses) = (&case.cx.device.clone().autodiff(), &Losses::default());
        let (mut stacker, replays) = (samples.batcher(), variant == "replayed");
        stacker.computes = variant == "computing batcher";
        let two_stages = || {
            let stacked = samples.shuffled().collate(move |it| stacker.stack(it));
            stacked.upload(device, move |stacked, device| {
                stacker.upload(stacked, device)
            })
        };
        let loaders: [(_, Arc<dyn DataLoader<Batch<Int>>>); 4] = [
            (FIREBOX, Arc::new(two_stages().build()?)),
            (SYNCHRONOUS, Arc::new(two_stages().workers(0).build()?)),
            (
                ONE_STAGE,
                Arc::new(samples.shuffled().batcher(stacker, device).build()?),
            ),
            (BURN, samples.burn_loader(stacker, 1, device)),
        ];
        let layer = LinearConfig::new(features, CLASSES).with_initializer(Initializer::Zeros);
        let mut subjects = Vec::new();
        for (name, loader) in loaders {
            let step = Step::new(layer.init(device), AdamW::builder().build()?, loss);
            let mut step = if replays { step.replay() } else { step };
            subjects.push(Subject::staged(name, device, move |span| {
                let mut loss = None;
                let train = |batch: &Batch<Int>| {
                    loss = Some(step.run(1e-3, (batch.inputs.clone(), batch.targets.clone()))?);
                    Ok(())
                };
                samples.check(span.time(|| consume(loader.iter(), train))??)?;
                let loss: f32 = loss.context("no step was taken")?.into_scalar();
                ensure!(loss.is_finite(), "the loss is {loss}");
                let report = step.report();
                ensure!(
                    (report.replayed > 0) == replays,
                    "the step was {}",
                    report.mode
                );
                // Burn's loader has an order of its own.
                match name {
                    BURN => Ok(()),
                    _ => losses.agree(span.call(), loss),
                }
            }));
        }
        let goals = [VS_BURN.subject(ONE_STAGE), VS_SYNC];
        case.compare(case.in_turns(self.short_epochs), subjects, &goals)
            .map(drop)
    }

    /// A pilot finds what reading a sample must cost for loading to take its share of a step.
    fn with_load(&self, case: &Case, job: &Job, cost: fn(Duration) -> ReadCost) -> Result<()> {
        let (ready, free) = (
            ready_batches(job)?,
            job.samples.loader(&job.device).workers(0).build()?,
        );
        // While it lives the heap keeps its pages, as it will in the comparison.
        let prefetching = job.samples.loader(&job.device).build()?;
        let loading = Subject::staged("loading", &job.device, |span| {
            job.samples.drain(span, || free.epoch(0))
        });
        let steps = Subject::staged("steps", &job.device, |span| {
            job.time(span, || ready.iter().cloned().map(anyhow::Ok))
                .map(drop)
        });
        let subjects = [job.subject(FIREBOX, &prefetching), loading, steps];
        let pilot = case.measure(case.in_turns(9).warmup(3), subjects)?;
        drop(prefetching);
        let median = |name| pilot.timing(name).map(|it| it.summary.median);
        let wanted = median("steps")? * LOADING_SHARE / (1.0 - LOADING_SHARE);
        let each = (wanted - median("loading")?).max(0.0) / self.samples as f64;
        case.detail(FIREBOX, "added cost of a sample", Unit::Nanoseconds, each);

        let samples = job.samples.costing(cost(Duration::from_nanos(each as u64)));
        let builder = || samples.loader(&job.device);
        let loaders = [builder().build()?, builder().workers(0).build()?];
        versus_sync(case, job, &loaders, self.epochs, VS_SYNC.of(1.3))
    }
}

fn samples(case: &Case, sizes: Sizes) -> Samples {
    case.describe(|row| {
        row.param("samples", sizes.samples)
            .param("shape", sizes.shape)
            .param("batch_size", sizes.batch_size)
    });
    Samples::new(sizes)
}

fn loss(layer: &Linear, (inputs, classes): (Tensor<3>, Tensor<2, Int>)) -> Tensor<1> {
    let logits = layer.forward(inputs.squeeze_dim::<2>(1));
    let loss = CrossEntropyLossConfig::new().init(&logits.device());
    loss.forward(logits, classes.squeeze_dim(1))
}

fn ready_batches(job: &Job) -> Result<Vec<Batch>> {
    let loader = job.samples.loader(&job.device).workers(0).build()?;
    Ok(loader.epoch(0).collect::<Result<_, _>>()?)
}

/// The batches are made beforehand, so that only the hand-over between the two stages is left.
fn without_load(case: &Case, job: &Job, epochs: usize) -> Result<()> {
    let ready = ready_batches(job)?;
    let builder = || {
        let (numbers, ready) = (Loader::builder(0..ready.len()), ready.clone());
        let numbers = numbers.collate(|numbers| numbers[0]);
        numbers.upload(&job.device, move |number, _| ready[number].clone())
    };
    let loaders = [builder().build()?, builder().workers(0).build()?];
    versus_sync(case, job, &loaders, epochs, VS_SYNC)
}

fn versus_sync(
    case: &Case,
    job: &Job,
    [ours, sync]: &[Loader<Batch>; 2],
    epochs: usize,
    goal: Goal,
) -> Result<()> {
    let subjects = [job.subject(FIREBOX, ours), job.subject(SYNCHRONOUS, sync)];
    case.compare(case.in_turns(epochs), subjects, &[goal])
        .map(drop)
}
