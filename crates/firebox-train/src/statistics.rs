//! Takes back what a batch that is not trained on has done to running statistics.

use std::collections::HashMap;

use burn::{
    backend::{Dispatch, DispatchTensor, TensorMetadata, ops::FloatTensorOps},
    module::Module,
    tensor::{Bool, Device, Tensor},
};
use firebox_adam::{
    params::{Key, Parameters, Role, leaf_like, without_autodiff},
    tensor_file::read,
};

use crate::finite::{Loss, finite_mask, first_non_finite, is_host};

/// Whether a batch counts.
#[allow(clippy::large_enum_variant, reason = "there is one for each batch")]
pub(crate) enum Verdict {
    Known(bool),
    /// Only the device knows.
    Pending(Tensor<1, Bool>),
}

impl Verdict {
    pub fn of_loss(loss: &Loss) -> Self {
        match loss {
            Loss::Read(loss) => Self::Known(loss.is_finite()),
            Loss::OnDevice(loss) => Self::Pending(finite_mask(loss.clone())),
        }
    }

    /// `skip` is whether the device has skipped the batch's step.
    pub fn unless(self, skip: Option<Tensor<1, Bool>>) -> Self {
        match (self, skip.map(Tensor::bool_not)) {
            (Self::Known(true), Some(taken)) => Self::Pending(taken),
            (Self::Pending(counts), Some(taken)) => {
                Self::Pending(taken.to_device(&counts.device()).bool_and(counts))
            }
            (verdict, _) => verdict,
        }
    }
}

/// Each running statistic as it was before the batch, without autodiff.
#[derive(Debug, Default)]
pub(crate) struct Statistics(HashMap<Key, DispatchTensor>);

impl Statistics {
    /// Those that `table` marks, with the values of `before`.
    pub fn new(table: &Parameters, before: &Parameters) -> Self {
        let marked = table.iter().filter(|row| row.role() == Role::Statistic);
        let mut values: HashMap<_, _> = before.iter().map(|row| (row.key(), row.value())).collect();
        let statistic = |key| Some((key, without_autodiff(values.remove(&key)?.clone())));
        Self(marked.map(|row| row.key()).filter_map(statistic).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[cfg(feature = "cubecl")]
    pub fn contains(&self, row: &firebox_adam::params::Parameter) -> bool {
        !self.is_empty() && self.0.contains_key(&row.key())
    }

    /// `key` is that of a statistic.
    pub fn value(&self, key: Key) -> &DispatchTensor {
        &self.0[&key]
    }

    /// Takes the values that a replay or the ranks have worked out.
    pub fn replace<M: Module>(&mut self, model: M, values: Vec<(Key, DispatchTensor)>) -> M {
        self.0.extend(values);
        let mut table = Parameters::list(&model);
        for row in table.iter_mut() {
            if let Some(value) = self.0.get(&row.key()) {
                row.set_value(leaf_like(row.value(), value.clone()));
            }
        }
        table.write_into(model)
    }

    /// Keeps a statistic's new values if the batch counts and they are finite.
    pub fn settle<M: Module>(&mut self, model: M, verdict: impl Fn() -> Verdict) -> M {
        if self.is_empty() {
            return model;
        }
        // It publishes the forward pass's updates.
        drop(model.valid());
        let (mut table, mut known) = (Parameters::list(&model), None);
        for row in table.iter_mut() {
            let Some(before) = self.0.get_mut(&row.key()) else {
                continue;
            };
            let now = without_autodiff(row.value().clone());
            if is_same_tensor(&now, before) {
                continue;
            }
            let verdict = known.get_or_insert_with(&verdict);
            let is_sound = matches!(verdict, Verdict::Known(true)) && is_seen_finite(&now);
            if is_sound || now.shape() != before.shape() {
                *before = now;
            } else {
                *before = choose(verdict, now, before.clone());
                row.set_value(leaf_like(row.value(), before.clone()));
            }
        }
        table.write_into(model)
    }
}

fn is_seen_finite(tensor: &DispatchTensor) -> bool {
    is_host(&Device::new(tensor.device()))
        && read(tensor).is_ok_and(|data| first_non_finite(&data, false).is_none())
}

/// `now` if the batch counts, where it is finite.
pub(crate) fn choose(
    verdict: &Verdict,
    now: DispatchTensor,
    before: DispatchTensor,
) -> DispatchTensor {
    let shape = now.shape();
    let len = shape.num_elements();
    let [now, before] = [now, before]
        .map(|tensor| Tensor::<1>::from_dispatch(Dispatch::float_reshape(tensor, [len].into())));
    let (before, device) = (before.to_device(&now.device()), now.device());
    let chosen = match verdict {
        Verdict::Known(false) => before,
        Verdict::Known(true) => before.mask_where(finite_mask(now.clone()), now),
        Verdict::Pending(counts) => {
            let counts = counts.clone().to_device(&device).expand([len]);
            before.mask_where(finite_mask(now.clone()).bool_and(counts), now)
        }
    };
    Dispatch::float_reshape(chosen.into_dispatch(), shape)
}

/// A frozen layer's statistics need no work.
#[cfg(feature = "cubecl")]
fn is_same_tensor(a: &DispatchTensor, b: &DispatchTensor) -> bool {
    let [a, b] = [a, b].map(crate::cube::id);
    a.is_some() && a == b
}

#[cfg(not(feature = "cubecl"))]
fn is_same_tensor(_: &DispatchTensor, _: &DispatchTensor) -> bool {
    false
}
