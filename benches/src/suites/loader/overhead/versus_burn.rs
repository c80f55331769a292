//! Our loader beside Burn's, with the same data set, batcher and workers.

use std::sync::Arc;

use anyhow::Result;
use burn::data::dataloader::DataLoader;
use firebox_measure::Subject;

use super::sizes::Overhead;
use super::targets::{BURN, FIREBOX, PAR, SYNCHRONOUS, versus_burn, versus_sync};
use crate::suite::{Case, Context};
use crate::suites::loader::samples::{Batch, Samples, Sizes};
use crate::suites::loader::trainer::{Job, in_turns};

#[derive(Clone, Copy)]
enum Consumer {
    Trains,
    /// Takes batches as fast as they come, which leaves a loader's overhead nowhere to hide.
    Drains,
}

impl Overhead {
    pub(super) fn beside_burn(&self, cx: &Context) {
        let large = Samples::new(self.large());
        let small = Samples::new(Sizes {
            samples: self.small_samples,
            shape: [1, self.small_features],
            ..self.large()
        });
        for (name, samples, consumer) in [
            ("training", &large, Consumer::Trains),
            ("large samples", &large, Consumer::Drains),
            ("small samples", &small, Consumer::Drains),
        ] {
            for &workers in &self.workers {
                cx.case(&format!("{name}, workers {workers}"), |case| {
                    self.with_workers(
                        case,
                        &Job::new(samples.clone(), self.hidden, cx.device()),
                        workers,
                        consumer,
                    )
                });
            }
        }
    }

    fn with_workers(
        &self,
        case: &Case,
        job: &Job,
        workers: usize,
        consumer: Consumer,
    ) -> Result<()> {
        let ours = |workers| -> Result<Arc<dyn DataLoader<Batch>>> {
            Ok(Arc::new(
                job.samples.loader(&job.device).workers(workers).build()?,
            ))
        };
        let burns = job
            .samples
            .burn_loader(job.samples.batcher(), workers, &job.device);
        let loaders = [
            (FIREBOX, ours(workers)?),
            (BURN, burns),
            (SYNCHRONOUS, ours(0)?),
        ];
        let subjects = loaders.map(|(name, loader)| {
            Subject::staged(name, &job.device, move |span| match consumer {
                Consumer::Trains => job.time(span, || loader.iter()).map(drop),
                Consumer::Drains => job.time_loading(span, || loader.iter()),
            })
        });
        let mut row = job
            .samples
            .sizes
            .describe(case.row(FIREBOX))
            .param("workers", workers);
        let epochs = match consumer {
            Consumer::Trains => {
                row = row.param("hidden", self.hidden);
                self.epochs
            }
            Consumer::Drains => self.short_epochs,
        };
        let comparison = in_turns(case, epochs).build()?.compare(subjects);
        case.record_all(comparison.measurements(&row));
        case.target(versus_burn(FIREBOX, &comparison));
        case.target(versus_sync(PAR, &comparison));
        Ok(())
    }
}
