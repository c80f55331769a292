//! The suite `adam-scaling`.

use anyhow::Result;
use firebox_report::Target;
use firebox_stats::unpaired_ratio;
use serde::Deserialize;

use super::{
    problem::Size,
    targets::step_time,
    trainee::{Contender, Effort, FIREBOX, Trainee, race},
};
use crate::suite::{Context, Judge, Limits, Suite};

/// A tenth of a microsecond for each element of one tensor.
const TARGET_NANOS_PER_ELEMENT: f64 = 100.0;
const MOST_GROWTH: f64 = 2.0;
const WARMUP: usize = 3;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AdamScaling {
    tensors: usize,
    /// Rising.
    elements: Vec<usize>,
    samples: usize,
}

impl Suite for AdamScaling {
    const NAME: &'static str = "adam-scaling";
    const TITLE: &'static str = "Optimizer scaling";
    const ABOUT: &'static str = "How the time of an AdamW step grows with the size of the tensors.";
    const ON_BACKENDS: bool = true;

    fn limit(&self, limits: &mut Limits) {
        limits
            .count("tensors", self.tensors, 1..=10_000)
            .counts("elements", &self.elements, 1..=1 << 28)
            .require(
                "elements",
                self.elements.is_sorted(),
                "must rise; sort them",
            )
            .count("samples", self.samples, 1..=10_000);
        self.sizes().for_each(|size| size.limit("elements", limits));
    }

    fn run(&self, cx: &Context) -> Result<()> {
        let device = cx.device();
        let effort = Effort {
            warmup: WARMUP,
            samples: self.samples,
            budget: None,
        };
        let mut previous: Option<(Size, Vec<f64>)> = None;
        for size in self.sizes() {
            previous = cx.case(&size.to_string(), |case| {
                let mut contenders: [Box<dyn Contender>; 2] =
                    [Trainee::firebox(size, device)?, Trainee::burn(size, device)];
                let (comparison, _) = race(case, device, effort, &mut contenders)?;
                let row = size
                    .describe(case.row(FIREBOX))
                    .x("elements", size.elements as f64);
                case.record_all(comparison.measurements(&row));
                case.target(step_time(
                    "adam-scaling-time",
                    size.elements as f64 * TARGET_NANOS_PER_ELEMENT,
                    &comparison,
                ));

                let rounds = comparison.timing(FIREBOX)?.rounds.clone();
                if let Some((smaller, before)) = &previous {
                    let size_growth = size.elements as f64 / smaller.elements as f64;
                    let growth = unpaired_ratio(&rounds, before)
                        .map(|ratio| ratio.map(|time| time / size_growth));
                    let target = Target::at_most("adam-scaling-growth", MOST_GROWTH);
                    case.target(
                        target
                            .description(format!("Growth in time ÷ growth in size, from {smaller}"))
                            .judge(growth),
                    );
                }
                Ok((size, rounds))
            });
        }
        Ok(())
    }
}

impl AdamScaling {
    fn sizes(&self) -> impl Iterator<Item = Size> {
        self.elements.iter().map(|&elements| Size {
            tensors: self.tensors,
            elements,
        })
    }
}
