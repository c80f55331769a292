//! Everything that can refuse a step. It changes no parameter and no state.

use std::collections::HashMap;

use burn::{
    backend::{Dispatch, DispatchTensor, TensorMetadata, ops::FloatTensorOps},
    lr_scheduler::module_lr_scheduler::ModuleLearningRate,
    module::ParamId,
    tensor::Device,
};

use super::slot::Slot;
use crate::{
    builder::AdamWBuilder,
    error::Error,
    kernel::Kernel,
    precision::Precision,
    rule::non_negative,
    state_dict::{Entry, Signature, StateDict},
};

/// An update that has passed every check. After planning, only these slots hold a gradient.
pub(super) struct Planned {
    pub slot: usize,
    pub id: ParamId,
    pub lr: f64,
    pub precision: Precision,
    pub kernel: Kernel,
}

/// Points each later use of a parameter at the first, and gives the first the sum of their gradients.
/// Uses have gradients of their own once the model has been loaded or moved.
pub(super) fn link_tied(slots: &mut [Slot]) -> Result<(), Error> {
    let mut first_uses = HashMap::with_capacity(slots.len());
    for index in 0..slots.len() {
        let first = *first_uses.entry(slots[index].id).or_insert(index);
        let Ok([first_slot, slot]) = slots.get_disjoint_mut([first, index]) else {
            continue;
        };
        let (expected, found) = (
            Signature::of(first_slot.value()),
            Signature::of(slot.value()),
        );
        if expected != found || device_of(first_slot.value()) != device_of(slot.value()) {
            let reason = format!(
                "it is tied to `{}`, which has {expected} on {:?}, but has {found} on {:?}",
                first_slot.path,
                device_of(first_slot.value()),
                device_of(slot.value()),
            );
            return Err(slot.unfit(reason));
        }
        slot.tied_to = Some(first);
        if let Some(grad) = slot.grad.take() {
            check_gradient(slot, &expected, &grad)?;
            first_slot.grad = Some(match first_slot.grad.take() {
                Some(earlier) => {
                    check_gradient(first_slot, &expected, &earlier)?;
                    Dispatch::float_add(earlier, grad)
                }
                None => grad,
            });
        }
    }
    Ok(())
}

pub(super) fn plan(
    settings: &AdamWBuilder,
    state_dict: &StateDict,
    rates: &ModuleLearningRate,
    slots: &mut [Slot],
    entries: &[Option<usize>],
) -> Result<Vec<Planned>, Error> {
    non_negative("the learning rate", rates.base())?;
    let mut plan = Vec::with_capacity(slots.len());
    for (index, slot) in slots.iter_mut().enumerate() {
        let Some(grad) = &slot.grad else {
            continue;
        };
        let signature = Signature::of(slot.value());
        check_gradient(slot, &signature, grad)?;
        if signature.shape.num_elements() == 0 {
            slot.grad = None;
            continue;
        }
        let precision = Precision::of(signature.dtype).ok_or_else(|| {
            slot.unfit(format!(
                "it has {signature}, and only f16, bf16, f32 and f64 can be trained"
            ))
        })?;
        let lr = rates.lr_from_param(slot.id, Some(&slot.path));
        non_negative("the learning rate", lr)?;
        if let Some(entry) = entries[index] {
            check_state(slot, &signature, &state_dict.entries()[entry])?;
        }
        let kernel = choose_kernel(settings, slot, grad)?;
        plan.push(Planned {
            slot: index,
            id: slot.id,
            lr,
            precision,
            kernel,
        });
    }
    Ok(plan)
}

fn choose_kernel(
    settings: &AdamWBuilder,
    slot: &Slot,
    grad: &DispatchTensor,
) -> Result<Kernel, Error> {
    let device = grad.device();
    match settings.kernel {
        None => Ok(Kernel::fastest(&device)),
        Some(kernel) if kernel.runs_on(&device) => Ok(kernel),
        Some(kernel) => Err(Error::Kernel {
            parameter: slot.path.clone(),
            kernel,
            device: format!("{device:?}"),
        }),
    }
}

fn check_gradient(slot: &Slot, signature: &Signature, grad: &DispatchTensor) -> Result<(), Error> {
    let unfit = |expected, found| {
        Err(Error::Gradient {
            parameter: slot.path.clone(),
            expected,
            found,
        })
    };
    let found = Signature::of(grad);
    if found != *signature {
        return unfit(signature.to_string(), found.to_string());
    }
    if grad.device() != slot.value().device() {
        let (expected, found) = (device_of(slot.value()), device_of(grad));
        return unfit(format!("device {expected:?}"), format!("device {found:?}"));
    }
    Ok(())
}

fn check_state(slot: &Slot, signature: &Signature, entry: &Entry) -> Result<(), Error> {
    if entry.state.is_none() {
        return Ok(());
    }
    if entry.signature != *signature {
        return Err(entry.mismatch(signature));
    }
    if entry.owner.is_some_and(|(id, _)| id != slot.id) {
        return Err(slot.unfit(
            "the state under this path belongs to another parameter; give each model its own \
             optimizer, or carry the state over with `save` and `load`"
                .to_owned(),
        ));
    }
    Ok(())
}

fn device_of(tensor: &DispatchTensor) -> Device {
    Device::new(tensor.device())
}
