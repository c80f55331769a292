//! `feed`: what it costs to get a cached batch to the device, by each way there is.

use std::cell::Cell;
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use burn::data::dataset::Dataset;
use burn::tensor::{Int, Tensor, TensorData};
use firebox_cache::{Batch, Cached, Collate, Features, Labeled, RowBatcher};
use firebox_loader::Loader;
use firebox_measure::{Span, Subject, Timings};
use firebox_report::{Better, Row, Target, Unit};
use serde::Deserialize;
use tempfile::TempDir;

use super::workload::{Answers, ROW_BYTES, SmallExtractor, inputs, shuffled};
use crate::backend::{Backend, count};
use crate::suite::{Case, Context, Hardware, Judge, Limits, Suite, UNMEASURED};
use crate::suites::store::page_cache;

const WIDTH: usize = 8;
const NO_TIER: &str = "no tier";
const ROOM_FOR_ALL: &str = "room for all";
const BY_HAND: &str = "by hand";
/// Long enough for workers to fill their queue.
const PAUSE: Duration = Duration::from_millis(100);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Feed {
    rows: usize,
    batch_size: usize,
    epochs: usize,
}

impl Suite for Feed {
    const NAME: &'static str = "feed";
    const TITLE: &'static str = "Feeding cached features";
    const ABOUT: &'static str = "Shuffled epochs of cached features and nothing else: from disk, through the memory \
        tier, and from resident data beside one tensor and a `select` written by hand.";
    const ON_BACKENDS: bool = true;

    fn limit(&self, limits: &mut Limits) {
        limits
            .count("rows", self.rows, 2..=1_000_000)
            .count("batch_size", self.batch_size, 1..=65_536)
            .count("epochs", self.epochs, 1..=1000)
            .memory("rows", &[self.rows, 6 * ROW_BYTES]);
    }

    fn run(&self, cx: &Context) -> Result<()> {
        let filled = Filled::new(self, cx)?;
        cx.case("memory tier, cold store", |case| filled.cold_tier(case));
        cx.case("memory tier, warm store", |case| filled.warm_tier(case));
        cx.case("resident", |case| filled.resident(case));
        cx.case("uploads", |case| filled.uploads(case));
        Ok(())
    }
}

/// The features of a batch, and the ids of its rows as their labels.
type Examples = Batch<Tensor<2>, Tensor<1, Int>>;

type Extractor = Cached<Tensor<2>, Tensor<2>>;

/// A cache that has every row.
struct Filled<'a> {
    sizes: &'a Feed,
    cx: &'a Context,
    folder: TempDir,
    module: SmallExtractor,
    answers: Answers,
}

impl<'a> Filled<'a> {
    fn new(sizes: &'a Feed, cx: &'a Context) -> Result<Self> {
        let mut filled = Self {
            sizes,
            cx,
            folder: cx.scratch()?,
            module: SmallExtractor::new(WIDTH, cx.device()),
            answers: Answers::default(),
        };
        let cached = filled.open(0)?;
        for ids in Vec::from_iter(0..sizes.rows).chunks(sizes.batch_size) {
            let inputs = inputs(ids, &[WIDTH], cx.device());
            filled.answers.push(filled.module.forward(inputs.clone()))?;
            cached.forward_batch(ids, inputs)?;
        }
        cached.flush()?;
        Ok(filled)
    }

    fn open(&self, tier: usize) -> Result<Extractor> {
        self.open_in(self.folder.path(), tier)
    }

    /// The check is off, because it is over after a run's first batches.
    fn open_in(&self, folder: &Path, tier: usize) -> Result<Extractor> {
        let builder = Cached::builder(folder, "feed").checked_hits(0);
        Ok(builder
            .memory_tier(tier)
            .open(self.module.clone(), SmallExtractor::forward)?)
    }

    fn data(&self) -> Result<Labeled<Features<Tensor<2>>, usize>> {
        let (cached, ids) = (self.open(0)?, Vec::from_iter(0..self.sizes.rows));
        let cache = cached.cache().context("the cache is off")?;
        Ok(cache.features(&ids)?.with_labels(ids)?)
    }

    fn row(&self, case: &Case) -> Row {
        let row = case.row("firebox").param("rows", self.sizes.rows);
        row.param("batch size", self.sizes.batch_size)
    }

    fn compare<'s>(
        &self,
        case: &Case,
        subjects: impl IntoIterator<Item = Subject<'s>>,
    ) -> Result<Timings> {
        let epochs = self.sizes.epochs;
        let bench = case.bench().warmup(2).samples(epochs).rounds(epochs);
        Ok(bench.build()?.compare(subjects))
    }

    /// Times an epoch. Each batch is dropped before the next, as in training, but a lazy device may
    /// skip what is dropped. Returns the batches that were kept, which end with the last.
    fn time<B, I: Iterator<Item = Result<B>>>(
        &self,
        span: &mut Span<'_>,
        epoch: impl FnOnce() -> I,
    ) -> Result<Vec<B>> {
        let keeps_all = span.is_warmup() || self.cx.backend() == Some(Backend::Wgpu);
        let batches = self.sizes.rows.div_ceil(self.sizes.batch_size);
        span.time(|| {
            let is_kept = |(number, batch): &(usize, Result<B>)| {
                keeps_all || batch.is_err() || number + 1 == batches
            };
            let kept = epoch().enumerate().filter(is_kept);
            kept.map(|(_, batch)| batch).collect()
        })?
    }

    /// Where the tier is meant to pay. The subject without one has a copy of the cache, and opens it
    /// for each epoch, because the system does not evict files that are mapped.
    fn cold_tier(&self, case: &Case) -> Result<()> {
        let folder = self.cx.scratch()?;
        let copy = {
            let (full, empty) = (self.open(0)?, self.open_in(folder.path(), 0)?);
            let (full, empty) = full
                .cache()
                .zip(empty.cache())
                .context("the cache is off")?;
            empty.store().merge(full.store(), |_| ())?;
            empty.path().to_owned()
        };
        let was_warm = Cell::new(false);
        let cold = Subject::staged(NO_TIER, self.cx.device(), |span| {
            page_cache::evict(&copy)?;
            let cached = self.open_in(folder.path(), 0)?;
            let before = page_cache::bytes_from_disk();
            self.forward_epoch(span, &cached, 0)?;
            let read = page_cache::bytes_from_disk() - before;
            was_warm.set(was_warm.get() || read < (self.sizes.rows * ROW_BYTES / 2) as u64);
            anyhow::Ok(())
        });
        let kept = self.tier_epochs(ROOM_FOR_ALL, self.sizes.rows, false)?;
        let comparison = self.compare(case, [cold, kept])?.baseline(NO_TIER);
        let target = Target::at_least("tier-speedup", 2.0)
            .description("an epoch from a store outside the page cache ÷ from the memory tier");
        if was_warm.get() {
            let reason =
                "the reads reached no disk: this needs Linux, and a folder on a local disk";
            case.record(self.row(case).skipped("time", reason));
            case.target(target.unjudged(reason));
            return Ok(());
        }
        case.record_all(comparison.measurements(&self.row(case)));
        case.target(match Hardware::of(self.cx) {
            Hardware::SoftwareAdapter => target.unjudged(UNMEASURED),
            _ => target.judge(comparison.ratio(NO_TIER, ROOM_FOR_ALL)),
        });
        Ok(())
    }

    /// Against the page cache, which is nearly as fast as the tier. It has no target.
    fn warm_tier(&self, case: &Case) -> Result<()> {
        let rows = self.sizes.rows;
        let subjects = [
            self.tier_epochs(NO_TIER, 0, false)?,
            self.tier_epochs(ROOM_FOR_ALL, rows, false)?,
            self.tier_epochs("room for half", rows / 2, false)?,
            self.tier_epochs("while it fills", rows, true)?,
        ];
        let comparison = self.compare(case, subjects)?.baseline(NO_TIER);
        case.record_all(comparison.measurements(&self.row(case)));
        Ok(())
    }

    /// Epochs with a tier that has room for so many `rows`, and that `refills` in each or is kept.
    fn tier_epochs(&self, name: &str, rows: usize, refills: bool) -> Result<Subject<'_>> {
        let cached = self.open(rows * ROW_BYTES)?;
        Ok(Subject::staged(name, self.cx.device(), move |span| {
            if refills {
                cached.clear_memory_tier();
            }
            let is_empty = refills || span.call() == 0;
            self.forward_epoch(span, &cached, if is_empty { 0 } else { rows })?;
            let held = cached.counters().tier_bytes;
            ensure!(
                held == (rows * ROW_BYTES) as u64,
                "the tier holds {held} bytes"
            );
            Ok(())
        }))
    }

    /// Times an epoch of hits, of which the tier must serve `from_tier`.
    fn forward_epoch(
        &self,
        span: &mut Span<'_>,
        cached: &Extractor,
        from_tier: usize,
    ) -> Result<()> {
        let device = self.cx.device();
        let batch = |ids: &[usize]| Ok(cached.forward_batch(ids, inputs(ids, &[WIDTH], device))?);
        let (order, before) = (shuffled(self.sizes.rows, span.call()), cached.counters());
        let batches = || order.chunks(self.sizes.batch_size);
        let kept = self.time(span, || batches().map(batch))?;
        let checked = if span.is_warmup() { usize::MAX } else { 1 };
        for (ids, output) in batches().rev().zip(kept.into_iter().rev()).take(checked) {
            self.answers.check(ids, output)?;
        }
        let after = cached.counters();
        let served = after.tier_hits - before.tier_hits;
        ensure!(
            (served, after.misses) == (from_tier as u64, 0),
            "the tier served {served} rows and not {from_tier}, with {after:?}"
        );
        Ok(())
    }

    fn resident(&self, case: &Case) -> Result<()> {
        let (sizes, device) = (self.sizes, self.cx.device());
        let resident = self.data()?.resident(device)?;
        let whole = resident.batch(&Vec::from_iter(0..sizes.rows), device)?;
        let loader = self.loader(resident, 0)?;
        let ours = Subject::staged("firebox", device, |span| {
            let epoch = span.call();
            let kept = self.time(span, || loader.epoch(epoch).map(|batch| Ok(batch?)))?;
            self.check(span, kept)
        });
        let by_hand = Subject::staged(BY_HAND, device, |span| {
            let epoch = span.call();
            let kept = self.time(span, || {
                let order = shuffled(sizes.rows, epoch);
                let whole = &whole;
                (0..sizes.rows).step_by(sizes.batch_size).map(move |start| {
                    let ids = &order[start..sizes.rows.min(start + sizes.batch_size)];
                    let ids = Tensor::<1, Int>::from_data(TensorData::from(ids), device);
                    Ok(Batch {
                        features: whole.features.clone().select(0, ids.clone()),
                        labels: whole.labels.clone().select(0, ids),
                    })
                })
            })?;
            self.check(span, kept)
        });
        let comparison = self.compare(case, [ours, by_hand])?;
        case.record_all(comparison.measurements(&self.row(case)));
        let target = Target::at_least("resident-vs-hand", 0.95)
            .description("an epoch of one tensor and `select`, written by hand ÷ of resident data");
        case.target(target.judge(comparison.ratio(BY_HAND, "firebox")));
        Ok(())
    }

    fn loader<T>(&self, data: impl Dataset<T> + 'static, workers: usize) -> Result<Loader<Examples>>
    where
        T: Collate<Batch = Examples> + Send + 'static,
    {
        let builder = Loader::from_dataset(data).upload_with(RowBatcher, self.cx.device());
        let builder = builder.batch_size(self.sizes.batch_size).shuffle(0);
        Ok(builder
            .workers(workers)
            .prefetch_next_epoch(false)
            .build()?)
    }

    /// A warm-up must hold every row once, and a timed epoch must end in a right batch.
    fn check(&self, span: &Span<'_>, mut kept: Vec<Examples>) -> Result<()> {
        if !span.is_warmup() {
            kept = vec![kept.pop().context("the epoch ended early")?];
        }
        let mut seen = Vec::new();
        for Batch { features, labels } in kept {
            let ids = Vec::from_iter(labels.into_data().iter::<i64>().map(|id| id as usize));
            self.answers.check(&ids, features)?;
            seen.extend(ids);
        }
        seen.sort_unstable();
        let is_whole = seen.into_iter().eq(0..self.sizes.rows);
        ensure!(
            is_whole || !span.is_warmup(),
            "the epoch did not hold each row once"
        );
        Ok(())
    }

    fn uploads(&self, case: &Case) -> Result<()> {
        let (data, device) = (self.data()?, self.cx.device());
        // With workers, so that an upload of theirs would show. From disk, the labels are a field.
        let loaders = [
            ("resident", self.loader(data.resident(device)?, 2)?, 1.0),
            ("from disk", self.loader(data, 2)?, 2.0),
        ];
        for (name, loader, most) in loaders {
            let row = self.row(case).subject(name);
            let (batches, whole) =
                count(device, || loader.epoch(0).collect::<Result<Vec<_>, _>>())?;
            let batches = batches?.len() as f64;
            // Whatever goes beyond one batch's uploads was made for batches that nobody has asked for.
            let (first, paused) = count(device, || {
                let mut epoch = loader.epoch(1);
                (epoch.next(), sleep(PAUSE)).0
            })?;
            first.context("the epoch is empty")??;
            let Some((whole, paused)) = whole.zip(paused) else {
                case.record(row.skipped("uploads a batch", "this backend computes in host memory"));
                continue;
            };
            let each = whole.uploads as f64 / batches;
            for (metric, value) in [
                ("uploads a batch", each),
                ("dispatches a batch", whole.dispatches as f64 / batches),
                (
                    "uploads until a pause after one batch",
                    paused.uploads as f64,
                ),
            ] {
                case.record(row.value(metric, Unit::Number, value).better(Better::Lower));
            }
            let target = Target::at_most("feed-uploads", most)
                .unit(Unit::Number)
                .case(name);
            let target =
                target.description("uploads of all threads for each batch that the consumer takes");
            case.target(target.value(each.max(paused.uploads as f64)));
        }
        Ok(())
    }
}
