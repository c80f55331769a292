//! What differs from one replay to the next: the batch, the trainable weights and the running statistics.

use burn::{
    backend::{Cube, DispatchAutodiffContext, DispatchTensor, TensorMetadata},
    module::Module,
    tensor::{DType, Device, Shape},
};
use burn_cubecl::tensor::CubeTensor;
use firebox_adam::params::{Key, Parameter, Parameters, Role, leaf_like, requires_grad};
use firebox_backend::cube::{Launch, Queue, copies, lasting};

use crate::{
    cube::{Primitive, plain, primitive},
    statistics::Statistics,
    tensors::{Tensors, replace},
};

/// Batches of one form differ only in their tensors' values.
pub(super) type Form = (Vec<Outline>, Vec<u64>);

pub(super) struct Batch {
    pub form: Form,
    pub tensors: Vec<Primitive>,
}

impl Batch {
    /// None if a tensor is empty, quantized or not on `device`.
    pub fn of(batch: &impl Tensors, device: &Device) -> Option<Self> {
        let (mut outlines, mut tensors) = (Vec::new(), Vec::new());
        let (_, host_values) = replace(batch.clone(), |tensor| {
            let fits = |found: &Primitive| {
                found.shape().num_elements() > 0 && Device::new(found.device()) == *device
            };
            tensors.push(primitive(&tensor).filter(fits));
            outlines.push(Outline::of(&tensor));
            tensor
        });
        Some(Self {
            form: (outlines, host_values),
            tensors: tensors.into_iter().collect::<Option<_>>()?,
        })
    }
}

/// All that a closure can learn of a tensor without reading it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Outline {
    shape: Shape,
    dtype: DType,
    has_autodiff: bool,
    requires_grad: bool,
}

impl Outline {
    fn of(tensor: &DispatchTensor) -> Self {
        Self {
            shape: tensor.shape(),
            dtype: tensor.dtype(),
            has_autodiff: tensor.autodiff != DispatchAutodiffContext::Disabled,
            requires_grad: requires_grad(tensor),
        }
    }
}

/// The tensors of a model that training changes, in the table's order.
#[derive(Clone, Default)]
pub(super) struct State {
    /// A tied one is listed once.
    pub weights: Vec<Primitive>,
    pub statistics: Vec<(Key, Primitive)>,
}

impl State {
    pub fn of(model: &impl Module, statistics: &Statistics) -> Self {
        let mut state = Self::default();
        for row in Parameters::list(model).iter() {
            if is_weight(row) {
                state.weights.extend(primitive(row.value()));
            } else if statistics.contains(row) {
                (state.statistics).extend(primitive(row.value()).map(|value| (row.key(), value)));
            }
        }
        state
    }

    /// The weights, and then the statistics.
    pub fn into_tensors(self) -> impl Iterator<Item = Primitive> {
        let statistics = self.statistics.into_iter().map(|(_, value)| value);
        self.weights.into_iter().chain(statistics)
    }
}

fn is_weight(row: &Parameter) -> bool {
    row.role() == Role::Trainable && row.tied_to().is_none()
}

/// A clone in which `renew` has replaced the trainable weights and these statistics. Burn's clones
/// share their statistics, so those change in `model` too.
pub(super) fn renewed<M: Module>(
    model: &M,
    statistics: &Statistics,
    renew: impl FnOnce(Vec<Primitive>) -> Vec<Primitive>,
) -> M {
    let mut table = Parameters::list(model);
    let (rows, values): (Vec<_>, _) = (table.iter().enumerate())
        .filter(|(_, row)| is_weight(row) || statistics.contains(row))
        .filter_map(|(index, row)| Some((index, primitive(row.value())?)))
        .unzip();
    for (row, value) in rows.into_iter().zip(renew(values)) {
        let leaf = leaf_like(table[row].value(), plain(value));
        table[row].set_value(leaf);
    }
    table.write_into(model.clone())
}

/// Contiguous copies on this thread's stream, in buffers that nothing else refers to.
pub(super) fn duplicate(tensors: Vec<Primitive>) -> Vec<Primitive> {
    Renew(copies).submit(tensors)
}

/// Like [`duplicate`], for a recording to use.
pub(super) fn pin(tensors: Vec<Primitive>) -> Vec<Primitive> {
    Renew(|tensors| lasting(&tensors[0].client.clone(), || copies(tensors))).submit(tensors)
}

/// The same buffers, each under a name of its own.
pub(super) fn alias(tensors: Vec<Primitive>) -> Vec<Primitive> {
    Renew(|same| same).submit(tensors)
}

#[derive(Clone, Debug)]
struct Renew(fn(Vec<CubeTensor>) -> Vec<CubeTensor>);

impl Renew {
    fn submit(self, tensors: Vec<Primitive>) -> Vec<Primitive> {
        match tensors.is_empty() {
            true => tensors,
            false => Cube::submit(self, tensors),
        }
    }
}

impl Launch for Renew {
    const NAME: &'static str = "firebox_train_renew";

    fn outputs(&self, inputs: Vec<(Shape, DType)>) -> Vec<(Shape, DType)> {
        inputs
    }

    fn launch(&self, inputs: Vec<CubeTensor>) -> Vec<CubeTensor> {
        self.0(inputs)
    }
}
