use std::{collections::BTreeMap, fmt, io, io::Write, path::Path};

use burn::{
    backend::TensorMetadata,
    lr_scheduler::module_lr_scheduler::ModuleLrScheduler,
    module::Module,
    tensor::{Device, Tensor},
};
use ciborium::Value;
use firebox_adam::{
    AdamW, StateSnapshot,
    params::{Parameters, Role, names},
};
use serde::Serialize;

use super::{
    error::{CheckpointError, Result},
    frozen::FrozenFiles,
    manifest::{FORMAT, GRADIENTS, MODEL, Manifest, OPTIMIZER, Retention, SCHEDULE, VALUES},
    settings::Rates,
    tensor_file::{self, ModelFile, Named},
};
use crate::{
    finite::read,
    lora::lora_scales,
    mean::Mean,
    recipe::{Lineage, Recipe},
    step::Step,
    tensors::{StepOutput, Tensors},
};

/// A run between two batches, for [`Checkpoints`](crate::Checkpoints) to save. Taking one reads
/// nothing from a device, and changes nothing in the run.
#[must_use = "a snapshot is saved by `Checkpoints`"]
pub struct Snapshot<'a> {
    contents: Contents,
    devices: Vec<Device>,
    optimizer: StateSnapshot<'a>,
    /// The run's optimizer, unless this has let go of it.
    pub(super) source: Option<&'a AdamW>,
    pub(super) lineage: Lineage,
    /// What cannot be saved, such as a value that could not be serialized.
    refusal: Option<CheckpointError>,
}

/// All that borrows nothing from the run. What is a tensor here is read when it is written.
struct Contents {
    manifest: Manifest,
    model: Vec<Named>,
    gradients: Vec<Named>,
    /// The loss scale in the gradients, unless the manifest has it.
    loss_scale: Option<Tensor<1>>,
    mean: Mean,
    lora_scales: Vec<(String, Tensor<1>)>,
    schedule: Option<ModuleLrScheduler>,
    values: BTreeMap<String, Value>,
}

impl<M: Module, B: Tensors, O: StepOutput> Step<M, B, O> {
    /// The model and the recipe as they are now, to save as a checkpoint.
    pub fn snapshot(&self) -> Snapshot<'_> {
        Snapshot::new(&self.weights(), self.recipe())
    }
}

impl<'a> Snapshot<'a> {
    /// The model and the recipe of a hand-written loop. A [`Step`] has [`snapshot`](Step::snapshot).
    pub fn new(model: &impl Module, recipe: &'a Recipe) -> Self {
        let (table, group) = (Parameters::of(model), &recipe.accumulator);
        let names = names(table.iter());
        let (mut weights, mut gradients) = (Vec::new(), Vec::new());
        for (row, name) in table.iter().zip(&names) {
            weights.push(Named::new(name, row, row.value()));
            let sum = group.sums.get(&row.key());
            let sum = sum.filter(|_| row.tied_to().is_none() && row.role() == Role::Trainable);
            gradients.extend(sum.map(|sum| Named::new(name, row, &sum.tensor)));
        }
        let device = gradients
            .first()
            .map(|sum| Device::new(sum.tensor.device()));
        let loss_scale = (device.filter(|_| group.loss_scale.is_none()))
            .and_then(|device| recipe.optimizer.loss_scale_on(&device));
        let manifest = Manifest {
            format: FORMAT,
            run: Some(recipe.lineage.run),
            batches: recipe.batches,
            seed: recipe.seeder.seed,
            group: Some(recipe.group),
            accumulated_batches: group.batches,
            accumulated_weight: group.weight,
            accumulated_loss_scale: Some(group.loss_scale.unwrap_or(1.0)),
            accumulated_rate: (group.rate.as_ref()).and_then(|lr| Rates::of(lr, &table, &names)),
            ..Manifest::default()
        };
        Self {
            contents: Contents {
                manifest,
                model: weights,
                gradients,
                loss_scale,
                mean: recipe.mean.clone(),
                lora_scales: lora_scales(model, &table),
                schedule: None,
                values: BTreeMap::new(),
            },
            devices: model.devices(),
            optimizer: recipe.optimizer.snapshot(),
            source: Some(&recipe.optimizer),
            lineage: recipe.lineage,
            refusal: (recipe.replica.is_some() && group.batches > 0).then(|| {
                let reason = "each rank has its own part of it; save when `accumulated()` is 0";
                CheckpointError::unsavable("the unfinished group", reason)
            }),
        }
    }

    /// Adds the position of a schedule, and some of the rates that it is going to give, by which a
    /// restore knows it again. `ModuleLrScheduler::new` makes one of any `LrScheduler`.
    pub fn schedule(mut self, schedule: &ModuleLrScheduler) -> Self {
        self.contents.schedule = Some(schedule.clone());
        self
    }

    /// Adds a value of yours, such as a loader's state, or replaces the one of that name. If it
    /// cannot be serialized, saving fails.
    pub fn value(mut self, name: &str, value: &(impl Serialize + ?Sized)) -> Self {
        match Value::serialized(value) {
            Ok(value) => drop(self.contents.values.insert(name.to_owned(), value)),
            Err(cause) => self.refusal = Some(CheckpointError::unsavable(name, cause)),
        }
        self
    }

    /// What [`keep_best`](crate::Checkpoints::keep_best) ranks by. One that is not finite counts as none.
    pub fn metric(mut self, metric: f64) -> Self {
        self.contents.manifest.metric = Some(metric).filter(|metric| metric.is_finite());
        self
    }

    pub(super) fn checked(mut self) -> Result<Self> {
        self.refusal.take().map_or(Ok(self), Err)
    }

    /// For another thread. A GPU's stream that reads another's buffer may wait for its allocation only,
    /// and not for what was written in place since. So this waits for the steps that are queued.
    pub(super) fn into_owned(self) -> Snapshot<'static> {
        // A failure shows again when the tensors are read.
        self.devices.iter().for_each(|device| drop(device.sync()));
        Snapshot {
            devices: Vec::new(),
            contents: self.contents,
            optimizer: self.optimizer.into_owned(),
            source: None,
            lineage: self.lineage,
            refusal: self.refusal,
        }
    }

    /// Fills an empty folder with durable files.
    pub(super) fn write(
        self,
        folder: &Path,
        retention: Retention,
        frozen: &FrozenFiles,
    ) -> Result<()> {
        let contents = self.contents;
        let mut manifest = Manifest {
            retention,
            loss: Some(contents.mean.read()?).filter(Mean::is_finite),
            ..contents.manifest
        };
        if let Some(scale) = contents.loss_scale {
            manifest.accumulated_loss_scale = Some(read(scale)?);
        }
        for (path, scale) in contents.lora_scales {
            let scale = Some(read(scale)?).filter(|scale| scale.is_finite());
            manifest
                .lora_scales
                .extend(scale.map(|scale| (path, scale)));
        }
        if let Some(schedule) = contents.schedule {
            let trained = (contents.model.iter()).filter(|named| named.role == Role::Trainable);
            let paths = trained.map(|named| named.path.as_str());
            manifest.schedule = Some(Rates::forecast(&schedule, paths));
            let bytes = (schedule.to_record().into_bytes())
                .map_err(|cause| CheckpointError::unsavable("schedule", cause))?;
            manifest.add(folder, SCHEDULE, |out| out.write_all(&bytes))?;
        }
        let mut model = ModelFile::plan(contents.model).map_err(CheckpointError::io(folder))?;
        manifest.frozen = frozen.share(&mut model, folder)?;
        let has_frozen = manifest.frozen.is_none();
        manifest.add(folder, MODEL, |out| model.write(has_frozen, out))?;
        manifest.add(folder, OPTIMIZER, |out| self.optimizer.write_to(out))?;
        if !contents.gradients.is_empty() {
            let gradients = contents.gradients;
            manifest.add(folder, GRADIENTS, |out| {
                tensor_file::write_gradients(gradients, out)
            })?;
        }
        if !contents.values.is_empty() {
            manifest.add(folder, VALUES, |out| {
                ciborium::into_writer(&contents.values, out).map_err(io::Error::other)
            })?;
        }
        manifest.write(folder)
    }
}

impl fmt::Debug for Snapshot<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Snapshot")
            .field("batches", &self.contents.manifest.batches)
            .finish_non_exhaustive()
    }
}
