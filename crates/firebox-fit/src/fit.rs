use std::{fmt, path::PathBuf, sync::Arc, time::Duration};

use burn::module::Module;
use firebox_adam::AdamWBuilder;
use firebox_loader::Loader;
use firebox_ranks::Ranks;
use firebox_train::{Best, Tensors};
use indicatif::ProgressBar;

use crate::{
    console::Output,
    error::{BoxError, Result},
    history::{Fitted, LogEntry},
    job::Job,
    metric::Scores,
    run::run,
    schedule::Schedule,
    settings::{Length, Settings},
};

/// A whole training run. Set it up, and start it with [`epochs`](Self::epochs) or [`steps`](Self::steps).
///
/// A step is one update of the optimizer, however many batches it [accumulates](Self::accumulate).
#[must_use = "`epochs` or `steps` starts the run"]
pub struct Fit<'a, M, B> {
    model: M,
    job: Job<'a, M, B>,
    output: Output,
}

impl<'a, M: Module + 'static, B: Clone + Send + 'static> Fit<'a, M, B> {
    /// `closure` gives a batch's mean loss, and any metrics: see [`Scores`]. It serves for validation
    /// too, where the model and the batch come without autodiff.
    pub fn new<S: Scores>(
        model: M,
        loader: Loader<B>,
        closure: impl Fn(&M, B) -> S + Send + Sync + 'static,
    ) -> Self {
        let job = Job {
            closure: Arc::new(move |model, batch| closure(model, batch).into_scores()),
            loader,
            validation: None,
            weigh: None,
            walk: None,
            hook: None,
            ranks: None,
            settings: Settings::default(),
        };
        Self {
            model,
            job,
            output: Output::default(),
        }
    }

    /// The optimizer's settings. Default: `AdamW::builder()`, which are PyTorch's.
    pub fn optimizer(mut self, optimizer: AdamWBuilder) -> Self {
        self.job.settings.optimizer = optimizer;
        self
    }

    /// The learning rate: a number or a [`Schedule`], which is as long as the run. Default: 0.001.
    pub fn rate(mut self, schedule: impl Into<Schedule>) -> Self {
        self.job.settings.schedule = schedule.into();
        self
    }

    /// Takes one step for each group of this many batches. An epoch's last group may be shorter.
    pub fn accumulate(mut self, batches: usize) -> Self {
        self.job.settings.group = batches;
        self
    }

    /// What a batch's loss is the mean over, such as its tokens. The batch counts for that much in a
    /// group and in the mean of the loss. Default: its items.
    pub fn weight(mut self, weigh: impl Fn(&B) -> f64 + 'a) -> Self {
        self.job.weigh = Some(Box::new(weigh));
        self
    }

    /// The seed of dropout and of the closure's other draws. Default: drawn from the device's generator.
    pub fn seed(mut self, seed: u64) -> Self {
        self.job.settings.seed = Some(seed);
        self
    }

    /// On a GPU, replays the forward and backward pass. As with [`Step::replay`](firebox_train::Step::replay),
    /// you state that the closure depends on the model and the batch alone.
    pub fn replay(mut self) -> Self
    where
        B: Tensors,
    {
        self.job.walk = Some(B::walk);
        self
    }

    /// Trains one model with the other ranks, which all make this call. Each batch of the loaders is
    /// [split](Loader::split) among them, so the run is the same on any number, and resumes on another.
    /// Only rank 0 prints, calls the [hook](Self::on_log) and uses the folder. All return the same.
    pub fn ranks(mut self, ranks: Ranks) -> Self {
        self.job.ranks = Some(ranks);
        self
    }

    /// States that this process trains a model of its own, as in a sweep. Without this or
    /// [`ranks`](Self::ranks), a run under a launcher with several ranks is an error.
    pub fn independent(self) -> Self {
        self.ranks(Ranks::alone())
    }

    /// Evaluates the model on the first epoch of `loader`, after each epoch and at the end, and keeps
    /// the [best](Self::keep_best).
    pub fn validate(mut self, loader: Loader<B>) -> Self {
        self.job.validation = Some(loader.without_autodiff());
        self
    }

    /// Validates after every so many steps instead of after each epoch.
    pub fn validate_steps(mut self, steps: u64) -> Self {
        self.job.settings.validate_steps = Some(steps);
        self
    }

    /// Also validates before the first step. That model may stay the best.
    pub fn validate_first(mut self) -> Self {
        self.job.settings.validate_first = true;
        self
    }

    /// What validations are ranked by. Of equals, the first is best. Default: the lowest `loss`.
    pub fn keep_best(mut self, metric: impl Into<String>, best: Best) -> Self {
        self.job.settings.ranking = Some((metric.into(), best));
        self
    }

    /// Stops early once this many validations in a row have not beaten the best.
    pub fn patience(mut self, validations: usize) -> Self {
        self.job.settings.patience = Some(validations);
        self
    }

    /// Writes checkpoints and logs here, and resumes the run that it finds here. On Unix, Ctrl-C and
    /// SIGTERM then end the run with a checkpoint and [`Error::Interrupted`](crate::Error::Interrupted).
    pub fn folder(mut self, folder: impl Into<PathBuf>) -> Self {
        self.job.settings.folder = Some(folder.into());
        self
    }

    /// Writes a checkpoint when the last is this old. Default: five minutes. There is also one at each
    /// best validation and at the end.
    pub fn checkpoint_every(mut self, time: Duration) -> Self {
        self.job.settings.checkpoint_time = time;
        self
    }

    /// Also writes a checkpoint after every so many steps.
    pub fn checkpoint_steps(mut self, steps: u64) -> Self {
        self.job.settings.checkpoint_steps = Some(steps);
        self
    }

    /// How many checkpoints are kept besides the best. Default: 3.
    pub fn keep_last(mut self, checkpoints: usize) -> Self {
        self.job.settings.keep_last = Some(checkpoints);
        self
    }

    /// Names a setting that the run cannot see, such as a dropout rate or the version of the data. A
    /// folder whose run had another value is then refused.
    pub fn setting(mut self, name: impl Into<String>, value: impl fmt::Display) -> Self {
        (self.job.settings.own).insert(name.into(), value.to_string());
        self
    }

    /// Logs an entry after every so many steps, which waits for a GPU. Default: 50. There is also one
    /// at each validation, after each epoch and at the end.
    pub fn log_steps(mut self, steps: u64) -> Self {
        self.job.settings.log_steps = steps;
        self
    }

    /// Calls `hook` with each new entry of the log. An error ends the run. After a kill, it is called
    /// again for the steps since the last checkpoint.
    pub fn on_log(mut self, hook: impl FnMut(&LogEntry) -> Result<(), BoxError> + 'a) -> Self {
        self.job.hook = Some(Box::new(hook));
        self
    }

    /// Prints nothing.
    pub fn silent(mut self) -> Self {
        self.output = Output::Silent;
        self
    }

    /// Draws on a bar of yours, such as one of a `MultiProgress`.
    pub fn progress_bar(mut self, bar: ProgressBar) -> Self {
        self.output = Output::Bar(bar);
        self
    }

    /// Trains for this many epochs.
    ///
    /// # Errors
    ///
    /// Each cause has its [`Error`](crate::Error).
    pub fn epochs(self, epochs: usize) -> Result<Fitted<M>> {
        self.start(Length::Epochs(epochs))
    }

    /// Trains for this many steps, over as many epochs as that takes.
    ///
    /// # Errors
    ///
    /// Each cause has its [`Error`](crate::Error).
    pub fn steps(self, steps: u64) -> Result<Fitted<M>> {
        self.start(Length::Steps(steps))
    }

    fn start(mut self, length: Length) -> Result<Fitted<M>> {
        self.job.settings.length = length;
        let ranks = self.job.ranks();
        ranks.together(|| {
            self.job.share_out()?;
            let output = if ranks.is_first() {
                self.output
            } else {
                Output::Silent
            };
            run(self.model, self.job, output)
        })
    }
}

impl<M, B> fmt::Debug for Fit<'_, M, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fit")
            .field("loader", &self.job.loader)
            .field("settings", &self.job.settings)
            .finish_non_exhaustive()
    }
}
