//! The step over a flat list of parameters, whether they came from a module or from named tensors.

use burn::{
    backend::{DispatchTensor, TensorMetadata},
    lr_scheduler::module_lr_scheduler::ModuleLearningRate,
    module::ParamId,
    tensor::Device,
};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{
    AdamW, Entry, Signature, StepReport,
    autodiff::detach,
    check::{Planned, link_tied},
};
use crate::{
    Error, Kernel,
    job::{self, FILLED, Job, Place},
    norm::global_norm,
    state::State,
};

/// PyTorch adds this to the norm before it divides by it.
const CLIP_EPSILON: f64 = 1e-6;

/// One use of a parameter in the model.
pub(super) struct Slot {
    pub path: String,
    pub id: ParamId,
    value: Option<DispatchTensor>,
    /// Without autodiff.
    pub grad: Option<DispatchTensor>,
    /// The earlier slot with the same id.
    pub tied_to: Option<usize>,
    pub updated: bool,
}

impl Slot {
    pub fn new(
        path: String,
        id: ParamId,
        value: DispatchTensor,
        mut grad: Option<DispatchTensor>,
    ) -> Self {
        if grad.is_some() {
            detach(&mut grad);
        }
        Self {
            path,
            id,
            value: Some(value),
            grad,
            tied_to: None,
            updated: false,
        }
    }

    pub fn value(&self) -> &DispatchTensor {
        self.value.as_ref().expect(FILLED)
    }

    pub fn take_value(&mut self) -> DispatchTensor {
        self.value.take().expect(FILLED)
    }

    pub fn unfit(&self, reason: String) -> Error {
        Error::Parameter {
            parameter: self.path.clone(),
            reason,
        }
    }
}

impl AdamW {
    /// On an error or a skipped step, every slot keeps the very tensor that it came with.
    pub(super) fn step_slots(
        &mut self,
        rates: &ModuleLearningRate,
        slots: &mut [Slot],
    ) -> Result<(), Error> {
        link_tied(slots)?;
        let plan = self.plan(rates, slots)?;

        let settings = &self.settings;
        let mut grad_scale = settings.loss_scale.recip();
        let mut report = StepReport {
            skipped: false,
            grad_norm: None,
            updated: 0,
            kernels: Vec::new(),
        };
        if settings.max_norm.is_some() || settings.skip_non_finite {
            let grads = slots.iter_mut().filter_map(|slot| slot.grad.as_mut());
            let grads =
                (grads.zip(&plan)).map(|(grad, update)| (grad, update.precision, update.kernel));
            let norm = global_norm(grads, grad_scale)?;
            if !norm.is_finite() && !settings.skip_non_finite {
                return Err(Error::NonFiniteNorm { norm });
            }
            grad_scale *= settings
                .max_norm
                .map_or(1.0, |max_norm| (max_norm / (norm + CLIP_EPSILON)).min(1.0));
            report.grad_norm = Some(norm);
            report.skipped = !norm.is_finite();
        }

        if !report.skipped {
            self.fetch_states(&plan)?;
            report.updated = plan.len();
            for update in &plan {
                if !report.kernels.contains(&update.kernel) {
                    report.kernels.push(update.kernel);
                }
            }
            self.apply(&plan, slots, grad_scale);
        }
        self.last_step = Some(report);
        Ok(())
    }

    fn keeps_state_on_host(&self, kernel: Kernel) -> bool {
        match kernel {
            Kernel::CubeCl => false,
            Kernel::Portable => self.settings.variant.bf16_moments,
            _ => true,
        }
    }

    /// Follows a model that has left its GPU. This read can fail, so it comes before any change.
    fn fetch_states(&mut self, plan: &[Planned]) -> Result<(), Error> {
        for update in plan {
            if self.keeps_state_on_host(update.kernel)
                && let Some(state) = update
                    .entry
                    .and_then(|entry| self.ledger.entry_mut(entry).state.as_mut())
            {
                state.storage.on_host()?;
            }
        }
        Ok(())
    }

    fn apply(&mut self, plan: &[Planned], slots: &mut [Slot], grad_scale: f64) {
        let entries = self.enter(slots);

        let mut later_uses = Vec::new();
        for (index, slot) in slots.iter_mut().enumerate() {
            if let Some(first) = slot.tied_to
                && let Ok(planned) = plan.binary_search_by_key(&first, |update| update.slot)
            {
                later_uses.push((index, planned, detach(&mut slot.value)));
                slot.value = None;
            }
        }

        let mut jobs = Vec::with_capacity(plan.len());
        let mut origins = Vec::with_capacity(plan.len());
        let planned_slots = slots.iter_mut().filter(|slot| slot.grad.is_some());
        for (slot, update) in planned_slots.zip(plan) {
            let entry = entries[update.slot];
            origins.push((entry, slot.id, detach(&mut slot.value)));
            jobs.push(self.job(entry, slot, update, grad_scale));
        }
        for ((param, state), &(entry, id, tracking)) in job::run(jobs).zip(&origins) {
            self.ledger.entry_mut(entry).state = Some(state);
            tracking.attach(param, id);
        }

        for (index, planned, tracking) in later_uses {
            let value = slots[plan[planned].slot].value.clone();
            let slot = &mut slots[index];
            (slot.value, slot.updated) = (value, true);
            // Sharing the autodiff node too makes the next backward pass add up the uses' gradients.
            if tracking != origins[planned].2 {
                detach(&mut slot.value);
                tracking.attach(&mut slot.value, slot.id);
            }
        }
    }

    /// The ledger's entry for each slot.
    fn enter(&mut self, slots: &[Slot]) -> Vec<usize> {
        let entry_of = |(index, slot): (usize, &Slot)| {
            self.ledger.find(&slot.path, index).unwrap_or_else(|| {
                let signature = Signature::of(slot.value());
                self.ledger.push(Entry {
                    path: slot.path.clone(),
                    owner: None,
                    signature,
                    state: None,
                })
            })
        };
        slots.iter().enumerate().map(entry_of).collect()
    }

    fn job<'a>(
        &mut self,
        entry: usize,
        slot: &'a mut Slot,
        update: &Planned,
        grad_scale: f64,
    ) -> Job<Place<'a>> {
        slot.updated = true;
        let (id, param) = (slot.id, slot.value());
        let on_host = self.keeps_state_on_host(update.kernel);
        let (settings, entry) = (&self.settings, self.ledger.entry_mut(entry));
        let mut state = entry.state.take().unwrap_or_else(|| {
            entry.signature = Signature::of(param);
            let device = (!on_host).then(|| Device::new(param.device()));
            State::zeros(
                entry.signature.shape.num_elements(),
                settings.variant.planes(update.precision),
                device.as_ref(),
            )
        });
        state.steps = state.steps.saturating_add(1);
        let (_, rule) = entry
            .owner
            .get_or_insert_with(|| (id, settings.rule_for(id, &entry.path)));
        // A function of the seed, the path and the step alone, so a resumed run draws the same noise.
        // Left out where it is not used, because CubeCL uploads equal scalars only once.
        let noise_start = settings.variant.bf16_moments.then(|| {
            let stream = xxh3_64_with_seed(entry.path.as_bytes(), settings.seed);
            xxh3_64_with_seed(&state.steps.to_le_bytes(), stream) as u32
        });
        Job {
            param: &mut slot.value,
            grad: &mut slot.grad,
            precision: update.precision,
            coefficients: rule.coefficients(update.lr, state.steps, grad_scale),
            noise_start: noise_start.unwrap_or(0),
            state,
            kernel: update.kernel,
        }
    }
}
