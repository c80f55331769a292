//! Finds each parameter's entry in the state dict.

use std::collections::HashSet;

use super::slot::Slot;
use crate::{
    builder::AdamWBuilder,
    state_dict::{Signature, StateDict},
};

/// The entries that the slots continue, where there are any.
pub(super) fn find(state_dict: &StateDict, slots: &[Slot]) -> Vec<Option<usize>> {
    let owned = |(index, slot): (usize, &Slot)| state_dict.owned(&slot.path, slot.id, index);
    let mut found: Vec<_> = slots.iter().enumerate().map(owned).collect();
    if found.iter().all(Option::is_some) {
        return found;
    }
    // Parameters that are new here take the free entries of their path. Where an older file has one
    // entry for a path that several share, it is the trained one's.
    let mut taken: HashSet<_> = found.iter().flatten().copied().collect();
    for has_grad in [true, false] {
        for (slot, found) in slots.iter().zip(&mut found) {
            if found.is_none() && slot.grad.is_some() == has_grad {
                let mut entries = state_dict.at(&slot.path).iter().copied();
                *found = entries.find(|&entry| taken.insert(entry));
            }
        }
    }
    found
}

/// Gives every slot an entry that knows its rule. Also tells whether any was new to its parameter.
pub(super) fn enter(
    state_dict: &mut StateDict,
    settings: &AdamWBuilder,
    slots: &[Slot],
    found: Vec<Option<usize>>,
) -> (Vec<usize>, bool) {
    let mut any_new = false;
    let entry_of = |(slot, found): (&Slot, Option<usize>)| {
        let index = (found.or_else(|| state_dict.owned(&slot.path, slot.id, 0)))
            .unwrap_or_else(|| state_dict.push(&slot.path, Signature::of(slot.value()), None));
        let entry = &mut state_dict.entries_mut()[index];
        // Another parameter's state stays that one's, so that a step with it is refused.
        if !entry.belongs_to(slot.id) && (entry.owner.is_none() || entry.state.is_none()) {
            entry.owner = Some((slot.id, settings.rule_for(slot.id, &slot.path)));
            any_new = true;
        }
        if entry.state.is_none() && slot.grad.is_some() {
            entry.signature = Signature::of(slot.value());
        }
        index
    };
    let entries = slots.iter().zip(found).map(entry_of).collect();
    (entries, any_new)
}
