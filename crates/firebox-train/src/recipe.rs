use std::{fmt, sync::LazyLock};

use burn::{
    lr_scheduler::module_lr_scheduler::ModuleLearningRate,
    module::{Module, ParamId},
    tensor::Tensor,
};
use firebox_adam::{
    AdamW, Error, Refused,
    params::{Parameters, Role, check_clones, separate_clones},
    scale_loss,
};
use firebox_ranks::{Place, Ranks};

use crate::{
    accumulator::Accumulator,
    mean::Mean,
    pass::{Gradients, Pass, check_loss},
    replica::{Replica, of_ranks},
    seeding::{Draws, Seeder},
    statistics::{Statistics, Verdict},
};

/// All that lies between a loss and the next weights: the optimizer with its loss scale and its
/// average, the gradients accumulated so far, the mean of the loss, and the seed of dropout.
///
/// Give it to a [`Step`](crate::Step), or call it from a loop of your own:
///
/// ```
/// # use burn::{nn::Linear, prelude::*};
/// # use firebox_adam::AdamW;
/// # use firebox_train::{Average, DynamicLossScale, Error, Recipe};
/// # fn train(mut model: Linear, batches: Vec<Tensor<2>>) -> Result<Linear, Error> {
/// let adam = AdamW::builder().average(Average::new(0.999)).dynamic_loss_scale(DynamicLossScale::default());
/// let mut recipe = Recipe::new(adam.build()?).accumulate(4);
/// for batch in batches {
///     recipe.start_batch(&mut model);
///     let samples = batch.dims()[0] as f64;
///     let loss = model.forward(batch).square().mean();
///     model = recipe.step(1e-3, model, loss, samples)?;
/// }
/// model = recipe.finish_group(1e-3, model)?;
/// Ok(recipe.optimizer().averaged(&model)?)
/// # }
/// ```
pub struct Recipe {
    pub(crate) optimizer: AdamW,
    pub(crate) group: usize,
    pub(crate) batches: u64,
    pub(crate) accumulator: Accumulator,
    /// Set among several ranks.
    pub(crate) replica: Option<Replica>,
    /// It may train alone, whatever launcher has started it.
    is_independent: bool,
    pub(crate) mean: Mean,
    pub(crate) seeder: Seeder,
    pub(crate) statistics: Statistics,
    /// The [`Census`] of the model that `statistics` is of.
    pub(crate) model: Option<Census>,
    pub(crate) lineage: Lineage,
}

/// What tells a model from another, or from itself with other layers frozen.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Census {
    pub floats: usize,
    trainable_ids: u64,
}

impl Census {
    pub fn of(table: &Parameters) -> Self {
        let trainable = table.iter().filter(|row| row.role() == Role::Trainable);
        Self {
            floats: table.iter().filter(|row| row.is_float()).count(),
            trainable_ids: trainable.fold(0, |sum, row| row.id().val().wrapping_add(sum)),
        }
    }
}

/// What tells a folder of checkpoints whose they are.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Lineage {
    /// Random, and new at each resume.
    pub run: u64,
    /// The run that wrote the checkpoint that this one was restored from.
    pub parent: Option<u64>,
}

impl Lineage {
    pub fn new(parent: Option<u64>) -> Self {
        // Burn draws its ids from the system's entropy, whatever a device was seeded with.
        let run = ParamId::new().val();
        Self { run, parent }
    }
}

impl From<AdamW> for Recipe {
    fn from(optimizer: AdamW) -> Self {
        Self::new(optimizer)
    }
}

impl Recipe {
    /// A recipe that takes one step of `optimizer` for each batch.
    pub fn new(optimizer: AdamW) -> Self {
        Self {
            optimizer,
            group: 1,
            batches: 0,
            accumulator: Accumulator::default(),
            replica: None,
            is_independent: false,
            mean: Mean::default(),
            seeder: Seeder::default(),
            statistics: Statistics::default(),
            model: None,
            lineage: Lineage::new(None),
        }
    }

    /// Takes one step for each group of this many batches, with the mean of their gradients,
    /// weighted so that it equals the gradient of one large batch. 0 counts as 1.
    #[must_use]
    pub fn accumulate(mut self, batches: usize) -> Self {
        self.group = batches.max(1);
        self
    }

    /// Each batch's random draws, such as dropout's, are a function of a seed and the batch's number,
    /// so that a resumed run repeats them. This sets the seed, which is otherwise drawn from the
    /// device's generator. It has no say in the initial weights.
    #[must_use]
    pub fn seed(mut self, seed: u64) -> Self {
        self.seeder.seed = Some(seed);
        self
    }

    /// Trains one model with the other ranks. Each update takes the mean of all their gradients,
    /// weighted as within a group, so all ranks keep the same weights.
    ///
    /// They start from the weights and the seed of rank 0, in `Step::new` or the first
    /// [`start_batch`](Self::start_batch), and must then make the same calls with the same rates. An
    /// error on one rank is one on all, and costs them the open group.
    #[must_use]
    pub fn ranks(mut self, ranks: Ranks) -> Self {
        (self.seeder.rank, self.is_independent) = (ranks.rank() as u64, true);
        (self.replica, self.model) = ((ranks.size() > 1).then(|| Replica::new(ranks)), None);
        self
    }

    /// States that this process trains a model of its own, as in a sweep. Without this or
    /// [`ranks`](Self::ranks), a step under a launcher with several ranks is an error.
    #[must_use]
    pub fn independent(self) -> Self {
        self.ranks(Ranks::alone())
    }

    /// Whether a step may be taken, as far as other ranks are concerned.
    ///
    /// # Errors
    ///
    /// The ranks have other models or settings, or have not been joined.
    pub fn check_ranks(&self) -> Result<(), firebox_ranks::Error> {
        static LAUNCH: LazyLock<Result<(), firebox_ranks::Error>> =
            LazyLock::new(Place::check_alone);
        match &self.replica {
            Some(replica) => replica.refusal.clone().map_or(Ok(()), Err),
            None if self.is_independent => Ok(()),
            None => LAUNCH.clone(),
        }
    }

    /// Seeds the device for the next forward pass. The first call also draws the weights of `model`,
    /// and [parts it from its clones](separate_clones).
    ///
    /// Without it, a resumed loop draws the same from its second batch on, as long as it draws
    /// nothing between saving and the next forward pass.
    pub fn start_batch<M: Module>(&mut self, model: &mut M) {
        if self.model.is_none() {
            *model = self.adopt(model.clone());
        }
        self.seeder.seed(Draws::ForwardPass, self.batches);
    }

    /// Scales `loss`, runs the backward pass, and steps the optimizer if that completes a group.
    ///
    /// `weight` is the number of samples or tokens that `loss` is the mean over.
    ///
    /// # Errors
    ///
    /// The weight is negative or not finite; the loss is not one finite number or is without
    /// autodiff; or the optimizer refuses the step. The error holds the model as it was before the
    /// forward pass. A refused group stays accumulated, unless its gradients are not finite.
    pub fn step<M: Module>(
        &mut self,
        lr: impl Into<ModuleLearningRate>,
        model: M,
        loss: Tensor<1>,
        weight: f64,
    ) -> Result<M, Refused<M>> {
        let device = loss.device();
        let checked = (self.check_ranks().map_err(of_ranks))
            .and_then(|()| self.meet(&model))
            .and_then(|()| check_weight(weight))
            .and_then(|()| check_loss(&loss))
            .and_then(|()| self.seeder.add_device(device.clone()));
        if let Err(error) = checked {
            self.give_up_batch(&error);
            return Err(Refused::new(error, self.reject(model)));
        }
        let scale = self.optimizer.loss_scale_on(&device);
        let pass = Pass {
            loss: loss.clone().without_autodiff(),
            grads: Gradients::Backward(scale_loss(loss, scale).backward()),
            statistics: None,
        };
        self.take_batch(lr.into(), model, pass, weight, false)
    }

    /// Stands in for [`step`](Self::step) on a rank that has no batch while others have.
    ///
    /// # Errors
    ///
    /// Those of `step`.
    pub fn step_empty<M: Module>(
        &mut self,
        lr: impl Into<ModuleLearningRate>,
        mut model: M,
    ) -> Result<M, Refused<M>> {
        self.start_batch(&mut model);
        self.take_nothing(lr.into(), model, false)
    }

    /// Steps with the batches of an unfinished group, if there are any, as at an epoch's end.
    ///
    /// # Errors
    ///
    /// The optimizer refuses the step.
    pub fn finish_group<M: Module>(
        &mut self,
        lr: impl Into<ModuleLearningRate>,
        model: M,
    ) -> Result<M, Refused<M>> {
        self.finish(lr.into(), model, false)
    }

    /// The weighted mean of the losses since the last call, without those that were not finite.
    /// Keeping it costs no wait; this call waits.
    ///
    /// # Errors
    ///
    /// Those of [`AdamW::check_skips`]. The mean is then kept for the next call.
    pub fn mean_loss(&mut self) -> Result<Option<f64>, Error> {
        self.optimizer.check_skips()?;
        let mean = self.mean.read()?.value();
        self.mean = Mean::default();
        Ok(mean)
    }

    /// How many batches have been taken, with those that were skipped or not finite.
    pub fn batches(&self) -> u64 {
        self.batches
    }

    /// How many batches wait in an unfinished group. Advance a schedule when this is 0.
    pub fn accumulated(&self) -> usize {
        self.accumulator.batches
    }

    /// The optimizer.
    pub fn optimizer(&self) -> &AdamW {
        &self.optimizer
    }

    /// The optimizer, to load its state, change its loss scale or wait for its report. In an
    /// unfinished group this waits for a device that keeps the loss scale.
    pub fn optimizer_mut(&mut self) -> &mut AdamW {
        if self.accumulator.batches > 0 && self.accumulator.loss_scale.is_none() {
            // A device that cannot be read fails the next step too.
            self.accumulator.loss_scale = self.optimizer.loss_scale().ok();
        }
        &mut self.optimizer
    }

    /// Takes on a model before its forward pass.
    pub(crate) fn adopt<M: Module>(&mut self, model: M) -> M {
        let model = self.start_together(separate_clones(model));
        let table = Parameters::of(&model);
        self.accumulator.carry_over(&table);
        self.note_model(&model, &table, &table);
        model
    }

    /// Takes on a model that is first seen after its forward pass.
    fn meet(&mut self, model: &impl Module) -> Result<(), Error> {
        if self.model.is_none() {
            if self.replica.is_some() {
                let reason =
                    "among ranks, `start_batch` must come before the forward pass".to_owned();
                return Err(Error::Loss { reason });
            }
            // The forward pass has not published its statistics yet.
            let before = Parameters::list(model);
            check_clones(model)?;
            self.note_model(model, &Parameters::of(model), &before);
        }
        Ok(())
    }

    pub(crate) fn note_model(
        &mut self,
        model: &impl Module,
        table: &Parameters,
        before: &Parameters,
    ) {
        self.statistics = Statistics::new(table, before);
        self.model = Some(Census::of(table));
        self.replica
            .iter_mut()
            .for_each(|replica| replica.note_model(table));
        for device in model.devices() {
            // A device that cannot be read fails the next step too.
            let _ = self.seeder.add_device(device);
        }
    }

    /// The model as it was before a forward pass that is not trained on.
    pub(crate) fn reject<M: Module>(&mut self, model: M) -> M {
        firebox_backend::seed_pass(None);
        self.statistics.settle(model, || Verdict::Known(false))
    }
}

impl fmt::Debug for Recipe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recipe")
            .field("optimizer", &self.optimizer)
            .field("group", &self.group)
            .field("seed", &self.seeder.seed)
            .field("batches", &self.batches)
            .field("accumulator", &self.accumulator)
            .finish_non_exhaustive()
    }
}

pub(crate) fn check_weight(weight: f64) -> Result<(), Error> {
    if weight.is_finite() && weight >= 0.0 {
        return Ok(());
    }
    Err(Error::Setting {
        name: "a batch's weight",
        expected: "finite and at least 0",
        found: weight,
    })
}
