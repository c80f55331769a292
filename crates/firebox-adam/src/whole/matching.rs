//! Finds each parameter's entry in the state dict.

use std::collections::HashSet;

use crate::{builder::AdamWBuilder, params::Parameter, state_dict::StateDict};

/// The entries that the rows continue, where there are any.
pub(super) fn find(state_dict: &StateDict, rows: &[Parameter]) -> Vec<Option<usize>> {
    let owned = |(index, row): (usize, &Parameter)| state_dict.owned(&row.path, row.id, index);
    let mut found: Vec<_> = rows.iter().enumerate().map(owned).collect();
    if found.iter().all(Option::is_some) {
        return found;
    }
    // Parameters that are new here take the free entries of their path. Where an older file has one
    // entry for a path that several share, it is the trained one's.
    let mut taken: HashSet<_> = found.iter().flatten().copied().collect();
    for has_grad in [true, false] {
        for (row, found) in rows.iter().zip(&mut found) {
            if found.is_none() && row.grad.is_some() == has_grad && row.is_float() {
                let mut entries = state_dict.at(&row.path).iter().copied();
                *found = entries.find(|&entry| taken.insert(entry));
            }
        }
    }
    found
}

/// Gives every float row an entry that knows its rule.
pub(super) fn enter(
    state_dict: &mut StateDict,
    settings: &AdamWBuilder,
    rows: &[Parameter],
    entries: &mut [Option<usize>],
) {
    for (row, found) in rows.iter().zip(entries) {
        if found.is_none() && !row.is_float() {
            continue;
        }
        let index = *found.get_or_insert_with(|| {
            (state_dict.owned(&row.path, row.id, 0))
                .unwrap_or_else(|| state_dict.push(&row.path, row.signature(), None))
        });
        let entry = &mut state_dict.entries_mut()[index];
        // Another parameter's state stays that one's, so that a step with it is refused.
        if !entry.belongs_to(row.id) && (entry.owner.is_none() || entry.state.is_none()) {
            entry.owner = Some((row.id, settings.rule_for(row.id, &row.path)));
        }
        if entry.state.is_none() && row.grad.is_some() {
            entry.signature = row.signature();
        }
    }
}
