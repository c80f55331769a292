use std::fmt;

use crate::kernel::Kernel;

/// What the last step did.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct StepReport {
    /// The gradients were not finite, so neither the model nor the state has changed.
    pub skipped: bool,
    /// The gradients' joint norm, after unscaling and before clipping. It is missing while the step
    /// is pending, and where neither [`check_finite`](crate::AdamWBuilder::check_finite) nor clipping needs it.
    pub grad_norm: Option<f64>,
    /// How many parameters were updated. Tied ones count once, and empty ones not at all.
    pub updated: usize,
    /// The kernels that ran: one, unless the model spans backends.
    pub kernels: Vec<Kernel>,
    /// The [device decides](crate::AdamWBuilder::decide_on_device) this step, so the norm is missing
    /// and the step counts as taken until [`wait_for_step`](crate::AdamW::wait_for_step) has asked.
    pub pending: bool,
    /// What made this step slower than it need be. Each is also logged, once.
    pub warnings: Vec<Warning>,
}

/// Something that costs time, and changes no result.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Warning {
    /// The fused kernel for a device is not compiled in, so Burn's tensor operations did the step.
    Portable {
        /// The device.
        device: String,
    },
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Portable { device } => write!(
                f,
                "{device} is stepped at Burn's speed: switch on firebox-adam's feature for its \
                 backend, which is `flex`, `ndarray`, `wgpu` or `cubecl`"
            ),
        }
    }
}
