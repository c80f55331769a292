//! Filling a cache with synchronous and with background writes.

use anyhow::{Result, ensure};
use burn::data::dataset::Dataset;
use burn::tensor::Tensor;
use firebox_cache::store::{Store, WriteMode};
use firebox_cache::{Cache, Cached, Row};
use firebox_measure::{Span, Subject};
use firebox_report::Unit;
use serde::Deserialize;

use super::workload::{Answers, ROW_BYTES, SmallExtractor, inputs};
use crate::suite::{Case, Context, Limits, Suite};

const SYNCHRONOUS: &str = "synchronous";
const BACKGROUND: &str = "background";
const TAG: &str = "async-write";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AsyncWrite {
    inputs: usize,
    width: usize,
    batch_size: usize,
    flush_every: usize,
    runs: usize,
}

/// A frozen function and the batches that it is given.
struct Workload<'a> {
    module: &'a SmallExtractor,
    forward: fn(&SmallExtractor, Tensor<2>) -> Tensor<2>,
    batches: &'a [Tensor<2>],
    answers: &'a Answers,
}

impl Suite for AsyncWrite {
    const NAME: &'static str = "async-write";
    const TITLE: &'static str = "Background writes";
    const ABOUT: &'static str = "Filling an empty cache with synchronous and with background writes, \
        flushed at the same points and at the end: beside a small extractor, and with its outputs \
        precomputed.";
    const ON_BACKENDS: bool = true;

    fn limit(&self, limits: &mut Limits) {
        limits
            .count("inputs", self.inputs, 1..=1_000_000)
            .count("width", self.width, 1..=8192)
            .count("batch_size", self.batch_size, 1..=65_536)
            .count("flush_every", self.flush_every, 1..=1_000_000)
            .count("runs", self.runs, 1..=1000)
            .memory(
                "inputs",
                &[self.inputs, 4 * ROW_BYTES + 4 * self.width.min(8192)],
            );
    }

    fn run(&self, cx: &Context) -> Result<()> {
        let ids = Vec::from_iter(0..self.inputs);
        let module = &SmallExtractor::new(self.width, cx.device());
        let batch = |ids| inputs(ids, &[self.width], cx.device());
        let batches: Vec<_> = ids.chunks(self.batch_size).map(batch).collect();
        let outputs: Vec<_> = batches
            .iter()
            .map(|batch| module.forward(batch.clone()))
            .collect();
        let mut answers = Answers::default();
        outputs
            .iter()
            .try_for_each(|output| answers.push(output.clone()))?;

        let computed = Workload {
            module,
            forward: SmallExtractor::forward,
            batches: &batches,
            answers: &answers,
        };
        let precomputed = Workload {
            forward: |_, outputs| outputs,
            batches: &outputs,
            ..computed
        };
        for (name, workload) in [
            ("with the extractor", computed),
            ("outputs precomputed", precomputed),
        ] {
            cx.case(name, |case| self.measure(cx, case, name, &workload));
        }
        Ok(())
    }
}

impl AsyncWrite {
    fn measure(&self, cx: &Context, case: &Case, name: &str, workload: &Workload) -> Result<()> {
        let subjects = [
            (SYNCHRONOUS, WriteMode::Sync),
            (BACKGROUND, WriteMode::Background),
        ]
        .map(|(name, mode)| {
            Subject::staged(name, cx.device(), move |span| {
                self.fill(cx, workload, mode, span)
            })
        });
        let bench = case
            .bench()
            .warmup(1)
            .samples(self.runs)
            .rounds(self.runs)
            .build()?;
        let comparison = bench.compare(subjects).baseline(SYNCHRONOUS);
        let row = (case.row(BACKGROUND).param("inputs", self.inputs))
            .param("width", self.width)
            .param("batch size", self.batch_size)
            .param("flush every", self.flush_every);
        case.record_all(comparison.measurements(&row));

        if let Ok(ratio) = comparison.ratio(SYNCHRONOUS, BACKGROUND) {
            let doubt = if ratio.differs_from(1.0) == Some(true) {
                ""
            } else {
                ", which is within the noise"
            };
            let ratio = Unit::Ratio.format(ratio.value);
            case.finding(format!(
                "Background writes fill at {ratio} the synchronous rate ({name}){doubt}."
            ));
        }
        Ok(())
    }

    fn fill(
        &self,
        cx: &Context,
        workload: &Workload,
        mode: WriteMode,
        span: &mut Span,
    ) -> Result<()> {
        let folder = cx.scratch()?;
        let builder =
            Cached::builder(&folder, TAG).store_options(Store::builder().write_mode(mode));
        let cached = builder.open(workload.module.clone(), workload.forward)?;
        let ids = Vec::from_iter(0..self.inputs);
        span.time(|| {
            let mut unflushed = 0;
            for (ids, batch) in ids.chunks(self.batch_size).zip(workload.batches) {
                cached.forward_batch(ids, batch.clone())?;
                unflushed += ids.len();
                if unflushed >= self.flush_every {
                    cached.flush()?;
                    unflushed = 0;
                }
            }
            cached.flush()
        })??;

        // A second opening sees only what has reached the files.
        let stored = Cache::open(&folder, TAG)?.features::<Tensor<2>>(&ids)?;
        ensure!(
            cached.counters().misses == ids.len() as u64,
            "the cache was not empty"
        );
        ids.chunks(self.batch_size).try_for_each(|ids| {
            workload.answers.check(
                ids,
                Row::stack(stored.get_many(ids.to_vec())?, cx.device())?,
            )
        })
    }
}
