//! The whole-model step.

mod autodiff;
mod check;
mod ledger;
mod module;
mod named;
mod step;

use std::{fmt, path::Path};

use burn::{lr_scheduler::module_lr_scheduler::ModuleLearningRate, module::Module};

pub(crate) use ledger::{Entry, Ledger, Signature};
pub use module::GradientSource;
pub use named::NamedTensors;

use crate::{AdamWBuilder, Error, Kernel, Refused, file, rule::positive};

/// Adam or AdamW for all the parameters of one model at once.
///
/// State is kept by parameter path, so each model needs an optimizer of its own.
pub struct AdamW {
    settings: AdamWBuilder,
    ledger: Ledger,
    last_step: Option<StepReport>,
}

/// What the last step did.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct StepReport {
    /// The gradients were not finite, so neither the model nor the state has changed.
    pub skipped: bool,
    /// The gradients' joint norm, after unscaling and before clipping. It is computed only for
    /// [`clip_global_norm`](AdamWBuilder::clip_global_norm) or [`skip_non_finite`](AdamWBuilder::skip_non_finite).
    pub grad_norm: Option<f64>,
    /// How many parameters were updated. Tied ones count once, and empty ones not at all.
    pub updated: usize,
    /// The kernels that ran: one, unless the model spans backends.
    pub kernels: Vec<Kernel>,
}

impl AdamW {
    /// Starts from PyTorch's defaults.
    pub fn builder() -> AdamWBuilder {
        AdamWBuilder::default()
    }

    pub(crate) fn new(settings: AdamWBuilder) -> Self {
        Self {
            settings,
            ledger: Ledger::default(),
            last_step: None,
        }
    }

    /// Updates every parameter of `model` that has a gradient and is not frozen.
    ///
    /// `lr` is a number, or what one of Burn's schedulers returns. `grads` is the result of
    /// `backward()`, or Burn's `GradientsParams`. A clone of the model is not affected.
    ///
    /// # Errors
    ///
    /// A rate that is negative or not finite, a gradient that does not fit its parameter, or a
    /// parameter that does not fit its state. The error holds the unchanged model.
    pub fn step<M: Module>(
        &mut self,
        lr: impl Into<ModuleLearningRate>,
        model: M,
        grads: impl GradientSource,
    ) -> Result<M, Refused<M>> {
        let (shell, mut slots, taken) = module::take(model, grads, self.ledger.entries().len());
        let outcome = taken.and_then(|()| self.step_slots(&lr.into(), &mut slots));
        let model = shell.fill(slots);
        match outcome {
            Ok(()) => Ok(model),
            Err(error) => Err(Refused::new(error, model)),
        }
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
        let mut slots = params.take(grads)?;
        let outcome = self.step_slots(&lr.into(), &mut slots);
        params.fill(slots);
        outcome
    }

    /// The report of the last step that was not refused.
    pub fn last_step(&self) -> Option<&StepReport> {
        self.last_step.as_ref()
    }

    /// Changes the [loss scale](AdamWBuilder::loss_scale) for the steps to come.
    ///
    /// # Errors
    ///
    /// [`Error::Setting`] unless `scale` is finite and above 0.
    pub fn set_loss_scale(&mut self, scale: f64) -> Result<(), Error> {
        positive("loss_scale", scale)?;
        self.settings.loss_scale = scale;
        Ok(())
    }

    /// How many updates the parameter at `path` has had.
    pub fn steps(&self, path: &str) -> u64 {
        self.ledger
            .get(path)
            .and_then(|entry| entry.state.as_ref())
            .map_or(0, |state| state.steps)
    }

    /// The size of the buffers that hold the moments and master weights.
    pub fn state_bytes(&self) -> usize {
        self.ledger
            .entries()
            .iter()
            .filter_map(|entry| entry.state.as_ref())
            .map(|state| state.bytes())
            .sum()
    }

    /// Writes the state to a safetensors file. A crash leaves the old file or the new one, whole.
    /// The settings are not saved.
    ///
    /// # Errors
    ///
    /// The file cannot be written, or the device cannot be read.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        file::save(path.as_ref(), &self.ledger)
    }

    /// Replaces the state with a saved one, after checking it against `model` and the settings.
    /// The model may be on another backend than the one that was saved from.
    ///
    /// # Errors
    ///
    /// The file is missing, damaged or newer than this release, or a parameter is missing on either
    /// side or differs in shape or dtype. The present state is kept.
    pub fn load(&mut self, path: impl AsRef<Path>, model: &impl Module) -> Result<(), Error> {
        self.ledger = file::load(
            path.as_ref(),
            &module::signatures(model),
            self.settings.variant,
        )?;
        Ok(())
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
        self.ledger = file::load(path.as_ref(), &params.signatures(), self.settings.variant)?;
        Ok(())
    }
}

impl fmt::Debug for AdamW {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AdamW")
            .field("settings", &self.settings)
            .field("last_step", &self.last_step)
            .finish_non_exhaustive()
    }
}
