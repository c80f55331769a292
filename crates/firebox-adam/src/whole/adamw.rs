use std::{
    borrow::Cow,
    fmt,
    path::Path,
    sync::atomic::{AtomicU64, Ordering},
};

use burn::{
    lr_scheduler::module_lr_scheduler::ModuleLearningRate,
    module::Module,
    tensor::{Bool, DType, Device, Tensor},
};

use super::{averaged::averaged, named::NamedTensors, step::Stepper};
use crate::{
    builder::AdamWBuilder,
    error::{Error, Refused},
    file::{self, LoadReport, Loaded, Matching, PyTorchMap, StateSnapshot},
    params::{GradientSource, OpenModel, Parameters, check_clones},
    report::StepReport,
    rule::positive,
    scaling::{DynamicLossScale, NonFinite, Scaler, scale_loss, verdict},
};

/// Adam or AdamW for all the parameters of one model at once.
///
/// State is kept by parameter path, so each model needs an optimizer of its own.
pub struct AdamW {
    stepper: Stepper,
    last_step: Option<StepReport>,
    last_load: Option<LoadReport>,
    /// The skipped steps that an error has told of.
    skips_told: AtomicU64,
    has_checked_clones: bool,
}

impl AdamWBuilder {
    /// Checks the settings and makes the optimizer.
    ///
    /// # Errors
    ///
    /// [`Error::Setting`] names a value that is out of range or NaN.
    pub fn build(self) -> Result<AdamW, Error> {
        self.validate()?;
        Ok(AdamW {
            stepper: Stepper::new(self),
            last_step: None,
            last_load: None,
            skips_told: AtomicU64::new(0),
            has_checked_clones: false,
        })
    }
}

impl AdamW {
    /// What it was built from.
    pub fn settings(&self) -> &AdamWBuilder {
        &self.stepper.settings
    }

    /// Starts from PyTorch's defaults.
    pub fn builder() -> AdamWBuilder {
        AdamWBuilder::default()
    }

    /// Updates every parameter of `model` that has a gradient and is not frozen.
    ///
    /// `lr` is a number, or what one of Burn's schedulers returns. `grads` is the result of
    /// `backward()`, or Burn's `GradientsParams`. A clone of the model is not affected.
    ///
    /// # Errors
    ///
    /// A rate that is negative or not finite; gradients that are missing, are not finite or do not
    /// fit their parameters; a parameter that does not fit its state; a group that applies to none.
    /// The error holds the unchanged model.
    pub fn step<M: Module>(
        &mut self,
        lr: impl Into<ModuleLearningRate>,
        model: M,
        grads: impl GradientSource,
    ) -> Result<M, Refused<M>> {
        if !self.has_checked_clones {
            if let Err(error) = check_clones(&model) {
                return Err(Refused::new(error, model));
            }
            self.has_checked_clones = true;
        }
        let rows = self.stepper.state_dict.entries().len();
        let mut open = OpenModel::with_capacity(model, grads, rows)?;
        match self.update(lr, open.parameters()) {
            Ok(()) => Ok(open.close()),
            Err(error) => Err(Refused::new(error, open.close())),
        }
    }

    /// Like [`step`](Self::step), for the table of an [`OpenModel`], whose gradients it consumes.
    /// Whatever is to be done to them first, such as adding those of other batches, is done to the table.
    ///
    /// # Errors
    ///
    /// Those of `step`. No value has changed then.
    pub fn update(
        &mut self,
        lr: impl Into<ModuleLearningRate>,
        parameters: &mut Parameters,
    ) -> Result<(), Error> {
        self.last_step = Some(self.stepper.step(&lr.into(), parameters)?);
        Ok(())
    }

    /// Like [`step`](Self::step), for tensors outside a module. Names serve as paths.
    ///
    /// # Errors
    ///
    /// Those of `step`, and a gradient whose name is not in `params`. Nothing has changed then.
    pub fn step_named(
        &mut self,
        lr: impl Into<ModuleLearningRate>,
        params: &mut NamedTensors,
        grads: NamedTensors,
    ) -> Result<(), Error> {
        let mut table = params.take(grads)?;
        let outcome = self.update(lr, &mut table);
        params.fill(table);
        outcome
    }

    /// The report of the last step that was not refused.
    pub fn last_step(&self) -> Option<&StepReport> {
        self.last_step.as_ref()
    }

    /// Like [`last_step`](Self::last_step), but waits for what the
    /// [device has decided](AdamWBuilder::decide_on_device).
    ///
    /// # Errors
    ///
    /// The device cannot be read. Or it has skipped steps since the last call, although
    /// [`skip_non_finite`](AdamWBuilder::skip_non_finite) is off: the host would have refused them.
    pub fn wait_for_step(&mut self) -> Result<Option<&StepReport>, Error> {
        let (scale_state, norm) = self.stepper.scaler.read()?;
        if let Some(report) = self.last_step.as_mut().filter(|report| report.pending) {
            (report.pending, report.grad_norm) = (false, norm);
            if norm.is_some_and(|norm| !norm.is_finite()) {
                (report.skipped, report.updated) = (true, 0);
                report.kernels.clear();
            }
        }
        self.tell_of_skips(scale_state.skipped)?;
        Ok(self.last_step.as_ref())
    }

    /// Waits for a device that decides, and returns the error of [`wait_for_step`](Self::wait_for_step).
    ///
    /// # Errors
    ///
    /// Those of `wait_for_step`. Each skipped step is told of once.
    pub fn check_skips(&self) -> Result<(), Error> {
        self.tell_of_skips(self.skipped_steps()?)
    }

    fn tell_of_skips(&self, skipped: u64) -> Result<(), Error> {
        let steps = skipped.saturating_sub(self.skips_told.swap(skipped, Ordering::Relaxed));
        if steps > 0 && !self.stepper.settings.policy.expects_skips() {
            return Err(Error::SkippedOnDevice { steps });
        }
        Ok(())
    }

    /// Whether the device has skipped the step that is pending, as a tensor of one element on that
    /// device. It does not wait.
    pub fn pending_skip(&self) -> Option<Tensor<1, Bool>> {
        let skip = (self.pending_verdict()?).slice(verdict::SKIP..verdict::SKIP + 1);
        Some(skip.greater_scalar(0.0))
    }

    /// For a kernel of yours, what [`pending_skip`](Self::pending_skip) is made from: a tensor whose
    /// first element is 0 unless the step was skipped. The next step writes over its buffer.
    pub fn pending_verdict(&self) -> Option<Tensor<1>> {
        self.last_step.as_ref().filter(|report| report.pending)?;
        Some(self.stepper.scaler.device.as_ref()?.verdict.clone())
    }

    /// What the settings make of a step whose gradients are not finite.
    pub fn non_finite(&self) -> NonFinite {
        match self.stepper.settings.policy {
            policy if policy.expects_skips() => NonFinite::Skipped,
            policy if policy.needs_norm() => NonFinite::Refused,
            _ => NonFinite::Unchecked,
        }
    }

    /// How many steps have been skipped because their gradients were not finite. This waits for a
    /// device that decides.
    ///
    /// # Errors
    ///
    /// The device cannot be read.
    pub fn skipped_steps(&self) -> Result<u64, Error> {
        Ok(self.stepper.scaler.read()?.0.skipped)
    }

    /// Changes [`decide_on_device`](AdamWBuilder::decide_on_device) for the steps to come.
    pub fn set_decide_on_device(&mut self, on_device: bool) {
        self.stepper.settings.decide_on_device = on_device;
    }

    /// `loss` times the loss scale, in at least f32, to call `backward()` on. It does not wait.
    #[must_use]
    pub fn scale_loss(&self, loss: Tensor<1>) -> Tensor<1> {
        let scale = self.loss_scale_on(&loss.device());
        scale_loss(loss, scale)
    }

    /// The loss scale as a tensor for [`scale_loss`](crate::scale_loss), unless it is fixed at 1.
    /// It does not wait.
    pub fn loss_scale_on(&self, device: &Device) -> Option<Tensor<1>> {
        let scale = self.loss_scale_for_pass(device)?;
        let is_pinned = (self.stepper.scaler.device.as_ref()).is_some_and(|state| state.is_pinned);
        Some(if is_pinned { scale * 1.0 } else { scale })
    }

    /// Like [`loss_scale_on`](Self::loss_scale_on), but it never costs a copy. Use it in operations
    /// only: a step on [pinned buffers](Parameters::pin_buffers) may change what a pending read of it returns.
    pub fn loss_scale_for_pass(&self, device: &Device) -> Option<Tensor<1>> {
        let (scaler, device) = (&self.stepper.scaler, device.clone().without_autodiff());
        if let Some(scale) = scaler
            .device
            .as_ref()
            .and_then(|scale_state| scale_state.scale.clone())
        {
            return Some(if scale.device() == device {
                scale
            } else {
                scale.to_device(&device)
            });
        }
        let is_scaled = scaler.host.scale != 1.0 || self.stepper.settings.policy.dynamic.is_some();
        is_scaled.then(|| Tensor::full([1], scaler.host.scale, (&device, DType::F32)))
    }

    /// The loss scale of the next step. This waits for a device that decides.
    ///
    /// # Errors
    ///
    /// The device cannot be read.
    pub fn loss_scale(&self) -> Result<f64, Error> {
        Ok(self.stepper.scaler.read()?.0.scale)
    }

    /// Changes the [loss scale](AdamWBuilder::loss_scale) for the steps to come.
    ///
    /// # Errors
    ///
    /// [`Error::Setting`] unless `scale` is finite and above 0, and a dynamic one a normal f32.
    pub fn set_loss_scale(&mut self, scale: f64) -> Result<(), Error> {
        positive("loss_scale", scale)?;
        let scaler = &mut self.stepper.scaler;
        if self.stepper.settings.policy.dynamic.is_some() {
            DynamicLossScale::validate_scale("loss_scale", scale)?;
            scaler.on_host()?;
        }
        scaler.host.scale = scale;
        Ok(())
    }

    /// How many updates the parameter at `path` has had. This waits for a device that decides; if
    /// that cannot be read, the steps that it skipped count too.
    pub fn steps(&self, path: &str) -> u64 {
        let state = (self.stepper.state_dict.named(path)).and_then(|entry| entry.state.as_ref());
        state.map_or(0, |state| state.updates().unwrap_or(state.steps))
    }

    /// `model.valid()`, with the [average](AdamWBuilder::average) for each parameter that has been
    /// updated. Running statistics are those of `model`.
    ///
    /// # Errors
    ///
    /// No average is kept, or a parameter does not fit its state. Those of [`check_skips`](Self::check_skips).
    pub fn averaged<M: Module>(&self, model: &M) -> Result<M, Error> {
        let rule = (self.stepper.settings.average_rule()).ok_or(Error::NoAverage)?;
        self.check_skips()?;
        averaged(&self.stepper.state_dict, rule, model)
    }

    /// The size of the buffers that hold the moments, the master weights and the average.
    pub fn state_bytes(&self) -> usize {
        self.stepper
            .state_dict
            .entries()
            .iter()
            .filter_map(|entry| entry.state.as_ref())
            .map(|state| state.bytes())
            .sum()
    }

    /// Writes the state to a safetensors file. A crash leaves the old file or the new one, whole.
    /// A dynamic loss scale is saved too, but not the settings.
    ///
    /// # Errors
    ///
    /// The file cannot be written. Or it was, and [`check_skips`](Self::check_skips) fails.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        self.snapshot().save(path)?;
        self.check_skips()
    }

    /// What [`save`](Self::save) writes, to hand to [another thread](StateSnapshot::into_owned).
    pub fn snapshot(&self) -> StateSnapshot<'_> {
        let is_dynamic = self.stepper.settings.policy.dynamic.is_some();
        StateSnapshot {
            state_dict: Cow::Borrowed(&self.stepper.state_dict),
            scaler: is_dynamic.then(|| self.stepper.scaler.clone()),
        }
    }

    /// Replaces the state with a saved one, after checking it against `model` and the settings.
    /// The model may be on another backend than the one that was saved from. It must have its weights
    /// already: an average that the file lacks starts from them.
    ///
    /// # Errors
    ///
    /// The file is missing, damaged or newer than this release, or a parameter is missing on either
    /// side or differs in shape or dtype. The present state is kept.
    pub fn load(&mut self, path: impl AsRef<Path>, model: &impl Module) -> Result<(), Error> {
        (self.load_parameters(path, None, &Parameters::list(model), Matching::Exact)).map(drop)
    }

    /// Like [`load`](Self::load), for tensors outside a module.
    ///
    /// # Errors
    ///
    /// Those of `load`.
    pub fn load_named(
        &mut self,
        path: impl AsRef<Path>,
        params: &NamedTensors,
    ) -> Result<(), Error> {
        (self.load_parameters(path, None, &params.table(), Matching::Exact)).map(drop)
    }

    /// Like [`load`](Self::load), for a model that has changed. A parameter that the file lacks, or
    /// has in another shape, starts afresh.
    ///
    /// # Errors
    ///
    /// The file is missing, damaged or newer than this release, or a parameter's dtype or the
    /// settings do not fit. The present state is kept.
    pub fn load_partial(
        &mut self,
        path: impl AsRef<Path>,
        model: &impl Module,
    ) -> Result<LoadReport, Error> {
        self.load_parameters(path, None, &Parameters::list(model), Matching::Partial)
    }

    /// What the other loads do, for a table of parameters. With `bytes`, the path only names them in errors.
    ///
    /// # Errors
    ///
    /// Those of [`load`](Self::load) or of [`load_partial`](Self::load_partial).
    pub fn load_parameters(
        &mut self,
        path: impl AsRef<Path>,
        bytes: Option<&[u8]>,
        parameters: &Parameters,
        matching: Matching,
    ) -> Result<LoadReport, Error> {
        let loaded = file::load(
            (path.as_ref(), bytes),
            parameters,
            &self.stepper.settings,
            matching,
        )?;
        Ok(self.adopt(loaded))
    }

    /// Replaces the state with that of PyTorch's `Adam` or `AdamW`, from a file that
    /// [`PyTorchMap`] describes. `model` must have its weights already.
    ///
    /// # Errors
    ///
    /// The file is missing or is no such state, the map names what the model lacks, or a parameter
    /// does not fit. The present state is kept.
    pub fn import_pytorch(
        &mut self,
        path: impl AsRef<Path>,
        model: &impl Module,
        map: &PyTorchMap,
    ) -> Result<LoadReport, Error> {
        let (model, settings) = (Parameters::of(model), &self.stepper.settings);
        let loaded = file::import(path.as_ref(), &model, map, settings)?;
        Ok(self.adopt(loaded))
    }

    /// What the last load or import did, and whether the state was made under other betas.
    pub fn last_load(&self) -> Option<&LoadReport> {
        self.last_load.as_ref()
    }

    fn adopt(&mut self, mut loaded: Loaded) -> LoadReport {
        let settings = &self.stepper.settings;
        loaded.report.other_loss_scale =
            loaded.scale_state.is_some() != settings.policy.dynamic.is_some();
        self.stepper.state_dict = loaded.state_dict;
        if settings.policy.dynamic.is_some() {
            let scale_state = loaded.scale_state.unwrap_or(settings.first_scale_state());
            self.stepper.scaler = Scaler::new(scale_state);
            self.skips_told = scale_state.skipped.into();
            self.last_step.take_if(|report| report.pending);
        }
        self.last_load.insert(loaded.report).clone()
    }
}

impl fmt::Debug for AdamW {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AdamW")
            .field("settings", &self.stepper.settings)
            .field("last_step", &self.last_step)
            .finish_non_exhaustive()
    }
}
