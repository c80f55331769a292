//! `feed`: what it costs to get a cached batch to the device, by each way there is.

use std::cell::Cell;
use std::path::Path;

use burn::tensor::{Int, Tensor};
use firebox_cache::{Batch, Cached, RowBatcher};
use firebox_loader::Loader;
use tempfile::TempDir;

use super::workload::{Answers, ROW_BYTES, Small, SmallExtractor, inputs, shuffled};
use crate::suite::prelude::*;
use crate::suites::store::page_cache;

const WIDTH: usize = 8;
const NO_TIER: &str = "no tier";
const BY_HAND: &str = "by hand";
const TIER: Goal = Goal::speedup(
    "tier-speedup",
    &[NO_TIER],
    "An epoch from a store outside the page cache ÷ from the memory tier",
);
const RESIDENT: Goal = Goal::speedup(
    "resident-vs-hand",
    &[BY_HAND],
    "An epoch of one tensor and select, written by hand ÷ of resident data",
);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Feed {
    rows: usize,
    batch_size: usize,
    epochs: usize,
}

impl Suite for Feed {
    const NAME: &str = "feed";
    const TITLE: &str = "Feeding cached features";
    const ABOUT: &str = "Shuffled epochs of cached features and nothing else: from disk, through the \
        memory tier, and from resident data beside one tensor and a `select` written by hand.";
    const PARAMS: &[&str] = &["rows", "batch_size"];

    fn limit(&self, limits: &mut Limits) {
        limits.memory("rows", &[self.rows, 6 * ROW_BYTES]);
    }

    fn run(&self, cx: &Context) -> Result<()> {
        let module = SmallExtractor::new(WIDTH, &cx.device);
        let answers = module.answers(self.rows, &cx.device)?;
        let epochs = Epochs {
            sizes: self,
            cx,
            module,
            answers,
        };
        cx.case("memory tier, cold store", |case| epochs.tier(case, true));
        cx.case("memory tier, warm store", |case| epochs.tier(case, false));
        cx.case("resident", |case| epochs.resident(case));
        Ok(())
    }
}

struct Epochs<'a> {
    sizes: &'a Feed,
    cx: &'a Context,
    module: SmallExtractor,
    answers: Answers,
}

impl Epochs<'_> {
    /// The check of hits is off, because it is over after a run's first batches.
    fn open(&self, folder: &Path, tier: usize) -> Result<Small> {
        let builder = Cached::builder(folder, "feed")
            .checked_hits(0)
            .memory_tier(tier);
        Ok(builder.open(self.module.clone(), SmallExtractor::forward)?)
    }

    /// A folder whose cache has every row.
    fn filled(&self) -> Result<TempDir> {
        let folder = self.cx.scratch()?;
        let cached = self.open(folder.path(), 0)?;
        for ids in Vec::from_iter(0..self.sizes.rows).chunks(self.sizes.batch_size) {
            cached.forward_batch(ids, inputs(ids, &[WIDTH], &self.cx.device))?;
        }
        cached.flush()?;
        Ok(folder)
    }

    /// Times an epoch of features with their ids. A warm-up must hold every row, and a timed epoch
    /// must end in a right batch. Each is dropped before the next, as in training, unless the
    /// device could then skip its work.
    fn time<I, T>(
        &self,
        span: &mut Span,
        epoch: impl FnOnce() -> I,
        ids: fn(T) -> Vec<usize>,
    ) -> Result<()>
    where
        I: Iterator<Item = Result<(Tensor<2>, T)>>,
    {
        let keeps_all = span.is_warmup() || self.cx.hardware != Hardware::Cpu;
        let last = (self.sizes.rows - 1) / self.sizes.batch_size;
        let kept = span.time(|| {
            let batches = epoch().enumerate();
            let kept = batches.filter(|(number, it)| keeps_all || it.is_err() || *number == last);
            kept.map(|(_, batch)| batch).collect::<Result<Vec<_>>>()
        })??;
        let mut seen = Vec::new();
        for (features, rows) in kept {
            let ids = ids(rows);
            self.answers.check(&ids, features)?;
            seen.extend(ids);
        }
        seen.sort_unstable();
        let is_whole = if keeps_all {
            seen.into_iter().eq(0..self.sizes.rows)
        } else {
            !seen.is_empty()
        };
        ensure!(is_whole, "the epoch did not hold each row once");
        Ok(())
    }

    /// Times an epoch of hits, of which the tier must serve `from_tier`.
    fn hits(&self, span: &mut Span, cached: &Small, from_tier: usize) -> Result<()> {
        let (order, before) = (shuffled(self.sizes.rows, span.call()), cached.counters());
        let epoch = order.chunks(self.sizes.batch_size).map(|ids| {
            let inputs = inputs(ids, &[WIDTH], &self.cx.device);
            Ok((cached.forward_batch(ids, inputs)?, ids))
        });
        self.time(span, || epoch, <[usize]>::to_vec)?;
        let after = cached.counters();
        ensure!(
            (after.tier_hits - before.tier_hits, after.misses) == (from_tier as u64, 0),
            "the tier should have served {from_tier} rows: {before:?} became {after:?}"
        );
        Ok(())
    }

    /// A cold store is opened for each epoch, because the system does not evict mapped files.
    fn tier(&self, case: &Case, is_cold: bool) -> Result<()> {
        let (rows, device, folders) = (
            self.sizes.rows,
            &self.cx.device,
            [self.filled()?, self.filled()?],
        );
        let tiered = self.open(folders[0].path(), rows * ROW_BYTES)?;
        let ours = Subject::staged(FIREBOX, device, |span| {
            let from_tier = if span.call() == 0 { 0 } else { rows };
            self.hits(span, &tiered, from_tier)
        });
        let mut untiered = Some(self.open(folders[1].path(), 0)?);
        let store = untiered
            .as_ref()
            .and_then(Small::cache)
            .context("the cache is off")?;
        let (store, was_warm) = (store.path().to_owned(), Cell::new(false));
        let theirs = Subject::staged(NO_TIER, device, |span| {
            if let Some(warm) = untiered.take().filter(|_| !is_cold) {
                return self.hits(span, untiered.insert(warm), 0);
            }
            page_cache::evict(&store)?;
            let cold = self.open(folders[1].path(), 0)?;
            let before = page_cache::bytes_from_disk();
            self.hits(span, &cold, 0)?;
            let read = page_cache::bytes_from_disk() - before;
            was_warm.update(|was| was || read < (rows * ROW_BYTES / 2) as u64);
            Ok(())
        });
        let is_judged = is_cold && self.cx.hardware != Hardware::SoftwareAdapter;
        let goal = is_judged.then_some(TIER.of(2.0));
        let bench = case.in_turns(self.sizes.epochs).warmup(2);
        let _ = case.compare(bench, [ours, theirs], goal.as_slice())?;
        if was_warm.get() {
            case.skip_all(page_cache::NO_DISK);
        }
        Ok(())
    }

    fn resident(&self, case: &Case) -> Result<()> {
        let (
            Feed {
                rows,
                batch_size,
                epochs,
            },
            device,
        ) = (self.sizes, &self.cx.device);
        let (folder, ids) = (self.filled()?, Vec::from_iter(0..*rows));
        let cached = self.open(folder.path(), 0)?;
        let features = cached
            .cache()
            .context("the cache is off")?
            .features::<Tensor<2>>(&ids)?;
        let resident = features.with_labels(ids.clone())?.resident(device)?;
        let whole: Batch<Tensor<2>, Tensor<1, Int>> = resident.batch(&ids, device)?;
        let loader = Loader::from_dataset(resident).upload_with(RowBatcher, device);
        let loader = loader.batch_size(*batch_size).shuffle(0).workers(0);
        let loader = loader.prefetch_next_epoch(false).build()?;

        let read = |ids: Tensor<1, Int>| {
            Vec::from_iter(ids.into_data().iter::<i64>().map(|id| id as usize))
        };
        let ours = Subject::staged(FIREBOX, device, |span| {
            let epoch = span.call();
            self.time(
                span,
                || loader.epoch(epoch).map(|it| Ok(it?.into_tuple())),
                read,
            )
        });
        let select = |ids: &[usize]| {
            let ids = Tensor::<1, Int>::from_data(ids, device);
            let features = whole.features.clone().select(0, ids.clone());
            Ok((features, whole.labels.clone().select(0, ids)))
        };
        let by_hand = Subject::staged(BY_HAND, device, |span| {
            let seed = span.call();
            let epoch = || {
                let order = shuffled(*rows, seed);
                let starts = (0..*rows).step_by(*batch_size);
                starts.map(move |start| select(&order[start..(start + batch_size).min(*rows)]))
            };
            self.time(span, epoch, read)
        });
        let bench = case.in_turns(*epochs).warmup(2);
        case.compare(bench, [ours, by_hand], &[RESIDENT.of(0.95)])
            .map(drop)
    }
}
