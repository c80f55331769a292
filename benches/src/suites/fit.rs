//! `fit`: what `Fit` costs over a bare loop, where a step is as short as it gets.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use burn::nn::{Initializer, Linear, LinearConfig};
use burn::{prelude::*, tensor::Distribution};
use firebox_adam::AdamW;
use firebox_fit::indicatif::{ProgressBar, ProgressDrawTarget, TermLike};
use firebox_fit::{Fit, Schedule};
use firebox_loader::Loader;
use firebox_nn::prelude::*;
use firebox_train::Step;

use crate::suite::prelude::*;

const BARE: &str = "step-loop";
const CLASSES: usize = 10;
const COST: Goal = Goal::cost(
    "fit-cost",
    &[BARE],
    "A probe's run under Fit, with bar and logs ÷ in a bare loop over Step",
);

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
    const NAME: &str = "fit";
    const TITLE: &str = "Fit";
    const ABOUT: &str = "A whole run of a linear probe under `Fit`, with its bar, its logs \
        and its last checkpoint, beside a bare loop over `Step`.";
    const PARAMS: &[&str] = &["features", "batch_size", "batches", "epochs"];

    fn limit(&self, limits: &mut Limits) {
        let batch = [self.batches, self.batch_size, self.features, 4];
        limits
            .count("batches", self.batches, 1..=1 << 20)
            .memory("batches", &batch);
    }

    fn run(&self, cx: &Context) -> Result<()> {
        cx.case("probe", |case| self.measure(case));
        Ok(())
    }
}

fn loss(head: &Linear, (features, labels): Batch) -> Result<Tensor<1>, firebox_nn::Error> {
    cross_entropy(head.fused(features), labels)
}

impl FitCost {
    fn measure(&self, case: &Case) -> Result<()> {
        let device = &case.cx.device.clone().autodiff();
        let loader = &self.loader(device)?;
        let head = || {
            let config = LinearConfig::new(self.features, CLASSES);
            config.with_initializer(Initializer::Zeros).init(device)
        };
        let (steps, schedule) = (self.epochs * self.batches, Schedule::cosine(1e-3));
        let fit = |folder: &Path| {
            let terminal = FileTerminal(File::create(folder.join("terminal"))?);
            let target = ProgressDrawTarget::term_like_with_hz(Box::new(terminal), 20);
            let bar = ProgressBar::with_draw_target(None, target);
            let fit = Fit::new(head(), loader.clone(), loss).rate(schedule);
            let fit = fit.replay().progress_bar(bar).folder(folder);
            anyhow::Ok(fit.epochs(self.epochs)?.last)
        };
        let bare = || {
            let mut step = Step::new(head(), AdamW::builder().build()?, loss).replay();
            for batch in (0..self.epochs).flat_map(|epoch| loader.epoch(epoch)) {
                step.run(schedule.rate(step.recipe().batches(), steps as u64), batch?)?;
            }
            anyhow::Ok(step.into_model()?)
        };

        let first = &RefCell::new(None);
        let subjects = [FIREBOX, BARE].map(|name| {
            Subject::staged(name, device, move |span| {
                let folder = case.cx.scratch()?;
                let model = span.time(|| match name {
                    BARE => bare(),
                    _ => fit(folder.path()),
                })??;
                let weights = model.weight.to_data().as_bytes().to_vec();
                let is_same = *first.borrow_mut().get_or_insert_with(|| weights.clone()) == weights;
                ensure!(is_same, "`Fit` and the bare loop end on different weights");
                Ok(())
            })
        });
        case.compare(case.in_turns(self.samples), subjects, &[COST.of(1.05)])
            .map(drop)
    }

    /// Its batches are on the device already, so that loading hides nothing.
    fn loader(&self, device: &Device) -> Result<Loader<Batch>> {
        let batch = |index: usize| {
            let labels =
                Vec::from_iter((0..self.batch_size).map(|row| ((row + index) % CLASSES) as i32));
            let shape = [self.batch_size, self.features];
            let features = Tensor::random(shape, Distribution::Default, device);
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
