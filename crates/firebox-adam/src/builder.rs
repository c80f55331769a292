use std::collections::BTreeMap;

use burn::module::{ParamGroup, ParamId};
use xxhash_rust::xxh3::xxh3_64;

use crate::{
    encoding::Variant,
    error::Error,
    kernel::Kernel,
    params::Parameters,
    rule::{Average, Decay, Rule, positive},
    scaling::{DynamicLossScale, Policy, ScaleState},
};

/// The settings of an [`AdamW`](crate::AdamW). The defaults are those of PyTorch's `AdamW`.
#[derive(Clone, Debug)]
#[must_use]
pub struct AdamWBuilder {
    rule: Rule,
    pub(crate) groups: Vec<Group>,
    pub(crate) variant: Variant,
    pub(crate) policy: Policy,
    loss_scale: f64,
    pub(crate) decide_on_device: bool,
    pub(crate) seed: u64,
    pub(crate) kernel: Option<Kernel>,
}

impl Default for AdamWBuilder {
    fn default() -> Self {
        Self {
            rule: Rule::PYTORCH,
            groups: Vec::new(),
            variant: Variant::default(),
            policy: Policy {
                check_finite: true,
                max_norm: None,
                skip_non_finite: false,
                dynamic: None,
            },
            loss_scale: 1.0,
            decide_on_device: true,
            seed: 0,
            kernel: None,
        }
    }
}

impl AdamWBuilder {
    /// The decay rates of the first and second moments, each in [0, 1). Default: 0.9 and 0.999.
    pub fn betas(mut self, beta1: f64, beta2: f64) -> Self {
        (self.rule.beta1, self.rule.beta2) = (beta1, beta2);
        self
    }

    /// What is added to the root of the corrected second moment. Default: 1e-8.
    pub fn epsilon(mut self, epsilon: f64) -> Self {
        self.rule.epsilon = epsilon;
        self
    }

    /// The strength of weight decay. Default: 0.01. With 0, this is plain Adam.
    pub fn weight_decay(mut self, weight_decay: f64) -> Self {
        self.rule.weight_decay = weight_decay;
        self
    }

    /// The kind of weight decay. Default: [`Decay::Decoupled`].
    pub fn decay(mut self, decay: Decay) -> Self {
        self.rule.decay = decay;
        self
    }

    /// Divides by the largest second moment so far, which costs one more value of state per weight.
    pub fn amsgrad(mut self, amsgrad: bool) -> Self {
        self.variant.amsgrad = amsgrad;
        self
    }

    /// Keeps both moments in bf16, rounded stochastically, on any backend.
    pub fn bf16_moments(mut self, bf16_moments: bool) -> Self {
        self.variant.bf16_moments = bf16_moments;
        self
    }

    /// The seed of stochastic rounding. Default: 0.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = seed;
        self
    }

    /// Gives some parameters their own settings. A parameter takes the last group that matches it,
    /// and a step is refused if that leaves a group without any.
    pub fn group(mut self, group: Group) -> Self {
        self.groups.push(group);
        self
    }

    /// Scales all gradients down together, so that their joint L2 norm is at most `max_norm`.
    pub fn clip_global_norm(mut self, max_norm: f64) -> Self {
        self.policy.max_norm = Some(max_norm);
        self
    }

    /// Divides the gradients by `scale` before clipping. See also [`set_loss_scale`](crate::AdamW::set_loss_scale).
    pub fn loss_scale(mut self, scale: f64) -> Self {
        self.loss_scale = scale;
        self
    }

    /// Reads the gradients once before the update, so that a step in which any is infinite or NaN
    /// is an error and changes nothing. Default: on. Clipping and skipping need that read anyway.
    pub fn check_finite(mut self, check: bool) -> Self {
        self.policy.check_finite = check;
        self
    }

    /// Passes over a step in which any gradient is infinite or NaN, without an error;
    /// [`last_step`](crate::AdamW::last_step) tells.
    pub fn skip_non_finite(mut self, skip: bool) -> Self {
        self.policy.skip_non_finite = skip;
        self
    }

    /// Adjusts the loss scale to the gradients, and skips a step in which they are not finite.
    /// Multiply each loss through [`scale_loss`](crate::AdamW::scale_loss).
    pub fn dynamic_loss_scale(mut self, rule: DynamicLossScale) -> Self {
        self.policy.dynamic = Some(rule);
        self
    }

    /// Keeps a moving average of the weights, in the same pass and in at least f32. It costs one
    /// more value of state per weight; [`averaged`](crate::AdamW::averaged) makes a model of it.
    pub fn average(mut self, average: Average) -> Self {
        (self.rule.average, self.variant.average) = (Some(average), true);
        self
    }

    /// Leaves the norm, the clip factor, the decision to skip, the step counts and the loss scale
    /// on a CubeCL device, so that a step reads nothing back. A norm that is not finite then always
    /// skips the step, and [`wait_for_step`](crate::AdamW::wait_for_step) tells. Default: on.
    ///
    /// The host still decides for a model with f64 parameters or on several devices, and on a
    /// device that cannot bind two more buffers.
    pub fn decide_on_device(mut self, on_device: bool) -> Self {
        self.decide_on_device = on_device;
        self
    }

    /// Insists on one kernel, where the default is the fastest for each parameter's device.
    pub fn kernel(mut self, kernel: Kernel) -> Self {
        self.kernel = Some(kernel);
        self
    }

    /// Each setting that decides how `model` is trained, as text that is the same in every process
    /// and release, to tell whether a run is resumed as it began.
    pub fn describe(&self, model: &Parameters) -> BTreeMap<String, String> {
        let (rule, policy) = (self.rule, self.policy);
        let numbers = |it: Rule| {
            let (betas, epsilon, decay) = ((it.beta1, it.beta2), it.epsilon, it.weight_decay);
            format!("betas {betas:?}, epsilon {epsilon:e}, weight_decay {decay}")
        };
        let on = |is_on: bool| is_on.then(|| "on".to_owned());
        let dynamic = |it: DynamicLossScale| {
            let (initial, growth, interval) = (it.initial, it.growth, it.interval);
            format!(
                "from {initial}, × {growth} after {interval}, × {}",
                it.backoff
            )
        };
        let average = |it: Average| format!("{:?}", it.least_gain_and_head_start());
        let settings = [
            ("betas", Some(format!("{:?}", (rule.beta1, rule.beta2)))),
            ("epsilon", Some(format!("{:e}", rule.epsilon))),
            ("weight_decay", Some(rule.weight_decay.to_string())),
            ("decay", Some(format!("{:?}", rule.decay))),
            ("amsgrad", on(self.variant.amsgrad)),
            ("bf16_moments", on(self.variant.bf16_moments)),
            ("seed", Some(self.seed.to_string())),
            ("clip_global_norm", policy.max_norm.map(|it| it.to_string())),
            ("loss_scale", Some(self.loss_scale.to_string())),
            ("dynamic_loss_scale", policy.dynamic.map(dynamic)),
            ("average (gain, warm-up)", rule.average.map(average)),
        ];
        let settings = (settings.into_iter()).filter_map(|(name, it)| Some((name.to_owned(), it?)));
        // A group may name its members by ids, which differ between processes.
        let groups = self.groups.iter().enumerate().map(|(index, group)| {
            let members = (model.iter()).filter(|it| self.group_of(it.id, &it.path) == Some(index));
            let mut paths: Vec<_> = members.map(|it| it.path()).collect();
            paths.sort_unstable();
            let (count, digest) = (paths.len(), xxh3_64(paths.join(" ").as_bytes()));
            let (numbers, scale) = (numbers(group.apply(rule)), group.lr_scale);
            let value =
                format!("{numbers}, lr_scale {scale} for {count} with the paths {digest:016x}");
            (format!("group {}", index + 1), value)
        });
        settings.chain(groups).collect()
    }

    pub(crate) fn validate(&self) -> Result<(), Error> {
        self.rule.validate()?;
        for group in &self.groups {
            group.apply(self.rule).validate()?;
        }
        if let Some(max_norm) = self.policy.max_norm {
            positive("clip_global_norm", max_norm)?;
        }
        if let Some(rule) = self.policy.dynamic {
            rule.validate()?;
        }
        positive("loss_scale", self.loss_scale)
    }

    /// The scale state before the first step.
    pub(crate) fn first_scale_state(&self) -> ScaleState {
        ScaleState {
            scale: self
                .policy
                .dynamic
                .map_or(self.loss_scale, |rule| f64::from(rule.initial as f32)),
            streak: 0,
            skipped: 0,
        }
    }

    pub(crate) fn average_rule(&self) -> Option<Average> {
        self.rule.average
    }

    pub(crate) fn group_of(&self, id: ParamId, path: &str) -> Option<usize> {
        (self.groups.iter()).rposition(|group| group.members.matches(&id, Some(path)))
    }

    pub(crate) fn rule_for(&self, id: ParamId, path: &str) -> Rule {
        (self.group_of(id, path)).map_or(self.rule, |group| self.groups[group].apply(self.rule))
    }
}

/// Settings for some of the parameters. What is not set here comes from the builder.
#[derive(Clone, Debug)]
#[must_use]
pub struct Group {
    pub(crate) members: ParamGroup,
    betas: Option<(f64, f64)>,
    epsilon: Option<f64>,
    weight_decay: Option<f64>,
    lr_scale: f64,
}

impl Group {
    /// A group of the parameters that Burn's `members` matches, by path or by id.
    pub fn new(members: ParamGroup) -> Self {
        Self {
            members,
            betas: None,
            epsilon: None,
            weight_decay: None,
            lr_scale: 1.0,
        }
    }

    /// The group's [betas](AdamWBuilder::betas).
    pub fn betas(mut self, beta1: f64, beta2: f64) -> Self {
        self.betas = Some((beta1, beta2));
        self
    }

    /// The group's [epsilon](AdamWBuilder::epsilon).
    pub fn epsilon(mut self, epsilon: f64) -> Self {
        self.epsilon = Some(epsilon);
        self
    }

    /// The group's [weight decay](AdamWBuilder::weight_decay).
    pub fn weight_decay(mut self, weight_decay: f64) -> Self {
        self.weight_decay = Some(weight_decay);
        self
    }

    /// Multiplies each step's learning rate for this group. Default: 1.
    pub fn lr_scale(mut self, lr_scale: f64) -> Self {
        self.lr_scale = lr_scale;
        self
    }

    fn apply(&self, base: Rule) -> Rule {
        let (beta1, beta2) = self.betas.unwrap_or((base.beta1, base.beta2));
        Rule {
            beta1,
            beta2,
            epsilon: self.epsilon.unwrap_or(base.epsilon),
            weight_decay: self.weight_decay.unwrap_or(base.weight_decay),
            lr_scale: self.lr_scale,
            ..base
        }
    }
}
