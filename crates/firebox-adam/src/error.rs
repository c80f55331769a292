use std::{fmt, io, path::PathBuf};

use crate::kernel::Kernel;

/// Why a setting, a step or a state file was refused. Nothing has changed when one is returned.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting or a learning rate is out of range.
    #[error("{name} must be {expected}, but is {found}")]
    Setting {
        /// The setting.
        name: &'static str,
        /// Its range.
        expected: &'static str,
        /// The value given.
        found: f64,
    },
    /// Burn's config does not have the fields of the version that this crate was written for.
    #[error("cannot read Burn's optimizer config: {reason}")]
    Config {
        /// What was not understood.
        reason: String,
    },
    /// A loss cannot be trained on.
    #[error("cannot run the backward pass of this loss: {reason}")]
    Loss {
        /// What is wrong with it.
        reason: String,
    },
    /// A gradient does not fit its parameter.
    #[error("the gradient of `{parameter}` should have {expected}, but has {found}")]
    Gradient {
        /// The parameter's path.
        parameter: String,
        /// The parameter's shape, dtype or device.
        expected: String,
        /// The gradient's.
        found: String,
    },
    /// A parameter cannot be stepped, or is not the one that the optimizer's state was made for.
    #[error("cannot step `{parameter}`: {reason}")]
    Parameter {
        /// The parameter's path.
        parameter: String,
        /// What is wrong with it.
        reason: String,
    },
    /// The kernel that the builder asked for does not run on a parameter's device.
    #[error("the {kernel} kernel cannot step `{parameter}` on {device}")]
    Kernel {
        /// The parameter's path.
        parameter: String,
        /// The kernel asked for.
        kernel: Kernel,
        /// The parameter's device.
        device: String,
    },
    /// A group's settings apply to no parameter.
    #[error(
        "group {index} applies to no parameter: {members} matches none, or only those that a later group takes; the model's paths are like {paths:?}"
    )]
    UnusedGroup {
        /// Its position among the builder's groups, from 0.
        index: usize,
        /// What it matches.
        members: String,
        /// Some of the model's paths, as groups must spell them.
        paths: Vec<String>,
    },
    /// A step would have changed nothing.
    #[error(
        "no parameter has a gradient: all are frozen, or the loss was computed from another model or an older clone"
    )]
    NoGradients,
    /// The ranks of a run could not take the step together.
    #[error(transparent)]
    Ranks(Box<dyn std::error::Error + Send + Sync>),
    /// A loss is infinite or NaN.
    #[error(
        "the loss is {loss}, so its batch was left out; look for bad data or too high a rate, or set `skip_non_finite` to pass over such batches"
    )]
    NonFiniteLoss {
        /// The loss.
        loss: f64,
    },
    /// A gradient is infinite or NaN.
    #[error(
        "the gradients' norm is {norm}, so the step was not taken; look for bad data or too high a rate, or set `skip_non_finite` to pass over such steps"
    )]
    NonFiniteNorm {
        /// The norm.
        norm: f64,
    },
    /// The device has skipped steps that the host would have refused.
    #[error(
        "{steps} steps were skipped on the device because their gradients' norm was not finite; look for bad data or too high a rate, or set `skip_non_finite` if that is expected"
    )]
    SkippedOnDevice {
        /// How many, since this was last told.
        steps: u64,
    },
    /// An averaged model was asked of an optimizer that keeps no average.
    #[error("this optimizer keeps no average of the weights; build it with `average`")]
    NoAverage,
    /// A tensor could not be read back from its device.
    #[error("cannot read from the device: {reason}")]
    Device {
        /// Burn's message.
        reason: String,
    },
    /// A state file could not be read or written.
    #[error("cannot access {}: {source}", path.display())]
    Io {
        /// The file.
        path: PathBuf,
        /// The cause.
        source: io::Error,
    },
    /// A file is not optimizer state, or its header is damaged.
    #[error("{} is not usable as optimizer state: {reason}", path.display())]
    Format {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        reason: String,
    },
    /// A state file was written by a newer release.
    #[error("{} has format {found}, and this release reads up to {supported}", path.display())]
    NewerFormat {
        /// The file.
        path: PathBuf,
        /// The file's format.
        found: u32,
        /// The newest that can be read.
        supported: u32,
    },
    /// One parameter's saved state is damaged or missing, or does not fit the model or the settings.
    #[error("cannot load the state of `{parameter}` from {}: {reason}", path.display())]
    SavedState {
        /// The file.
        path: PathBuf,
        /// The parameter's path.
        parameter: String,
        /// What was expected and what was found.
        reason: String,
    },
}

impl Error {
    pub(crate) fn device(cause: impl fmt::Display) -> Self {
        Self::Device {
            reason: cause.to_string(),
        }
    }
}

/// A step that was not taken: the cause, and the model as it was.
pub struct Refused<M>(Box<(Error, M)>);

impl<M> Refused<M> {
    /// For code that refuses a step on the optimizer's behalf.
    pub fn new(error: Error, model: M) -> Self {
        Self(Box::new((error, model)))
    }

    /// Why the step was refused.
    pub fn error(&self) -> &Error {
        &self.0.0
    }

    /// The unchanged model.
    pub fn into_model(self) -> M {
        self.0.1
    }

    /// The cause and the unchanged model.
    pub fn into_parts(self) -> (Error, M) {
        *self.0
    }
}

impl<M> fmt::Debug for Refused<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Refused")
            .field("error", self.error())
            .finish_non_exhaustive()
    }
}

impl<M> fmt::Display for Refused<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error().fmt(f)
    }
}

impl<M> std::error::Error for Refused<M> {}

impl<M> From<Refused<M>> for Error {
    fn from(refused: Refused<M>) -> Self {
        refused.into_parts().0
    }
}
