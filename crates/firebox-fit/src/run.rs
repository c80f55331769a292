//! The loop: load, step, validate, log, save.

use std::{
    collections::BTreeMap,
    mem,
    path::PathBuf,
    time::{Instant, SystemTime},
};

use burn::module::Module;
use firebox_adam::{NonFinite, params::Parameters};
use firebox_loader::{Loader, State as Place};
use firebox_train::{Recipe, Step};

use crate::{
    batch::{Closure, Walk, Walkable, Weigh, next_weighed},
    console::{Console, Output},
    error::{BoxError, Error, Result},
    folder::{Folder, with_state},
    history::{Fitted, LogEntry},
    metric::{LOSS, Scored},
    resume::{Start, evaluated, resume},
    settings::Settings,
    signals::Signals,
    state::State,
    tally::{Sums, Tally, is_host},
    time_spent::{Activity, Stopwatch},
};

type Hook<'a> = Box<dyn FnMut(&LogEntry) -> Result<(), BoxError> + 'a>;

/// All that the user has given, but for the model.
pub(crate) struct Job<'a, M, B> {
    pub closure: Closure<M, B>,
    pub loader: Loader<B>,
    pub validation: Option<Loader<B>>,
    pub weigh: Option<Weigh<'a, B>>,
    /// Set for a replay.
    pub walk: Option<Walk<B>>,
    pub hook: Option<Hook<'a>>,
    pub settings: Settings,
}

struct Run<'a, M, B> {
    job: Job<'a, M, B>,
    step: Step<M, Walkable<B>, Scored>,
    state: State,
    tally: Tally,
    best_model: Option<M>,
    is_on_host: bool,
    folder: Option<Folder>,
    saved_at: Instant,
    /// Whether the run has moved on since its last checkpoint.
    is_unsaved: bool,
    stopwatch: Stopwatch,
    console: Console,
    /// Last, so that a signal can end the process only once the folder is closed.
    signals: Option<Signals>,
}

pub(crate) fn run<M: Module + 'static, B: Clone + Send + 'static>(
    model: M,
    job: Job<'_, M, B>,
    output: Output,
) -> Result<Fitted<M>> {
    let (mut run, mut place) = Run::start(model, job, output)?;
    run.settle(&|| place.clone(), false)?;
    while !run.is_over() {
        place = run.train_epoch(&place)?;
    }
    run.finish(&place)
}

impl<'a, M: Module + 'static, B: Clone + Send + 'static> Run<'a, M, B> {
    fn start(model: M, job: Job<'a, M, B>, output: Output) -> Result<(Self, Place)> {
        let settings = &job.settings;
        settings.check()?;
        let mut recipe =
            Recipe::new(settings.optimizer.clone().build()?).accumulate(settings.group);
        if let Some(seed) = settings.seed {
            recipe = recipe.seed(seed);
        }
        let is_on_host = model.devices().iter().all(is_host);
        let closure = job.closure.clone();
        let mut step = Step::new(model, recipe, move |model: &M, it: Walkable<B>| {
            closure(model, it.batch)
        });
        if job.walk.is_some() {
            step = step.replay();
        }

        let described = settings.described(&Parameters::of(&step.model()));
        let open = |path: &PathBuf| Folder::open(path, settings);
        let mut folder = settings.folder.as_ref().map(open).transpose()?;
        let resumed = match &mut folder {
            Some(folder) => resume(folder, &described, &job.loader, &mut step)?,
            None => None,
        };
        let is_resumed = resumed.is_some();
        let Start {
            mut state,
            place,
            best_model,
        } = resumed.unwrap_or_else(|| Start::anew(settings, described, &job.loader));
        if let Some(folder) = &mut folder {
            folder.rewrite_logs(&state.history)?;
        }

        let skips = step.optimizer().non_finite() == NonFinite::Skipped;
        let mut run = Self {
            tally: Tally::new(mem::take(&mut state.sums), is_on_host, skips),
            console: Console::new(output, &state),
            stopwatch: Stopwatch::start(!is_on_host),
            saved_at: Instant::now(),
            is_unsaved: false,
            signals: None,
            job,
            step,
            state,
            best_model,
            is_on_host,
            folder,
        };
        if is_resumed {
            run.announce_resume();
        } else if !run.job.settings.validate_first {
            // A validation that cannot work is found now, and not after the first epoch.
            run.validate(1)?;
        }
        run.signals = run.folder.is_some().then(Signals::catch);
        Ok((run, place))
    }

    fn announce_resume(&self) {
        let Some(folder) = &self.folder else { return };
        for damage in folder.checkpoints.damaged() {
            let damage = damage.to_string();
            self.console
                .say(&format!("passed over: {}", damage.escape_debug()));
        }
        let (path, steps) = (&folder.path, self.state.steps);
        self.console
            .say(&match self.is_over() && self.state.due.is_none() {
                true => format!("{path:?} holds a finished run of {steps} steps"),
                false => format!("resuming {path:?} after {steps} steps"),
            });
    }

    /// Goes on to the end of the epoch or of the run, and returns the loader's place there.
    fn train_epoch(&mut self, from: &Place) -> Result<Place> {
        let mut batches = self.job.loader.resume(from)?;
        let mut is_empty = from.step() == 0;
        loop {
            let next = next_weighed(&mut batches, self.job.weigh.as_ref())?;
            // The last batch and the end of its epoch share one entry.
            let ends_epoch = next.is_none()
                || batches.items_done() == batches.items_total()
                    && batches.next().transpose()?.is_none();
            self.stopwatch.lap(Activity::Loading);
            is_empty &= next.is_none();
            if is_empty {
                let reason = format!("its epoch {} has no batches", from.epoch());
                return Err(Error::setting("loader", reason));
            }
            let has_stepped = (self.train(next, ends_epoch)).map_err(|it| self.failure(it))?;
            self.stopwatch.lap(Activity::Stepping);
            self.is_unsaved = true;
            self.state.epoch = self.state.finished_epochs + 1;
            (self.state).advance(&self.job.settings, has_stepped, ends_epoch);
            self.settle(&|| batches.state(), has_stepped)?;
            if ends_epoch || self.is_over() {
                return Ok(batches.state());
            }
        }
    }

    /// Returns whether that has completed a step.
    fn train(&mut self, batch: Option<(B, f64)>, ends_epoch: bool) -> Result<bool, BoxError> {
        let rate = self.rate_after(self.state.steps);
        let has_group = batch.is_some() || self.step.recipe().accumulated() > 0;
        if let Some((batch, weight)) = batch {
            let walk = self.job.walk;
            let scored = (self.step).run_weighted(rate, Walkable { batch, walk }, weight)?;
            self.tally.add(scored, weight)?;
        }
        if ends_epoch && self.step.recipe().accumulated() > 0 {
            self.step.finish_group(rate)?;
        }
        Ok(has_group && self.step.recipe().accumulated() == 0)
    }

    /// Does what is due between two batches. `place` is the loader's.
    fn settle(&mut self, place: &dyn Fn() -> Place, has_stepped: bool) -> Result<()> {
        let new_best = self.log()?;
        if self.is_interrupted() && !(self.is_over() && self.state.due.is_none()) {
            let checkpoint = self.save_now(&place(), new_best)?;
            self.signals.iter_mut().for_each(Signals::answer);
            return Err(Error::Interrupted {
                step: self.state.steps,
                checkpoint: checkpoint.unwrap_or_default(),
            });
        }
        let (settings, now) = (&self.job.settings, self.stopwatch.now());
        let is_turn = |steps| has_stepped && self.state.steps.is_multiple_of(steps);
        if new_best.is_some()
            || settings.checkpoint_steps.is_some_and(is_turn)
            || self.is_unsaved && now - self.saved_at >= settings.checkpoint_time
        {
            self.save(&place(), new_best)?;
        }
        self.console.tick(now, &self.state, self.tally.known());
        self.stopwatch.lap(Activity::Bookkeeping);
        Ok(())
    }

    /// Makes the entry that is due, and returns its metric if it is the best so far. The entry stays
    /// due if a signal ends its validation.
    fn log(&mut self) -> Result<Option<f64>> {
        let Some(due) = self.state.due else {
            return Ok(None);
        };
        self.read_sums()?;
        let mut validated = None;
        if due.validates {
            let Some(outcome) = self.validate(usize::MAX)? else {
                return Ok(None);
            };
            validated = Some(outcome);
        }
        let steps = self.state.steps;
        // Where the loader has skipped an epoch's last batches whole, its end comes after its last step.
        let amended = self.state.history.pop_if(|last| last.step == steps);
        let is_amended = amended.is_some();
        let train = mem::take(self.read_sums()?).means();
        let mut entry = amended.unwrap_or_else(|| LogEntry {
            step: steps,
            epoch: self.state.epoch,
            rate: self.rate_after(steps.saturating_sub(1)),
            train,
            valid: BTreeMap::new(),
            unix_time: (SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()).as_secs_f64(),
        });
        let mut new_best = None;
        if let Some((model, means)) = validated {
            entry.valid = means;
            new_best = self.state.rank(&entry, self.job.settings.ranking());
            if new_best.is_some() {
                self.best_model = Some(model);
            }
        }
        self.state.history.push(entry.clone());
        (self.state.due, self.is_unsaved) = (None, true);

        match &mut self.folder {
            Some(folder) if is_amended => folder.rewrite_logs(&self.state.history)?,
            Some(folder) => folder.log_last(&self.state.history)?,
            None => {}
        }
        self.console.entry(&entry, due.is_notable, &self.state);
        if let Some(hook) = &mut self.job.hook {
            hook(&entry).map_err(Error::Hook)?;
            self.step.seed_device();
        }
        Ok(new_best)
    }

    /// The model in evaluation mode and its means over `most` batches. None without a loader, or after a signal.
    fn validate(&mut self, most: usize) -> Result<Option<(M, BTreeMap<String, f64>)>> {
        let Some(loader) = &self.job.validation else {
            return Ok(None);
        };
        let step = self.state.steps;
        let failure = |cause| Error::Validation { step, cause };
        let model = evaluated(&self.step).map_err(|cause| self.failure(cause.into()))?;
        let mut tally = Tally::new(Sums::default(), self.is_on_host, false);
        let (mut batches, mut names) = (loader.epoch(0), vec![LOSS.into()]);
        // What a validation draws must neither differ after a resume nor move the draws of training.
        self.step.seed_device();
        for _ in 0..most {
            if self.is_interrupted() {
                return Ok(None);
            }
            let Some((batch, weight)) = next_weighed(&mut batches, self.job.weigh.as_ref())? else {
                break;
            };
            let scored = (self.job.closure)(&model, batch).map_err(failure)?;
            for metric in &scored.1 {
                if !names.contains(&metric.name) {
                    names.push(metric.name.clone());
                }
            }
            tally.add(scored, weight).map_err(failure)?;
        }
        let means = tally.read().map_err(failure)?.means();
        self.step.seed_device();
        self.stopwatch.lap(Activity::Validating);
        let (metric, _) = self.job.settings.ranking();
        if !names.iter().any(|name| name == metric) {
            let reason = format!("the closure has no metric {metric:?}, only {names:?}");
            return Err(Error::setting("keep_best", reason));
        }
        Ok(Some((model, means)))
    }

    /// Waits for the device, and hears of the steps that it has refused.
    fn read_sums(&mut self) -> Result<&mut Sums> {
        let step = self.state.steps;
        let failure = |cause| Error::Training { step, cause };
        self.stopwatch.lap(Activity::Bookkeeping);
        (self.step.optimizer().check_skips()).map_err(|cause| failure(cause.into()))?;
        let sums = self.tally.read().map_err(failure)?;
        self.stopwatch.lap(Activity::Waiting);
        Ok(sums)
    }

    /// Hands a checkpoint to the background. Only one of a best validation has a `metric`.
    fn save(&mut self, place: &Place, metric: Option<f64>) -> Result<()> {
        if self.folder.is_some() {
            self.state.sums = self.read_sums()?.clone();
        }
        if let Some(folder) = &mut self.folder {
            let snapshot = with_state(self.step.snapshot(), &self.state, place);
            (folder.checkpoints).save_in_background(snapshot.metric(metric.unwrap_or(f64::NAN)))?;
        }
        (self.saved_at, self.is_unsaved) = (Instant::now(), false);
        Ok(())
    }

    fn save_now(&mut self, place: &Place, metric: Option<f64>) -> Result<Option<PathBuf>> {
        self.save(place, metric)?;
        self.wait_for_checkpoint()
    }

    fn wait_for_checkpoint(&mut self) -> Result<Option<PathBuf>> {
        let written = self.folder.as_mut().map(|it| it.checkpoints.wait());
        Ok(written.transpose()?.flatten())
    }

    fn finish(mut self, place: &Place) -> Result<Fitted<M>> {
        if self.is_unsaved {
            self.save(place, None)?;
        }
        self.wait_for_checkpoint()?;
        self.stopwatch.lap(Activity::Bookkeeping);
        let model = match self.best_model.take() {
            Some(best) => best,
            None => evaluated(&self.step).map_err(|cause| self.failure(cause.into()))?,
        };
        let stopped_early = self.state.has_stopped_early(&self.job.settings);
        if let Some(best) = &self.state.best {
            let stop = if stopped_early { "stopped early; " } else { "" };
            (self.console).say(&format!(
                "{stop}the best model is that of step {}",
                best.step
            ));
        }
        let time = self.stopwatch.spent();
        self.console.sum_up(&self.state, &time);
        Ok(Fitted {
            model,
            last: self.step.into_parts().0,
            best: self.state.best,
            history: self.state.history,
            stopped_early,
            time,
        })
    }

    fn rate_after(&self, steps: u64) -> f64 {
        (self.job.settings.schedule).rate(steps, self.state.total_steps)
    }

    fn is_over(&self) -> bool {
        self.state.is_over(&self.job.settings)
    }

    fn is_interrupted(&self) -> bool {
        self.signals.as_ref().is_some_and(Signals::have_come)
    }

    fn failure(&self, cause: BoxError) -> Error {
        let step = self.state.steps;
        Error::Training { step, cause }
    }
}
