//! What can refuse the update of one parameter. It changes no parameter and no state.

use burn::{
    backend::{DispatchTensor, TensorMetadata},
    lr_scheduler::module_lr_scheduler::ModuleLearningRate,
    module::ParamId,
};

use crate::{
    builder::AdamWBuilder,
    error::Error,
    kernel::Kernel,
    params::{Parameter, Signature},
    precision::Precision,
    rule::non_negative,
    state_dict::{Entry, StateDict},
};

/// An update that has passed every check. After planning, only these rows hold a gradient.
pub(super) struct Planned {
    pub row: usize,
    pub id: ParamId,
    pub lr: f64,
    pub precision: Precision,
    pub kernel: Kernel,
}

pub(super) fn plan(
    settings: &AdamWBuilder,
    state_dict: &StateDict,
    rates: &ModuleLearningRate,
    rows: &mut [Parameter],
    entries: &[Option<usize>],
) -> Result<Vec<Planned>, Error> {
    non_negative("the learning rate", rates.base())?;
    if rows.iter().all(|row| row.grad.is_none()) {
        return Err(Error::NoGradients);
    }
    let mut plan = Vec::with_capacity(rows.len());
    for (index, row) in rows.iter_mut().enumerate() {
        let Some(grad) = &row.grad else {
            continue;
        };
        let signature = row.signature();
        row.check_gradient(&signature, grad)?;
        if signature.shape.num_elements() == 0 {
            row.grad = None;
            continue;
        }
        let precision = Precision::of(signature.dtype).ok_or_else(|| {
            row.unfit(format!(
                "it has {signature}, and only f16, bf16, f32 and f64 can be trained"
            ))
        })?;
        let lr = rates.lr_from_param(row.id, Some(&row.path));
        non_negative("the learning rate", lr)?;
        if let Some(entry) = entries[index] {
            check_state(row, &signature, &state_dict.entries()[entry])?;
        }
        plan.push(Planned {
            row: index,
            id: row.id,
            lr,
            precision,
            kernel: choose_kernel(settings, row, grad)?,
        });
    }
    Ok(plan)
}

fn choose_kernel(
    settings: &AdamWBuilder,
    row: &Parameter,
    grad: &DispatchTensor,
) -> Result<Kernel, Error> {
    let device = grad.device();
    match settings.kernel {
        None => Ok(Kernel::fastest(&device)),
        Some(kernel) if kernel.runs_on(&device) => Ok(kernel),
        Some(kernel) => Err(Error::Kernel {
            parameter: row.path.clone(),
            kernel,
            device: format!("{device:?}"),
        }),
    }
}

fn check_state(row: &Parameter, signature: &Signature, entry: &Entry) -> Result<(), Error> {
    if entry.state.is_none() {
        return Ok(());
    }
    if entry.signature != *signature {
        return Err(entry.mismatch(signature));
    }
    if entry.owner.is_some_and(|(id, _)| id != row.id) {
        return Err(row.unfit(
            "the state under this path belongs to another parameter; give each model its own \
             optimizer, or carry the state over with `save` and `load`",
        ));
    }
    Ok(())
}
