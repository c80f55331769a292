//! The update rule: its settings, and the scalars that every kernel derives one step from.

use crate::error::Error;

/// How weight decay enters the update.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Decay {
    /// AdamW: the weight shrinks by `lr × weight_decay`, apart from the gradient.
    #[default]
    Decoupled,
    /// Adam: `weight_decay × weight` is added to the gradient.
    L2,
    /// Decoupled, but only where the weight and its first moment have the same sign.
    Cautious,
}

/// An exponential moving average of the weights.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Average {
    decay: f64,
    warm_up: bool,
}

impl Average {
    /// A parameter's first update starts its average. Each later step sets it to
    /// `decay × average + (1 − decay) × weight`, also once the parameter is frozen.
    pub fn new(decay: f64) -> Self {
        Self {
            decay,
            warm_up: true,
        }
    }

    /// Holds the decay after `n` earlier updates to at most `(1 + n) / (10 + n)`, so that the first
    /// weights are soon forgotten. Default: on.
    pub fn warm_up(mut self, warm_up: bool) -> Self {
        self.warm_up = warm_up;
        self
    }

    /// The `step`-th update has the gain `max(least, head_start / (head_start + step))`.
    pub(crate) fn least_gain_and_head_start(self) -> (f64, f64) {
        (1.0 - self.decay, if self.warm_up { 9.0 } else { 0.0 })
    }

    /// The share of its distance from a weight that stands still, which the average keeps over the
    /// `steps` that follow the first `earlier` ones.
    pub(crate) fn kept_after(self, earlier: u64, steps: u64) -> f64 {
        let gains = (1..=steps).map(|step| self.gain(earlier.saturating_add(step)));
        let warming = gains.take_while(|&gain| gain > 1.0 - self.decay);
        let (warm, kept) = warming.fold((0, 1.0), |(n, kept), gain| (n + 1, kept * (1.0 - gain)));
        kept * self.decay.powf((steps - warm) as f64)
    }

    fn gain(self, step: u64) -> f64 {
        let (least, head_start) = self.least_gain_and_head_start();
        match step {
            1 => 1.0,
            _ => least.max(head_start / (head_start + step as f64)),
        }
    }
}

/// The settings that one parameter is stepped with.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Rule {
    pub beta1: f64,
    pub beta2: f64,
    pub epsilon: f64,
    pub weight_decay: f64,
    pub decay: Decay,
    pub lr_scale: f64,
    pub average: Option<Average>,
}

impl Rule {
    pub const PYTORCH: Self = Self {
        beta1: 0.9,
        beta2: 0.999,
        epsilon: 1e-8,
        weight_decay: 1e-2,
        decay: Decay::Decoupled,
        lr_scale: 1.0,
        average: None,
    };

    pub fn validate(&self) -> Result<(), Error> {
        for (name, beta) in [("beta1", self.beta1), ("beta2", self.beta2)] {
            require((0.0..1.0).contains(&beta), name, "in [0, 1)", beta)?;
        }
        if let Some(Average { decay, .. }) = self.average {
            require(
                (0.0..1.0).contains(&decay),
                "the average's decay",
                "in [0, 1)",
                decay,
            )?;
        }
        non_negative("epsilon", self.epsilon)?;
        non_negative("weight_decay", self.weight_decay)?;
        non_negative("lr_scale", self.lr_scale)
    }

    /// The scalars of a parameter's `step`-th update, counted from 1.
    pub fn coefficients(&self, lr: f64, step: u64, grad_scale: f64) -> Coefficients<f64> {
        let lr = lr * self.lr_scale;
        let shrunk = 1.0 - lr * self.weight_decay;
        let (l2, keep_aligned, keep_opposed) = match self.decay {
            Decay::Decoupled => (0.0, shrunk, shrunk),
            Decay::L2 => (self.weight_decay, 1.0, 1.0),
            Decay::Cautious => (0.0, shrunk, 1.0),
        };
        Coefficients {
            grad_scale,
            l2,
            beta1: self.beta1,
            gain1: 1.0 - self.beta1,
            beta2: self.beta2,
            gain2: 1.0 - self.beta2,
            correction2: (1.0 - self.beta2.powf(step as f64)).sqrt().recip(),
            epsilon: self.epsilon,
            step_size: lr / (1.0 - self.beta1.powf(step as f64)),
            keep_aligned,
            keep_opposed,
            average_gain: self.average.map_or(0.0, |average| average.gain(step)),
        }
    }
}

/// Every kernel computes, for each weight `w` with gradient `g` and moments `m` and `v`:
///
/// ```text
/// g = g·grad_scale + w·l2
/// m = m·beta1 + g·gain1
/// v = v·beta2 + g·g·gain2
/// w = w·keep − step_size·m / (√v·correction2 + epsilon)
/// ```
///
/// AMSGrad takes the root of the largest `v` so far instead.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Coefficients<F> {
    pub grad_scale: F,
    pub l2: F,
    pub beta1: F,
    pub gain1: F,
    pub beta2: F,
    pub gain2: F,
    pub correction2: F,
    pub epsilon: F,
    pub step_size: F,
    /// `keep` where the weight and the new first moment have the same sign.
    pub keep_aligned: F,
    /// `keep` elsewhere.
    pub keep_opposed: F,
    /// How far the average moves towards the new weight.
    pub average_gain: F,
}

impl Coefficients<f64> {
    pub fn map<F>(&self, convert: impl Fn(f64) -> F) -> Coefficients<F> {
        Coefficients {
            grad_scale: convert(self.grad_scale),
            l2: convert(self.l2),
            beta1: convert(self.beta1),
            gain1: convert(self.gain1),
            beta2: convert(self.beta2),
            gain2: convert(self.gain2),
            correction2: convert(self.correction2),
            epsilon: convert(self.epsilon),
            step_size: convert(self.step_size),
            keep_aligned: convert(self.keep_aligned),
            keep_opposed: convert(self.keep_opposed),
            average_gain: convert(self.average_gain),
        }
    }
}

/// Stochastic rounding gives weight `i` the noise `(start + i) × NOISE_STRIDE`. `start` is drawn anew
/// for each step, so each weight's noise is uniform and independent from step to step; 2³² over the
/// golden ratio spreads it evenly among neighbours. It costs one addition, where a hash of each index
/// would leave the kernel bound by arithmetic.
pub(crate) const NOISE_STRIDE: u32 = 0x9e37_79b9;

pub(crate) fn non_negative(name: &'static str, value: f64) -> Result<(), Error> {
    require(
        value.is_finite() && value >= 0.0,
        name,
        "finite and at least 0",
        value,
    )
}

pub(crate) fn positive(name: &'static str, value: f64) -> Result<(), Error> {
    require(
        value.is_normal() && value > 0.0,
        name,
        "finite and above 0",
        value,
    )
}

pub(crate) fn require(
    holds: bool,
    name: &'static str,
    expected: &'static str,
    found: f64,
) -> Result<(), Error> {
    if holds {
        Ok(())
    } else {
        Err(Error::Setting {
            name,
            expected,
            found,
        })
    }
}
