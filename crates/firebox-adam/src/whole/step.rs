//! The step over a flat list of parameters, whether they came from a module or from named tensors.

use burn::lr_scheduler::module_lr_scheduler::ModuleLearningRate;

use super::{
    autodiff::{Tracking, detach},
    check::{Planned, link_tied, plan},
    matching,
    slot::Slot,
    warnings::Warnings,
};
use crate::{
    builder::AdamWBuilder,
    error::Error,
    executor::{self, Job, Pass, Scaling},
    kernel::Kernel,
    precision::Precision,
    report::StepReport,
    scaling::Scaler,
    state_dict::StateDict,
};

/// All that a step reads and changes, but for the model.
pub(super) struct Stepper {
    pub settings: AdamWBuilder,
    pub state_dict: StateDict,
    pub scaler: Scaler,
    pub warnings: Warnings,
    pub overwrite: bool,
}

impl Stepper {
    /// On an error, or a step that the host skips, every slot keeps the very tensor that it came with.
    pub fn step(
        &mut self,
        rates: &ModuleLearningRate,
        slots: &mut [Slot],
    ) -> Result<StepReport, Error> {
        link_tied(slots)?;
        let found = matching::find(&self.state_dict, slots);
        let plan = plan(&self.settings, &self.state_dict, rates, slots, &found)?;
        let (entries, any_new) =
            matching::enter(&mut self.state_dict, &self.settings, slots, found);
        if any_new {
            self.warnings.check_groups(&self.settings, slots);
        }

        let (settings, policy) = (&self.settings, self.settings.policy);
        let (mut jobs, later_uses) = jobs(settings, &mut self.state_dict, slots, &plan, &entries);
        let mut report = StepReport {
            skipped: false,
            grad_norm: None,
            updated: 0,
            kernels: Vec::new(),
            pending: device_decides(settings, &jobs),
            warnings: self.warnings.of_step(settings, &jobs),
        };

        let mut grad_scale = self.scaler.host.scale.recip();
        if report.pending {
            self.scaler
                .move_to(&jobs[0].device(), policy.dynamic.is_some())?;
        } else if policy.needs_norm() {
            let scale_state = self.scaler.on_host()?;
            let norm = executor::global_norm(&mut jobs, scale_state.scale.recip())?;
            if !norm.is_finite() && !policy.expects_skips() {
                return Err(Error::NonFiniteNorm { norm });
            }
            (report.grad_norm, report.skipped) = (Some(norm), !norm.is_finite());
            if report.skipped {
                scale_state.count(false, policy.dynamic);
                return Ok(report);
            }
            grad_scale = scale_state.scale.recip() * policy.clip_factor(norm);
        }
        executor::place(&mut jobs, settings.variant, report.pending)?;

        report.updated = jobs.len();
        for job in &jobs {
            if !report.kernels.contains(&job.kernel) {
                report.kernels.push(job.kernel);
            }
        }
        let scaling = if report.pending {
            Scaling::OnDevice(policy, &mut self.scaler)
        } else {
            self.scaler.host.count(true, policy.dynamic);
            Scaling::Known(grad_scale)
        };
        let overwrite = self.overwrite;
        apply(jobs, &plan, later_uses, Pass { scaling, overwrite });
        for update in &plan {
            slots[update.slot].updated = true;
        }
        Ok(report)
    }
}

/// A device keeps its scale state in f32, and sees only its own gradients.
fn device_decides(settings: &AdamWBuilder, jobs: &[Job<'_>]) -> bool {
    let fits = |job: &Job<'_>| {
        job.kernel == Kernel::CubeCl
            && job.precision != Precision::F64
            && job.device() == jobs[0].device()
    };
    settings.decide_on_device
        && settings.policy.needs_norm()
        && !jobs.is_empty()
        && jobs.iter().all(fits)
}

/// A further use of a parameter that is updated, and the position of that update in the plan.
type LaterUse<'a> = (&'a mut Slot, usize);

fn jobs<'a>(
    settings: &AdamWBuilder,
    state_dict: &'a mut StateDict,
    slots: &'a mut [Slot],
    plan: &[Planned],
    entries: &[usize],
) -> (Vec<Job<'a>>, Vec<LaterUse<'a>>) {
    let mut free: Vec<_> = state_dict.entries_mut().iter_mut().map(Some).collect();
    let (mut jobs, mut later_uses) = (Vec::with_capacity(plan.len()), Vec::new());
    for (slot, &entry) in slots.iter_mut().zip(entries) {
        if let Some(first) = slot.tied_to {
            let planned = plan.binary_search_by_key(&first, |update| update.slot);
            later_uses.extend(planned.map(|planned| (slot, planned)));
        } else if slot.grad.is_some() {
            let update = &plan[jobs.len()];
            let entry = free[entry]
                .take()
                .expect("each parameter has its own entry");
            jobs.push(Job {
                noise_seed: (settings.variant.bf16_moments)
                    .then(|| entry.noise_seed(settings.seed)),
                path: &slot.path,
                param: &mut slot.value,
                grad: &mut slot.grad,
                state: &mut entry.state,
                precision: update.precision,
                kernel: update.kernel,
                rule: &entry.owner.as_ref().expect("the entry was entered").1,
                lr: update.lr,
            });
        }
    }
    (jobs, later_uses)
}

fn apply(mut jobs: Vec<Job<'_>>, plan: &[Planned], later_uses: Vec<LaterUse<'_>>, pass: Pass<'_>) {
    let mut later = Vec::new();
    for (slot, planned) in later_uses {
        let tracking = detach(&mut slot.value);
        slot.value = None;
        later.push((slot, planned, tracking));
    }
    let trackings: Vec<Tracking> = jobs.iter_mut().map(|job| detach(job.param)).collect();

    executor::run(&mut jobs, pass);

    for ((job, tracking), update) in jobs.iter_mut().zip(&trackings).zip(plan) {
        tracking.attach(job.param, update.id);
    }
    for (slot, planned, tracking) in later {
        (slot.value, slot.updated) = (jobs[planned].param.clone(), true);
        // Sharing the autodiff node too makes the next backward pass add up the uses' gradients.
        if tracking != trackings[planned] {
            detach(&mut slot.value);
            tracking.attach(&mut slot.value, slot.id);
        }
    }
}
