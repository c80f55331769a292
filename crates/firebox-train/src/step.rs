use std::fmt;

use burn::{
    lr_scheduler::module_lr_scheduler::ModuleLearningRate,
    module::Module,
    tensor::{Device, Tensor},
};
use firebox_adam::{AdamW, Refused, StepReport, params::with_own_statistics};

use crate::{
    error::Error,
    pass::{Closure, Outcome, Pass},
    recipe::{Recipe, check_weight},
    replay::Replayer,
    report::{Mode, Reason, Report},
    seeding::Draws,
    tensors::{IntoOutput, StepOutput, Tensors, count_samples},
    work::Work,
};

const HELD: &str = "the model is away only while the optimizer has it";

/// A model, its optimizer and a closure from a batch to the loss.
///
/// It calls the closure for every batch, unless you ask for [`replay`](Self::replay).
pub struct Step<M, B, O = Tensor<1>> {
    model: Option<M>,
    pub(crate) recipe: Recipe,
    closure: Box<Closure<M, B, O>>,
    replayer: Replayer<O>,
    may_replay: bool,
    device: Option<Device>,
    report: Report,
}

impl<M: Module, B: Tensors, O: StepOutput> Step<M, B, O> {
    /// `recipe` is an [`AdamW`] or a [`Recipe`]. The weights of `model` are drawn now, if Burn has
    /// put that off, and it is [parted from its clones](firebox_adam::params::separate_clones).
    pub fn new<R: IntoOutput<Output = O>>(
        model: M,
        recipe: impl Into<Recipe>,
        closure: impl Fn(&M, B) -> R + Send + 'static,
    ) -> Self {
        let mut recipe = recipe.into();
        let model = recipe.adopt(model);
        recipe.seeder.seed(Draws::BeforeBatch, recipe.batches);
        Self {
            replayer: Replayer::new(&model),
            device: model.devices().into_iter().next(),
            model: Some(model),
            recipe,
            closure: Box::new(move |model, batch| closure(model, batch).into_output()),
            may_replay: false,
            report: Report {
                mode: Mode::Eager(Reason::NotAsked),
                replayed: 0,
                eager: 0,
                recordings: 0,
            },
        }
    }

    /// States that the closure depends on the model, the batch and the device's random numbers alone,
    /// and does nothing but compute its output. On a CubeCL device the forward and backward pass of each recurring shape is then
    /// recorded, and replayed without a call of the closure. So is the update, whose rates may
    /// still change freely.
    ///
    /// A closure that cannot be recorded runs eagerly, and [`report`](Self::report) says why. One
    /// that reads a value which you change, such as a coefficient behind a `Mutex`, **trains
    /// another model**: a replay goes on with the old value until an audit finds it, if one does.
    #[must_use]
    pub fn replay(mut self) -> Self {
        self.may_replay = true;
        self.report.mode = Mode::Eager(Reason::WarmUp);
        self
    }

    /// With [`replay`](Self::replay), the most shapes that get a recording, each of which holds the memory of one pass. Further
    /// ones run eagerly, and with 0 all do. Default: 8.
    #[must_use]
    pub fn max_recordings(mut self, recordings: usize) -> Self {
        self.replayer.set_max_recordings(recordings);
        self
    }

    /// With [`replay`](Self::replay), the mean number of replays of a recording after which a batch
    /// runs eagerly and is compared with it. The gaps are irregular. Default: 64.
    #[must_use]
    pub fn audit_after(mut self, replays: u64) -> Self {
        self.replayer.set_audit_after(replays);
        self
    }

    /// Trains on one batch, which counts for the first dimension of its first tensor. The output
    /// comes back without autodiff, and no later step changes it. Only reading it waits for the device.
    ///
    /// # Errors
    ///
    /// Those of [`Recipe::step`], the closure's own, and [`Error::ClosureChanged`]. The model is as it
    /// was. On a GPU, gradients that are not finite change nothing either, but their error comes from the next call
    /// that waits, such as [`mean_loss`](Self::mean_loss).
    pub fn run(&mut self, lr: impl Into<ModuleLearningRate>, batch: B) -> Result<O, Error> {
        let (batch, samples) = count_samples(batch);
        self.run_weighted(lr, batch, samples as f64)
    }

    /// Like [`run`](Self::run), for a loss that is the mean over `weight` things, such as tokens.
    ///
    /// # Errors
    ///
    /// Those of `run`.
    pub fn run_weighted(
        &mut self,
        lr: impl Into<ModuleLearningRate>,
        batch: B,
        weight: f64,
    ) -> Result<O, Error> {
        self.recipe.check_ranks()?;
        check_weight(weight).inspect_err(|error| self.recipe.give_up_batch(error))?;
        let device = self.device.as_ref();
        let scale = device.and_then(|device| self.recipe.optimizer.loss_scale_for_pass(device));
        let obstacle = match self.may_replay {
            true => self.replayer.obstacle(&self.recipe.optimizer),
            false => Some(Reason::NotAsked),
        };
        let work = Work {
            closure: &*self.closure,
            model: self.model.as_mut().expect(HELD),
            inputs: (batch, scale),
            recipe: &mut self.recipe,
        };
        let ran = match obstacle {
            Some(reason) => work.run(reason),
            None => self.replayer.pass(work),
        };
        self.report.recordings = self.replayer.recordings();
        let Outcome {
            mode,
            output,
            grads,
            statistics,
        } = ran.inspect_err(|error| {
            self.recipe.give_up_batch(error);
            self.model = self.model.take().map(|model| self.recipe.reject(model));
        })?;

        let pass = Pass {
            loss: output.loss(),
            grads,
            statistics,
        };
        self.report.replayed += u64::from(mode == Mode::Replayed);
        self.report.eager += u64::from(mode != Mode::Replayed);
        self.report.mode = mode;
        self.update(|recipe, model, is_pinned| {
            recipe.take_batch(lr.into(), model, pass, weight, is_pinned)
        })?;
        Ok(output)
    }

    /// Stands in for [`run`](Self::run) on a [rank](Recipe::ranks) that has no batch while others have.
    ///
    /// # Errors
    ///
    /// Those of `run`.
    pub fn run_empty(&mut self, lr: impl Into<ModuleLearningRate>) -> Result<(), Error> {
        Ok(self
            .update(|recipe, model, is_pinned| recipe.take_nothing(lr.into(), model, is_pinned))?)
    }

    /// Steps with the batches of an unfinished [group](Recipe::accumulate), if there are any.
    ///
    /// # Errors
    ///
    /// The optimizer refuses the step.
    pub fn finish_group(&mut self, lr: impl Into<ModuleLearningRate>) -> Result<(), Error> {
        Ok(self.update(|recipe, model, is_pinned| recipe.finish(lr.into(), model, is_pinned))?)
    }

    /// Seeds the device for the tensors that you draw for the next batch, so that a resumed run draws
    /// the same. Only a GPU needs the call, where it would slow every step if it were made unasked.
    pub fn seed_device(&mut self) {
        (self.recipe.seeder).seed(Draws::BeforeBatch, self.recipe.batches);
    }

    /// How the last batch ran, and why.
    pub fn report(&self) -> &Report {
        &self.report
    }

    /// The weighted mean of the losses since the last call, without those that were not finite.
    /// Keeping it costs no wait; this call waits.
    ///
    /// # Errors
    ///
    /// Those of [`last_update`](Self::last_update). The mean is then kept for the next call.
    pub fn mean_loss(&mut self) -> Result<Option<f64>, Error> {
        Ok(self.recipe.mean_loss()?)
    }

    /// What the optimizer's last step did: its norm, whether it was skipped, any warnings. This waits.
    ///
    /// # Errors
    ///
    /// Those of [`AdamW::wait_for_step`], which tells of steps that were skipped unasked.
    pub fn last_update(&mut self) -> Result<Option<&StepReport>, Error> {
        Ok(self.recipe.optimizer.wait_for_step()?)
    }

    /// A clone of the model as it is now, to evaluate, keep or save. Later steps leave it alone, and
    /// its running statistics are its own. It is in training mode: `valid()` switches dropout off.
    ///
    /// While there are recordings, its trainable weights are copied on the device, because a replay
    /// needs their buffers for itself.
    pub fn model(&self) -> M {
        match self.recipe.statistics.is_empty() {
            true => self.weights(),
            false => with_own_statistics(&self.weights()),
        }
    }

    /// Like [`model`](Self::model), but it shares the running statistics.
    pub(crate) fn weights(&self) -> M {
        let model = self.model.as_ref().expect(HELD);
        (self.replayer.snapshot(model, &self.recipe.statistics)).unwrap_or_else(|| model.clone())
    }

    /// The model for evaluation, with the [average](crate::Average) of its weights.
    ///
    /// # Errors
    ///
    /// Those of [`AdamW::averaged`].
    pub fn averaged_model(&self) -> Result<M, Error> {
        Ok(self.recipe.optimizer.averaged(&self.weights())?)
    }

    /// Goes on with another model: a loaded one, or one with other layers frozen. It is recorded anew.
    /// Like the optimizer's moments, an unfinished group stays with the parameters that are still trained.
    pub fn set_model(&mut self, model: M) {
        let model = self.recipe.adopt(model);
        self.replace_model(model);
    }

    pub(crate) fn replace_model(&mut self, model: M) {
        self.replayer.reset(&model);
        self.device = model.devices().into_iter().next();
        self.model = Some(model);
        self.report.recordings = 0;
    }

    /// Drops the recordings. Call it when you change a host value that a replayed closure uses.
    pub fn forget_recordings(&mut self) {
        let model = self.model.take().expect(HELD);
        self.replace_model(model);
    }

    /// The recipe.
    pub fn recipe(&self) -> &Recipe {
        &self.recipe
    }

    /// The optimizer.
    pub fn optimizer(&self) -> &AdamW {
        &self.recipe.optimizer
    }

    /// The optimizer, to load its state or change its loss scale.
    pub fn optimizer_mut(&mut self) -> &mut AdamW {
        self.recipe.optimizer_mut()
    }

    /// The trained model, after the step of an unfinished group at the rate of its last batch. This waits.
    ///
    /// # Errors
    ///
    /// The optimizer refuses that step, or a GPU has skipped steps that no error has told of. The
    /// error holds the model, which those steps have not changed.
    pub fn into_model(mut self) -> Result<M, Refused<M>> {
        let finished = match (
            self.recipe.accumulated(),
            self.recipe.accumulator.rate.clone(),
        ) {
            (0, _) => Ok(()),
            (_, Some(lr)) => self.update(|recipe, model, pin| recipe.finish(lr, model, pin)),
            (_, None) => Err(firebox_adam::Error::Setting {
                name: "the rate of the unfinished group, which its checkpoint lacks,",
                expected: "given to `finish_group`",
                found: f64::NAN,
            }),
        };
        let (model, recipe) = self.into_parts();
        match finished.and_then(|()| recipe.optimizer.check_skips()) {
            Ok(()) => Ok(model),
            Err(error) => Err(Refused::new(error, model)),
        }
    }

    /// The model, and the recipe to go on with, which holds an unfinished group.
    pub fn into_parts(self) -> (M, Recipe) {
        (self.model.expect(HELD), self.recipe)
    }

    /// `step` is told whether the weights must stay in their buffers.
    fn update(
        &mut self,
        step: impl FnOnce(&mut Recipe, M, bool) -> Result<M, Refused<M>>,
    ) -> Result<(), firebox_adam::Error> {
        let model = self.model.take().expect(HELD);
        let outcome = step(&mut self.recipe, model, self.replayer.owns_weights());
        let (model, outcome) = match outcome.map_err(Refused::into_parts) {
            Ok(model) => (model, Ok(())),
            Err((error, model)) => (model, Err(error)),
        };
        self.model = Some(model);
        outcome
    }
}

impl<M, B, O> fmt::Debug for Step<M, B, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Step")
            .field("recipe", &self.recipe)
            .field("report", &self.report)
            .finish_non_exhaustive()
    }
}
