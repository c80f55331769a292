//! `hit-rate`: hits and misses epoch by epoch, from a partly filled cache and with a memory tier.

use burn::tensor::Tensor;
use firebox_cache::Cached;

use super::workload::{ROW_BYTES, Small, SmallExtractor, inputs, shuffled};
use crate::suite::prelude::*;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HitRate {
    inputs: usize,
    width: usize,
    batch_size: usize,
    epochs: usize,
    filled_percent: Vec<usize>,
}

impl Suite for HitRate {
    const NAME: &str = "hit-rate";
    const TITLE: &str = "Hit rates";
    const ABOUT: &str = "Hits, misses and time over shuffled epochs of a small extractor, for a cache \
        that starts partly full, and for a memory tier with room for half the data.";
    const PARAMS: &[&str] = &["inputs", "width", "batch_size"];

    fn limit(&self, limits: &mut Limits) {
        limits
            .count("width", self.width, 1..=8192)
            .count("epochs", self.epochs, 2..=1000)
            .counts("filled_percent", &self.filled_percent, 0..=100)
            .memory(
                "inputs",
                &[self.inputs, 4, ROW_BYTES + self.width.min(8192)],
            );
    }

    fn run(&self, cx: &Context) -> Result<()> {
        for &percent in &self.filled_percent {
            cx.case(&format!("{percent}% full"), |case| {
                let [hits, ..] = self.epochs(case, self.inputs * percent / 100, 0)?;
                let rate = hits[0] / self.inputs as f64;
                case.figure(FIREBOX, "hit rate of the first epoch", Unit::Fraction, rate);
                Ok(())
            });
        }
        cx.case("memory tier of half the data", |case| {
            let [_, tier_hits, ..] = self.epochs(case, 0, self.inputs * ROW_BYTES / 2)?;
            // Nothing can hit in the epoch that fills the cache.
            let rate = firebox_stats::mean(&tier_hits[1..])? / self.inputs as f64;
            case.figure(FIREBOX, "tier hit rate", Unit::Fraction, rate);
            case.finding(format!(
                "No input misses after the first epoch, and a memory tier of half the \
                 data then serves {} of each epoch.",
                Unit::Fraction.format(rate)
            ));
            Ok(())
        });
        Ok(())
    }
}

impl HitRate {
    /// Runs the epochs on a cache in which an earlier opening left `filled` inputs. Records and
    /// returns each one's hits, tier hits, misses and nanoseconds.
    fn epochs(&self, case: &Case, filled: usize, tier: usize) -> Result<[Vec<f64>; 4]> {
        let (device, folder) = (&case.cx.device, case.cx.scratch()?);
        let module = SmallExtractor::new(self.width, device);
        let all: Tensor<2> = inputs(&Vec::from_iter(0..self.inputs), &[self.width], device);
        let answers = module.answers(self.inputs, device)?;
        let open = |tier| {
            let builder = Cached::builder(&folder, Self::NAME).memory_tier(tier);
            builder.open(module.clone(), SmallExtractor::forward)
        };
        let epoch = |cached: &Small, order: &[usize]| {
            let batches = order.chunks(self.batch_size).map(|ids| {
                cached.forward(ids, device, |rows| {
                    let ids = Vec::from_iter(rows.iter().map(|&row| ids[row]));
                    Ok(all.clone().select(0, Tensor::from_data(&ids[..], device)))
                })
            });
            let (outputs, time) = firebox_measure::time(device, || Vec::from_iter(batches))?;
            for (ids, output) in order.chunks(self.batch_size).zip(outputs) {
                answers.check(ids, output?)?;
            }
            anyhow::Ok(time.as_nanos() as u64)
        };
        let earlier = open(0)?;
        epoch(&earlier, &shuffled(self.inputs, self.epochs)[..filled])?;
        earlier.flush()?;
        drop(earlier);

        let (cached, mut curves) = (open(tier)?, <[Vec<f64>; 4]>::default());
        for number in 0..self.epochs {
            let old = cached.counters();
            let nanos = epoch(&cached, &shuffled(self.inputs, number))?;
            let new = cached.counters();
            ensure!(
                new.misses == (self.inputs - filled) as u64 && new.tier_bytes <= tier as u64,
                "with {filled} inputs there and a tier of {tier} bytes, epoch {number} \
                 ended on {new:?}"
            );
            let added = [
                new.hits - old.hits,
                new.tier_hits - old.tier_hits,
                new.misses - old.misses,
                nanos,
            ];
            for (curve, value) in curves.iter_mut().zip(added) {
                curve.push(value as f64);
            }
            case.progress(number + 1, self.epochs);
        }
        let series = |metric, unit, index: usize| {
            let points = (1..).map(f64::from).zip(curves[index].iter().copied());
            case.row(FIREBOX).series(metric, unit, "epoch", points)
        };
        case.record([
            series("hits", Unit::Count, 0),
            series("tier hits", Unit::Count, 1).detail(),
            series("misses", Unit::Count, 2).detail(),
            series("epoch time", Unit::Nanoseconds, 3).detail(),
        ]);
        Ok(curves)
    }
}
