//! What follows from the gradients' norm: the clip factor, a skipped step, the next loss scale.

use burn::tensor::{DType, Device, Tensor, TensorData};

use crate::{
    error::Error,
    rule::require,
    state::{cast, read, upload},
};

/// PyTorch adds this to the norm before it divides by it.
pub(crate) const CLIP_EPSILON: f64 = 1e-6;

/// `loss` times a [loss scale](crate::AdamW::loss_scale_on), in at least f32.
#[must_use]
pub fn scale_loss(loss: Tensor<1>, scale: Option<Tensor<1>>) -> Tensor<1> {
    match (scale, loss.dtype()) {
        (None, _) => loss,
        (Some(scale), DType::F64) => loss * cast(scale, DType::F64),
        (Some(scale), _) => cast(loss, DType::F32) * scale,
    }
}

/// A loss scale that follows the gradients, by the rule of PyTorch's `GradScaler`: it shrinks at
/// each step whose gradients are not finite, which is skipped, and grows after a run of sound ones.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct DynamicLossScale {
    pub(crate) initial: f64,
    pub(crate) growth: f64,
    pub(crate) backoff: f64,
    pub(crate) interval: u32,
}

impl Default for DynamicLossScale {
    fn default() -> Self {
        Self {
            initial: 65536.0,
            growth: 2.0,
            backoff: 0.5,
            interval: 2000,
        }
    }
}

impl DynamicLossScale {
    /// The first step's scale. Default: 65,536.
    pub fn initial(mut self, scale: f64) -> Self {
        self.initial = scale;
        self
    }

    /// Multiplies the scale by `factor` after `interval` sound steps in a row. Default: 2 and 2,000.
    pub fn growth(mut self, factor: f64, interval: u32) -> Self {
        (self.growth, self.interval) = (factor, interval);
        self
    }

    /// Multiplies the scale by `factor` at a skipped step. Default: 0.5.
    pub fn backoff(mut self, factor: f64) -> Self {
        self.backoff = factor;
        self
    }

    /// From outside f32's normal range, the rule would never move a scale.
    pub(crate) fn validate_scale(name: &'static str, scale: f64) -> Result<(), Error> {
        let is_usable = scale > 0.0 && (scale as f32).is_normal();
        require(is_usable, name, "above 0 and in f32's normal range", scale)
    }

    pub(crate) fn validate(&self) -> Result<(), Error> {
        Self::validate_scale("the initial loss scale", self.initial)?;
        let (growth, backoff) = (self.growth, self.backoff);
        let grows = growth.is_finite() && growth > 1.0;
        require(
            grows,
            "the loss scale's growth",
            "finite and above 1",
            growth,
        )?;
        let shrinks = backoff > 0.0 && backoff < 1.0;
        require(shrinks, "the loss scale's backoff", "in (0, 1)", backoff)?;
        // A device counts in f32.
        require(
            (1..=1 << 24).contains(&self.interval),
            "the loss scale's interval",
            "from 1 to 16,777,216",
            self.interval.into(),
        )
    }
}

/// What becomes of a step whose gradients are infinite or NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NonFinite {
    /// It changes nothing, and is an error. This is the default.
    Refused,
    /// It changes nothing, as [`skip_non_finite`](crate::AdamWBuilder::skip_non_finite) or a dynamic loss scale asks.
    Skipped,
    /// It reaches the weights, because [`check_finite`](crate::AdamWBuilder::check_finite) is off.
    Unchecked,
}

/// The settings that need the norm.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Policy {
    pub check_finite: bool,
    pub max_norm: Option<f64>,
    pub skip_non_finite: bool,
    pub dynamic: Option<DynamicLossScale>,
}

impl Policy {
    pub fn needs_norm(&self) -> bool {
        self.check_finite || self.max_norm.is_some() || self.expects_skips()
    }

    pub fn expects_skips(&self) -> bool {
        self.skip_non_finite || self.dynamic.is_some()
    }

    pub fn clip_factor(&self, norm: f64) -> f64 {
        self.max_norm
            .map_or(1.0, |max_norm| (max_norm / (norm + CLIP_EPSILON)).min(1.0))
    }
}

/// What one step's decision leaves to the next.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct ScaleState {
    pub scale: f64,
    /// Sound steps since the scale last changed.
    pub streak: u32,
    pub skipped: u64,
}

impl ScaleState {
    pub fn count(&mut self, sound: bool, dynamic: Option<DynamicLossScale>) {
        self.skipped += u64::from(!sound);
        let Some(rule) = dynamic else { return };
        // In f32, as a device and PyTorch keep the scale.
        let scaled =
            |factor: f64| Some(self.scale as f32 * factor as f32).filter(|s| s.is_normal());
        let next = if !sound {
            scaled(rule.backoff)
        } else if self.streak + 1 >= rule.interval {
            scaled(rule.growth)
        } else {
            self.streak += 1;
            return;
        };
        (self.scale, self.streak) = (next.map_or(self.scale, f64::from), 0);
    }
}

/// The positions in [`DeviceScaleState::verdict`].
pub(crate) mod verdict {
    /// 1 if the last step was skipped, else 0. It is the first, as `AdamW::pending_verdict` promises.
    pub const SKIP: usize = 0;
    /// What the gradients are multiplied by.
    #[cfg(feature = "cubecl")]
    pub const FACTOR: usize = 1;
    pub const NORM: usize = 2;
    /// Steps skipped since the scale state went to the device.
    pub const SKIPPED: usize = 3;
    pub const STREAK: usize = 4;
    /// From here on lie the rates and step counts of an update that may be recorded.
    pub const SCHEDULES: usize = 8;
    pub const LEN: usize = SCHEDULES + 248;
}

/// The scale state while a device keeps it, in f32.
#[derive(Clone, Debug)]
pub(crate) struct DeviceScaleState {
    pub verdict: Tensor<1>,
    /// A dynamic loss scale.
    pub scale: Option<Tensor<1>>,
    /// The next update may write over the scale's buffer.
    pub is_pinned: bool,
    #[cfg(feature = "cubecl")]
    pub graphs: firebox_backend::cube::Graphs,
}

/// The scale state, wherever it is.
#[derive(Clone, Debug)]
pub(crate) struct Scaler {
    /// As it was when it last went to a device.
    pub host: ScaleState,
    pub device: Option<DeviceScaleState>,
}

impl Scaler {
    pub fn new(scale_state: ScaleState) -> Self {
        Self {
            host: scale_state,
            device: None,
        }
    }

    /// The scale state now and, if a device decided the last step, that step's norm. This waits for the device.
    pub fn read(&self) -> Result<(ScaleState, Option<f64>), Error> {
        let Some(device) = &self.device else {
            return Ok((self.host, None));
        };
        let parts = [device.verdict.clone()]
            .into_iter()
            .chain(device.scale.clone());
        let words: Vec<f64> = read(Tensor::cat(parts.collect(), 0))?.iter().collect();
        let scale_state = ScaleState {
            scale: words.get(verdict::LEN).copied().unwrap_or(self.host.scale),
            streak: words[verdict::STREAK] as u32,
            skipped: self.host.skipped + words[verdict::SKIPPED] as u64,
        };
        Ok((scale_state, Some(words[verdict::NORM])))
    }

    pub fn on_host(&mut self) -> Result<&mut ScaleState, Error> {
        *self = Self::new(self.read()?.0);
        Ok(&mut self.host)
    }

    /// Moves the scale state to `device`, unless it is there.
    pub fn move_to(&mut self, device: &Device, dynamic: bool) -> Result<(), Error> {
        if (self.device.as_ref()).is_some_and(|scale_state| scale_state.verdict.device() == *device)
        {
            return Ok(());
        }
        let scale_state = *self.on_host()?;
        let mut words = [0.0_f32; verdict::LEN];
        words[verdict::STREAK] = scale_state.streak as f32;
        self.device = Some(DeviceScaleState {
            verdict: upload(TensorData::from(words), device),
            scale: dynamic.then(|| Tensor::full([1], scale_state.scale, (device, DType::F32))),
            is_pinned: false,
            #[cfg(feature = "cubecl")]
            graphs: Default::default(),
        });
        Ok(())
    }
}
