//! The one route from a batch's gradients to the update:
//!
//! ```text
//! gradients in the table ─▶ accumulate ─▶ sum over ranks ─▶ unscale, check, clip ─▶ rule ─▶ average
//! ```
//!
//! The last three are the optimizer's, which fuses them.

use burn::{lr_scheduler::module_lr_scheduler::ModuleLearningRate, module::Module};
use firebox_adam::{
    AdamW, Error, NonFinite, Refused,
    params::{OpenModel, Parameters},
};

use crate::{
    finite::Loss,
    pass::{Commit, Gradients, Pass},
    recipe::{Census, Recipe},
    replica::of_ranks,
    statistics::Verdict,
};

/// How far gradients have come.
#[derive(Clone, Copy, PartialEq)]
enum Progress {
    /// Into the accumulator, or nowhere for want of weight.
    Held,
    /// To the optimizer, which may have skipped the step.
    Stepped,
}

impl Recipe {
    /// `is_pinned` tells that the weights must stay in their buffers.
    pub(crate) fn take_batch<M: Module>(
        &mut self,
        lr: ModuleLearningRate,
        model: M,
        pass: Pass,
        weight: f64,
        is_pinned: bool,
    ) -> Result<M, Refused<M>> {
        self.batches += 1;
        let was_replayed = pass.statistics.is_some();
        let outcome = match self.checked_loss(pass.loss, weight) {
            Err(error) => {
                let model = self.reject(model);
                self.hand_back(model, Err(error))
            }
            Ok(loss) => {
                let (held, policy) = (self.accumulator.batches, self.optimizer.non_finite());
                let is_checked = policy != NonFinite::Unchecked;
                if let Some(replica) = &mut self.replica {
                    replica.add_loss(
                        loss.clone(),
                        weight,
                        is_checked,
                        policy == NonFinite::Refused,
                    );
                }
                let add = |this: &mut Self, table: &mut _| this.add(lr, table, weight, is_pinned);
                let (mut model, progress) = self.with_table(model, pass.grads, is_pinned, add);
                // A group whose step was refused keeps the batch.
                let is_held = self.accumulator.batches > held;
                let taken = (progress.as_ref().ok().copied()).or(is_held.then_some(Progress::Held));
                model = self.settle_statistics(model, pass.statistics, &loss, taken);
                if taken.is_some() && self.replica.is_none() {
                    self.mean.add(loss, weight, is_checked);
                }
                self.hand_back(model, progress)
            }
        };
        self.seeder.seed_after(self.batches - 1, was_replayed);
        outcome
    }

    /// Counts a batch that has nothing in it.
    pub(crate) fn take_nothing<M: Module>(
        &mut self,
        lr: ModuleLearningRate,
        model: M,
        is_pinned: bool,
    ) -> Result<M, Refused<M>> {
        if let Err(error) = self.check_ranks() {
            return Err(Refused::new(of_ranks(error), model));
        }
        self.batches += 1;
        let add = |this: &mut Self, table: &mut _| this.add(lr, table, 0.0, is_pinned);
        let (model, progress) = self.with_table(model, Gradients::Listed(vec![]), is_pinned, add);
        self.seeder.seed_after(self.batches - 1, false);
        self.hand_back(model, progress)
    }

    /// The end of every route. Ranks combine their statistics here, or their errors.
    fn hand_back<M: Module>(
        &mut self,
        model: M,
        progress: Result<Progress, Error>,
    ) -> Result<M, Refused<M>> {
        let combined = progress.and_then(|_| match &mut self.replica {
            Some(replica) => replica.combine(&self.statistics),
            None => Ok(Vec::new()),
        });
        match combined {
            Ok(values) if values.is_empty() => Ok(model),
            Ok(values) => Ok(self.statistics.replace(model, values)),
            Err(error) => {
                self.give_up_group(&error);
                Err(Refused::new(error, model))
            }
        }
    }

    /// For an error before the batch was counted. The other ranks count it before they hear of that.
    pub(crate) fn give_up_batch(&mut self, error: &(dyn std::error::Error + 'static)) {
        self.batches += u64::from(self.replica.is_some() && !is_of_ranks(error));
        self.give_up_group(error);
    }

    /// Among ranks, an error ends the group on all of them.
    fn give_up_group(&mut self, error: &(dyn std::error::Error + 'static)) {
        if let Some(replica) = &mut self.replica {
            replica.fail(error, is_of_ranks(error));
            self.accumulator.clear(false);
        }
    }

    /// A batch counts unless it was refused, its loss is not finite, or its step was skipped.
    fn settle_statistics<M: Module>(
        &mut self,
        model: M,
        replayed: Option<Commit>,
        loss: &Loss,
        taken: Option<Progress>,
    ) -> M {
        let optimizer = (taken == Some(Progress::Stepped)).then_some(&self.optimizer);
        let was_skipped = optimizer
            .and_then(AdamW::last_step)
            .is_some_and(|step| step.skipped);
        match (replayed, taken.is_some() && !was_skipped) {
            _ if self.statistics.is_empty() => model,
            (None, false) => self.reject(model),
            (None, true) => self.statistics.settle(model, || {
                Verdict::of_loss(loss).unless(optimizer.and_then(AdamW::pending_skip))
            }),
            (Some(_), false) => model,
            // The recording has looked at the loss.
            (Some(commit), true) => {
                let values = commit(optimizer.and_then(AdamW::pending_verdict));
                self.statistics.replace(model, values)
            }
        }
    }

    /// Closes the group that is open.
    pub(crate) fn finish<M: Module>(
        &mut self,
        lr: ModuleLearningRate,
        model: M,
        is_pinned: bool,
    ) -> Result<M, Refused<M>> {
        if self.accumulator.batches == 0 {
            return Ok(model);
        }
        let close = |this: &mut Self, table: &mut _| this.close_group(lr, table, is_pinned);
        let (model, progress) = self.with_table(model, Gradients::Listed(vec![]), is_pinned, close);
        self.hand_back(model, progress)
    }

    /// Where the host knows the loss, a bad one costs only its own batch and not its group.
    fn checked_loss(&self, loss: burn::tensor::Tensor<1>, weight: f64) -> Result<Loss, Error> {
        let refuses = self.optimizer.non_finite() == NonFinite::Refused && self.replica.is_none();
        match Loss::of(loss)? {
            Loss::Read(loss) if refuses && weight > 0.0 && !loss.is_finite() => {
                Err(Error::NonFiniteLoss { loss })
            }
            loss => Ok(loss),
        }
    }

    fn with_table<M: Module>(
        &mut self,
        model: M,
        grads: Gradients,
        is_pinned: bool,
        work: impl FnOnce(&mut Self, &mut Parameters) -> Result<Progress, Error>,
    ) -> (M, Result<Progress, Error>) {
        let rows = self.model.map_or(0, |census| census.floats);
        let (opened, listed) = match grads {
            Gradients::Backward(grads) => (OpenModel::with_capacity(model, grads, rows), None),
            Gradients::Listed(grads) => (OpenModel::with_capacity(model, (), rows), Some(grads)),
        };
        let mut open = match opened.map_err(Refused::into_parts) {
            Ok(open) => open,
            Err((error, model)) => return (model, Err(error)),
        };
        let table = open.parameters();
        // A loop of the user's has changed its model, which the next batch then looks at anew.
        self.model.take_if(|known| *known != Census::of(table));
        if is_pinned {
            table.pin_buffers();
        }
        let filled = listed.map_or(Ok(()), |grads| table.add_gradients(grads));
        let progress = filled.and_then(|()| work(self, table));
        (open.close(), progress)
    }

    fn add(
        &mut self,
        lr: ModuleLearningRate,
        table: &mut Parameters,
        weight: f64,
        is_pinned: bool,
    ) -> Result<Progress, Error> {
        // The mean of a group of one is in the table already.
        if self.group == 1 && self.accumulator.batches == 0 && weight > 0.0 {
            return self.update(lr, table, weight);
        }
        self.follow_loss_scale()?;
        self.accumulator
            .add(table.take_gradients(), weight, is_pinned);
        self.accumulator.rate = Some(lr.clone());
        if self.accumulator.batches < self.group {
            return Ok(Progress::Held);
        }
        self.close_group(lr, table, is_pinned)
    }

    fn close_group(
        &mut self,
        lr: ModuleLearningRate,
        table: &mut Parameters,
        is_pinned: bool,
    ) -> Result<Progress, Error> {
        self.follow_loss_scale()?;
        table.add_gradients(self.accumulator.mean(is_pinned))?;
        let progress = self.update(lr, table, self.accumulator.weight);
        // No later try could make anything of those.
        if let Ok(_) | Err(Error::NonFiniteNorm { .. } | Error::NoGradients) = progress {
            self.accumulator.clear(is_pinned);
        }
        progress
    }

    fn update(
        &mut self,
        lr: ModuleLearningRate,
        table: &mut Parameters,
        mut weight: f64,
    ) -> Result<Progress, Error> {
        if let Some(replica) = &mut self.replica {
            weight = replica.reduce(self.batches, &lr, table, weight, &mut self.mean)?;
        }
        if weight == 0.0 && table.iter().all(|row| row.gradient().is_none()) {
            return Ok(Progress::Held);
        }
        self.optimizer.update(lr, table).map(|()| Progress::Stepped)
    }

    fn follow_loss_scale(&mut self) -> Result<(), Error> {
        if self.accumulator.loss_scale.is_some() {
            self.accumulator.rescale(self.optimizer.loss_scale()?);
        }
        Ok(())
    }
}

fn is_of_ranks(error: &(dyn std::error::Error + 'static)) -> bool {
    matches!(error.downcast_ref(), Some(Error::Ranks(_)))
}
