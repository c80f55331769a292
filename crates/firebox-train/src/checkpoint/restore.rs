//! Puts a checkpoint back into a model and a recipe, wholly or not at all.

use burn::{backend::TensorMetadata, module::Module};
use firebox_adam::{
    LoadReport, Matching,
    params::{Parameters, separate_clones, without_autodiff},
};

use super::{
    error::Result,
    manifest::{GRADIENTS, OPTIMIZER},
    saved::Checkpoint,
    tensor_file::TensorFile,
    weights::Weights,
};
use crate::{
    accumulator::{Accumulator, Sum, summed_in},
    recipe::{Lineage, Recipe},
    seeding::Draws,
    step::Step,
    tensors::{StepOutput, Tensors},
};

/// What a restore did.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Restored {
    /// The model's parameters and running statistics. Fresh ones have kept their values.
    pub model: LoadReport,
    /// The optimizer's state.
    pub optimizer: LoadReport,
    /// The batches of an unfinished group that were dropped, because the model has new parameters.
    /// A checkpoint of format 1 also loses them if dynamic loss scaling was switched on or off.
    pub dropped_batches: usize,
    /// The frozen weights that the model had other values for than the saved run. It has the run's now.
    pub other_frozen: Vec<String>,
}

impl Checkpoint {
    /// Makes `step`, which was built as for a new run, go on from here: its model, its optimizer's
    /// state, the recipe's seed and count of batches, the mean of the loss, and an unfinished group.
    ///
    /// # Errors
    ///
    /// A parameter is missing on either side or differs in shape or dtype; an adapter's alpha or the
    /// size of a group differs; or the optimizer keeps other moments than were saved. Nothing has
    /// changed then.
    pub fn restore<M: Module, B: Tensors, O: StepOutput>(
        &self,
        step: &mut Step<M, B, O>,
    ) -> Result<Restored> {
        self.restore_step(step, Matching::Exact)
    }

    /// Like [`restore`](Self::restore), for a run that has changed. A parameter that the checkpoint
    /// lacks, or has in another shape, keeps its values and starts without moments. Groups may have
    /// another size.
    ///
    /// # Errors
    ///
    /// A parameter differs in dtype or an adapter in alpha, or the optimizer keeps other moments.
    pub fn restore_partial<M: Module, B: Tensors, O: StepOutput>(
        &self,
        step: &mut Step<M, B, O>,
    ) -> Result<Restored> {
        self.restore_step(step, Matching::Partial)
    }

    /// Like [`restore`](Self::restore), for a hand-written loop. It returns the model to go on with.
    ///
    /// # Errors
    ///
    /// Those of `restore`.
    pub fn restore_parts<M: Module>(&self, model: &M, recipe: &mut Recipe) -> Result<M> {
        Ok(self.restore_loop(model, recipe, Matching::Exact)?.0)
    }

    /// Like [`restore_partial`](Self::restore_partial), for a hand-written loop.
    ///
    /// # Errors
    ///
    /// Those of `restore_partial`.
    pub fn restore_parts_partial<M: Module>(
        &self,
        model: &M,
        recipe: &mut Recipe,
    ) -> Result<(M, Restored)> {
        self.restore_loop(model, recipe, Matching::Partial)
    }

    /// `model.valid()` with the saved weights, to evaluate. `model` is not affected.
    ///
    /// # Errors
    ///
    /// A parameter is missing on either side or differs in shape or dtype, or an adapter in alpha.
    pub fn load_model<M: Module>(&self, model: &M) -> Result<M> {
        let model = model.valid();
        let weights = self.weights(&model, Matching::Exact)?;
        Ok(weights.table.write_into(model))
    }

    fn restore_step<M: Module, B: Tensors, O: StepOutput>(
        &self,
        step: &mut Step<M, B, O>,
        matching: Matching,
    ) -> Result<Restored> {
        let (model, restored) = self.restore_into(&step.weights(), &mut step.recipe, matching)?;
        step.replace_model(model);
        Ok(restored)
    }

    /// A `Step` has made its ranks equal before. In a loop, each still has its own fresh parameters.
    fn restore_loop<M: Module>(
        &self,
        model: &M,
        recipe: &mut Recipe,
        matching: Matching,
    ) -> Result<(M, Restored)> {
        let (mut model, restored) = self.restore_into(model, recipe, matching)?;
        if recipe.replica.is_some() {
            model = recipe.start_together(model);
            let table = Parameters::of(&model);
            recipe.note_model(&model, &table, &table);
        }
        Ok((model, restored))
    }

    fn restore_into<M: Module>(
        &self,
        model: &M,
        recipe: &mut Recipe,
        matching: Matching,
    ) -> Result<(M, Restored)> {
        if let Some(saved) = self.manifest.group
            && (saved != recipe.group && matching == Matching::Exact)
        {
            let reason = format!(
                "it was {saved} and is {}, which changes the size of a step and what a schedule \
                 counts; set it back, or use `restore_partial` to go on with the new one",
                recipe.group
            );
            return Err(self.unfit("accumulate", reason));
        }
        let model = separate_clones(model.clone());
        let weights = self.weights(&model, matching)?;
        let mut accumulator = self.accumulator(&weights)?;
        // The last thing that can fail, and the first that changes anything.
        let path = self.path.join(OPTIMIZER);
        let received = self
            .received
            .as_ref()
            .and_then(|parts| parts.get(OPTIMIZER));
        let optimizer =
            (recipe.optimizer).load_parameters(path, received, &weights.table, matching)?;

        // A fresh parameter has no share in the group's sums.
        let has_unknown_scale = optimizer.other_loss_scale && accumulator.loss_scale.is_none();
        let dropped_batches = match weights.report.fresh.is_empty() && !has_unknown_scale {
            true => 0,
            false => std::mem::take(&mut accumulator).batches,
        };
        let model = weights.table.write_into(model);
        let (table, device) = (Parameters::of(&model), model.devices().pop());
        let mean = self.manifest.loss.as_ref().zip(device);
        recipe.mean = (mean.map(|(mean, device)| mean.upload(&device))).unwrap_or_default();
        if let Some(replica) = &mut recipe.replica {
            replica.go_on_from(self.manifest.batches);
            // An unfinished group was saved by one process, and must count once.
            if !replica.ranks.is_first() {
                (accumulator.sums, accumulator.weight) = Default::default();
            }
        }
        recipe.accumulator = accumulator;
        recipe.batches = self.manifest.batches;
        recipe.lineage = Lineage::new(Some(self.manifest.author()));
        recipe.seeder.seed = self.manifest.seed.or(recipe.seeder.seed);
        recipe.note_model(&model, &table, &table);
        recipe.seeder.seed(Draws::BeforeBatch, recipe.batches);
        let restored = Restored {
            model: weights.report,
            optimizer,
            dropped_batches,
            other_frozen: weights.other_frozen,
        };
        Ok((model, restored))
    }

    fn accumulator(&self, weights: &Weights) -> Result<Accumulator> {
        let row = |name: &str| Some(&weights.table[*weights.takers.get(name)?]);
        let (manifest, id_of) = (&self.manifest, |name: &str| Some(row(name)?.id()));
        let mut accumulator = Accumulator {
            batches: manifest.accumulated_batches,
            weight: manifest.accumulated_weight,
            rate: (manifest.accumulated_rate.as_ref()).map(|rates| rates.rate(id_of)),
            ..Accumulator::default()
        };
        let Some(bytes) = self.part(GRADIENTS)? else {
            return Ok(accumulator);
        };
        accumulator.loss_scale = manifest.accumulated_loss_scale;
        let file = TensorFile::parse(&bytes).map_err(|cause| self.damaged(GRADIENTS, cause))?;
        for record in &file.records {
            let Some(row) = row(&record.name) else {
                continue;
            };
            let beside = without_autodiff(row.value().clone());
            let tensor = (file.tensor(record, summed_in(beside.dtype()), &beside))
                .map_err(|cause| self.damaged(GRADIENTS, cause))?;
            let sum = Sum {
                tensor,
                parameter_dtype: beside.dtype(),
            };
            accumulator.sums.insert(row.key(), sum);
        }
        Ok(accumulator)
    }
}
