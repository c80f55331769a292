//! From a model to its table, and back.

use std::collections::{HashMap, HashSet};

use burn::{
    module::{Module, ModuleVisitor, Param, ParamId},
    tensor::Tensor,
};

use super::{
    autodiff::{leaf_like, node},
    gradients::GradientSource,
    parameter::Role,
    table::Parameters,
    ties::link,
    walk::{Origin, Purpose, Reader, address, write},
};
use crate::error::Refused;

/// A model whose float parameters, with their gradients, are in a table to be updated in place.
#[derive(Debug)]
#[must_use = "`close` gives the model back"]
pub struct OpenModel<M> {
    module: M,
    table: Parameters,
}

impl<M: Module> OpenModel<M> {
    /// Moves the parameters out of `model`, and their gradients out of `grads`.
    ///
    /// # Errors
    ///
    /// A gradient has the wrong rank or cannot be told from another use's, or tied weights differ in
    /// shape, dtype or device.
    pub fn new(model: M, grads: impl GradientSource) -> Result<Self, Refused<M>> {
        Self::with_capacity(model, grads, 16)
    }

    /// Like [`new`](Self::new), with room for this many rows, which are large to move.
    ///
    /// # Errors
    ///
    /// Those of `new`.
    pub fn with_capacity<G: GradientSource>(
        model: M,
        grads: G,
        rows: usize,
    ) -> Result<Self, Refused<M>> {
        let mut reader = Reader::new(Purpose::Update, grads, rows);
        let (module, mut table) = (model.map(&mut reader), reader.table);
        let linked = link(&mut table, G::BY_ID);
        let open = Self { module, table };
        match reader.outcome.and(linked) {
            Ok(()) => Ok(open),
            Err(error) => Err(Refused::new(error, open.close())),
        }
    }

    /// The table.
    pub fn parameters(&mut self) -> &mut Parameters {
        &mut self.table
    }

    /// The model, with the table's values.
    pub fn close(self) -> M {
        write(self.table, self.module, true)
    }
}

impl Parameters {
    /// The table of `model`, whose running statistics are marked as such and have their newest values.
    /// Weights that Burn has put off drawing are drawn now.
    pub fn of(model: &impl Module) -> Self {
        Inspection::of(model).table
    }

    /// Like [`of`](Self::of), but in one walk. Running statistics count as frozen, and lack the last
    /// forward pass's update until something publishes that, as `valid()` does.
    pub fn list(model: &impl Module) -> Self {
        read(model, Purpose::List).table
    }

    /// `model`, which the table was made of, with the values that were [set](super::Parameter::set_value).
    /// A running statistic changes in every clone that shares it.
    #[must_use]
    pub fn write_into<M: Module>(self, model: M) -> M {
        write(self, model, false)
    }

    /// Like [`write_into`](Self::write_into), for every value.
    #[must_use]
    pub fn write_all_into<M: Module>(mut self, model: M) -> M {
        self.iter_mut().for_each(|row| row.changed = true);
        self.write_into(model)
    }
}

fn read(model: &impl Module, purpose: Purpose) -> Reader<()> {
    let mut reader = Reader::new(purpose, (), 16);
    drop(model.clone().map(&mut reader));
    // Ties that cannot be stepped can still be listed, and the step says what is wrong with them.
    let _ = link(&mut reader.table, false);
    reader
}

/// A table, and what the clones within its model share.
pub(super) struct Inspection {
    pub table: Parameters,
    pub origins: Vec<Origin>,
    /// The ids of the running statistics that several layers write to.
    pub shared_statistics: HashSet<ParamId>,
}

impl Inspection {
    pub fn of(model: &impl Module) -> Self {
        let (reader, mut second) = (read(model, Purpose::Inspect), SecondLook::default());
        let (mut table, origins) = (reader.table, reader.origins);
        model.visit(&mut second);

        let mut shared_statistics = HashSet::new();
        for origin in &origins {
            let row = &mut table[origin.row];
            let Some(seen) = second.0.get(&row.id) else {
                continue;
            };
            // Burn shows a running statistic as a `Param` that it makes anew for each walk.
            if seen.iter().all(|&(address, _)| address != origin.address) {
                row.role = Role::Statistic;
                // The first walk gave every statistic a node of its own.
                let nodes: Vec<_> = seen.iter().filter_map(|&(_, node)| node).collect();
                if nodes.len() > HashSet::<_>::from_iter(&nodes).len() {
                    shared_statistics.insert(row.id);
                }
            }
        }
        if table.iter().any(|row| row.role == Role::Statistic) {
            publish_statistics(&mut table, model);
        }
        Self {
            table,
            origins,
            shared_statistics,
        }
    }
}

/// Nothing but `valid()` makes a running statistic publish its newest value, which would otherwise
/// be missing from the table, or overwrite one that is written back.
fn publish_statistics(table: &mut Parameters, model: &impl Module) {
    let newest = Parameters::list(&model.valid()).rows.into_iter();
    let newest: HashMap<_, _> = newest.map(|row| (row.key(), row)).collect();
    for row in table.iter_mut().filter(|row| row.role == Role::Statistic) {
        if let Some(newest) = newest.get(&row.key()) {
            row.value = Some(leaf_like(row.value(), newest.value().clone()));
        }
    }
}

/// The address and the autodiff node of each use of an id. Unlike a mapper, it changes no node.
#[derive(Default)]
struct SecondLook(HashMap<ParamId, Vec<(usize, Option<u64>)>>);

impl ModuleVisitor for SecondLook {
    fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<D>>) {
        let seen = (address(param), node(&param.base().into_dispatch()));
        self.0.entry(param.id).or_default().push(seen);
    }
}
