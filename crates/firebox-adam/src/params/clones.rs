//! What a clone in Burn shares with its source, although it should not: running statistics, and
//! whether a weight that has not been drawn yet is frozen.

use burn::module::Module;

use super::{
    autodiff::{Tracking, has_autodiff, without_autodiff},
    model::Inspection,
    parameter::{Parameter, Role},
    table::Parameters,
    ties::sharing_ids,
};
use crate::error::Error;

/// A clone of `model` in the same mode, whose running statistics are its own.
pub fn with_own_statistics<M: Module>(model: &M) -> M {
    unshared(Parameters::of(model), model.clone())
}

/// Readies `model` for training. Its weights are drawn, each is frozen only if it was frozen itself,
/// and tied ones are one leaf. Its running statistics are shared with no other model and no frozen
/// copy within it. Only a model in which a trained layer stands twice keeps its statistics as they are.
pub fn separate_clones<M: Module>(mut model: M) -> M {
    let mut found = Inspection::of(&model);
    let misfrozen = found.misfrozen();
    if !misfrozen.is_empty() {
        for index in misfrozen {
            let row = &mut found.table[index];
            let mut tracking = Tracking::of(row.value());
            tracking.require_grad ^= true;
            row.set_value(tracking.attach(without_autodiff(row.value().clone()), row.id));
        }
        model = found.table.write_into(model);
        found = Inspection::of(&model);
    }
    if found.shared_statistics.is_empty() || found.has_frozen_copy() {
        unshared(found.table, model)
    } else {
        found.table.write_into(model)
    }
}

/// Refuses a model that would be trained wrongly without [`separate_clones`].
///
/// # Errors
///
/// [`Error::Parameter`] names a tensor that a frozen copy shares with its source.
pub fn check_clones(model: &impl Module) -> Result<(), Error> {
    const WAY_OUT: &str = "make a frozen copy with `valid()` instead of `clone()`, or pass the new \
                           model through `params::separate_clones`, as `Step` does";
    let found = Inspection::of(model);
    if let Some(&index) = found.misfrozen().first() {
        return Err(found.table[index].unfit(format!(
            "it was frozen or unfrozen along with a clone, because Burn had not drawn it yet; {WAY_OUT}"
        )));
    }
    let is_shared = |row: &&Parameter| found.shared_statistics.contains(&row.id);
    match found.table.iter().find(is_shared) {
        Some(row) if found.has_frozen_copy() => Err(row.unfit(format!(
            "a frozen copy shares this running statistic with the layer that is trained; {WAY_OUT}"
        ))),
        _ => Ok(()),
    }
}

fn unshared<M: Module>(table: Parameters, model: M) -> M {
    if table.iter().all(|row| row.role != Role::Statistic) {
        return table.write_into(model);
    }
    // Only these two make new statistics. The table undoes all else that they do.
    let renewed = if table.iter().any(|row| has_autodiff(row.value())) {
        model.train()
    } else {
        model.valid()
    };
    table.write_all_into(renewed)
}

impl Inspection {
    /// The rows whose tensor follows what was done to a clone of their `Param`.
    fn misfrozen(&self) -> Vec<usize> {
        let mut origins: Vec<_> = self.origins.iter().collect();
        origins.retain(|origin| has_autodiff(self.table[origin.row].value()));
        origins.sort_by_key(|origin| origin.address);
        let mut rows = Vec::new();
        for clones in origins.chunk_by(|a, b| a.address == b.address) {
            let was_lazy = clones.iter().any(|origin| origin.was_lazy);
            if clones.len() == 1 && !was_lazy {
                continue;
            }
            let is_trainable = self.table[clones[0].row].role == Role::Trainable;
            let differing = (clones.iter())
                .filter(|origin| (origin.is_meant_to_train)() != is_trainable)
                .map(|origin| origin.row);
            let differing: Vec<_> = differing.collect();
            // If all differ, either a clone outside the model is to blame, or their tensor was frozen
            // on purpose, which would have drawn it.
            if was_lazy || differing.len() < clones.len() {
                rows.extend(differing);
            }
        }
        rows.sort_unstable();
        rows
    }

    fn has_frozen_copy(&self) -> bool {
        let has = |uses: &[usize], role| uses.iter().any(|&row| self.table[row].role == role);
        (sharing_ids(&self.table).iter())
            .any(|uses| has(uses, Role::Trainable) && has(uses, Role::Frozen))
    }
}
