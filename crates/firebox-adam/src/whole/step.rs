//! The update of a table of parameters, whether that came from a module or from named tensors.

use burn::lr_scheduler::module_lr_scheduler::ModuleLearningRate;

use super::{
    averaged::catch_up,
    check::{Planned, plan},
    groups, matching,
};
use crate::{
    builder::AdamWBuilder,
    error::Error,
    executor::{self, Job, Pass, Scaling},
    kernel::Kernel,
    params::{FILLED, Parameter, Parameters, Tracking, detach},
    precision::Precision,
    report::{StepReport, Warning},
    scaling::Scaler,
    state_dict::StateDict,
};

/// Above this, a gradient's square is infinite in f32, and its weight would never move again.
const LARGEST_F32_NORM: f64 = 1.8e19;

/// All that a step reads and changes, but for the model.
pub(super) struct Stepper {
    pub settings: AdamWBuilder,
    pub state_dict: StateDict,
    pub scaler: Scaler,
    /// The groups that have not yet been seen to apply to a parameter.
    unmatched_groups: Vec<usize>,
    logged: Vec<Warning>,
}

impl Stepper {
    pub fn new(settings: AdamWBuilder) -> Self {
        Self {
            scaler: Scaler::new(settings.first_scale_state()),
            unmatched_groups: (0..settings.groups.len()).collect(),
            settings,
            state_dict: StateDict::default(),
            logged: Vec::new(),
        }
    }

    /// On an error, or a step that the host skips, every row keeps the very tensor that it came with.
    pub fn step(
        &mut self,
        rates: &ModuleLearningRate,
        table: &mut Parameters,
    ) -> Result<StepReport, Error> {
        let (settings, state_dict) = (&self.settings, &mut self.state_dict);
        groups::check(&mut self.unmatched_groups, settings, table)?;
        let mut entries = matching::find(state_dict, table);
        let plan = plan(settings, state_dict, rates, table, &entries)?;
        matching::enter(state_dict, settings, table, &mut entries);
        if let Some(rule) = settings.average_rule() {
            for update in &plan {
                let entry = &mut state_dict.entries_mut()[entries[update.row].expect(ENTERED)];
                if entry.idle_steps > 0 {
                    catch_up(entry, &table[update.row], rule)?;
                }
            }
        }

        let report = self.run(table, &plan, &entries)?;
        if !report.skipped {
            for update in &plan {
                table[update.row].changed = true;
            }
            table.follow_ties();
            if self.settings.variant.average {
                self.count_idle_step(&plan, &entries);
            }
        }
        Ok(report)
    }

    /// Unscales, checks and clips the gradients, and applies the rule.
    fn run(
        &mut self,
        table: &mut Parameters,
        plan: &[Planned],
        entries: &[Option<usize>],
    ) -> Result<StepReport, Error> {
        let (settings, policy, overwrite) = (&self.settings, self.settings.policy, table.is_pinned);
        let (mut jobs, later_uses) = jobs(settings, &mut self.state_dict, table, plan, entries);
        let mut report = StepReport {
            skipped: false,
            grad_norm: None,
            updated: 0,
            kernels: Vec::new(),
            pending: settings.decide_on_device
                && policy.needs_norm()
                && executor::can_decide(&jobs, settings.variant),
            warnings: warnings(settings, &jobs, &mut self.logged),
        };

        let mut grad_scale = self.scaler.host.scale.recip();
        if report.pending {
            (self.scaler).move_to(&jobs[0].device(), policy.dynamic.is_some())?;
        } else if policy.needs_norm() {
            let scale_state = self.scaler.on_host()?;
            let mut norm = executor::global_norm(&mut jobs, scale_state.scale.recip())?;
            if norm * policy.clip_factor(norm) > LARGEST_F32_NORM
                && jobs.iter().any(|job| job.precision != Precision::F64)
            {
                norm = f64::INFINITY;
            }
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

        // They would keep the buffer from being written in place.
        later_uses.into_iter().for_each(|row| row.value = None);
        let tracking = |job: &mut Job<'_>| detach(job.param).expect(FILLED);
        let trackings: Vec<Tracking> = jobs.iter_mut().map(tracking).collect();
        executor::run(&mut jobs, Pass { scaling, overwrite });
        for ((job, tracking), update) in jobs.into_iter().zip(trackings).zip(plan) {
            *job.param = (job.param.take()).map(|weights| tracking.attach(weights, update.id));
        }
        Ok(report)
    }

    fn count_idle_step(&mut self, plan: &[Planned], entries: &[Option<usize>]) {
        let all = self.state_dict.entries_mut();
        for entry in all.iter_mut().filter(|entry| entry.state.is_some()) {
            entry.idle_steps += 1;
        }
        for update in plan {
            all[entries[update.row].expect(ENTERED)].idle_steps = 0;
        }
    }
}

const ENTERED: &str = "each parameter with a gradient has an entry of its own";

/// One job for each update of the plan, and the later uses of the weights that they update.
fn jobs<'a>(
    settings: &AdamWBuilder,
    state_dict: &'a mut StateDict,
    rows: &'a mut [Parameter],
    plan: &[Planned],
    entries: &[Option<usize>],
) -> (Vec<Job<'a>>, Vec<&'a mut Parameter>) {
    let mut free: Vec<_> = state_dict.entries_mut().iter_mut().map(Some).collect();
    let (mut jobs, mut later_uses) = (Vec::with_capacity(plan.len()), Vec::new());
    for (row, entry) in rows.iter_mut().zip(entries) {
        if let Some(first) = row.tied_to {
            let planned = plan.binary_search_by_key(&first, |update| update.row);
            later_uses.extend(planned.map(|_| row));
        } else if row.grad.is_some() {
            let update = &plan[jobs.len()];
            let entry = entry.and_then(|entry| free[entry].take()).expect(ENTERED);
            jobs.push(Job {
                noise_seed: (settings.variant.bf16_moments)
                    .then(|| entry.noise_seed(settings.seed)),
                path: &row.path,
                param: &mut row.value,
                grad: &mut row.grad,
                state: &mut entry.state,
                precision: update.precision,
                kernel: update.kernel,
                rule: &entry.owner.as_ref().expect(ENTERED).1,
                lr: update.lr,
            });
        }
    }
    (jobs, later_uses)
}

fn warnings(settings: &AdamWBuilder, jobs: &[Job<'_>], logged: &mut Vec<Warning>) -> Vec<Warning> {
    let fell_back = |job: &&Job<'_>| job.kernel == Kernel::Portable && settings.kernel.is_none();
    let warning = jobs.iter().find(fell_back).map(|job| Warning::Portable {
        device: format!("{:?}", job.device()),
    });
    if let Some(warning) = warning.as_ref().filter(|warning| !logged.contains(warning)) {
        log::warn!("{warning}");
        logged.push(warning.clone());
    }
    Vec::from_iter(warning)
}
