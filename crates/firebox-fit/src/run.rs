//! The loop: load, step, validate, log, save.

use std::{
    collections::BTreeMap,
    mem,
    path::PathBuf,
    time::{Instant, SystemTime},
};

use burn::module::Module;
use firebox_adam::{NonFinite, params::Parameters};
use firebox_loader::State as Place;
use firebox_ranks::Ranks;
use firebox_train::{Recipe, Step};

use crate::{
    batch::{Batches, Part, Walkable},
    console::{Console, Output},
    error::{BoxError, Error, Result},
    folder::{Folder, with_state},
    history::{Fitted, LogEntry},
    job::Job,
    metric::{LOSS, Scored},
    resume::{Start, evaluated, resume},
    signals::Signals,
    state::State,
    tally::{Sums, Tally, is_host},
    time_spent::{Activity, Stopwatch},
};

struct Run<'a, M, B> {
    job: Job<'a, M, B>,
    ranks: Ranks,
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
        let (settings, ranks) = (&job.settings, job.ranks());
        settings.check()?;
        let mut recipe =
            Recipe::new(settings.optimizer.clone().build()?).accumulate(settings.group);
        if let Some(seed) = settings.seed {
            recipe = recipe.seed(seed);
        }
        if let Some(ranks) = &job.ranks {
            recipe = recipe.ranks(ranks.clone());
        }
        let is_on_host = model.devices().iter().all(is_host);
        let closure = job.closure.clone();
        let mut step = Step::new(model, recipe, move |model: &M, it: Walkable<B>| {
            closure(model, it.batch)
        });
        if job.walk.is_some() {
            step = step.replay();
        }

        step.recipe().check_ranks()?;

        let described = settings.described(&Parameters::of(&step.model()));
        job.agree(described.clone())?;
        let open = |path: &PathBuf| Folder::open(path, settings, &ranks);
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
        } = resumed.unwrap_or_else(|| Start::anew(&job, described));
        if let Some(folder) = &mut folder {
            folder.rewrite_logs(&state.history)?;
        }

        let skips = step.optimizer().non_finite() == NonFinite::Skipped;
        let sums = Some(mem::take(&mut state.sums)).filter(|_| ranks.is_first());
        let mut run = Self {
            tally: Tally::new(sums.unwrap_or_default(), is_on_host, skips),
            console: Console::new(output, &state),
            stopwatch: Stopwatch::start(!is_on_host),
            saved_at: Instant::now(),
            is_unsaved: false,
            signals: None,
            job,
            ranks,
            step,
            state,
            best_model,
            is_on_host,
            folder,
        };
        if let size @ 2.. = run.ranks.size() {
            let threads = firebox_backend::threads_for(usize::MAX);
            let unit = if threads == 1 { "thread" } else { "threads" };
            (run.console).say(&format!(
                "{size} ranks; this one computes on {threads} {unit}"
            ));
        }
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
        let mut batches = Batches::new(self.job.loader.resume(from)?, &self.ranks);
        let mut is_empty = from.step() == 0;
        loop {
            let next = batches.next(self.job.weigh.as_ref())?;
            // The last batch and the end of its epoch share one entry.
            let ends_epoch = next.is_none() || batches.is_over()?;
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
    fn train(&mut self, batch: Option<Part<B>>, ends_epoch: bool) -> Result<bool, BoxError> {
        let rate = self.rate_after(self.state.steps);
        let has_group = batch.is_some() || self.step.recipe().accumulated() > 0;
        match batch {
            Some(Some((batch, weight))) => {
                let walk = self.job.walk;
                let scored = (self.step).run_weighted(rate, Walkable { batch, walk }, weight)?;
                self.tally.add(scored, weight)?;
            }
            Some(None) => self.step.run_empty(rate)?,
            None => {}
        }
        if ends_epoch && self.step.recipe().accumulated() > 0 {
            self.step.finish_group(rate)?;
        }
        Ok(has_group && self.step.recipe().accumulated() == 0)
    }

    /// Does what is due between two batches. `place` is the loader's.
    fn settle(&mut self, place: &dyn Fn() -> Place, has_stepped: bool) -> Result<()> {
        // Each rank has only its own part of an open group, so no checkpoint could hold that.
        if self.ranks.size() > 1 && self.step.recipe().accumulated() > 0 {
            return Ok(());
        }
        let new_best = self.log()?;
        let (settings, now) = (&self.job.settings, self.stopwatch.now());
        let is_stale = self.is_unsaved && now - self.saved_at >= settings.checkpoint_time;
        let [is_interrupted, is_stale] = self.on_any_rank([self.has_signal(), is_stale])?;
        if is_interrupted && !(self.is_over() && self.state.due.is_none()) {
            let checkpoint = self.save_now(&place(), new_best)?;
            self.signals.iter_mut().for_each(Signals::answer);
            return Err(Error::Interrupted {
                step: self.state.steps,
                checkpoint,
            });
        }
        let is_turn = |steps| has_stepped && self.state.steps.is_multiple_of(steps);
        if new_best.is_some() || settings.checkpoint_steps.is_some_and(is_turn) || is_stale {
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
        let amended = self.state.history.last.take_if(|last| last.step == steps);
        let is_amended = amended.is_some();
        let train = self.all_sums()?.means();
        *self.read_sums()? = Sums::default();
        let now = (SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()).as_secs_f64();
        let unix_time = self.ranks.broadcast(&now)?;
        let mut entry = amended.unwrap_or_else(|| LogEntry {
            step: steps,
            epoch: self.state.epoch,
            rate: self.rate_after(steps.saturating_sub(1)),
            train,
            valid: BTreeMap::new(),
            unix_time,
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
            if self.ranks.is_first() {
                hook(&entry).map_err(Error::Hook)?;
            }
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
        let mut batches = Batches::new(loader.epoch(0), &self.ranks);
        let mut names = vec![LOSS.into()];
        // What a validation draws must neither differ after a resume nor move the draws of training.
        self.step.seed_device();
        for _ in 0..most {
            if self.on_any_rank([self.has_signal()])? == [true] {
                return Ok(None);
            }
            let (batch, weight) = match batches.next(self.job.weigh.as_ref())? {
                Some(Some(batch)) => batch,
                Some(None) => continue,
                None => break,
            };
            let scored = (self.job.closure)(&model, batch).map_err(failure)?;
            for metric in &scored.1 {
                if !names.contains(&metric.name) {
                    names.push(metric.name.clone());
                }
            }
            tally.add(scored, weight).map_err(failure)?;
        }
        let means = tally.read().map_err(failure)?.of_all(&self.ranks)?.means();
        // Rank 0 has a part of every batch.
        let names = self.ranks.broadcast(&names)?;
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

    fn all_sums(&mut self) -> Result<Sums> {
        let own = self.read_sums()?.clone();
        own.of_all(&self.ranks)
    }

    /// Hands a checkpoint to the background. Only one of a best validation has a `metric`.
    fn save(&mut self, place: &Place, metric: Option<f64>) -> Result<()> {
        if self.folder.is_some() {
            self.state.sums = self.all_sums()?;
        }
        if let Some(folder) = self.folder.as_mut().filter(|_| self.ranks.is_first()) {
            let snapshot = with_state(self.step.snapshot(), &self.state, place);
            (folder.checkpoints).save_in_background(snapshot.metric(metric.unwrap_or(f64::NAN)))?;
        }
        (self.saved_at, self.is_unsaved) = (Instant::now(), false);
        Ok(())
    }

    fn save_now(&mut self, place: &Place, metric: Option<f64>) -> Result<PathBuf> {
        self.save(place, metric)?;
        let path = self.wait_for_checkpoint()?.unwrap_or_default();
        // No rank may exit, and have the launcher end the job, before it is written.
        let first = self.ranks.broadcast(&path.to_string_lossy())?;
        Ok(if self.ranks.is_first() {
            path
        } else {
            first.into_owned().into()
        })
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
        // Until that is written, a signal must not end another rank, and with it the job.
        self.ranks.barrier()?;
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
            history: self.state.history.entries(),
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

    /// What a rank knows alone, such as the time, decides nothing until all know it.
    fn on_any_rank<const N: usize>(&self, own: [bool; N]) -> Result<[bool; N]> {
        if self.ranks.size() == 1 {
            return Ok(own);
        }
        let all = self.ranks.gather_bytes(&own.map(u8::from))?;
        Ok(std::array::from_fn(|at| {
            all.iter().any(|flags| flags.get(at) == Some(&1))
        }))
    }

    fn has_signal(&self) -> bool {
        self.signals.as_ref().is_some_and(Signals::have_come)
    }

    fn failure(&self, cause: BoxError) -> Error {
        let step = self.state.steps;
        match cause.downcast_ref() {
            Some(firebox_train::Error::Ranks(error)) => Error::Ranks(error.clone()),
            _ => Error::Training { step, cause },
        }
    }
}
