//! What `Fit` costs over a bare loop, where a step is as short as it gets.

use std::{
    cell::RefCell,
    fs::File,
    io::{self, Write},
    path::Path,
};

use anyhow::{Result, ensure};
use burn::{
    nn::{Initializer, Linear, LinearConfig},
    prelude::*,
    tensor::Distribution,
};
use firebox_adam::AdamW;
use firebox_fit::{
    Fit, Schedule,
    indicatif::{ProgressBar, ProgressDrawTarget, TermLike},
};
use firebox_loader::Loader;
use firebox_measure::Subject;
use firebox_nn::prelude::*;
use firebox_report::Target;
use firebox_train::Step;
use serde::Deserialize;

use crate::suite::{Case, Context, Judge, Limits, Suite};

const FIT: &str = "fit";
const BARE: &str = "step-loop";
const ONE_STEP: &str = "fit-of-one-step";
const CLASSES: usize = 10;
/// What a run costs once, such as its last checkpoint, is no part of the target.
const JUDGED_STEPS: usize = 10_000;

type Batch = (Tensor<2>, Tensor<1, Int>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FitCost {
    features: usize,
    batch_size: usize,
    batches: usize,
    epochs: usize,
    samples: usize,
}

impl Suite for FitCost {
    const NAME: &'static str = "fit";
    const TITLE: &'static str = "Fit";
    const ABOUT: &'static str = "A whole run of a linear probe under `Fit`, with its bar, its logs \
        and its last checkpoint, beside a bare loop over `Step`.";
    const ON_BACKENDS: bool = true;

    fn limit(&self, limits: &mut Limits) {
        limits
            .count("features", self.features, 1..=1 << 16)
            .count("batch_size", self.batch_size, 1..=1 << 16)
            .count("batches", self.batches, 1..=1 << 20)
            .count("epochs", self.epochs, 1..=100_000)
            .count("samples", self.samples, 1..=1000)
            .memory(
                "batches",
                &[self.batches, self.batch_size, self.features, 4],
            );
    }

    fn run(&self, cx: &Context) -> Result<()> {
        cx.case("probe", |case| self.measure(cx, case));
        Ok(())
    }
}

fn loss(head: &Linear, (features, labels): Batch) -> Result<Tensor<1>, firebox_nn::Error> {
    cross_entropy(head.fused(features), labels)
}

impl FitCost {
    fn measure(&self, cx: &Context, case: &Case) -> Result<()> {
        let device = &cx.device().clone().autodiff();
        let loader = &self.loader(device)?;
        let head = || {
            let config = LinearConfig::new(self.features, CLASSES);
            config.with_initializer(Initializer::Zeros).init(device)
        };
        let (steps, schedule) = (self.epochs * self.batches, Schedule::cosine(1e-3));
        let fit = |folder: &Path| {
            let terminal = FileTerminal(File::create(folder.join("terminal"))?);
            let target = ProgressDrawTarget::term_like_with_hz(Box::new(terminal), 20);
            let fit = Fit::new(head(), loader.clone(), loss)
                .rate(schedule)
                .replay();
            anyhow::Ok(
                fit.progress_bar(ProgressBar::with_draw_target(None, target))
                    .folder(folder),
            )
        };
        let bare = || {
            let mut step = Step::new(head(), AdamW::builder().build()?, loss).replay();
            for batch in (0..self.epochs).flat_map(|epoch| loader.epoch(epoch)) {
                step.run(schedule.rate(step.recipe().batches(), steps as u64), batch?)?;
            }
            anyhow::Ok(step.into_model()?)
        };

        let weights = &RefCell::new(Vec::new());
        let subjects = [FIT, BARE, ONE_STEP].map(|name| {
            Subject::staged(name, cx.device(), move |span| -> Result<()> {
                let folder = cx.scratch()?;
                let model = span.time(|| match name {
                    FIT => Ok(fit(folder.path())?.epochs(self.epochs)?.last),
                    ONE_STEP => Ok(fit(folder.path())?.steps(1)?.last),
                    _ => bare(),
                })??;
                if name != ONE_STEP {
                    weights.borrow_mut().push(model.weight.to_data());
                }
                Ok(())
            })
        });
        let bench = case
            .bench()
            .warmup(1)
            .samples(self.samples)
            .rounds(self.samples);
        let comparison = bench.build()?.compare(subjects).baseline(BARE);
        let weights = weights.take();
        ensure!(
            weights
                .iter()
                .all(|it| it.as_bytes() == weights[0].as_bytes()),
            "`Fit` and the bare loop end on different weights"
        );

        case.record_all(comparison.measurements(&case.row(FIT).param("steps", steps)));
        if steps >= JUDGED_STEPS {
            let target = Target::at_most("fit-cost", 1.05).description(
                "A probe's run under Fit, with bar and logs ÷ in a bare loop over Step",
            );
            case.target(target.judge(comparison.ratio(FIT, BARE)));
        }
        Ok(())
    }

    /// Its batches are on the device already, so that loading hides nothing.
    fn loader(&self, device: &Device) -> Result<Loader<Batch>> {
        let batch = |index: usize| {
            let labels =
                Vec::from_iter((0..self.batch_size).map(|row| ((row + index) % CLASSES) as i32));
            let features = Tensor::random(
                [self.batch_size, self.features],
                Distribution::Default,
                device,
            );
            (features, Tensor::from_data(&labels[..], device))
        };
        let batches = Loader::builder(Vec::from_iter((0..self.batches).map(batch)));
        Ok(batches
            .collate(|mut one| one.remove(0))
            .shuffle(0)
            .build()?)
    }
}

/// Takes the writes that a terminal would, each with a system call.
#[derive(Debug)]
struct FileTerminal(File);

impl FileTerminal {
    fn command(&self, count: usize, letter: char) -> io::Result<()> {
        self.write_str(&format!("\x1b[{count}{letter}"))
    }
}

impl TermLike for FileTerminal {
    fn width(&self) -> u16 {
        100
    }

    fn move_cursor_up(&self, lines: usize) -> io::Result<()> {
        self.command(lines, 'A')
    }

    fn move_cursor_down(&self, lines: usize) -> io::Result<()> {
        self.command(lines, 'B')
    }

    fn move_cursor_right(&self, columns: usize) -> io::Result<()> {
        self.command(columns, 'C')
    }

    fn move_cursor_left(&self, columns: usize) -> io::Result<()> {
        self.command(columns, 'D')
    }

    fn clear_line(&self) -> io::Result<()> {
        self.command(2, 'K')
    }

    fn write_line(&self, line: &str) -> io::Result<()> {
        self.write_str(&format!("{line}\n"))
    }

    fn write_str(&self, text: &str) -> io::Result<()> {
        (&self.0).write_all(text.as_bytes())
    }

    fn flush(&self) -> io::Result<()> {
        Ok(())
    }
}
