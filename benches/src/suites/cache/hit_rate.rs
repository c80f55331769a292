//! Hits and misses epoch by epoch, from a partly filled cache and with a memory tier.

use anyhow::{Result, ensure};
use burn::tensor::{Device, Tensor};
use firebox_cache::{Cached, Counters};
use firebox_measure::time;
use firebox_report::{Row, Target, Unit};
use serde::Deserialize;

use super::workload::{Answers, ROW_BYTES, SmallExtractor, inputs, shuffled};
use crate::suite::{Case, Context, Limits, Suite};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HitRate {
    inputs: usize,
    width: usize,
    batch_size: usize,
    epochs: usize,
    filled_percent: Vec<usize>,
}

struct Workload {
    module: SmallExtractor,
    inputs: Tensor<2>,
    answers: Answers,
}

/// What one epoch added to the counters, and its nanoseconds.
struct Epoch {
    hits: f64,
    tier_hits: f64,
    misses: f64,
    time: f64,
}

impl Suite for HitRate {
    const NAME: &'static str = "hit-rate";
    const TITLE: &'static str = "Hit rates";
    const ABOUT: &'static str = "Hits, misses and time over shuffled epochs of a small extractor, for \
        a cache that starts partly full, and for a memory tier with room for half the data.";
    const ON_BACKENDS: bool = true;

    fn limit(&self, limits: &mut Limits) {
        limits
            .count("inputs", self.inputs, 2..=1_000_000)
            .count("width", self.width, 1..=8192)
            .count("batch_size", self.batch_size, 1..=65_536)
            .count("epochs", self.epochs, 2..=1000)
            .counts("filled_percent", &self.filled_percent, 0..=100)
            .memory(
                "inputs",
                &[self.inputs, 3 * ROW_BYTES + 4 * self.width.min(8192)],
            );
    }

    fn run(&self, cx: &Context) -> Result<()> {
        let module = SmallExtractor::new(self.width, cx.device());
        let inputs = inputs(&Vec::from_iter(0..self.inputs), &[self.width], cx.device());
        let mut answers = Answers::default();
        for batch in inputs.clone().split(self.batch_size, 0) {
            answers.push(module.forward(batch))?;
        }
        let workload = Workload {
            module,
            inputs,
            answers,
        };

        for &percent in &self.filled_percent {
            cx.case(&format!("{percent}% full"), |case| {
                let epochs = self.epochs(cx, case, &workload, self.inputs * percent / 100, 0)?;
                let row = self.row(case);
                let hit_rate = |epoch: &Epoch| epoch.hits / self.inputs as f64;
                case.record(row.value(
                    "hit rate of the first epoch",
                    Unit::Fraction,
                    hit_rate(&epochs[0]),
                ));
                record_series(case, &row, &epochs);
                Ok(())
            });
        }
        cx.case("memory tier of half the data", |case| {
            self.tier(cx, case, &workload)
        });
        Ok(())
    }
}

impl HitRate {
    fn row(&self, case: &Case) -> Row {
        (case.row("firebox").param("inputs", self.inputs))
            .param("width", self.width)
            .param("batch size", self.batch_size)
    }

    fn tier(&self, cx: &Context, case: &Case, workload: &Workload) -> Result<()> {
        let epochs = self.epochs(cx, case, workload, 0, self.inputs * ROW_BYTES / 2)?;
        // Nothing can hit in the epoch that fills the cache.
        let rates: Vec<_> = epochs[1..]
            .iter()
            .map(|epoch| epoch.tier_hits / self.inputs as f64)
            .collect();
        let mean = firebox_stats::mean(&rates)?;
        let (low, high) = rates.iter().fold((mean, mean), |(low, high), rate| {
            (rate.min(low), rate.max(high))
        });

        let row = self.row(case);
        case.record(
            row.value("tier hit rate", Unit::Fraction, mean)
                .note("after the filling epoch"),
        );
        case.record(
            row.series(
                "tier hits",
                Unit::Count,
                "epoch",
                numbered(&epochs, |epoch| epoch.tier_hits),
            )
            .detail(),
        );
        record_series(case, &row, &epochs);
        let target = Target::at_least("tier-hit-rate", 0.45).unit(Unit::Fraction);
        let target =
            target.description("share of a shuffled epoch that a tier of half the data serves");
        case.target(target.value(mean).interval(low, high));
        Ok(())
    }

    /// Runs the epochs on a cache in which an earlier opening left `filled` inputs.
    fn epochs(
        &self,
        cx: &Context,
        case: &Case,
        workload: &Workload,
        filled: usize,
        tier: usize,
    ) -> Result<Vec<Epoch>> {
        let (device, folder) = (cx.device(), cx.scratch()?);
        let open = |tier| {
            let builder = Cached::builder(&folder, "hit-rate").memory_tier(tier);
            builder.open(workload.module.clone(), SmallExtractor::forward)
        };
        let earlier = open(0)?;
        self.epoch(
            &earlier,
            workload,
            &shuffled(self.inputs, self.epochs)[..filled],
            device,
        )?;
        earlier.flush()?;
        drop(earlier);

        let cached = open(tier)?;
        let epochs = (0..self.epochs).map(|number| {
            let epoch = self.epoch(&cached, workload, &shuffled(self.inputs, number), device)?;
            let expected = if number == 0 { self.inputs - filled } else { 0 };
            ensure!(
                epoch.misses == expected as f64,
                "epoch {number} had {} misses, not {expected}",
                epoch.misses
            );
            case.progress(number + 1, self.epochs);
            Ok(epoch)
        });
        let epochs = epochs.collect::<Result<_>>()?;
        let held = cached.counters().tier_bytes;
        ensure!(
            held <= tier as u64,
            "the tier holds {held} bytes, over its budget of {tier}"
        );
        Ok(epochs)
    }

    fn epoch(
        &self,
        cached: &Cached<Tensor<2>, Tensor<2>>,
        workload: &Workload,
        order: &[usize],
        device: &Device,
    ) -> Result<Epoch> {
        let batch = |ids: &[usize]| {
            cached.forward(ids, device, |rows| {
                let ids: Vec<_> = rows.iter().map(|&row| ids[row]).collect();
                Ok(workload
                    .inputs
                    .clone()
                    .select(0, Tensor::from_data(ids.as_slice(), device)))
            })
        };
        let before = cached.counters();
        let (outputs, elapsed) = time(device, || {
            order.chunks(self.batch_size).map(batch).collect::<Vec<_>>()
        })?;
        let after = cached.counters();
        for (ids, output) in order.chunks(self.batch_size).zip(outputs) {
            workload.answers.check(ids, output?)?;
        }
        let added = |counter: fn(&Counters) -> u64| (counter(&after) - counter(&before)) as f64;
        Ok(Epoch {
            hits: added(|counters| counters.hits),
            tier_hits: added(|counters| counters.tier_hits),
            misses: added(|counters| counters.misses),
            time: elapsed.as_nanos() as f64,
        })
    }
}

fn numbered(epochs: &[Epoch], value: fn(&Epoch) -> f64) -> impl Iterator<Item = (f64, f64)> {
    epochs
        .iter()
        .zip(1..)
        .map(move |(epoch, number)| (f64::from(number), value(epoch)))
}

fn record_series(case: &Case, row: &Row, epochs: &[Epoch]) {
    let series = |metric, unit, value| row.series(metric, unit, "epoch", numbered(epochs, value));
    case.record(series("hits", Unit::Count, |epoch| epoch.hits));
    case.record(series("misses", Unit::Count, |epoch| epoch.misses).detail());
    case.record(series("epoch time", Unit::Nanoseconds, |epoch| epoch.time).detail());
}
