//! `async-write`: filling a cache with synchronous and with background writes.

use burn::data::dataset::Dataset;
use burn::tensor::Tensor;
use firebox_cache::store::{Store, WriteMode};
use firebox_cache::{Cache, Cached, FeatureRow};

use super::workload::{ROW_BYTES, SmallExtractor, inputs};
use crate::suite::prelude::*;

const SYNCHRONOUS: &str = "synchronous";

type Forward = fn(&SmallExtractor, Tensor<2>) -> Tensor<2>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AsyncWrite {
    inputs: usize,
    width: usize,
    batch_size: usize,
    flush_every: usize,
    runs: usize,
}

impl Suite for AsyncWrite {
    const NAME: &str = "async-write";
    const TITLE: &str = "Background writes";
    const ABOUT: &str = "Filling an empty cache with our background writes and with synchronous ones, \
        flushed at the same points and at the end: beside a small extractor, and with its outputs \
        precomputed.";
    const PARAMS: &[&str] = &["inputs", "width", "batch_size", "flush_every"];

    fn limit(&self, limits: &mut Limits) {
        limits
            .count("width", self.width, 1..=8192)
            .count("flush_every", self.flush_every, 1..=1_000_000)
            .memory(
                "inputs",
                &[self.inputs, 4, ROW_BYTES + self.width.min(8192)],
            );
    }

    fn run(&self, cx: &Context) -> Result<()> {
        let (before, cached): (Forward, Forward) = (|_, x| x, SmallExtractor::forward);
        cx.case("with the extractor", |case| {
            self.measure(case, before, cached)
        });
        cx.case("outputs precomputed", |case| {
            self.measure(case, cached, before)
        });
        Ok(())
    }
}

impl AsyncWrite {
    /// One of `untimed` and `forward` is the extractor, and the other does nothing.
    fn measure(&self, case: &Case, untimed: Forward, forward: Forward) -> Result<()> {
        let (device, ids) = (&case.cx.device, Vec::from_iter(0..self.inputs));
        let module = SmallExtractor::new(self.width, device);
        let answers = module.answers(self.inputs, device)?;
        let batch = |ids| (ids, untimed(&module, inputs(ids, &[self.width], device)));
        let batches = Vec::from_iter(ids.chunks(self.batch_size).map(batch));
        let fill = |span: &mut Span, mode| {
            let folder = case.cx.scratch()?;
            let builder = Cached::builder(&folder, Self::NAME)
                .store_options(Store::builder().write_mode(mode));
            let cached = builder.open(module.clone(), forward)?;
            span.time(|| {
                let mut unflushed = 0;
                for (ids, batch) in &batches {
                    cached.forward_batch(ids, batch.clone())?;
                    unflushed += ids.len();
                    if unflushed >= self.flush_every {
                        cached.flush()?;
                        unflushed = 0;
                    }
                }
                cached.flush()
            })??;
            let misses = cached.counters().misses;
            ensure!(misses == ids.len() as u64, "the cache was not empty");
            // A second opening sees only what has reached the files.
            let stored = Cache::open(&folder, Self::NAME)?.features::<Tensor<2>>(&ids)?;
            answers.check(
                &ids,
                FeatureRow::stack(stored.get_many(ids.clone())?, device)?,
            )
        };
        let subjects = [
            (FIREBOX, WriteMode::Background),
            (SYNCHRONOUS, WriteMode::Sync),
        ]
        .map(|(name, mode)| Subject::staged(name, device, move |span| fill(span, mode)));
        let timings = case.compare(case.in_turns(self.runs), subjects, &[])?;

        let ratio = timings.ratio(SYNCHRONOUS, FIREBOX)?;
        let doubt = match ratio.differs_from(1.0) {
            Some(true) => "",
            _ => ", which is within the noise",
        };
        case.finding(format!(
            "Background writes fill at {:.2}× the synchronous rate ({}){doubt}.",
            ratio.value, case.name
        ));
        Ok(())
    }
}
