//! The trainable weights of a model.

use burn::module::Module;
use firebox_adam::params::{Parameters, Role, leaf_like};

use super::copy::duplicate;
use crate::cube::{Primitive, plain, primitive};

/// Each one once, in the table's order.
pub(super) fn trainable(model: &impl Module) -> Vec<Primitive> {
    let weights = rows(&Parameters::list(model));
    weights.into_iter().map(|(_, weight)| weight).collect()
}

/// A clone whose parameters this thread knows under lasting names. Another thread's tensor gets a
/// new one at each use.
pub(super) fn on_this_stream<M: Module>(model: &M) -> M {
    Parameters::list(model).write_all_into(model.clone())
}

/// A clone whose trainable weights are in buffers of their own.
pub(super) fn with_own_weights<M: Module>(model: &M) -> M {
    let mut table = Parameters::list(model);
    let (rows, weights): (Vec<_>, _) = rows(&table).into_iter().unzip();
    for (row, copy) in rows.into_iter().zip(duplicate(weights)) {
        let leaf = leaf_like(table[row].value(), plain(copy));
        table[row].set_value(leaf);
    }
    table.write_into(model.clone())
}

fn rows(table: &Parameters) -> Vec<(usize, Primitive)> {
    let rows = table.iter().enumerate();
    rows.filter(|(_, row)| row.role() == Role::Trainable && row.tied_to().is_none())
        .filter_map(|(index, row)| Some((index, primitive(row.value())?)))
        .collect()
}
