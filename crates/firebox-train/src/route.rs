//! The one route from a batch's gradients to the update:
//!
//! ```text
//! gradients in the table ─▶ accumulate ─▶ reduce ─▶ unscale, check, clip ─▶ rule ─▶ average
//! ```
//!
//! The last three are the optimizer's, which fuses them.

use burn::{lr_scheduler::module_lr_scheduler::ModuleLearningRate, module::Module};
use firebox_adam::{
    Error, NonFinite, Refused,
    params::{OpenModel, Parameters},
};

use crate::{
    accumulator::Accumulator,
    finite::{Loss, finite_mask},
    pass::{Gradients, Pass},
    recipe::{Census, Recipe},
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
        let outcome = match self.checked_loss(pass.loss, weight) {
            Err(error) => Err(Refused::new(error, self.reject(model))),
            Ok(loss) => {
                let held = self.accumulator.batches;
                let add = |this: &mut Self, table: &mut _| this.add(lr, table, weight);
                let (mut model, progress) = self.with_table(model, pass.grads, is_pinned, add);
                // A group whose step was refused keeps the batch.
                let is_held = self.accumulator.batches > held;
                let taken = (progress.as_ref().ok().copied()).or(is_held.then_some(Progress::Held));
                if !pass.was_replayed {
                    let verdict = || verdict(&self.optimizer, &loss, taken);
                    model = self.statistics.settle(model, verdict);
                }
                if taken.is_some() {
                    let is_checked = self.optimizer.non_finite() != NonFinite::Unchecked;
                    self.mean.add(loss, weight, is_checked);
                }
                hand_back(model, progress)
            }
        };
        self.seeder.seed_after(self.batches - 1, pass.was_replayed);
        outcome
    }

    /// Closes the group that is open.
    pub(crate) fn finish<M: Module>(
        &mut self,
        lr: ModuleLearningRate,
        model: M,
        is_pinned: bool,
    ) -> Result<M, Refused<M>> {
        if self.accumulator.batches == 0 && self.reduce.is_none() {
            return Ok(model);
        }
        let close = |this: &mut Self, table: &mut _| this.close_group(lr, table);
        let (model, progress) = self.with_table(model, Gradients::Listed(vec![]), is_pinned, close);
        hand_back(model, progress)
    }

    /// Where the host knows the loss, a bad one costs only its own batch and not its group.
    fn checked_loss(&self, loss: burn::tensor::Tensor<1>, weight: f64) -> Result<Loss, Error> {
        let refuses = self.optimizer.non_finite() == NonFinite::Refused && self.reduce.is_none();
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
    ) -> Result<Progress, Error> {
        // The mean of a group of one is in the table already.
        if self.group == 1 && self.accumulator.batches == 0 && weight > 0.0 {
            return self.update(lr, table, weight);
        }
        self.follow_loss_scale()?;
        self.accumulator.add(table.take_gradients(), weight);
        self.accumulator.rate = Some(lr.clone());
        if self.accumulator.batches < self.group {
            return Ok(Progress::Held);
        }
        self.close_group(lr, table)
    }

    fn close_group(
        &mut self,
        lr: ModuleLearningRate,
        table: &mut Parameters,
    ) -> Result<Progress, Error> {
        self.follow_loss_scale()?;
        table.add_gradients(self.accumulator.mean())?;
        let progress = self.update(lr, table, self.accumulator.weight);
        // No later try could make anything of those.
        if let Ok(_) | Err(Error::NonFiniteNorm { .. } | Error::NoGradients) = progress {
            self.accumulator = Accumulator::default();
        }
        progress
    }

    fn update(
        &mut self,
        lr: ModuleLearningRate,
        table: &mut Parameters,
        weight: f64,
    ) -> Result<Progress, Error> {
        if let Some(reduce) = &mut self.reduce {
            reduce(table, weight).map_err(Error::Reduce)?;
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

/// A batch counts unless it was refused, its loss is not finite, or its step was skipped.
fn verdict(optimizer: &firebox_adam::AdamW, loss: &Loss, taken: Option<Progress>) -> Verdict {
    let has_stepped = taken == Some(Progress::Stepped);
    let was_skipped = has_stepped && optimizer.last_step().is_some_and(|step| step.skipped);
    let is_finite = match loss {
        _ if taken.is_none() || was_skipped => return Verdict::Known(false),
        Loss::Read(loss) if !loss.is_finite() => return Verdict::Known(false),
        Loss::Read(_) => None,
        Loss::OnDevice(loss) => Some(finite_mask(loss.clone())),
    };
    let skip = has_stepped.then(|| optimizer.pending_skip()).flatten();
    let conditions = is_finite
        .into_iter()
        .chain(skip.map(|skip| skip.bool_not()));
    let both = conditions.reduce(|a, b| b.to_device(&a.device()).bool_and(a));
    both.map_or(Verdict::Known(true), Verdict::Pending)
}

fn hand_back<M>(model: M, progress: Result<Progress, Error>) -> Result<M, Refused<M>> {
    match progress {
        Ok(_) => Ok(model),
        Err(error) => Err(Refused::new(error, model)),
    }
}
